import { useNow } from "../hooks/useNow.js";
import { dateAndTime, duration, fromNow } from "../language/format.js";
import { t } from "../language/translate.js";
import { html } from "../ui.js";
import { Icon } from "./Icon.js";

const SOON_MS = 15 * 60_000;

export function Age({ of }) {
  const ms = Math.min(0, Date.parse(of) - useNow(10_000)); // the server's clock may be ahead
  return html`<time datetime=${of} title=${dateAndTime(of)}>${fromNow(ms)}</time>`;
}

export function Expiry({ at }) {
  const ms = Date.parse(at) - useNow(1000);
  return html`<span class="status ${ms < SOON_MS ? "tone-failed" : ""}" title=${dateAndTime(at)}>
    <${Icon} name="clock" />${ms > 0 ? t("Expires {when}", { when: fromNow(ms) }) : t("Expired")}
  </span>`;
}

/** With no end, it counts on. */
export function Duration({ from, to }) {
  if (!from) return "–";
  return to ? duration(Date.parse(to) - Date.parse(from)) : html`<${Stopwatch} from=${from} />`;
}

function Stopwatch({ from }) {
  return duration(Math.max(1, Math.round((useNow(1000) - Date.parse(from)) / 1000)) * 1000);
}
