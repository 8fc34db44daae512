// The last probe: its wire rate at each node count, and its pair matrix.

import { badge, card, count, html, joined, moment, natural, note, rate, svg } from "./dom.js";
import { link } from "./router.js";

const BASES = {
  topology: "what the cabling allows",
  link: "the link's rate",
  fewest_nodes: "the rate on the fewest nodes, which a healthy fabric keeps",
};
const MAX_FLAGS = 4;
const MAX_NODES_WITH_FIGURES = 12;

function bars(steps, most) {
  const length = (value) => ({ x: 1, y: 1, height: 20, rx: 3, width: `${(99 * value) / most}%` });
  const bar = ({ nodes, wire_gbytes_per_s: wire, healthy_gbytes_per_s: healthy, fell }) => [
    html("span", {}, count(nodes, "node")),
    svg("svg", { height: 22, width: "100%" }, healthy && svg("rect", { ...length(healthy), class: "healthy" }), wire && svg("rect", { ...length(wire), class: fell ? "bar fell" : "bar" })),
    html("span", { class: fell && "fell" }, wire === null ? "unknown" : `${rate(wire)} GB/s${fell ? " ▼" : ""}`),
  ];
  return html("div", { class: "bars" }, steps.map(bar));
}

function flagged(flags) {
  return [...new Set(flags.map((flag) => flag.nodes))].map((nodes) => {
    const links = flags.filter((flag) => flag.nodes === nodes).map((flag) => flag.link);
    const more = links.length > MAX_FLAGS && ` and ${links.length - MAX_FLAGS} more`;
    return html("p", {}, `Flagged at ${count(nodes, "node")}: `, joined(links.slice(0, MAX_FLAGS).map((name) => link("cable", name))), more);
  });
}

function scaling(probe) {
  const steps = probe.steps.filter((step) => step.phase !== "step");
  const most = Math.max(...steps.flatMap((step) => [step.wire_gbytes_per_s, step.healthy_gbytes_per_s])) || 1;
  const title = (step) => (step.tool === "netmon" ? step.phase : `${step.tool} ${step.phase}`);
  const bases = [...new Set(steps.map((step) => BASES[step.basis]))].filter(Boolean);
  return [
    [...new Set(steps.map(title))].map((name) => [note(name), bars(steps.filter((step) => title(step) === name), most)]),
    bases.length && note(`For each GPU. The dashed outline is ${bases.join(", or ")}.`),
    flagged(probe.flags),
  ];
}

function matrix(rates, best, collapseRatio) {
  const nodes = [...rates.keys()].sort(natural);
  const small = nodes.length <= MAX_NODES_WITH_FIGURES;
  const cell = (a, b) => {
    const value = rates.get(a).get(b);
    if (value === undefined) return html("td", { title: a === b ? a : "not measured" }, a !== b && "?");
    const slow = value < collapseRatio * best;
    const text = [small && rate(value), slow && "▼"].filter(Boolean).join(" ");
    return html("td", { class: slow ? "slow" : "fine", title: `${a} and ${b}: ${rate(value)} GB/s` }, text);
  };
  const head = html("tr", {}, html("td", {}), nodes.map((name) => html("th", { scope: "col" }, html("span", {}, name))));
  const rows = nodes.map((a) => html("tr", {}, html("th", { scope: "row" }, link("node", a)), nodes.map((b) => cell(a, b))));
  const among = nodes.length >= 32 ? " Only the nodes of the slowest pairs are shown." : "";
  return [
    html("div", { class: "wide", tabindex: 0 }, html("table", { class: small ? "matrix" : "matrix dense" }, head, rows)),
    note(`GB/s on each pair's slowest rail. ▼ is under ${Math.round(collapseRatio * 100)}% of the best pair's ${rate(best)}.${among}`),
  ];
}

export function lastProbe(probe, collapseRatio) {
  if (!probe) return card("Last probe", note("No probe yet. To run one: ", html("code", {}, "netmon scale-test --nodes HOSTLIST --steps 2,4")));
  const rates = new Map(Object.entries(probe.matrix).map(([a, row]) => [a, new Map(Object.entries(row))]));
  const values = [...rates.values()].flatMap((row) => [...row.values()]);
  const best = Math.max(...values);
  // A rate that holds as nodes are added must not pass for an all-clear beside slow pairs.
  const slowPairs = probe.verdict === "healthy" ? Math.ceil(values.filter((value) => value < collapseRatio * best).length / 2) : 0;
  return card(
    "Last probe",
    html("h3", { id: "probe" }, badge(slowPairs ? "uneven" : probe.verdict), probe.ended_at && html("span", { class: "quiet" }, moment(probe.ended_at))),
    html("p", {}, probe.summary, slowPairs && `. The probe called that healthy, but the matrix has ${count(slowPairs, "slow pair")}.`),
    html("div", { class: "pair" }, html("div", { id: "scaling" }, scaling(probe)), html("div", { id: "matrix" }, rates.size && matrix(rates, best, collapseRatio))),
  );
}
