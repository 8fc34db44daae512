// A switch: its ports, and what they lead to.

import { card, facts, html, moment, note, toneOf } from "./dom.js";
import { allOf, names } from "./findings.js";
import { inFabric, link } from "./router.js";
import { actions, heading, plotsCard, portsTable, remarks, thingView } from "./thing.js";

const TIERS = ["leaf", "spine", "core"];
const rankOf = ({ standing }) => ({ bad: 0, warn: 1, none: 2, good: 3 })[toneOf(standing)];
const portText = ({ near }) => `${near.port}${near.front_label && near.front_label !== String(near.port) ? ` (${near.front_label})` : ""}`;

export default thingView("switch", (one, route, findings) => {
  const [query, setup] = [inFabric(one.fabric), one.setup ?? {}];
  const isUnused = (port) => !port.far && port.standing === "down";
  const [used, unused] = [one.ports.filter((port) => !isUnused(port)), one.ports.filter(isUnused)];
  used.sort((a, b) => rankOf(a) - rankOf(b));
  return [
    heading(
      "switch",
      one.name,
      one.standing,
      facts([
        ["Tier", one.tier !== null && (TIERS[one.tier] ?? String(one.tier))],
        ["Fabric", query.fabric],
        ["GUID", one.guid && html("code", {}, one.guid)],
        ["LID", one.lid && String(one.lid)],
        ["Firmware", setup.firmware],
        ["Adaptive routing", setup.adaptive_routing != null && (setup.adaptive_routing ? "on" : "off")],
        ["Last sweep", one.seen_at && moment(one.seen_at)],
        ["Nodes", names("node", allOf(one.listed_nodes))],
        ["Switches", names("switch", allOf(one.listed_switches), query)],
      ]),
      remarks(one.remarks),
      actions(link("map", "", { switch: one.name, ...query }, "Show on the map"), link("silences", "", { switches: one.name, ...query }, "Silence")),
    ),
    findings,
    plotsCard(one.plots, true),
    card(
      "Ports",
      used.length ? portsTable(used, portText) : note("No port in use is known."),
      unused.length && note(`Down, with no cable known: ${unused.map(portText).join(", ")}.`),
    ),
  ];
});
