import { useAction } from "../hooks/useAction.js";
import { t } from "../language/translate.js";
import { html, useId, useLayoutEffect, useRef } from "../ui.js";
import { Form } from "../forms/Form.js";

/** A modal form. It closes once `onSubmit` has succeeded. */
export function Dialog({ title, about, verb, danger, onSubmit, onClose, children }) {
  const dialog = useRef();
  const heading = useId();
  const action = useAction();
  useLayoutEffect(() => dialog.current.showModal(), []);
  const close = () => dialog.current?.close();
  return html`<dialog ref=${dialog} aria-labelledby=${heading} onClose=${onClose}>
    <${Form} action=${action} onSubmit=${() => onSubmit().then(close)}
      buttons=${html`<button class=${danger ? "danger" : "primary"}>${verb}</button>
        <button type="button" onClick=${close}>${t("Close")}</button>`}>
      <h2 id=${heading}>${title}</h2>
      <p class="muted">${about}</p>
      ${children}
    <//>
  </dialog>`;
}
