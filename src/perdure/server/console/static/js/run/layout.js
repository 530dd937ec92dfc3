// Where the nodes and edges of a graph go in its picture.

import { Graph, layout } from "../../vendor/dagre.js";
import { plainName } from "../language/format.js";
import { t } from "../language/translate.js";

const ENDS = new Map([
  ["__start__", t("Beginning")],
  ["__end__", t("End")],
]);
const MAX_LABEL = 24;
const ruler = Object.assign(document.createElement("canvas").getContext("2d"), {
  font: "500 13px Inter, sans-serif",
});

export function layOut({ nodes, edges, is_agent }) {
  const graph = new Graph().setGraph({
    // An agent is one model with many tools, which fit better in a column than in a row.
    ...(is_agent ? { rankdir: "LR", nodesep: 10, ranksep: 26 } : { nodesep: 20, ranksep: 30 }),
    ...{ edgesep: 8, marginx: 6, marginy: 6 },
  });
  const id = (name) => `node ${name}`; // dagre keeps ids in plain objects, where some names are taken
  for (const node of nodes) {
    const name = plainName(node.name);
    const label = name.length > MAX_LABEL ? `${name.slice(0, MAX_LABEL - 1)}…` : name;
    graph.setNode(id(node.name), { info: node, label, width: ruler.measureText(label).width + 54, height: 36 });
  }
  for (const edge of edges) {
    for (const name of [edge.source, edge.target].filter((name) => ENDS.has(name))) {
      graph.setNode(id(name), { label: ENDS.get(name), width: 12, height: 12 });
    }
    graph.setEdge(id(edge.source), id(edge.target), { info: edge });
  }
  layout(graph);
  return {
    ...graph.graph(),
    nodes: graph.nodes().map((each) => graph.node(each)),
    edges: graph.edges().map((each) => ({ ...graph.edge(each), path: curve(graph.edge(each).points) })),
  };
}

/** Through the first and the last point, and rounding the corners between them. */
function curve([first, ...rest]) {
  const last = rest.at(-1);
  const bends = rest.slice(0, -1).map((point, at) => {
    const next = rest[at + 1];
    const end = next === last ? last : { x: (point.x + next.x) / 2, y: (point.y + next.y) / 2 };
    return `Q${point.x} ${point.y} ${end.x} ${end.y}`;
  });
  return `M${first.x} ${first.y}${bends.join("")}`;
}
