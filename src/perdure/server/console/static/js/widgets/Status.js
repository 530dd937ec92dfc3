// How the status of a run or a step looks, everywhere.

import { t } from "../language/translate.js";
import { html } from "../ui.js";
import { Icon } from "./Icon.js";

export const STATUSES = {
  queued: { label: t("Queued"), icon: "clock" },
  running: { label: t("Running"), icon: "spinner" },
  waiting: { label: t("Needs an answer"), icon: "person" },
  paused: { label: t("Paused"), icon: "pause" },
  completed: { label: t("Completed"), icon: "check" },
  rejected: { label: t("Refused"), icon: "blocked" },
  failed: { label: t("Failed"), icon: "cross" },
  canceled: { label: t("Canceled"), icon: "stop" },
};

export const hasEnded = (status) =>
  ["completed", "rejected", "failed", "canceled"].includes(status);

export function Status({ status }) {
  const { label, icon } = STATUSES[status];
  return html`<span class="status tone-${status}"><${Icon} name=${icon} />${label}</span>`;
}

export function StatusMark({ status, label = STATUSES[status].label }) {
  return html`<span class="mark tone-${status}" role="img" aria-label=${label} title=${label}>
    <${Icon} name=${STATUSES[status].icon} />
  </span>`;
}
