import { useRef, useState } from "../ui.js";

/** Runs one thing that a person asked for at a time, as `{ run, busy, error, clear }`. */
export function useAction() {
  const [state, setState] = useState({});
  const running = useRef(false); // a double click comes before the button is drawn disabled
  async function run(work) {
    if (running.current) return;
    running.current = true;
    setState({ busy: true });
    try {
      await work();
      setState({});
    } catch (error) {
      setState({ error });
    } finally {
      running.current = false;
    }
  }
  return { ...state, run, clear: () => setState({}) };
}
