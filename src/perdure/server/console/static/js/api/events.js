// A run's server-sent events. EventSource cannot send a bearer token, so this reads them by hand.

import { address } from "./address.js";
import { send } from "./http.js";
import { parseJson } from "./json.js";

const SILENCE_MS = 45_000; // the server pings well within this, so the connection is dead

/** Yields the events after that id in batches, until the connection ends. */
export async function* readEvents(runId, after, signal) {
  const silence = new AbortController();
  const watch = () => setTimeout(() => silence.abort(), SILENCE_MS);
  let watchdog = watch();
  try {
    const response = await send(address(["runs", runId, "events"]), {
      headers: { Accept: "text/event-stream", "Last-Event-ID": String(after) },
      signal: AbortSignal.any([signal, silence.signal]),
    });
    if (response.status === 204) return; // the run has ended, and we have all of it
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let chunk; !(chunk = await reader.read()).done;) {
      clearTimeout(watchdog);
      watchdog = watch();
      const lines = chunk.value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      // Each event is one line of JSON, which holds its own id and type.
      yield lines
        .filter((line) => line.startsWith("data:"))
        .map((line) => parseJson(line.slice(5)));
    }
  } finally {
    clearTimeout(watchdog);
  }
}
