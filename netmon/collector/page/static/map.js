// The fabric as rows of boxes: nodes at the bottom, then leaves, spines and cores.

import { get } from "./api.js";
import { card, count, html, natural, note, render, svg } from "./dom.js";

const NODE_TIER = -1;
const [ROW, BOX, TOP, CHAR, MAX_CHARS] = [88, 24, 4, 6.7, 22];
const GUTTER_FROM = 640; // on a narrower page the rows' names go underneath
const MAX_LISTED = 6;
const keyOf = ([tier, name]) => `${tier} ${name}`;
const short = (name) => (name.length > MAX_CHARS ? `${name.slice(0, 8)}…${name.slice(9 - MAX_CHARS)}` : name);
const widthOf = (box) => short(box.name).length * CHAR + 12;

function tierText(tier, boxes) {
  const [one, many] = [["node"], ["leaf", "leaves"], ["spine"], ["core"]][tier + 1] ?? ["switch", "switches"];
  return count(boxes.length, one, many);
}

function boxesOf(map) {
  const boxes = new Map(map.boxes.map(([tier, name]) => [keyOf([tier, name]), { tier, name, state: "" }]));
  const set = (ends, state) => ends.forEach((end) => Object.assign(boxes.get(keyOf(end)) ?? {}, { state }));
  const nodes = (names) => names.map((name) => [NODE_TIER, name]);
  const ends = (role) => map.marks.filter((mark) => mark.role === role).flatMap((mark) => mark.ends);
  set([...nodes(map.unseen), ...map.unread_switches], "unseen");
  set([...ends("victim"), ...nodes(map.affected)], "victim");
  set([...ends("fault"), ...nodes(map.at_fault), ...map.faulty_switches], "fault");
  return boxes;
}

// Where the names do not all fit, those that findings name get room for theirs and the others shrink.
function place(row, left, width) {
  const fits = row.reduce((sum, box) => sum + widthOf(box) + 4, 0) <= width;
  let room = fits ? width : 0.75 * width;
  for (const state of fits ? ["fault", "victim", "unseen", ""] : ["fault", "victim"]) {
    for (const box of row.filter((one) => one.state === state)) {
      box.named = fits || widthOf(box) + 4 <= room;
      if (box.named) room -= widthOf(box) + 4;
    }
  }
  const named = row.filter((box) => box.named);
  const spare = width - named.reduce((sum, box) => sum + widthOf(box) + 4, 0);
  const crowded = spare / (row.length - named.length) < 60;
  const share = spare / (crowded ? row.length - named.length : row.length);
  let x = left;
  for (const box of row) {
    const slot = box.named ? widthOf(box) + 4 + (crowded ? 0 : share) : share;
    box.width = box.named ? widthOf(box) : Math.min(slot > 3 ? slot * 0.72 : slot, 28);
    box.x = x + slot / 2;
    x += slot;
  }
}

function line(a, b, attributes, title) {
  const [low, high] = a.tier <= b.tier ? [a, b] : [b, a];
  const sideways = `M${a.x} ${a.y + BOX} Q${(a.x + b.x) / 2} ${a.y + BOX + 40} ${b.x} ${b.y + BOX}`;
  const d = a.tier === b.tier ? sideways : `M${low.x} ${low.y} L${high.x} ${high.y + BOX}`;
  return svg("path", { d, ...attributes }, title && svg("title", {}, title));
}

function markedLines(marks, boxes) {
  const bundles = new Map(); // parallel cables share one line
  for (const mark of marks.filter(({ ends }) => ends.length === 2 && ends.every((end) => boxes.has(keyOf(end))))) {
    const key = [mark.role, ...mark.ends.map(keyOf).sort()].join("\n");
    bundles.set(key, [...(bundles.get(key) ?? []), mark]);
  }
  const draw = (bundle) => {
    const [a, b] = bundle[0].ends.map((end) => boxes.get(keyOf(end)));
    return line(a, b, { class: bundle[0].role }, bundle.map((mark) => mark.text).join("\n"));
  };
  return [...bundles.values()].reverse().map(draw); // faults come first, and are drawn last
}

