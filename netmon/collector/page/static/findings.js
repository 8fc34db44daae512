// Draws findings, open and past, with every name in them as a link.

import { badge, card, count, duration, facts, html, joined, moment, note, number, withCode, words } from "./dom.js";
import { address, inFabric, link } from "./router.js";

const STILL_SEEN_SECONDS = 60;
const MAX_AT_ONCE = 12;

const addressOf = (one) => address("finding", one.id, { since: one.until == null ? null : one.since });
export const findingLink = (one) => html("a", { href: addressOf(one) }, words(one.kind));
export const runbookLink = (one) => html("a", { href: `runbook#${encodeURIComponent(one.kind)}` }, "Runbook");

// A list that was cut says so, and `rest` is the address that has all of it. A long one unfolds in place.
export function names(view, list, query = {}, rest = null) {
  const links = (some) => joined(some.map((name) => link(view, name, query)));
  const [first, folded, cut] = [list.names.slice(0, MAX_AT_ONCE), list.names.slice(MAX_AT_ONCE), list.count - list.names.length];
  const more = cut > 0 && [" and ", rest ? html("a", { href: rest }, `${number(cut)} more`) : `${number(cut)} more`];
  if (!folded.length) return first.length ? [links(first), more] : null;
  const key = JSON.stringify([folded.length, folded[0], folded.at(-1)]);
  const unfold = ({ target }) => target.open && target.children.length < 2 && target.append(html("div", {}, links(folded), more));
  return [links(first), html("details", { "data-own": true, "data-key": key, ontoggle: unfold }, html("summary", {}, `and ${number(list.count - first.length)} more`))];
}
export const allOf = (list) => ({ names: list, count: list.length });

// This is the one thing that a finding is first about.
export function subjectOf(one) {
  const kinds = [["switch", one.switches], ["cable", one.links], ["job", one.scope === "job" && one.jobs], ["node", one.nodes], ["node", one.affected]];
  const [view, list] = kinds.find(([, own]) => own?.count) ?? [];
  return view && { view, name: list.names[0], others: list.count - 1, query: ["switch", "cable"].includes(view) ? inFabric(one.fabric) : {} };
}

function subjectText(one) {
  const subject = subjectOf(one);
  if (subject?.view === "node" && subject.others > 0 && !one.nodes.count) return ` among ${count(one.affected.count, "node")}`;
  const word = { node: " on ", job: ": " }[subject?.view] ?? " at ";
  return subject && [word, link(subject.view, subject.name, subject.query), subject.others > 0 && ` +${number(subject.others)}`];
}

// Two fabrics may have switches of the same name.
export const placeOf = (one) => [subjectText(one), inFabric(one.fabric).fabric && ` in ${one.fabric}`];

export function partiesOf(one, rest = null) {
  const [query, isGap] = [inFabric(one.fabric), one.scope === "coverage"];
  return [
    [isGap ? "Switches not seen" : "Switches at fault", names("switch", one.switches, query, rest)],
    [one.scope === "traffic" ? "Congested" : "Cables", names("cable", one.links, query, rest)],
    [isGap ? "Not seen" : "At fault", names("node", one.nodes, {}, rest)],
    ["Affects", names("node", one.affected, {}, rest)],
    ["Jobs", names("job", one.jobs, {}, rest)],
  ];
}

export const nextStep = (text, ...more) => text && html("p", {}, html("b", {}, "Next: "), withCode(text), " ", more);
export const lastSeen = (one, now) => (now - one.last_seen > STILL_SEEN_SECONDS ? ["last seen ", moment(one.last_seen)] : "seen in the last minute");

// `now` is null for an audit's finding, which has no view and no past.
function item(one, now) {
  const subject = subjectOf(one);
  const namedAbove = subject?.others === 0 ? ["switch", "cable"].indexOf(subject.view) : -1;
  return html(
    "li",
    { "data-key": one.id },
    html("h3", {}, badge(one.is_silenced ? "silenced" : one.severity), html("span", {}, now ? findingLink(one) : words(one.kind), placeOf(one))),
    html("p", {}, one.summary),
    nextStep(one.next_step, runbookLink(one)),
    facts([...partiesOf(one, now && addressOf(one)).filter((pair, place) => place !== namedAbove), ["Since", now && [moment(one.since), " · ", lastSeen(one, now)]]]),
  );
}

export function findingsCard({ rows, count: total }, now, none, more = null) {
  const cut = total > rows.length && note(`These are the worst ${number(rows.length)} of ${count(total, "finding")}. `, more);
  const list = rows.length ? html("ul", { class: "items" }, rows.map((one) => item(one, now))) : note(none);
  return card(["Findings", html("span", { class: "count" }, number(total))], html("div", { id: "findings" }, list, cut));
}

export function episodes(rows) {
  const row = (one) =>
    html(
      "li",
      { class: "episode", "data-key": `${one.id} ${one.since}` },
      html("span", { class: "quiet" }, moment(one.since)),
      html("span", {}, one.until === null ? html("b", {}, "still open") : one.until - one.since < 1 ? "a moment" : `lasted ${duration(one.until - one.since)}`),
      badge(one.severity),
      html("div", {}, findingLink(one), placeOf(one), one.scope !== "job" && one.jobs.count && [" · job ", names("job", one.jobs, {}, addressOf(one))], note(one.summary)),
    );
  return html("ul", { class: "items" }, rows.map(row));
}
