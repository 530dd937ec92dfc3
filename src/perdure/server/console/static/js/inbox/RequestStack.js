import { t } from "../language/translate.js";
import { html, useState } from "../ui.js";
import { RequestCard } from "./RequestCard.js";

const MAX_KEPT = 100;

/**
 * Cards for the `open` requests. One that closes stays in its place to say how, and new ones go
 * last, so that nothing slides under a pointer that is about to approve.
 */
export function RequestStack({ open, empty, withSource }) {
  const [seen] = useState(() => new Map());
  const [, redraw] = useState();
  for (const request of open) seen.set(request.id, request);
  const listed = new Set(open.map((request) => request.id));
  for (const id of seen.keys()) {
    if (seen.size > listed.size + MAX_KEPT && !listed.has(id)) seen.delete(id);
  }
  function clear() {
    seen.clear();
    redraw({});
  }
  if (!seen.size) return empty;
  return html`<div class="stack">
    ${[...seen.values()].map(
      (request) => html`<${RequestCard} key=${request.id} request=${request}
        outdated=${!listed.has(request.id)} withSource=${withSource} />`,
    )}
    ${
      seen.size > listed.size &&
      html`<button class="quiet small centred" onClick=${clear}>${t("Clear answered")}</button>`
    }
  </div>`;
}
