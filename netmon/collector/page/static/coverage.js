// What netmon sees, and what it does not.

import { get } from "./api.js";
import { badge, card, count, facts, html, moment, note, number, render, table, withCode } from "./dom.js";
import { findingsCard, names } from "./findings.js";
import { inFabric, link } from "./router.js";

function seenTable(state) {
  const part = (some, all) => (some === all ? number(all) : html("span", { class: "high" }, `${number(some)} of ${number(all)}`));
  const yes = (is) => (is ? "yes" : html("span", { class: "high" }, "no"));
  const columns = [
    ["Fabric", (one) => one.name],
    ["Status", (one) => badge(one.status)],
    ["Nodes reporting", ({ coverage: own }) => part(own.nodes - own.nodes_stale, own.nodes), "figure"],
    ["Host ports", ({ coverage: own }) => number(own.host_ports), "figure"],
    ["Wait known on", ({ coverage: own }) => part(own.host_ports_wait_known, own.host_ports), "figure"],
    ["GPUs", ({ coverage: own }) => number(own.gpus), "figure"],
    ["Switch ports", ({ coverage: own }) => number(own.switch_ports), "figure"],
    ["Swept adapter ports", ({ coverage: own }) => own.adapter_ports && number(own.adapter_ports), "figure"],
    ["Topology", ({ coverage: own }) => yes(own.topology)],
    ["Routes", ({ coverage: own }) => yes(own.routes)],
  ];
  return table(columns, [{ ...state, name: "All" }, ...(state.fabrics.length > 1 ? state.fabrics : [])]);
}

export default (root) => async (route, state) => {
  const gaps = await get("page/coverage");
  const unread = Object.entries(gaps.unread_switches).map(([fabric, list]) => [
    `${count(list.count, "switch", "switches")} with no fresh sweep${inFabric(fabric).fabric ? ` in ${fabric}` : ""}`,
    names("switch", list, inFabric(fabric)),
  ]);
  const unseen = [
    [`${count(gaps.stale_nodes.count, "node")} with no fresh report`, names("node", gaps.stale_nodes)],
    [`${count(gaps.nodes_without_agents.count, "node")} with no agent`, names("node", gaps.nodes_without_agents)],
    ...unread,
  ];
  const sweeperColumns = [
    ["Node", (one) => link("node", one.node)],
    ["Fabric", (one) => one.fabric],
    ["Last sweep", (one) => [moment(one.seen_at), " ", one.stale_at <= state.now && badge("stale")]],
  ];
  const spots = html("ul", { id: "blind-spots", class: "items" }, state.blind_spots.map((text) => html("li", {}, withCode(text))));
  render(
    root,
    card("What is read", seenTable(state)),
    card("Blind spots", state.blind_spots.length ? spots : note("netmon knows of none.")),
    unseen.some(([, list]) => list) && card("Not seen", html("div", { class: "stacked" }, facts(unseen))),
    findingsCard(gaps.findings, state.now, "No finding about coverage is open."),
    gaps.sweepers.length && card("Sweepers", table(sweeperColumns, gaps.sweepers)),
    note(link("history", "", { show: "gaps" }, "Past gaps are in the history")),
  );
};
