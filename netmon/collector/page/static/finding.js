// One finding, open or ended, with all of its lists and its evidence.

import { get } from "./api.js";
import { card, count, duration, facts, html, moment, note, percent, table, words } from "./dom.js";
import { lastSeen, nextStep, partiesOf, placeOf, runbookLink, subjectOf } from "./findings.js";
import { inFabric, link } from "./router.js";
import { actions, heading, plotsCard, viewOf } from "./thing.js";

const MAX_UNFOLDED_PORTS = 12;
const MAX_SILENCED = 200; // More names would not fit in an address.
const SILENCE_FIELDS = { node: "nodes", cable: "links", switch: "switches" };

async function load({ name, query }) {
  const one = await get("page/finding", { name, since: query.since });
  const subject = one && subjectOf(one);
  const thing = subject && subject.view !== "job" && (await get(`page/${subject.view}`, { name: subject.name, ...subject.query }));
  // The plots do not reach back to a finding that ended long ago.
  const plots = thing?.plots && (one.until ?? Infinity) > thing.plots.times[0] && thing.plots;
  // The root of congestion hardly waits itself.
  const behind = plots && one.blocked.count && (await get("page/port", { name: one.blocked.rows[0][0], fabric: one.fabric })).plots;
  return { one, subject, plots, victim: behind && behind.times.at(-2) === plots.times.at(-2) && behind.groups[0] };
}

function blockedCard({ blocked, fabric }) {
  const ports = (rows) => table([["Port", ([name]) => link("port", name, inFabric(fabric))], ["Blocked, of the time with data to send", ([, ratio]) => percent(ratio), "figure"]], rows, ([name]) => name);
  const rest = blocked.rows.slice(MAX_UNFOLDED_PORTS);
  return card(
    "Ports that wait",
    ports(blocked.rows.slice(0, MAX_UNFOLDED_PORTS)),
    rest.length && html("details", {}, html("summary", {}, count(rest.length, "more port")), ports(rest)),
    blocked.count > blocked.rows.length && note(`These are the worst ${blocked.rows.length} of ${count(blocked.count, "port")}.`),
  );
}

export default viewOf(load, ({ one, subject, plots, victim }, { name }, state, history) => {
  if (!one) return heading("finding", name, "unknown", html("p", {}, "No finding with this id is open, or in the history. It may have been merged into a larger one."), actions(link("history", "", {}, "History")));
  const isOpen = one.until === null;
  const when = isOpen ? ["Open since ", moment(one.since), " · ", lastSeen(one, state.now)] : [`Ended after ${duration(one.until - one.since)}: from `, moment(one.since), " to ", moment(one.until), `. Its severity was ${one.severity}, and it is shown at its worst.`];
  const field = SILENCE_FIELDS[subject?.view];
  const silenced = field && one[field].count > 0 && one[field].count <= MAX_SILENCED && one[field].names;
  return [
    heading(
      "finding",
      [words(one.kind), placeOf(one)],
      !isOpen ? "ended" : one.is_silenced ? "silenced" : one.severity,
      html("p", { class: "lead" }, one.summary),
      nextStep(one.next_step),
      note(when),
      facts([...partiesOf(one), ["Readings", one.recording && html("code", {}, `netmon record --finding ${one.recording}`)]]),
      actions(
        runbookLink(one),
        (one.links.count || one.switches.count || one.blocked.count) && link("map", "", { finding: one.id, ...inFabric(one.fabric) }, isOpen ? "Show on the map" : "Its latest episode on the map"),
        isOpen && (one.is_silenced ? link("silences", "", {}, "Its silence") : silenced && link("silences", "", { [field]: silenced.join(","), ...subject.query }, "Silence")),
      ),
    ),
    plots && plotsCard(plots, subject.view !== "cable", subject.name, victim),
    one.blocked.count && blockedCard(one),
    Object.keys(one.evidence).length && card("Evidence", html("details", {}, html("summary", {}, "The figures that it rests on"), html("pre", { tabindex: 0 }, JSON.stringify(one.evidence, null, 2)))),
    history({ about: "finding", name, show: "all" }, [one.since, one.until, one.severity]),
  ];
});
