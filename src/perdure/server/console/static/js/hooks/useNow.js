import { useEffect, useState } from "../ui.js";

/** The time, redrawing its component at each `every` milliseconds. */
export function useNow(every) {
  const [, redraw] = useState();
  useEffect(() => {
    const timer = setInterval(() => redraw({}), every);
    return () => clearInterval(timer);
  }, [every]);
  return Date.now();
}
