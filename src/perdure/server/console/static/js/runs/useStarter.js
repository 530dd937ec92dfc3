import { post } from "../api/http.js";
import { same } from "../api/json.js";
import { useDraft } from "../hooks/useDraft.js";

/** Starts runs. Sending the same one again after a lost reply, or a reload, starts no second. */
export function useStarter() {
  const [unconfirmed, setUnconfirmed] = useDraft("start");
  return async (body) => {
    // randomUUID is missing from pages served over plain HTTP.
    const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
    const key = same(unconfirmed?.body, body) ? unconfirmed.key : newKey();
    setUnconfirmed({ body, key });
    const run = await post("runs", body, { "Idempotency-Key": key });
    setUnconfirmed(undefined);
    return run;
  };
}
