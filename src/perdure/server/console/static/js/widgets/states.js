// What a view shows while it loads, when it has nothing, and when something went wrong.

import { t } from "../language/translate.js";
import { html, useErrorBoundary } from "../ui.js";
import { Icon } from "./Icon.js";

export function Empty({ icon, title, children }) {
  return html`<div class="empty">
    <span class="mark"><${Icon} name=${icon} /></span>
    <h2>${title}</h2>
    ${children}
  </div>`;
}

export function Notice({ tone, icon = "alert", children }) {
  return html`<div class="notice tone-${tone}" role=${tone === "failed" ? "alert" : "status"}>
    <${Icon} name=${icon} />
    <div>${children}</div>
  </div>`;
}

export function Failure({ error }) {
  return error ? html`<${Notice} tone="failed">${error.message}<//>` : null;
}

/** Keeps what cannot be drawn, such as a form with a broken schema, from taking the page along. */
export function Guarded({ children }) {
  const [error] = useErrorBoundary((thrown) => reportError(thrown));
  if (!error) return children;
  return html`<${Notice} tone="failed">
    <strong>${t("This could not be shown")}</strong>
    <p>${error.message}</p>
  <//>`;
}

export function Loading() {
  return html`<p class="loading" role="status"><${Icon} name="spinner" />${t("Loading…")}</p>`;
}

/** Its child is a function of the resource's data. */
export function Loaded({ resource: { data, error, reload }, children }) {
  if (error?.status === 404) {
    return html`<${Empty} icon="alert" title=${t("Not found")}>
      <p>${t("It may have been deleted, or you may not have access to it.")}</p>
    <//>`;
  }
  if (data) return children(data);
  if (!error) return html`<${Loading} />`;
  return html`<${Empty} icon="alert" title=${t("This could not be loaded")}>
    <p role="alert">${error.message}</p>
    <button onClick=${reload}>${t("Try again")}</button>
  <//>`;
}
