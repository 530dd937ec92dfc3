// The labelled inputs for a shape (see schema.js), nested as deep as it goes.

import { plainName } from "../language/format.js";
import { t } from "../language/translate.js";
import { html, useContext, useId } from "../ui.js";
import { Icon } from "../widgets/Icon.js";
import { FieldErrors } from "./Form.js";
import { Input } from "./Input.js";
import { draftOf } from "./schema.js";

export function Fields({ shape, path, draft, onChange }) {
  if (shape.kind !== "group") {
    return html`<${Field} label=${t("Your answer")} ...${{ shape, path, draft, onChange }} />`;
  }
  return shape.fields().map(
    ([name, field]) => html`<${Field} key=${name} label=${labelOf(name, field.title)}
      shape=${field} path="${path}.${name}" draft=${draft[name] ?? null}
      onChange=${(value) => onChange({ ...draft, [name]: value })} />`,
  );
}

/** Pydantic makes up a title from the name. Only one that an author wrote is better than ours. */
function labelOf(name, title) {
  const letters = (text) => text.toLowerCase().replace(/[ _]/g, "");
  return title && letters(title) !== letters(name) ? title : plainName(name);
}

function Field({ label, ...field }) {
  const { shape, path } = field;
  const id = useId();
  const error = useContext(FieldErrors)[path];
  const described = { id, "aria-invalid": Boolean(error), "aria-describedby": `${id}-notes` };
  const optional = !shape.needed && shape.kind !== "boolean";
  const name = html`${label}${optional && html` <span class="optional">${t("optional")}</span>`}`;
  const notes = html`<div id="${id}-notes" class="notes">
    ${error && html`<p class="field-error">${error}</p>`}
    ${shape.description && html`<p class="hint">${shape.description}</p>`}
  </div>`;
  if (shape.kind === "group" || shape.kind === "list") {
    const Members = shape.kind === "group" ? Group : List;
    return html`<fieldset class="nested stack" tabindex="-1" ...${described}>
      <legend>${name}</legend>
      ${notes}<${Members} label=${label} ...${field} />
    </fieldset>`;
  }
  const input = html`<${Input} ...${field} attributes=${described} />`;
  return html`<div class="field">
    ${
      shape.kind === "boolean"
        ? html`<label class="check">${input}${name}</label>`
        : html`<label for=${id}>${name}</label>${input}`
    }
    ${notes}
  </div>`;
}

const fresh = (shape) => draftOf({ ...shape, needed: true, nullable: false, default: undefined });

function Group(field) {
  const { shape, draft, onChange } = field;
  if (draft === null) return html`<${Add} onClick=${() => onChange(fresh(shape))} />`;
  return html`<${Fields} ...${field} />
    ${(!shape.needed || shape.nullable) && html`<${Remove} onClick=${() => onChange(null)} />`}`;
}

function List({ label, shape, path, draft, onChange }) {
  const items = draft ?? [];
  const item = { ...shape.item(), needed: true };
  return html`${items.map(
    (each, at) => html`<div class="list-item">
        <${Field} label="${label} ${at + 1}" shape=${item} path="${path}.${at}" draft=${each}
          onChange=${(value) => onChange(items.with(at, value))} />
        <${Remove} onClick=${() => onChange(items.toSpliced(at, 1))} />
      </div>`,
  )}
    <${Add} onClick=${() => onChange([...items, fresh(item)])} />`;
}

const Add = ({ onClick }) =>
  html`<button type="button" class="small" onClick=${onClick}>
    <${Icon} name="plus" />${t("Add")}
  </button>`;

const Remove = ({ onClick }) =>
  html`<button type="button" class="small quiet" onClick=${onClick}>${t("Remove")}</button>`;

/** One text field outside any schema. */
export function TextField({ label, hint, needed, path, value, onChange }) {
  return html`<${Field} label=${label} shape=${{ kind: "string", description: hint, needed }}
    path=${path} draft=${value} onChange=${(text) => onChange(text ?? "")} />`;
}
