// Calls to the HTTP API. Every failure becomes a `Problem`.

import { t } from "../language/translate.js";
import { parseJson } from "./json.js";
import { REFUSED, storedToken } from "./token.js";

const TIMEOUT_MS = 60_000;

export class Problem extends Error {
  constructor(status, document = {}) {
    super(document.detail ?? t("The server cannot be reached. Try again in a moment."));
    this.status = status;
    this.document = document;
    this.fields = document.fields ?? {};
    /** Whether the same call may work later. */
    this.passing = status === 0 || status === 429 || status >= 500;
  }
}

const unreachable = () => Promise.reject(new Problem(0));

/** The response, if it is a success. */
export async function send(path, { token, headers, ...options } = {}) {
  const bearer = token ?? storedToken();
  const response = await fetch(`v1/${path}`, {
    cache: "no-store",
    signal: AbortSignal.timeout(TIMEOUT_MS),
    headers: { ...headers, ...(bearer && { Authorization: `Bearer ${bearer}` }) },
    ...options,
  }).catch(unreachable);
  if (response.ok) return response;
  if (response.status === 401 && !token) dispatchEvent(new Event(REFUSED));
  // A proxy's error page is not JSON.
  throw new Problem(
    response.status,
    await response
      .text()
      .then(parseJson)
      .catch(() => ({})),
  );
}

export async function call(path, options) {
  const response = await send(path, options);
  return response.text().then(parseJson).catch(unreachable);
}

export function post(path, body = {}, headers = {}) {
  return call(path, {
    method: "POST",
    body: JSON.stringify(body),
    headers: { "Content-Type": "application/json", ...headers },
  });
}
