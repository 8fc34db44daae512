// A cable with both of its ends, or one port. It has what `netmon link` prints.

import { card, facts, html, joined, moment, table } from "./dom.js";
import { inFabric, link } from "./router.js";
import { actions, countsText, heading, ownerLink, plotsCard, portsTable, remarks, thingView } from "./thing.js";

function levels(lanes, weakest, unit, limits) {
  const values = lanes?.length ? lanes : [weakest].filter((value) => value != null);
  return values.length && `${values.join(", ")} ${unit}${limits ? ` (limits ${limits[0]} to ${limits[1]})` : ""}`;
}
const errorRate = (ratio, errors) => joined([ratio != null && ratio.toExponential(1), errors != null && `${errors} counted`]);

function factsOf(side) {
  const cable = side.cable ?? {};
  return {
    "Front-panel label": side.front_label,
    "GUID/port": side.guid && html("code", {}, `${side.guid}/${side.port}`),
    State: side.state,
    Rate: side.rate_gbps && `${side.rate_gbps} Gb/s${side.lanes && side.speed ? ` (${side.lanes}X ${side.speed})` : ""}`,
    "Recent errors": countsText(side.recent_counts),
    Vendor: cable.vendor,
    "Part number": cable.part_number,
    "Serial number": cable.serial_number,
    Type: cable.cable_type,
    "Module firmware": cable.firmware,
    Temperature: levels(null, cable.module_temperature_celsius, "°C", cable.temperature_limits_celsius),
    "Light received": levels(cable.receive_lanes_dbm, cable.receive_power_dbm, "dBm", cable.receive_limits_dbm),
    "Light sent": levels(cable.transmit_lanes_dbm, cable.transmit_power_dbm, "dBm", cable.transmit_limits_dbm),
    "Error correction": cable.fec,
    "Raw BER": errorRate(cable.raw_bit_error_ratio),
    "Effective BER": errorRate(cable.effective_bit_error_ratio, cable.effective_errors),
    "Symbol BER": errorRate(cable.symbol_bit_error_ratio, cable.symbol_errors),
    "Last went down": cable.down_reason,
    "Firmware's advice": cable.advice,
    Read: side.cable_read_at && [moment(side.cable_read_at), ` by ${cable.source}`],
    "Earlier modules": joined(side.former_modules.map((one) => [`${one.serial_number} until `, moment(one.until)])),
  };
}

function endsTable(ends) {
  const sides = ends.map(factsOf);
  const has = (value) => value && value.length !== 0;
  const labels = Object.keys(sides[0]).filter((label) => sides.some((side) => has(side[label])));
  const column = (end, place) => [end.name, (label) => (has(sides[place][label]) ? sides[place][label] : html("span", { class: "quiet" }, "unknown"))];
  return labels.length && card("Ends and modules", table([["Fact", (label) => label, "quiet"], ...ends.map(column)], labels, (label) => label));
}

export default thingView("cable", (one, { view }, findings) => {
  const [query, [near, far]] = [inFabric(one.fabric), one.ports];
  const onMap = near.near.switch ? { switch: near.near.switch } : { node: near.near.node };
  return [
    heading(
      view,
      one.name,
      one.standing,
      facts([
        [view === "port" ? "On" : "Joins", joined(one.ports.slice(0, view === "port" ? 1 : 2).map((port) => ownerLink(port.near, one.fabric)), " and ")],
        ["Cable", view === "port" && far && link("cable", near.cable, query)],
        ["Fabric", query.fabric],
      ]),
      remarks(one.remarks),
      actions(far && link("map", "", { ...onMap, ...query }, "Show on the map"), link("silences", "", { links: near.name, ...query }, "Silence")),
    ),
    findings,
    plotsCard(one.plots, false),
    card(far ? "Both ends" : "Port", portsTable(one.ports)),
    endsTable(one.ends),
  ];
});
