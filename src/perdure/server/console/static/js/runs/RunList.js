import { address } from "../api/address.js";
import { LIVE_MS, useResource } from "../hooks/useResource.js";
import { plainName, shortId } from "../language/format.js";
import { t } from "../language/translate.js";
import { go, link } from "../router.js";
import { html, useLayoutEffect, useRef } from "../ui.js";
import { Icon } from "../widgets/Icon.js";
import { PageHeader, Pager } from "../widgets/navigation.js";
import { Empty, Loaded } from "../widgets/states.js";
import { Status, STATUSES } from "../widgets/Status.js";
import { Age, Duration } from "../widgets/time.js";

const PAGE_SIZE = 25;

export function RunList({ query }) {
  const { status, graph, thread_id, business_key, cursor } = query;
  const filters = { status, graph, thread_id, business_key };
  const path = address(["runs"], { ...filters, cursor, limit: PAGE_SIZE });
  const empty = Object.values(filters).some(Boolean)
    ? html`<${Empty} icon="runs" title=${t("No runs match")}>
        <a class="button" href=${link(["runs"])}>${t("Clear the filters")}</a>
      <//>`
    : html`<${Empty} icon="runs" title=${t("No runs yet")}>
        <p>${t("Start one, and follow each of its steps here.")}</p>
      <//>`;
  return html`<div class="page">
    <${PageHeader} title=${t("Runs")} about=${t("Everything that has been started, newest first.")}>
      <a class="button primary" href=${link(["start"], { graph })}>
        <${Icon} name="plus" />${t("Start a run")}
      </a>
    <//>
    <${Filters} filters=${filters} />
    <${Loaded} resource=${useResource(path, { every: LIVE_MS })}>
      ${(page) => html`${page.items.length ? html`<${Table} runs=${page.items} />` : empty}
        <${Pager} parts=${["runs"]} query=${query} page=${page} />`}
    <//>
  </div>`;
}

function Filters({ filters }) {
  const graphs = useResource("graphs").data?.items ?? [];
  const apply = (event) => {
    event.preventDefault();
    go(["runs"], Object.fromEntries(new FormData(event.currentTarget)));
  };
  const choice = (name, label, options) => html`<div class="field">
    <label for=${name}>${label}</label>
    <select id=${name} name=${name} value=${filters[name] ?? ""}>
      <option value="">${t("All")}</option>
      ${options.map(([value, text]) => html`<option value=${value}>${text}</option>`)}
    </select>
  </div>`;
  const names = new Set([...graphs.map(({ name }) => name), filters.graph].filter(Boolean));
  return html`<form class="filters" role="search" onChange=${apply} onSubmit=${apply}>
    ${choice(
      "status",
      t("Status"),
      Object.entries(STATUSES).map(([name, { label }]) => [name, label]),
    )}
    ${choice(
      "graph",
      t("Graph"),
      [...names].map((name) => [name, plainName(name)]),
    )}
    <${Search} name="thread_id" label=${t("Thread")} value=${filters.thread_id} />
    <${Search} name="business_key" label=${t("Business key")} value=${filters.business_key} />
  </form>`;
}

/** Set only when the address changes, so that a refresh of the list leaves typing alone. */
function Search({ name, label, value = "" }) {
  const input = useRef();
  useLayoutEffect(() => void (input.current.value = value), [value]);
  return html`<div class="field">
    <label for=${name}>${label}</label>
    <input ref=${input} id=${name} name=${name} type="search" placeholder=${t("Exact match")} />
  </div>`;
}

function Table({ runs }) {
  const columns = [
    t("Run"),
    t("Status"),
    t("Business key"),
    t("Started by"),
    t("Started"),
    t("Duration"),
  ];
  return html`<div class="card">
    <table class="runs">
      <thead><tr>${columns.map((name) => html`<th scope="col">${name}</th>`)}</tr></thead>
      <tbody>
        ${runs.map(
          (run) => html`<tr key=${run.id}>
            <td class="one-line">
              <a href=${link(["runs", run.id])}>
                <strong>${plainName(run.graph)}</strong> <code>${shortId(run.id)}</code>
              </a>
            </td>
            <td><${Status} status=${run.status} /></td>
            <td class="one-line">${run.business_key}</td>
            <td class="one-line">${run.owner}</td>
            <td><${Age} of=${run.created_at} /></td>
            <td><${Duration} from=${run.started_at} to=${run.ended_at} /></td>
          </tr>`,
        )}
      </tbody>
    </table>
  </div>`;
}
