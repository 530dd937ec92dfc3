// One step of the timeline. What it said and asked is in view, and its data unfolds.

import { outcomeOf } from "../inbox/wording.js";
import { duration, plainName, plainPath, tokens } from "../language/format.js";
import { t } from "../language/translate.js";
import { link } from "../router.js";
import { html, useState } from "../ui.js";
import { Icon } from "../widgets/Icon.js";
import { Latest } from "../widgets/Latest.js";
import { Notice } from "../widgets/states.js";
import { StatusMark } from "../widgets/Status.js";
import { Duration } from "../widgets/time.js";
import { Labelled, Text, Value } from "../widgets/Value.js";

const SHOWN = 3; // of a step's streams, requests and failures

export function Step({ step, status }) {
  const [open, setOpen] = useState(false);
  const running = status === "running";
  const { usage } = step;
  return html`<li class="entry step depth-${Math.min(step.path.length, 3)}">
    <${StatusMark} status=${status} />
    <button class="entry-title" aria-expanded=${open} onClick=${() => setOpen(!open)}>
      <span class="entry-name" title=${step.node}>
        ${step.path.length > 0 && html`<span class="muted">${plainPath(step.path)} › </span>`}
        <strong>${plainName(step.node)}</strong>
      </span>
      ${step.isTool && html`<span class="status"><${Icon} name="tool" />${t("Tool")}</span>`}
      ${step.attempt > 1 && html`<span class="status tone-waiting">${t("Attempt {attempt}", step)}</span>`}
      <span class="entry-facts">
        ${
          usage?.output_tokens > 0 &&
          html`<span title=${usage.model}>${t("Tokens: {usage}", { usage: tokens(usage) })}</span>`
        }
        ${(step.endedAt || running) && html`<span><${Duration} from=${step.startedAt} to=${step.endedAt} /></span>`}
        <${Icon} name="chevron" />
      </span>
    </button>
    <div class="entry-body">
      <${Latest} items=${step.requests} count=${SHOWN}>${question}<//>
      <${Latest} items=${step.failures} count=${SHOWN}>${failure}<//>
      <${Latest} items=${[...step.streams.values()]} count=${SHOWN}>
        ${(text) => html`<p class="said"><${Text} text=${text} streaming=${running} /></p>`}
      <//>
      ${step.error && status === "failed" && html`<${Notice} tone="failed"><${Value} value=${step.result} /><//>`}
      ${open && html`<${Data} step=${step} />`}
    </div>
  </li>`;
}

function question(request) {
  const state = request.status === "open" ? t("Waiting for an answer") : outcomeOf(request).text;
  return html`<p class="asked">
    <a href=${link(["requests", request.request_id])}>${state}</a>
    <span class="one-line muted">${request.prompt}</span>
  </p>`;
}

function failure({ error, retry_in: delay }) {
  return html`<${Notice} tone=${delay == null ? "failed" : "waiting"}>
    <${Text} text=${error.message} />
    ${delay != null && html`<p>${t("Next try after {delay}.", { delay: duration(delay * 1000) })}</p>`}
  <//>`;
}

function Data({ step }) {
  const parts = [
    [t("Arguments"), step.arguments],
    [t("Result"), step.result],
    [t("Changes"), step.update],
    [t("Model"), step.usage?.model],
  ].filter(([, value]) => value !== undefined);
  return html`${parts.map(([label, value]) => html`<${Labelled} label=${label} value=${value} />`)}
  ${
    step.truncated
      ? html`<p class="muted">${t("Some of this is too large to show here. It is under State.")}</p>`
      : !parts.length && html`<p class="muted">${t("It has no result.")}</p>`
  }`;
}
