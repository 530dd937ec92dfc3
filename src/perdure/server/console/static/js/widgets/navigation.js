import { t } from "../language/translate.js";
import { link } from "../router.js";
import { html } from "../ui.js";
import { Icon } from "./Icon.js";

/** `back` is the label and the address of the list above this page. Children are its actions. */
export function PageHeader({ title, badge, about, back, children }) {
  return html`<header class="page-header">
    ${back && html`<a class="back" href=${back[1]}><${Icon} name="chevron" />${back[0]}</a>`}
    <div class="title">
      <h1>${title}</h1>
      ${badge} ${about && html`<p>${about}</p>`}
    </div>
    <div class="actions">${children}</div>
  </header>`;
}

/** `tabs` maps each value of the `tab` parameter to its label. The first is the default, "". */
export function Tabs({ parts, tabs, current = "" }) {
  return html`<nav class="tabs" aria-label=${t("Sections")}>
    ${Object.entries(tabs).map(
      ([tab, label]) =>
        html`<a href=${link(parts, { tab })}
          aria-current=${tab === current && "page"}>${label}</a>`,
    )}
  </nav>`;
}

/** Cursors lead one way only. The browser's Back button leads the other. */
export function Pager({ parts, query, page, first = t("Newest"), next = t("Older") }) {
  const to = (cursor, label) =>
    html`<a class="button" href=${link(parts, { ...query, cursor })}>${label}</a>`;
  return html`<div class="pager">
    ${query.cursor && to(null, first)} ${page.next_cursor && to(page.next_cursor, next)}
  </div>`;
}
