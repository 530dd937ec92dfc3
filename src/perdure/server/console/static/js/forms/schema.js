// Between JSON values and the drafts that a form edits. A draft holds what was typed: text for a
// number or for raw JSON, and null for a blank.

import { asText, isObject, parseJson, same } from "../api/json.js";
import { t } from "../language/translate.js";

const SCALARS = ["string", "integer", "number", "boolean"];
const BOUNDS = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"];
const MAX_REFERENCES = 16; // a schema may refer to itself

/** What a form needs to know of a schema, with its `kind` of input. Children are read lazily. */
export function shapeOf(schema, root = schema) {
  const flat = flatten(schema, root);
  const options = optionsOf(flat);
  return {
    ...flat,
    options,
    kind: kindOf(flat, options),
    item: () => shapeOf(flat.items, root),
    fields: () =>
      Object.entries(flat.properties ?? {}).map(([name, property]) => [
        name,
        { ...shapeOf(property, root), needed: flat.required?.includes(name) ?? false },
      ]),
  };
}

/** Follows references, and turns "this or null" into this, marked `nullable`. */
function flatten(schema, root, depth = 0) {
  if (!isObject(schema) || depth > MAX_REFERENCES) return {};
  const { $ref, anyOf, ...own } = schema;
  if ($ref) {
    const target = $ref
      .split("/")
      .slice(1)
      .reduce((part, name) => part?.[name], root);
    // The title of a definition names its class, not the field.
    return { ...flatten(target, root, depth + 1), title: undefined, ...own };
  }
  const choices = anyOf ?? (Array.isArray(own.type) && own.type.map((type) => ({ type })));
  if (!choices) return own;
  const others = choices.filter((choice) => choice.type !== "null");
  const only = others.length === 1 ? flatten(others[0], root, depth + 1) : { anyOf: others };
  return { ...only, ...own, type: only.type, nullable: others.length < choices.length };
}

function optionsOf(schema) {
  const constants = schema.oneOf ?? schema.anyOf ?? [schema];
  if (constants.every((each) => each.const !== undefined)) {
    return constants.map((each) => [
      each.const,
      (each !== schema && each.title) || asText(each.const),
    ]);
  }
  if (schema.type === "boolean" && schema.nullable) {
    return [
      [true, t("Yes")],
      [false, t("No")],
    ];
  }
  return schema.enum?.map((value) => [value, asText(value)]);
}

function kindOf(schema, options) {
  if (options) return "choice";
  if (SCALARS.includes(schema.type)) return schema.type;
  if (schema.type === "array" && isObject(schema.items) && !schema.prefixItems) return "list";
  return schema.properties ? "group" : "json";
}

export function draftOf(shape, value = shape.default) {
  if (value === undefined && shape.needed && !shape.nullable) {
    value = { group: {}, list: [], boolean: false }[shape.kind];
  }
  if (value == null) return null;
  switch (shape.kind) {
    case "group": {
      const given = new Map(Object.entries(value));
      const drafts = shape.fields().map(([name, field]) => [name, draftOf(field, given.get(name))]);
      return { ...value, ...Object.fromEntries(drafts) }; // what the schema leaves out is kept
    }
    case "list":
      return [value].flat().map((item) => draftOf(shape.item(), item));
    case "choice":
    case "boolean":
      return value;
    case "json":
      return JSON.stringify(value, null, 2);
    default:
      return asText(value);
  }
}

/** The value of a draft. Whatever is wrong with it goes into `errors`, under its dotted path. */
export function valueOf(shape, draft, path, errors) {
  const refuse = (problem) => void (errors[path] = problem);
  if (draft === null) {
    if (shape.nullable) return null;
    return shape.needed ? refuse(t("This is required.")) : undefined;
  }
  switch (shape.kind) {
    case "group": {
      const values = shape
        .fields()
        .map(([name, field]) => [
          name,
          valueOf(field, draft[name] ?? null, `${path}.${name}`, errors),
        ]);
      return { ...draft, ...Object.fromEntries(values) };
    }
    case "list": {
      const item = { ...shape.item(), needed: true };
      return draft.map((each, at) => valueOf(item, each, `${path}.${at}`, errors));
    }
    case "integer":
    case "number": {
      const problem = numberProblem(shape, draft.trim());
      if (problem) return refuse(problem);
      return /^-?[1-9]\d*$/.test(draft.trim()) ? parseJson(draft) : Number(draft);
    }
    case "json":
      try {
        return parseJson(draft);
      } catch {
        return refuse(t('Enter valid JSON, such as "text", 12 or {"a": 1}.'));
      }
    default:
      return draft;
  }
}

function numberProblem(shape, text) {
  const value = Number(text);
  if (!text || !Number.isFinite(value)) return t("Enter a number.");
  if (shape.kind === "integer" && !Number.isInteger(value)) return t("Enter a whole number.");
  // As text, since a bound may be one of json.js's long integers.
  const [min, max, above, below] = BOUNDS.map((name) => asText(shape[name]));
  if (value < min) return t("Enter {min} or more.", { min });
  if (value > max) return t("Enter {max} or less.", { max });
  if (value <= above) return t("Enter more than {above}.", { above });
  if (value >= below) return t("Enter less than {below}.", { below });
}

/** The value of only those fields whose draft is no longer as in `original`. */
export function changesIn(shape, draft, original, path, errors) {
  const changed = shape.fields().filter(([name]) => !same(draft[name], original[name]));
  return Object.fromEntries(
    changed.map(([name, field]) => [
      name,
      // An edit is merged over the original, so it cannot leave a field out.
      valueOf({ ...field, needed: true }, draft[name] ?? null, `${path}.${name}`, errors),
    ]),
  );
}