function drawBox(box) {
  const shape = { x: box.x - box.width / 2, y: box.y, width: box.width, height: BOX, rx: box.named ? 4 : 1 };
  return svg(
    "g",
    { class: `box ${box.state} ${box.named ? "named" : ""}` },
    svg("title", {}, box.name + (box.state === "unseen" ? ": no fresh report" : "")),
    svg("rect", box.named ? shape : { ...shape, ...(box.state === "unseen" && { y: box.y + 8, height: BOX - 16 }) }),
    box.named && svg("text", { x: box.x, y: box.y + BOX / 2 }, short(box.name)),
  );
}

function legend(map) {
  const key = (sample, ...text) => html("span", {}, svg("svg", { class: "map", width: 28, height: 14 }, sample), text);
  const stroke = (role) => svg("path", { class: role, d: "M0 7H28" });
  const faults = [...new Set([...map.faulty_switches.map(([, name]) => name), ...map.marks.filter((mark) => mark.role === "fault").map((mark) => mark.text)])];
  const silent = [map.unseen.length && count(map.unseen.length, "node"), map.unread_switches.length && count(map.unread_switches.length, "switch", "switches")].filter(Boolean);
  const more = faults.length > MAX_LISTED && " and more";
  const unseen = [
    svg("g", { class: "box unseen named" }, svg("rect", { x: 1, y: 1, width: 14, height: 12, rx: 3 })),
    svg("g", { class: "box unseen" }, svg("rect", { x: 19, y: 5, width: 9, height: 4 })),
  ];
  return html(
    "p",
    { class: "legend" },
    (faults.length || map.at_fault.length) && key(stroke("fault"), "at fault ", html("code", {}, faults.slice(0, MAX_LISTED).join(", ")), more),
    map.affected.length && key(stroke("victim"), "suffers from it"),
    map.faulty_switches.length && key(stroke("lost"), "cable of a switch at fault"),
    silent.length && key(unseen, `no fresh report from ${silent.join(" and ")}`),
  );
}

export function fabricMap({ map, topology, swept }, width) {
  if (!map.boxes.length) return note("Nothing to draw yet. Start ", html("code", {}, "netmon-agent run"), " on a node.");
  const boxes = boxesOf(map);
  const tiers = [...new Set(map.boxes.map(([tier]) => tier))].sort((a, b) => b - a);
  const gutter = width >= GUTTER_FROM ? 84 : 0;
  const captions = tiers.map((tier, index) => {
    const row = [...boxes.values()].filter((box) => box.tier === tier).sort((a, b) => natural(a.name, b.name));
    place(row, gutter, Math.max(width - gutter, 0));
    for (const box of row) box.y = TOP + index * ROW;
    return tierText(tier, row);
  });
  const picture = svg(
    "svg",
    { class: "map", width, height: 2 * TOP + (tiers.length - 1) * ROW + BOX, role: "img", "aria-label": captions.join(", ") },
    gutter && captions.map((text, index) => svg("text", { class: "quiet", y: TOP + index * ROW + BOX / 2 }, text)),
    map.links.map(([a, b]) => line(boxes.get(keyOf(a)), boxes.get(keyOf(b)), { class: "plain" })),
    markedLines(map.marks, boxes),
    [...boxes.values()].map(drawBox),
  );
  const remarks = [
    !gutter && `From the top: ${captions.join(", ")}.`,
    !topology && "No topology is known: netmon-agent sweep reads it.",
    topology && !map.links.length && "Only the links that findings name are drawn.",
    topology && !swept && "The switches' counters are not being read, so an unmarked link may still be at fault.",
  ];
  return [picture, legend(map), note(remarks.filter(Boolean).join(" "))];
}

export default (root) => async () => {
  const { map, coverage } = await get("page/state");
  const seen = { map, topology: coverage.topology, swept: coverage.switch_ports > 0 };
  render(root, card("Fabric", html("div", { id: "map" }, fabricMap(seen, root.clientWidth - 34))));
};
