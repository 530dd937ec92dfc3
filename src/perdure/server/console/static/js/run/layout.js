// Where the nodes and edges of a graph go in its picture.

import { Graph, layout } from "../../vendor/dagre.js";
import { plainName } from "../language/format.js";
import { t } from "../language/translate.js";

const ENDS = new Map([
  ["__start__", t("Beginning")],
  ["__end__", t("End")],
]);
const MAX_LABEL = 24;
const ICON_AND_PADDING = 52;
const ruler = Object.assign(document.createElement("canvas").getContext("2d"), {
  font: "500 13px Inter, sans-serif",
});

function labelOf(node) {
  const name = plainName(node.name);
  return name.length > MAX_LABEL ? `${name.slice(0, MAX_LABEL - 1)}…` : name;
}

const widthOf = (node) => ruler.measureText(labelOf(node)).width + ICON_AND_PADDING;

export function layOut({ nodes, edges, is_agent: isAgent }) {
  // An agent is one model with many tools, which fit better in a column than in a row.
  const spacing = isAgent
    ? { rankdir: "LR", nodesep: 12, ranksep: 44 }
    : { nodesep: 20, ranksep: 30 };
  const graph = new Graph().setGraph({ ...spacing, edgesep: 8, marginx: 6, marginy: 6 });
  // dagre keeps ids in plain objects, where some names are taken
  const id = (name) => `node ${name}`;
  const tools = nodes.filter((node) => node.kind === "tool");
  const toolWidth = Math.max(...tools.map(widthOf));
  for (const node of nodes) {
    const width = node.kind === "tool" ? toolWidth : widthOf(node);
    graph.setNode(id(node.name), { info: node, label: labelOf(node), width, height: 36 });
  }
  // Every tool leads back to its model, so those edges would only be clutter.
  const drawn = edges.filter(({ source }) => !tools.some(({ name }) => name === source));
  for (const edge of drawn.toReversed()) {
    // dagre puts the last edge first
    for (const name of [edge.source, edge.target].filter((name) => ENDS.has(name))) {
      graph.setNode(id(name), { label: ENDS.get(name), width: 12, height: 12 });
    }
    graph.setEdge(id(edge.source), id(edge.target), { info: edge });
  }
  layout(graph);
  const pathOf = (edge) =>
    isAgent ? sideways(graph.node(edge.v), graph.node(edge.w)) : rounded(graph.edge(edge).points);
  return {
    ...graph.graph(),
    nodes: graph.nodes().map((each) => graph.node(each)),
    edges: graph.edges().map((each) => ({ ...graph.edge(each), path: pathOf(each) })),
  };
}

function sideways(from, to) {
  const [start, end] = [from.x + from.width / 2, to.x - to.width / 2];
  const [bend, level] = [start + 20, Math.min(start + 36, end)];
  return `M${start} ${from.y}C${bend} ${from.y} ${bend - 6} ${to.y} ${level} ${to.y}H${end}`;
}

/** Through the first and the last point, rounding the corners between them. */
function rounded([first, ...rest]) {
  const last = rest.at(-1);
  const bends = rest.slice(0, -1).map((point, at) => {
    const next = rest[at + 1];
    const end = next === last ? last : { x: (point.x + next.x) / 2, y: (point.y + next.y) / 2 };
    return `Q${point.x} ${point.y} ${end.x} ${end.y}`;
  });
  return `M${first.x} ${first.y}${bends.join("")}`;
}
