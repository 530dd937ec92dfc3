import { Inbox } from "./inbox/Inbox.js";
import { RequestPage } from "./inbox/RequestPage.js";
import { locale, t } from "./language/translate.js";
import { useRoute } from "./router.js";
import { RunPage } from "./run/RunPage.js";
import { RunList } from "./runs/RunList.js";
import { StartRun } from "./runs/StartRun.js";
import { Session } from "./Session.js";
import { Shell } from "./Shell.js";
import { ThreadList } from "./threads/ThreadList.js";
import { ThreadPage } from "./threads/ThreadPage.js";
import { html, render } from "./ui.js";
import { Empty, Guarded } from "./widgets/states.js";

// Each route's view, and the part of the navigation that it belongs to.
const ROUTES = new Map([
  ["", [Inbox, "inbox"]],
  ["inbox", [Inbox, "inbox"]],
  ["requests/:id", [RequestPage, "inbox"]],
  ["runs", [RunList, "runs"]],
  ["runs/:id", [RunPage, "runs"]],
  ["start", [StartRun, "runs"]],
  ["threads", [ThreadList, "threads"]],
  ["threads/:id", [ThreadPage, "threads"]],
]);

function NoSuchPage() {
  return html`<${Empty} icon="alert" title=${t("There is no such page")} />`;
}

function App() {
  const { name, id, query } = useRoute();
  const [View, section] = ROUTES.get(id ? `${name}/:id` : name) ?? [NoSuchPage];
  const place = `${name}/${id}`;
  return html`<${Session}>
    <${Shell} section=${section} place=${place}>
      <${Guarded} key=${place}><${View} id=${id} query=${query} /><//>
    <//>
  <//>`;
}

document.documentElement.lang = locale;
render(html`<${App} />`, document.getElementById("app"));
