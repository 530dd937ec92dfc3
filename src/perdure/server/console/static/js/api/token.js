// Where the bearer token is kept: for this tab, or on this device if the person asked for that.

const KEY = "perdure.token";

/** The window's event for a server that turned the stored token down. */
export const REFUSED = "perdure:refused";

export const storedToken = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

export function keepToken(token, onDevice) {
  forgetToken();
  (onDevice ? localStorage : sessionStorage).setItem(KEY, token);
}

export function forgetToken() {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
}
