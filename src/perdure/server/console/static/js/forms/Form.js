import { t } from "../language/translate.js";
import { createContext, html, useLayoutEffect, useRef, useState } from "../ui.js";
import { Notice } from "../widgets/states.js";

/** The last submission's problems, by the dotted path of their field. */
export const FieldErrors = createContext({});

/** Submits through `action`, and shows its error: beside the fields, where it names any. */
export function Form({ action, onSubmit, buttons, children }) {
  const form = useRef();
  const [placed, setPlaced] = useState(false);
  const { error } = action;
  useLayoutEffect(() => {
    const invalid = form.current.querySelector("[aria-invalid=true]");
    invalid?.focus();
    setPlaced(Boolean(invalid));
  }, [error]);
  const submit = (event) => {
    event.preventDefault();
    action.run(onSubmit);
  };
  const submitOnShortcut = (event) => {
    const shortcut = event.key === "Enter" && (event.ctrlKey || event.metaKey);
    if (shortcut && event.target.matches("textarea")) submit(event);
  };
  return html`<form ref=${form} class="stack" novalidate onSubmit=${submit}
    onKeyDown=${submitOnShortcut}>
    <${FieldErrors.Provider} value=${error?.fields ?? {}}>${children}<//>
    ${
      error &&
      html`<${Notice} tone="failed">${placed ? t("Check the marked fields.") : error.message}<//>`
    }
    <fieldset class="actions" disabled=${action.busy}>${buttons}</fieldset>
  </form>`;
}
