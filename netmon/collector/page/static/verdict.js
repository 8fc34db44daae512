// The cluster's verdict, which stands above every view.

import { badge, count, html, joined, note, number, signOf, withCode } from "./dom.js";
import { findingLink, placeOf } from "./findings.js";
import { link } from "./router.js";

export const headline = (word, ...text) =>
  html("div", { class: "headline" }, html("strong", { role: "status" }, `${signOf(word)} ${word}`), html("p", {}, text));

export const blindSpots = (sentences) => sentences.map((sentence) => note(html("b", {}, "Blind spot: "), withCode(sentence)));

function seen(coverage) {
  const blind = coverage.host_ports - coverage.host_ports_wait_known;
  return [
    count(coverage.nodes, "node") + (coverage.nodes_stale ? ` (${number(coverage.nodes_stale)} stale)` : ""),
    count(coverage.host_ports, "host port") + (blind ? ` (wait unknown on ${number(blind)})` : ""),
    coverage.gpus && count(coverage.gpus, "GPU"),
    coverage.interfaces && count(coverage.interfaces, "Ethernet interface"),
    coverage.switch_ports ? count(coverage.switch_ports, "switch port") : "no switch counters",
    coverage.topology ? "topology" : "no topology",
    coverage.routes ? "routes" : "no routes",
  ];
}

// With a finding to show, the summary would only repeat it.
export function verdict(state, isWhole) {
  const { status, fabrics, blind_spots: spots } = state;
  const [worst, others] = [["degraded", "critical"].includes(status) && state.worst, state.serious_findings - 1];
  const text = worst ? [findingLink(worst), placeOf(worst), others > 0 && [", and ", link("", "", {}, `${number(others)} more`)]] : state.summary;
  if (!isWhole) return headline(status, html("span", { class: "quiet" }, "The cluster: "), text);
  return [
    headline(status, text),
    fabrics.length > 1 && html("p", { class: "actions" }, fabrics.map((one) => html("span", {}, link("map", "", { fabric: one.name }, one.name), " ", badge(one.status)))),
    note("Sees: ", joined(seen(state.coverage), " · "), " · ", link("coverage", "", {}, "coverage")),
    blindSpots(spots.slice(0, 4)),
    spots.length > 4 && note(link("coverage", "", {}, count(spots.length - 4, "more blind spot"))),
  ];
}
