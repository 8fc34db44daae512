// What the views of single things share: their frame, their heading, and their tables and plots of ports.

import { get } from "./api.js";
import { badge, card, html, joined, note, number, percent, rate, render, table, toneOf, withCode, words } from "./dom.js";
import { findingsCard } from "./findings.js";
import { plot } from "./plot.js";
import { keyOfFindings, recentHistory } from "./recent.js";
import { inFabric, link } from "./router.js";
import { addressOf, hitText } from "./search.js";

// Makes a view of a function that asks for its data and one that draws them. The second gets the card of the history.
export const viewOf = (load, draw) => (root) => {
  let redraw;
  const history = recentHistory(() => redraw());
  return async (route, state) => {
    const data = await load(route);
    redraw = () => render(root, draw(data, route, state, history));
    redraw();
  };
};

export function heading(kind, name, word, ...children) {
  const title = html("div", { class: "title" }, html("span", { class: "kind" }, kind), html("h1", {}, name), word && badge(word));
  return html("section", { id: "heading", class: `card ${toneOf(word)}`, "data-key": "heading" }, title, children);
}

export const actions = (...links) => html("p", { class: "actions" }, links);
export const remarks = (sentences) => sentences.map((sentence) => note(withCode(sentence)));

async function loadThing({ view, name, query }) {
  const thing = await get(`page/${view}`, { name, fabric: query.fabric });
  return thing.unknown ? { ...thing, ...(await get("page/search", { name })) } : thing;
}

// `about` is the word that the history has for such things. One that has been forgotten still has its past.
export const thingView = (about, draw) =>
  viewOf(loadThing, (thing, route, state, history) => {
    const past = history({ about, name: thing.name ?? route.name, fabric: about === "node" ? null : (inFabric(thing.fabric).fabric ?? route.query.fabric), show: "all" }, keyOfFindings(thing.findings));
    const none = thing.standing === "not seen" ? "None is open, which is no all-clear: it is not seen." : "None is open.";
    const findings = findingsCard(thing.findings, state.now, none);
    if (!thing.unknown) return [draw(thing, route, findings), past];
    const hits = thing.hits.length && [html("p", {}, "Did you mean:"), html("div", { class: "hits" }, thing.hits.map((hit) => html("a", { href: addressOf(hit) }, hitText(hit))))];
    return [heading(route.view, route.name, "unknown", html("p", {}, thing.unknown), hits), thing.findings.count && findings, past];
  });

export const ownerLink = (end, fabric) => (end.switch ? link("switch", end.switch, inFabric(fabric)) : end.node && end.node !== end.guid && link("node", end.node));
const portName = (end) => [end.switch, end.node, end.device, end.port].filter((part) => part != null).join("/");
export const countsText = (counts) => Object.entries(counts ?? {}).map(([name, value]) => `${number(value)} ${words(name)}`).join(", ");

export function portsTable(ports, textOf = (port) => port.name) {
  const figure = (field, text) => (port) => port.state !== undefined && port.rate_gbps !== null && (port[field] === null ? html("span", { class: "quiet" }, "unknown") : text(port[field]));
  const stall = (ratio) => html("span", { class: ratio >= 0.1 && "high" }, percent(ratio));
  const far = ({ far: end, fabric }) => end && joined([ownerLink(end, fabric), link("port", portName(end), inFabric(fabric), [end.device, end.port].filter((part) => part != null).join("/"))], " / ");
  const columns = [
    ["Port", (port) => html("span", { class: "name" }, link("port", port.name, inFabric(port.fabric), [textOf(port)]))],
    ["State", (port) => badge(port.standing)],
    ["Link", (port) => (port.rate_gbps ? `${port.rate_gbps} Gb/s` : port.state?.toLowerCase())],
    ["Sent GB/s", figure("sent_gbytes_per_s", rate), "figure"],
    ["Received GB/s", figure("received_gbytes_per_s", rate), "figure"],
    ["Blocked", figure("stall_ratio", stall), "figure"],
    ["Recent errors", (port) => countsText(port.recent_counts)],
    ["Far end", far, "name"],
    ["Cable", (port) => port.far && link("cable", port.cable, inFabric(port.fabric), "cable")],
  ];
  return table(columns, ports, (port) => port.name);
}

// `victim` is a further port, whose waiting alone is drawn.
export function plotsCard({ times, groups, window_seconds: seconds }, isSum, of = "", victim = null) {
  const isKnown = (values) => values.some((value) => value !== null);
  const known = groups.filter((group) => isKnown(group.sent_gbytes_per_s));
  if (!known.length) return card("Traffic and waiting", note("No traffic has been measured here lately. That takes two readings of an RDMA port, by an agent or a sweep."));
  const label = (group, way) => (known.length > 1 ? `${group.name} ${way}` : way).trim();
  const traffic = known.flatMap((group, colour) => [
    { label: label(group, "sent"), values: group.sent_gbytes_per_s, colour },
    // What one end of a cable receives is what the other sent.
    (isSum || known.length < 2) && { label: label(group, "received"), values: group.received_gbytes_per_s, colour: known.length > 1 ? colour : 1, isDashed: true },
  ]);
  const stalls = (victim ? [victim, ...known] : known).map((group, place) => ({ label: victim ? group.name : label(group, "") || "blocked", values: group.stall_ratio, colour: group === victim ? 2 : known.indexOf(group), isDashed: place % 2 })).filter((line) => isKnown(line.values));
  return card(
    "Traffic and waiting",
    html(
      "div",
      { class: "pair" },
      plot(isSum ? "Traffic of all ports, GB/s" : "Traffic, GB/s", times, traffic.filter(Boolean)),
      stalls.length ? plot(`Blocked${isSum ? " on the worst port" : ""}, of the time with data to send`, times, stalls, { isRatio: true }) : note("The wait is not known here."),
    ),
    note(of && ["This is ", html("code", {}, of), ". "], `Each point is an average over about ${Math.round(seconds)} s. A gap is a time with no reading.`),
  );
}
