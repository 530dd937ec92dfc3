import { number } from "../language/format.js";
import { t } from "../language/translate.js";
import { html, useState } from "../ui.js";

/** Draws the last `count` items with its child, a function, and more of them on request. */
export function Latest({ items, count, children }) {
  const [limit, setLimit] = useState(count);
  const hidden = Math.max(0, items.length - limit);
  return html`${
    hidden > 0 &&
    html`<button class="more" onClick=${() => setLimit(limit * 3)}>
    ${t("Show earlier ({count})", { count: number(hidden) })}
  </button>`
  }
  ${items.slice(hidden).map((item, at) => children(item, hidden + at))}`;
}
