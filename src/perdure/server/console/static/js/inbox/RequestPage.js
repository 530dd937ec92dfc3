import { address } from "../api/address.js";
import { LIVE_MS, useResource } from "../hooks/useResource.js";
import { t } from "../language/translate.js";
import { link } from "../router.js";
import { html } from "../ui.js";
import { PageHeader } from "../widgets/navigation.js";
import { Loaded } from "../widgets/states.js";
import { RequestCard } from "./RequestCard.js";

export function RequestPage({ id }) {
  return html`<div class="page narrow">
    <${PageHeader} title=${t("Request")} back=${[t("Inbox"), link(["inbox"])]} />
    <${Loaded} resource=${useResource(address(["requests", id]), { every: LIVE_MS })}>
      ${(request) => html`<${RequestCard} request=${request} withSource />`}
    <//>
  </div>`;
}
