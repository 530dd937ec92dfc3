// Finds out who is using the console, and asks them to sign in if the server wants a token.

import { forgetToken, keepToken, REFUSED, storedToken } from "./api/token.js";
import { call } from "./api/http.js";
import { useAction } from "./hooks/useAction.js";
import { useResource } from "./hooks/useResource.js";
import { t } from "./language/translate.js";
import { createContext, html, useContext, useLayoutEffect, useState } from "./ui.js";
import { Loaded, Notice } from "./widgets/states.js";

const Me = createContext();

export const useMe = () => useContext(Me);

export function Session({ children }) {
  const me = useResource("me");
  const [refused, setRefused] = useState(false);
  useLayoutEffect(() => {
    const refuse = () => setRefused(true);
    addEventListener(REFUSED, refuse);
    return () => removeEventListener(REFUSED, refuse);
  }, []);
  if (refused) return html`<${SignIn} />`;
  return html`<${Loaded} resource=${me}>
    ${(value) => html`<${Me.Provider} value=${value}>${children}<//>`}
  <//>`;
}

export function signOut() {
  forgetToken();
  sessionStorage.clear(); // the next person must not find this one's drafts
  location.reload();
}

function SignIn() {
  const action = useAction();
  const submit = (event) => {
    event.preventDefault();
    const form = new FormData(event.target);
    const token = form.get("token").trim();
    action.run(async () => {
      await call("me", { token });
      keepToken(token, form.has("remember"));
      location.reload();
    });
  };
  const problem =
    action.error?.status === 401
      ? t("That token was not accepted. Check it, or ask for a new one.")
      : action.error?.message;
  return html`<main class="sign-in">
    <form class="card stack" onSubmit=${submit}>
      <img src="console/logo.svg" alt="" width="40" height="40" />
      <h1>${t("Sign in to Perdure")}</h1>
      ${
        storedToken() &&
        !problem &&
        html`<${Notice} tone="waiting">${t("Your token is no longer valid. Sign in again.")}<//>`
      }
      <div class="field">
        <label for="token">${t("Access token")}</label>
        <input id="token" name="token" type="password" autocomplete="current-password"
          pattern=" *[!-~]+ *" required autofocus />
        <p class="hint">
          ${t("Paste an API token from your administrator, or a JWT from your identity provider.")}
        </p>
      </div>
      <label class="check">
        <input type="checkbox" name="remember" />${t("Keep me signed in on this device")}
      </label>
      ${problem && html`<${Notice} tone="failed">${problem}<//>`}
      <button class="primary" disabled=${action.busy}>${t("Sign in")}</button>
    </form>
  </main>`;
}
