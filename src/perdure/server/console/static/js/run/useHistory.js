import { readEvents } from "../api/events.js";
import { useEffect, useMemo, useState } from "../ui.js";
import { hasEnded } from "../widgets/Status.js";
import { History } from "./history.js";

const REDRAW_MS = 80;
const RECONNECT_MS = 1000;

/** The live `History` of a run. After any break it goes on from the last event that it has. */
export function useHistory(runId) {
  const history = useMemo(() => new History(), [runId]);
  const [, redraw] = useState();
  // Browsers allow few connections to one host, so a tab in the background gives its own up.
  const visible = useVisible();
  useEffect(() => {
    if (!runId || !visible) return;
    const stop = new AbortController();
    let pending;
    function changed() {
      pending ??= setTimeout(() => {
        pending = null;
        redraw({});
      }, REDRAW_MS);
    }
    follow(runId, history, changed, stop.signal);
    return () => stop.abort();
  }, [runId, visible]);
  return history;
}

async function follow(runId, history, changed, signal) {
  while (!signal.aborted) {
    try {
      for await (const events of readEvents(runId, history.lastId, signal)) {
        for (const event of events) history.add(event);
        changed();
      }
      if (hasEnded(history.status)) return;
    } catch (error) {
      if (error.passing === false) return; // the run's own page says what is wrong
    }
    await new Promise((wake) => setTimeout(wake, RECONNECT_MS * (0.5 + Math.random())));
  }
}

function useVisible() {
  const [visible, setVisible] = useState(!document.hidden);
  useEffect(() => {
    const update = () => setVisible(!document.hidden);
    document.addEventListener("visibilitychange", update);
    return () => document.removeEventListener("visibilitychange", update);
  }, []);
  return visible;
}
