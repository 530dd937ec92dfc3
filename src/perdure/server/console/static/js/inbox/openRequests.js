import { address } from "../api/address.js";
import { LIVE_MS, useResource } from "../hooks/useResource.js";
import { useMe } from "../Session.js";
import { createContext } from "../ui.js";

/** The first page of the inbox, which the shell keeps fresh for every view. */
export const OpenRequests = createContext();

export function useOpenRequests({ cursor, enabled = true } = {}) {
  // With no sign-in, whoever is at the console may answer for anyone.
  const path = address(["requests"], { answerable: useMe().auth, cursor });
  return useResource(enabled && path, { every: LIVE_MS });
}
