// A node: its ports, its GPUs, its leaves and its jobs.

import { card, facts, html, joined, moment, natural, note, table, words } from "./dom.js";
import { allOf, names } from "./findings.js";
import { inFabric, link } from "./router.js";
import { actions, heading, plotsCard, portsTable, remarks, thingView } from "./thing.js";

function devices({ gpus, interfaces, sources }) {
  const gpuColumns = [
    ["GPU", (gpu) => String(gpu.index)],
    ["Model", (gpu) => gpu.name],
    ["Reading", (gpu) => !gpu.is_read && "does not answer"],
    ["NVLinks up", (gpu) => gpu.is_read && gpu.nvlinks?.length && gpu.nvlinks.join(" of ")],
    ["PCIe", ({ is_read: isRead, pcie }) => isRead && pcie?.width && `x${pcie.width}${pcie.generation ? ` Gen${pcie.generation}` : ""}`],
    ["Throttled by", (gpu) => gpu.is_read && gpu.throttled.map(words).join(", ")],
  ];
  const interfaceText = (one) => `${one.name} (${one.up === false ? "down" : one.rate_gbps ? `${one.rate_gbps} Gb/s` : one.up ? "up" : "unknown"})`;
  const sourceText = (one) => `${one.name} ${one.state}${one.detail ? ` (${one.detail})` : ""}`;
  return card(
    "Devices",
    gpus.length ? table(gpuColumns, gpus, (gpu) => gpu.index) : note("No GPU is read."),
    facts([["Ethernet", interfaces.map(interfaceText).join(", ")], ["The agent's sources", sources.map(sourceText).join(", ")]]),
  );
}

export default thingView("node", (node, { name }, findings) => [
  heading(
    "node",
    name,
    node.standing,
    facts([
      ["Last report", node.seen_at && moment(node.seen_at)],
      ["Jobs", names("job", allOf(node.jobs))],
      ["Leaves", joined(node.leaves.sort(natural).map(([fabric, leaf]) => link("switch", leaf, inFabric(fabric))))],
      ["NVLink domain", node.nvlink_domain && html("code", {}, node.nvlink_domain)],
    ]),
    remarks(node.remarks),
    actions(node.leaves.length && link("map", "", { node: name, ...inFabric(node.leaves[0][0]) }, "Show on the map"), link("silences", "", { nodes: name }, "Silence")),
  ),
  findings,
  plotsCard(node.plots, true),
  card("Ports", node.ports.length ? portsTable(node.ports, (port) => port.name.slice(name.length + 1)) : note("No RDMA port is known.")),
  node.devices && devices(node.devices),
]);
