// Names, numbers and times, as people read them.

import { locale, t } from "./translate.js";

const UNITS = { day: 86_400_000, hour: 3_600_000, minute: 60_000, second: 1000, millisecond: 1 };

const relative = new Intl.RelativeTimeFormat(locale);
const dates = new Intl.DateTimeFormat(locale, { dateStyle: "medium", timeStyle: "medium" });
const lists = new Intl.ListFormat(locale);
const amounts = Object.fromEntries(
  Object.keys(UNITS).map((unit) => [
    unit,
    new Intl.NumberFormat(locale, { style: "unit", unit, maximumFractionDigits: 1 }),
  ]),
);

export const number = new Intl.NumberFormat(locale).format;
export const listed = (names) => lists.format(names);
export const dateAndTime = (time) => dates.format(new Date(time));
export const shortId = (id) => id.slice(-8);
/** A thread that nobody named has the id of its first run. */
export const threadName = ({ id, thread_id }) => (thread_id === id ? shortId(id) : thread_id);

const unitOf = (ms) => Object.keys(UNITS).find((unit) => ms >= UNITS[unit]) ?? "millisecond";

export function duration(ms) {
  const unit = unitOf(ms);
  return amounts[unit].format(Math.max(0, ms) / UNITS[unit]);
}

/** "5 minutes ago" for a negative `ms`, and "in 5 minutes" for a positive one. */
export function fromNow(ms) {
  if (ms <= 0 && ms > -UNITS.minute) return t("just now");
  const unit = unitOf(Math.max(Math.abs(ms), UNITS.second));
  return relative.format(Math.round(ms / UNITS[unit]), unit);
}

export const tokens = (usage) =>
  t("{input} in, {output} out", {
    input: number(usage.input_tokens),
    output: number(usage.output_tokens),
  });

/** `write_file`, `WRITE_FILE` and `writeFile` are all "Write file". Other text is left alone. */
export function plainName(name) {
  if (!/^[a-z]\w*$/i.test(name)) return name;
  const words = name
    .replace(/([a-z])([A-Z])/g, "$1 $2")
    .replaceAll("_", " ")
    .toLowerCase();
  return (words[0].toUpperCase() + words.slice(1)).replace(/\b(id|url)\b/gi, (w) =>
    w.toUpperCase(),
  );
}

export const plainPath = (names) => names.map(plainName).join(" › ");
