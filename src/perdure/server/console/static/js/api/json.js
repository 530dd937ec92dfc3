// JSON whose long integers keep every digit: nobody should approve a rounded account number.

export function parseJson(text) {
  return JSON.parse(text, (_key, value, context) => {
    const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return rounded && context ? JSON.rawJSON(context.source) : value;
  });
}

/** A list or an object, as opposed to a single value. */
export const isContainer = (value) =>
  typeof value === "object" && value !== null && !JSON.isRawJSON?.(value);

export const isObject = (value) => isContainer(value) && !Array.isArray(value);

export const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);

export const asText = (value) =>
  typeof value === "string" ? value : JSON.stringify(value, null, 2);
