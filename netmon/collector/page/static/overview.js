// The first view: the open findings, the running jobs, the last probe and the recent history.

import { get } from "./api.js";
import { badge, button, card, html, moment, note, number, table } from "./dom.js";
import { findingsCard } from "./findings.js";
import { lastProbe } from "./probe.js";
import { keyOfFindings } from "./recent.js";
import { link, setQuery } from "./router.js";
import { viewOf } from "./thing.js";

const [FIRST_FINDINGS, MOST_FINDINGS] = [10, 1000];
const code = (text) => html("code", {}, text);

// Until a port or a GPU is read, the page says how to get there, also from a machine that has neither.
function gettingStarted({ nodes, nodes_stale: stale, host_ports: ports, switch_ports: swept, gpus }) {
  if (ports || swept || gpus || stale) return null;
  const collector = `--collector ${new URL(".", location.href).href.slice(0, -1)}`;
  const step = (command, text) => html("li", {}, code(command), note(text));
  return card(
    nodes ? "Nothing to judge" : "Getting started",
    html("p", {}, nodes ? "Agents report, but they find no RDMA adapter and no GPU. Only their Ethernet interfaces, if any, are watched." : "No report has come yet."),
    html(
      "ul",
      { id: "start", class: "items" },
      nodes
        ? step("netmon-agent snapshot", "On a node, this shows what its agent can read, and why not. In a container it needs the host's /sys and the NVIDIA driver.")
        : step(`netmon-agent run ${collector}`, "Run this on each node. It reads the node's adapters and GPUs, and needs neither to start."),
      step(`netmon-agent sweep ${collector}`, "This reads the switches. It works only on a node with an InfiniBand adapter, or with --ufm URL."),
      step("netmon demo --port 0", "With no RDMA adapter or GPU at hand, this runs a simulated cluster and prints the address of its console."),
    ),
  );
}

function jobsCard({ rows, count }) {
  const columns = [["Job", (job) => link("job", job.id)], ["Trouble", (job) => job.note && badge(job.note)], ["Nodes", (job) => job.nodes, "name"], ["Since", (job) => moment(job.since), "quiet"]];
  return card(
    ["Running jobs", html("span", { class: "count" }, number(count))],
    table(columns, rows, (job) => job.id),
    count > rows.length && note(`Those in trouble come first, and then the largest. Search for any of the other ${number(count - rows.length)}.`),
  );
}

export default viewOf(
  ({ query }) => get("page/overview", { limit: query.findings ?? FIRST_FINDINGS }),
  ({ findings, jobs, probe, collapse_ratio: ratio }, route, state, history) => {
    const none = state.status === "healthy" ? "None is open." : "None is open. That is no all-clear: see the verdict above.";
    const shown = findings.rows.length;
    const more = shown < MOST_FINDINGS ? button("Show more", () => setQuery({ findings: Math.min(5 * shown, MOST_FINDINGS) })) : "netmon status lists them all.";
    return [
      gettingStarted(state.coverage),
      findingsCard(findings, state.now, none, more),
      jobs.count && jobsCard(jobs),
      lastProbe(probe, ratio),
      history({ show: "faults" }, keyOfFindings(findings)),
    ];
  },
);
