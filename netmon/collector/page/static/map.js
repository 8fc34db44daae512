// The map. The collector says which boxes and lines an address has; this lays them out.

import { get } from "./api.js";
import { html, note, render, svg } from "./dom.js";
import { wires } from "./map-wires.js";
import { address } from "./router.js";

// Each look has a sign, a word and a border of its own. They are in the order of a group's shares.
const LOOKS = { sound: ["✓", "sound"], unseen: ["?", "not seen"], affected: ["▲", "affected"], fault: ["✕", "at fault"] };
const LINES = { fault: "link at fault or congested", waits: "blocked link", lost: "cable of a switch at fault", routed: "known route", unknown: "route not known" };
const WIDTHS = [5, 7, 9, 12, 15, 18, 22, 26]; // in characters
const MIN_SHARE = 4; // One device in thousands still shows in its group's bar.

const hrefOf = ({ view, name, query }) => address(view, name, query);
const sign = (look) => html("span", { class: `map-sign is-${look}`, role: "img", "aria-label": `${LOOKS[look][1]}:` }, LOOKS[look][0]);
const words = ({ text, to, look }) => [look && sign(look), to ? html("a", { href: hrefOf(to) }, text) : text];
const list = (name, texts, draw = words) =>
  texts.length && html("ul", { class: name, "data-key": name }, texts.map((text) => html("li", { "data-key": text.to && hrefOf(text.to) }, draw(text))));
const summary = ({ text, to, look }) => [words({ text, look }), to && [" · ", words({ text: to.view === "map" ? "Show its path" : "Open the finding", to })]];

// The boxes of a row are equally wide, so that a line can pass between those of a row that wraps.
function widthOf(boxes) {
  const chars = Math.max(...boxes.flatMap(({ title, notes = [] }) => [title.length, ...notes.map(({ text, look }) => 0.9 * text.length - (look ? 0.5 : 2))]));
  return `map-w${WIDTHS.find((width) => width >= chars) ?? WIDTHS.at(-1)}`;
}

function bar(shares) {
  const total = shares.reduce((sum, share) => sum + share);
  const widths = shares.map((share) => share && Math.max((100 * share) / total, MIN_SHARE));
  let x = 0;
  const parts = Object.keys(LOOKS).map((look, index) => svg("rect", { class: `is-${look}`, x: (x += widths[index]) - widths[index], width: widths[index], height: 1 }));
  return svg("svg", { class: "map-bar", viewBox: `0 0 ${x} 1`, preserveAspectRatio: "none", "aria-hidden": "true" }, parts);
}

function box({ key, title, look, to, notes = [], shares }) {
  return html(
    "li",
    { class: `map-box is-${look}${shares ? " map-group" : ""}`, "data-key": key },
    html(to ? "a" : "span", { class: "map-name", href: to && hrefOf(to) }, sign(look), title),
    notes.map((text) => html("small", {}, words(text))),
    shares && bar(shares),
  );
}

// The arrow keys move to the nearest box in their direction.
function move(event) {
  const way = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
  const from = event.target.closest(".map-box")?.getBoundingClientRect();
  if (!way || !from || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const cost = (name) => {
    const to = name.parentElement.getBoundingClientRect();
    const [x, y] = [to.left + to.right - from.left - from.right, to.top + to.bottom - from.top - from.bottom];
    const [ahead, aside] = [x * way[0] + y * way[1], Math.abs(x * way[1] + y * way[0])];
    return ahead >= (way[0] ? from.width : from.height) ? ahead + (way[0] ? 20 : 0.1) * aside : Infinity;
  };
  const [[least, next] = []] = [...event.currentTarget.querySelectorAll("a.map-name")].map((name) => [cost(name), name]).sort((a, b) => a[0] - b[0]);
  if (!(least < Infinity)) return;
  event.preventDefault();
  next.focus();
}

function panel({ title, is_path, rows, lines, links, remarks }) {
  const row = ({ title, boxes }) =>
    html("div", { class: "map-row", "data-key": title }, title && html("h4", {}, title), html("ul", { class: widthOf(boxes), "aria-label": title || null }, boxes.map(box)));
  return html(
    "div",
    { class: "map-panel", "data-key": title?.text },
    title && html("h3", {}, words(title)),
    html("div", { class: `map-drawing${is_path ? " map-path" : ""}`, onkeydown: move }, wires(lines), rows.map(row)),
    is_path ? links.length && html("details", {}, html("summary", {}, "The links, one by one"), list("map-links", links)) : list("map-links", links),
    note(remarks.join(" ")),
  );
}

function legend(panels) {
  const roles = new Set(panels.flatMap(({ lines }) => lines.map(({ role }) => role)));
  const line = (role) => svg("svg", { width: 30, height: 10, "aria-hidden": "true" }, svg("path", { class: `map-wire is-${role}`, d: "M0 5H30" }));
  const looks = Object.keys(LOOKS).reverse().filter((look) => look !== "sound" || !panels[0].is_path);
  return html(
    "p",
    { class: "map-legend" },
    looks.map((look) => html("span", { class: `map-key is-${look}` }, LOOKS[look].join(" "))),
    Object.entries(LINES).map(([role, text]) => roles.has(role) && html("span", {}, line(role), text)),
  );
}

const drawing = ({ panels, remarks }) => [note(remarks.join(" ")), panels.map(panel), panels.length && legend(panels)];

export default (root) => {
  let shown = null;
  return async ({ query }) => {
    const { fabric, group, node, finding } = query;
    const map = await get("page/map", { fabric, group, switch: query.switch, node, finding });
    const here = JSON.stringify(query);
    const hadFocus = root.contains(document.activeElement);
    const steps = map.trail.map((step, index) =>
      index < map.trail.length - 1 ? html("li", {}, words(step)) : html("li", { "aria-current": "page", tabindex: -1 }, step.text),
    );
    const findings = list("map-findings", map.findings, summary);
    const isPath = map.panels[0]?.is_path;
    render(
      root,
      html("section", { id: "map", class: "card map", "data-key": here }, html("ol", { class: "map-trail", "aria-label": "Place on the map" }, steps), isPath && findings, drawing(map)),
      !isPath && findings && html("section", { class: "card map" }, html("h2", {}, "Findings here"), findings),
    );
    // The link that was followed is gone, so the keyboard goes on from the new place's name.
    if (shown !== null && shown !== here) root.querySelector("[aria-current]")[hadFocus ? "focus" : "scrollIntoView"]({ block: "nearest" });
    shown = here;
  };
};
