// One step of the timeline. What it said and asked is in view, and its data unfolds.

import { headline, outcomeOf } from "../inbox/wording.js";
import { duration, plainName, tokens } from "../language/format.js";
import { t } from "../language/translate.js";
import { link } from "../router.js";
import { html, useState } from "../ui.js";
import { Icon } from "../widgets/Icon.js";
import { Latest } from "../widgets/Latest.js";
import { Notice } from "../widgets/states.js";
import { StatusMark } from "../widgets/Status.js";
import { Duration } from "../widgets/time.js";
import { Labelled, Text, Value } from "../widgets/Value.js";
import { Entry } from "./Entry.js";

const SHOWN = 3; // of a step's streams, requests and failures

export function Step({ step, status }) {
  const [open, setOpen] = useState(false);
  const said = (text) =>
    html`<p class="said"><${Text} text=${text} streaming=${status === "running"} /></p>`;
  const toolFailed = step.error && status === "failed";
  return html`<${Entry} path=${step.path} name=${plainName(step.name)} open=${open}
    onToggle=${setOpen} mark=${html`<${StatusMark} status=${status} />`} badges=${badges(step)}
    facts=${facts(step, status)}>
    <${Latest} items=${step.requests} count=${SHOWN}>${(request) => question(step, request)}<//>
    <${Latest} items=${step.failures} count=${SHOWN}>${failure}<//>
    <${Latest} items=${[...step.streams.values()]} count=${SHOWN}>${said}<//>
    ${toolFailed && html`<${Notice} tone="failed"><${Value} value=${step.result} /><//>`}
    ${open && html`<${Data} step=${step} />`}
  <//>`;
}

const badges = ({ isTool, attempt }) => [
  isTool && html`<span class="status"><${Icon} name="tool" />${t("Tool")}</span>`,
  attempt > 1 &&
    html`<span class="status tone-waiting">${t("Attempt {attempt}", { attempt })}</span>`,
];

const facts = ({ usage, startedAt, endedAt }, status) => [
  usage?.output_tokens > 0 &&
    html`<span title=${usage.model}>${t("Tokens: {usage}", { usage: tokens(usage) })}</span>`,
  (endedAt || status === "running") &&
    html`<span><${Duration} from=${startedAt} to=${endedAt} /></span>`,
];

function question(step, request) {
  const state = request.status === "open" ? t("Waiting for an answer") : outcomeOf(request).text;
  return html`<p class="asked">
    <a href=${link(["requests", request.request_id])}>${state}</a>
    <span class="one-line muted">${headline({ ...request, tool: step.name })}</span>
  </p>`;
}

function failure({ error, retry_in: delay }) {
  const next = delay != null && t("Next try after {delay}.", { delay: duration(delay * 1000) });
  return html`<${Notice} tone=${next ? "waiting" : "failed"}>
    <${Text} text=${error.message} />
    <p>${next}</p>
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
      ? html`<p class="muted">
        ${t("Some of this is too large to show here. It is under State.")}
      </p>`
      : !parts.length && html`<p class="muted">${t("It has no result.")}</p>`
  }`;
}
