// The English text is its own key. The first of the browser's languages that we have is used.

import { chinese } from "./chinese.js";

export const locale = navigator.languages.find((tag) => /^(en|zh)\b/.test(tag)) ?? "en";

const translations = locale.startsWith("zh") ? chinese : {};

export function t(text, values) {
  return (translations[text] ?? text).replace(/\{(\w+)\}/g, (_, name) => values[name]);
}
