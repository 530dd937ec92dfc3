import { address } from "../api/address.js";
import { LIVE_MS, useResource } from "../hooks/useResource.js";
import { plainName } from "../language/format.js";
import { t } from "../language/translate.js";
import { link } from "../router.js";
import { html, useContext } from "../ui.js";
import { PageHeader, Pager, Tabs } from "../widgets/navigation.js";
import { Empty, Loaded } from "../widgets/states.js";
import { StatusMark } from "../widgets/Status.js";
import { Age } from "../widgets/time.js";
import { OpenRequests, useOpenRequests } from "./openRequests.js";
import { RequestStack } from "./RequestStack.js";
import { headline, outcomeOf } from "./wording.js";

export function Inbox({ query }) {
  const View = query.tab === "past" ? Past : Open;
  return html`<div class="page narrow">
    <${PageHeader} title=${t("Inbox")} about=${t("Work that is waiting for your answer.")} />
    <${Tabs} parts=${["inbox"]} current=${query.tab}
      tabs=${{ "": t("Open"), past: t("Past answers") }} />
    <${View} key=${query.cursor} query=${query} />
  </div>`;
}

function Open({ query }) {
  const first = useContext(OpenRequests);
  const later = useOpenRequests({ cursor: query.cursor, enabled: Boolean(query.cursor) });
  const empty = html`<${Empty} icon="check" title=${t("You are all caught up")}>
    <p>${t("When a run needs your answer, it appears here by itself.")}</p>
  <//>`;
  return html`<${Loaded} resource=${query.cursor ? later : first}>
    ${(page) => html`<${RequestStack} open=${page.items.toReversed()} empty=${empty} withSource />
      <${Pager} parts=${["inbox"]} query=${query} page=${page} />`}
  <//>`;
}

function Past({ query }) {
  const path = address(["requests"], { status: "closed", cursor: query.cursor });
  return html`<${Loaded} resource=${useResource(path, { every: LIVE_MS })}>
    ${(page) =>
      page.items.length
        ? html`<ul class="card rows">${page.items.map(pastRow)}</ul>
            <${Pager} parts=${["inbox"]} query=${query} page=${page} />`
        : html`<${Empty} icon="inbox" title=${t("No answers yet")}>
            <p>${t("Answered and expired requests are listed here.")}</p>
          <//>`}
  <//>`;
}

function pastRow(request) {
  const { status, text } = outcomeOf({ ...request, ...request.answer });
  return html`<li key=${request.id}>
    <a href=${link(["requests", request.id])}>
      <${StatusMark} status=${status} label=${text} />
      <span class="row-text">
        <strong class="two-lines">${headline(request)}</strong>
        <span class="muted">${text} · ${plainName(request.graph)}</span>
      </span>
      <span class="muted"><${Age} of=${request.answer?.at ?? request.created_at} /></span>
    </a>
  </li>`;
}
