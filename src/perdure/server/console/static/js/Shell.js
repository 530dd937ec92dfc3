// The frame around every view: navigation, who is signed in, and the count of open requests.

import { OpenRequests, useOpenRequests } from "./inbox/openRequests.js";
import { t } from "./language/translate.js";
import { link } from "./router.js";
import { signOut, useMe } from "./Session.js";
import { html, useEffect, useLayoutEffect, useRef } from "./ui.js";
import { Icon } from "./widgets/Icon.js";

const SECTIONS = { inbox: t("Inbox"), runs: t("Runs"), threads: t("Threads") };

export function Shell({ section, place, children }) {
  const me = useMe();
  const open = useOpenRequests();
  const count = open.data?.items.length
    ? `${open.data.items.length}${open.data.next_cursor ? "+" : ""}`
    : "";
  const main = useRef();
  useEffect(() => {
    const name = [SECTIONS[section], "Perdure"].filter(Boolean).join(" · ");
    document.title = count ? `(${count}) ${name}` : name;
  }, [section, count]);
  useLayoutEffect(() => {
    scrollTo(0, 0);
    main.current.focus({ preventScroll: true });
  }, [place]);

  return html`<div class="shell">
    <header class="sidebar">
      <a class="brand" href=${link(["inbox"])}>
        <img src="console/logo.svg" alt="" width="26" height="26" />Perdure
      </a>
      <nav aria-label=${t("Main")}>
        ${Object.entries(SECTIONS).map(
          ([
            name,
            label,
          ]) => html`<a href=${link([name])} aria-current=${name === section && "page"}>
            <${Icon} name=${name} />${label}
            ${name === "inbox" && count && html`<span class="count">${count}</span>`}
          </a>`,
        )}
      </nav>
      ${
        me.auth &&
        html`<div class="account">
        <span class="avatar" aria-hidden="true">${[...me.name][0]}</span>
        <span class="one-line">${me.name}</span>
        <button class="quiet small" onClick=${signOut}>${t("Sign out")}</button>
      </div>`
      }
    </header>
    <main ref=${main} tabindex="-1">
      <${OpenRequests.Provider} value=${open}>${children}<//>
    </main>
    ${
      open.error?.passing &&
      html`<p class="offline" role="status">${t("Connection lost. Reconnecting…")}</p>`
    }
  </div>`;
}
