// A job, as `netmon why` tells it: the verdict, which ranks wait for which, its traffic and its timeline.

import { get } from "./api.js";
import { badge, card, count, duration, facts, html, joined, moment, note, number, words } from "./dom.js";
import { allOf, findingsCard, names, nextStep } from "./findings.js";
import { plot } from "./plot.js";
import { keyOfFindings } from "./recent.js";
import { heading, viewOf } from "./thing.js";
import { blindSpots } from "./verdict.js";

function ranksBox(ranks, tone, otherwise) {
  if (!ranks?.count) return html("div", { class: "ranks none" }, otherwise);
  const text = `${ranks.count > 1 ? "ranks" : "rank"} ${ranks.text}`;
  return html("div", { class: `ranks ${tone}` }, html("b", {}, text), tone === "bad" && [" ", badge("at fault")], ranks.nodes.count && note("on ", names("node", ranks.nodes)));
}

function waitsCard({ waits, is_traced: isTraced, why }) {
  const row = ({ ranks, where, awaited, is_cause: isCause }) =>
    html(
      "li",
      { class: "wait" },
      ranksBox(ranks, "warn", "The other ranks"),
      html("div", { class: "arrow" }, ranks?.count === 1 ? "waits for" : "wait for", note(where)),
      ranksBox(awaited, isCause ? "bad" : "warn", "No rank is known to be missing from it"),
    );
  const none = !isTraced
    ? ["Its ranks are not traced. Start the job with ", html("code", {}, "netmon-agent trace"), " to see them."]
    : why.verdict === "healthy" ? "No rank holds the others up." : "The traces name no rank that the others wait for.";
  return card(
    "Which ranks wait for which",
    waits.count ? html("ul", { id: "waits", class: "items" }, waits.rows.map(row)) : note(none),
    waits.count > waits.rows.length && note(`These are the largest ${waits.rows.length} of ${count(waits.count, "group")}.`),
  );
}

function trafficCard(traffic) {
  if (!traffic.times.length) return card("Traffic and waiting", note("None of its traffic has been measured."));
  const { times, stall_ratio: stalls } = traffic;
  return card(
    "Traffic and waiting",
    html(
      "div",
      { class: "pair" },
      plot(`Traffic, GB/s for each ${traffic.unit}`, times, [{ label: "sent", values: traffic.sent_gbytes_per_s, colour: 0 }], { isStepped: true }),
      stalls.some((value) => value !== null)
        ? plot("Blocked, of the time with data to send", times, [{ label: "blocked", values: stalls, colour: 0 }], { isRatio: true, isStepped: true })
        : note("The wait is not known on its nodes."),
    ),
  );
}

function timelineCard({ why, earlier_stretches: earlier }) {
  const length = ({ since, until }) => (until === null ? html("b", {}, "goes on") : until > since && `for ${duration(until - since)}`);
  const row = (one) => html("li", { class: "stretch" }, html("span", { class: "quiet" }, moment(one.since)), html("span", {}, length(one)), html("div", {}, one.summary));
  return card("Timeline", earlier > 0 && note(`netmon why lists ${number(earlier)} earlier rows.`), html("ul", { id: "timeline", class: "items" }, why.timeline.map(row)));
}

export default viewOf(
  ({ name }) => get("page/job", { name }),
  (job, { name }, state, history) => {
    const { why } = job;
    const about = [
      ["Cause", why.cause && words(why.cause)],
      ["Ranks at fault", why.ranks.length && why.ranks.slice(0, 64).join(", ") + (why.ranks.length > 64 ? ` and ${number(why.ranks.length - 64)} more` : "")],
      ["Nodes at fault", names("node", allOf(why.nodes))],
      ["Ran", job.since && ["from ", moment(job.since), job.until ? [" to ", moment(job.until)] : ", and still runs"]],
      [count(job.nodes.count, "node"), names("node", job.nodes)],
      ["NVLink domains", joined(why.racks.slice(0, 8).map((rack) => `${rack.nvlink_domain} (${count(rack.nodes.length, "node")})`).concat(why.racks.length > 8 && `${why.racks.length - 8} more`))],
    ];
    return [
      heading("job", name, why.verdict, html("p", { class: "lead" }, why.summary), nextStep(why.next_step), facts(about), blindSpots(why.blind_spots)),
      job.since && waitsCard(job),
      job.traffic && trafficCard(job.traffic),
      why.timeline.length && timelineCard(job),
      job.findings.count && findingsCard(job.findings, state.now),
      history({ about: "job", name, show: "all" }, keyOfFindings(job.findings)),
    ];
  },
);
