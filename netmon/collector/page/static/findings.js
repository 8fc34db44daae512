// The verdict, the open findings and their history.

import { badge, count, duration, html, moment, note, signOf } from "./dom.js";

const kindText = (finding) => finding.kind.replaceAll("_", " ");
const placeOf = (finding) => finding.switches || finding.link || finding.nodes || finding.affected;
const subject = (finding) => [kindText(finding), placeOf(finding) && [finding.switches || finding.link ? " at " : " on ", html("code", {}, placeOf(finding))]];
const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));

export const headline = (word, text) =>
  html("div", { class: "headline" }, html("strong", { role: "status" }, `${signOf(word)} ${word}`), html("p", {}, text));

// With a finding to show, the summary would only repeat the first one below.
export function verdict({ status, summary, coverage, blindSpots, worst, others }) {
  const blind = coverage.host_ports - coverage.host_ports_wait_known;
  const seen = [
    count(coverage.nodes, "node") + (coverage.nodes_stale ? ` (${coverage.nodes_stale} stale)` : ""),
    count(coverage.host_ports, "host port") + (blind ? ` (wait unknown on ${blind})` : ""),
    coverage.gpus && count(coverage.gpus, "GPU"),
    coverage.interfaces && count(coverage.interfaces, "Ethernet interface"),
    coverage.switch_ports ? count(coverage.switch_ports, "switch port") : "no switch counters",
    coverage.topology ? "topology" : "no topology",
    coverage.routes ? "routes" : "no routes",
  ];
  return [
    headline(status, worst ? [subject(worst), others && `, and ${others} more`] : summary),
    note(`Sees: ${seen.filter(Boolean).join(" · ")}`),
    blindSpots.map((sentence) => note(html("b", {}, "Blind spot: "), withCode(sentence))),
  ];
}

function finding(one) {
  const facts = [
    `since ${moment(one.since)}`,
    one.last_seen ? `last seen ${moment(one.last_seen)}` : "seen in the last minute",
    one.nodes && `at fault: ${one.nodes}`,
    one.affected && one.affected !== one.nodes && `affects ${one.affected}`,
    one.jobs.length && `job ${one.jobs.join(", ")}`,
  ];
  return html(
    "li",
    {},
    html("h3", {}, badge(one.severity), kindText(one), (one.switches || one.link) && html("code", {}, placeOf(one))),
    html("p", {}, one.summary),
    html("p", {}, html("b", {}, "Next: "), withCode(one.next_step)),
    note(facts.filter(Boolean).join(" · ")),
  );
}

export function findings({ findings: open, more_findings: more, status }) {
  const doubt = status === "healthy" ? "" : " That is no all-clear: see the verdict above.";
  if (!open.length) return note(`None is open.${doubt}`);
  return [html("ul", { class: "scroll", tabindex: 0 }, open.map(finding)), more && note(`netmon status lists ${more} more.`)];
}

export function history({ history: episodes }) {
  if (!episodes.length) return note("No finding in the last 7 days.");
  const row = (one) =>
    html(
      "li",
      { class: "episode" },
      html("span", { class: "quiet" }, moment(one.since)),
      html("span", {}, one.until === null ? "still open" : `lasted ${duration(one.until - one.since)}`),
      badge(one.severity),
      html("span", {}, subject(one), one.until !== null && note(one.summary)),
    );
  return html("ul", { class: "scroll", tabindex: 0 }, episodes.map(row));
}
