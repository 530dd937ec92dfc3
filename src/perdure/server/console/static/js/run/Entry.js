import { plainPath } from "../language/format.js";
import { html } from "../ui.js";
import { Icon } from "../widgets/Icon.js";

const MAX_INDENT = 3;

/** A row that unfolds, indented under the subgraphs in its `path`. */
export function Entry({ mark, path, name, badges, facts, open, onToggle, children }) {
  return html`<li class="entry depth-${Math.min(path.length, MAX_INDENT)}">
    ${mark}
    <button class="entry-title" aria-expanded=${open} onClick=${() => onToggle(!open)}>
      <span class="entry-name">
        ${path.length > 0 && html`<span class="muted">${plainPath(path)} › </span>`}
        <strong>${name}</strong>
      </span>
      ${badges}
      <span class="entry-facts">${facts}<${Icon} name="chevron" /></span>
    </button>
    <div class="entry-body">${children}</div>
  </li>`;
}
