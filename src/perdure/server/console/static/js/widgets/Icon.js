import { html } from "../ui.js";

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18Z";
const PATHS = {
  inbox: "M3 13l3-8h12l3 8v6H3v-6h5.5l1.5 3h4l1.5-3H21",
  runs: "M3 12h4l3-7 4 14 3-7h4",
  threads: "M4 5h16v11H10l-4 4v-4H4Z",
  check: "M5 12.5l4.5 4.5L19 7.5",
  cross: "M6.5 6.5l11 11M17.5 6.5l-11 11",
  clock: `${RING}M12 7.5V12l3 2`,
  alert: `${RING}M12 7.5v5.5M12 16.4v.1`,
  blocked: `${RING}M5.7 5.7l12.6 12.6`,
  spinner: "M12 4a8 8 0 1 1-8 8",
  person: "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8ZM5 20c1-6 13-6 14 0",
  pause: "M9 6v12M15 6v12",
  play: "M8 5l11 7-11 7Z",
  stop: "M7 7h10v10H7Z",
  retry: "M19.5 14a8 8 0 1 1-1.5-7l2 2M20 4v5h-5",
  fork: "M12 21v-8L6 7V3M12 13l6-6V3",
  plus: "M12 5v14M5 12h14",
  edit: "M4 20l1-5L16 4l4 4L9 19ZM13.5 6.5l4 4",
  link: "M9.5 14.5l5-5M11 6l1-1a5 5 0 0 1 7 7l-1 1M13 18l-1 1a5 5 0 0 1-7-7l1-1",
  outside: "M14 4h6v6M20 4l-9 9M18 14v6H4V6h6",
  send: "M12 19V5M6 11l6-6 6 6",
  file: "M6 3h8l4 4v14H6ZM13 3v5h5",
  tool: "M13 3L5 14h6l-1 7 9-11h-6Z",
  layers: "M12 4l9 5-9 5-9-5ZM3 14.5l9 5 9-5",
  lock: "M5 11h14v9H5ZM8 11V8a4 4 0 0 1 8 0v3",
  chevron: "M9 6l6 6-6 6",
  dot: "M12 9a3 3 0 1 0 0 6 3 3 0 0 0 0-6Z",
};

export function Icon({ name, ...placement }) {
  return html`<svg class="icon icon-${name}" viewBox="0 0 24 24" aria-hidden="true" ...${placement}>
    <path d=${PATHS[name]} />
  </svg>`;
}
