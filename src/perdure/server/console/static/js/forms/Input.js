// The control for one single value.

import { asText, same } from "../api/json.js";
import { t } from "../language/translate.js";
import { html } from "../ui.js";

const INPUT_TYPES = { date: "date", email: "email", uri: "url", password: "password" };
const MAX_ROWS = 14;

export function Input({ shape, draft, onChange, attributes }) {
  const { kind, format, options } = shape;
  if (kind === "boolean") {
    return html`<input type="checkbox" ...${attributes} checked=${Boolean(draft)}
      onChange=${(event) => onChange(event.target.checked)} />`;
  }
  if (kind === "choice") {
    const chosen = options.findIndex(([value]) => same(value, draft));
    return html`<select ...${attributes} value=${chosen}
      onChange=${(event) => onChange(options[event.target.value]?.[0] ?? null)}>
      <option value="-1">${t("Choose…")}</option>
      ${options.map(([, label], at) => html`<option value=${at}>${label}</option>`)}
    </select>`;
  }
  if (format === "date-time") {
    return html`<input type="datetime-local" ...${attributes} defaultValue=${localTime(draft)}
      onInput=${(event) => onChange(new Date(event.target.value).toJSON())} />`;
  }
  const blank = kind === "string" && !format && !shape.needed && !shape.nullable ? "" : null;
  const text = draft ?? "";
  const typed = { ...attributes, value: text, onInput: (e) => onChange(e.target.value || blank) };
  if (kind === "integer" || kind === "number") {
    // A phone's number pad has no minus sign.
    const positive = asText(shape.minimum ?? shape.exclusiveMinimum) >= 0;
    return html`<input ...${typed} inputmode=${positive ? "decimal" : "text"}
      autocomplete="off" />`;
  }
  if (Object.hasOwn(INPUT_TYPES, format)) {
    return html`<input type=${INPUT_TYPES[format]} ...${typed} />`;
  }
  return html`<textarea ...${typed} rows=${text.split("\n", MAX_ROWS).length}
    ...${kind === "json" && { class: "code", placeholder: "JSON" }} />`;
}

function localTime(instant) {
  const time = new Date(instant ?? NaN);
  return new Date(time - time.getTimezoneOffset() * 60_000).toJSON()?.slice(0, 16);
}
