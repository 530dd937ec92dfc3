// What a run has done, in order. Only a window of it is drawn, by default the latest.

import { number, plainPath } from "../language/format.js";
import { t } from "../language/translate.js";
import { html, useRef, useState } from "../ui.js";
import { Empty, Loading } from "../widgets/states.js";
import { isWithin, placeOf } from "./history.js";
import { Note } from "./Note.js";
import { Step } from "./Step.js";

const WINDOW = 100;

/** `focus` is the place of the node whose steps are wanted, or empty for all. */
export function Timeline({ run, history, focus, onFocus }) {
  const [pinned, pin] = useState(null);
  const top = useRef();
  const entries = focus.length
    ? history.entries.filter((entry) => isWithin(placeOf(entry), focus))
    : history.entries;
  const latest = Math.max(0, entries.length - WINDOW);
  const from = pinned ?? latest;
  const move = (label, to, possible) => {
    const onClick = () => {
      pin(to < latest ? Math.max(0, to) : null);
      top.current.scrollIntoView({ block: "nearest" });
    };
    return html`<button class="small quiet" disabled=${!possible} onClick=${onClick}>
      ${label}
    </button>`;
  };
  const paging =
    latest > 0 &&
    html`<div class="strip">
      <span>
        ${t("{from}–{to} of {count}", {
          from: number(from + 1),
          to: number(from + WINDOW),
          count: number(entries.length),
        })}
      </span>
      ${move(t("First"), 0, from > 0)} ${move(t("Earlier"), from - WINDOW, from > 0)}
      ${move(t("Later"), from + WINDOW, from < latest)} ${move(t("Latest"), latest, from < latest)}
    </div>`;
  const draw = (entry) =>
    entry.type === "step"
      ? html`<${Step} key=${entry.id} step=${entry} status=${history.statusOf(entry)} />`
      : html`<${Note} key=${entry.id} event=${entry} />`;
  const nothing =
    history.lastId < run.last_event_id
      ? html`<${Loading} />`
      : html`<${Empty} icon="clock" title=${t("No steps yet")}>
          ${
            run.status === "queued" &&
            html`<p>${t("It starts when a worker is free and its thread has no earlier run.")}</p>`
          }
        <//>`;
  return html`<div ref=${top} />
    ${
      focus.length > 0 &&
      html`<div class="strip">
      <span>${t("Only {node}", { node: plainPath(focus) })}</span>
      <button class="small quiet" onClick=${() => onFocus([])}>${t("Show all")}</button>
    </div>`
    }
    ${paging}
    ${
      entries.length
        ? html`<ol class="timeline">${entries.slice(from, from + WINDOW).map(draw)}</ol>`
        : nothing
    }
    ${paging}`;
}
