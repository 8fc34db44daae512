// The last probe: its wire rate at each node count, and its pair matrix.

import { badge, count, html, moment, natural, note, rate, svg } from "./dom.js";

const BASES = {
  topology: "what the cabling allows",
  link: "the link's rate",
  fewest_nodes: "the rate on the fewest nodes, which a healthy fabric keeps",
};
const ROW = 30;
const MAX_FLAGS = 4;
const MAX_NODES_WITH_FIGURES = 12;

function bars(steps, width, most) {
  const [left, right] = [72, 112];
  const length = (value) => (Math.max(width - left - right, 0) * value) / most;
  const bar = ({ nodes, wire_gbytes_per_s: wire, healthy_gbytes_per_s: healthy, fell }, row) => {
    const place = { x: left, y: row * ROW + 4, height: ROW - 8, rx: 3 };
    const y = row * ROW + ROW / 2;
    return [
      svg("text", { x: 0, y }, count(nodes, "node")),
      healthy && svg("rect", { ...place, class: "healthy", width: length(healthy) }),
      wire && svg("rect", { ...place, class: fell ? "bar fell" : "bar", width: length(wire) }),
      svg("text", { x: width - right + 10, y, class: fell ? "fell" : "" }, wire === null ? "unknown" : `${rate(wire)} GB/s${fell ? " ▼" : ""}`),
    ];
  };
  return svg("svg", { class: "bars", width, height: steps.length * ROW }, steps.map(bar));
}

function flagged(flags) {
  return [...new Set(flags.map((flag) => flag.nodes))].map((nodes) => {
    const links = flags.filter((flag) => flag.nodes === nodes).map((flag) => flag.link);
    const more = links.length > MAX_FLAGS && ` and ${links.length - MAX_FLAGS} more`;
    return html("p", {}, `Flagged at ${count(nodes, "node")}: `, html("code", {}, links.slice(0, MAX_FLAGS).join(", ")), more);
  });
}

export function scaling({ probe }, width) {
  if (!probe) return note("No probe yet. To run one: ", html("code", {}, "netmon scale-test --nodes HOSTLIST --steps 2,4"));
  const steps = probe.view.steps.filter((step) => step.phase !== "step");
  const most = Math.max(...steps.flatMap((step) => [step.wire_gbytes_per_s, step.healthy_gbytes_per_s])) || 1;
  const title = (step) => (step.tool === "netmon" ? step.phase : `${step.tool} ${step.phase}`);
  const bases = [...new Set(steps.map((step) => BASES[step.basis]))].filter(Boolean);
  return [
    html("h3", {}, badge(probe.verdict), html("span", { class: "quiet" }, `at ${moment(probe.ended_at)}`)),
    [...new Set(steps.map(title))].map((name) => [note(name), bars(steps.filter((step) => title(step) === name), width, most)]),
    bases.length && note(`For each GPU. The dashed outline is ${bases.join(", or ")}.`),
    flagged(probe.view.flags),
    note(probe.summary),
  ];
}

export function matrix({ probe }) {
  const rates = new Map(Object.entries(probe?.view.matrix ?? {}).map(([a, row]) => [a, new Map(Object.entries(row))]));
  if (!rates.size) return note(probe ? "The last probe measured no pairs." : "A scale test measures pairs when it finds a loss.");
  const nodes = [...rates.keys()].sort(natural);
  const best = Math.max(...[...rates.values()].flatMap((row) => [...row.values()]));
  const small = nodes.length <= MAX_NODES_WITH_FIGURES;
  const cell = (a, b) => {
    const value = rates.get(a).get(b);
    if (value === undefined) return html("td", { title: a === b ? a : "not measured" }, a !== b && "?");
    const slow = value < probe.collapse_ratio * best;
    const text = [small && rate(value), slow && "▼"].filter(Boolean).join(" ");
    return html("td", { class: slow ? "slow" : "fine", title: `${a} and ${b}: ${rate(value)} GB/s` }, text);
  };
  const head = html("tr", {}, html("td", {}), nodes.map((name) => html("th", { scope: "col" }, html("span", {}, name))));
  const rows = nodes.map((a) => html("tr", {}, html("th", { scope: "row" }, a), nodes.map((b) => cell(a, b))));
  const among = nodes.length >= 32 ? " Only the nodes of the slowest pairs are shown." : "";
  return [
    html("div", { class: "wide", tabindex: 0 }, html("table", { class: small ? "matrix" : "matrix dense" }, head, rows)),
    note(`GB/s on each pair's slowest rail. ▼ is under ${Math.round(probe.collapse_ratio * 100)}% of the best pair's ${rate(best)}.${among}`),
  ];
}
