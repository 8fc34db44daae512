// The lines between the map's boxes. The boxes flow like text, so the lines are drawn from where they came to lie.

import { groupBy, html, render, svg } from "./dom.js";

const MAX_PLAIN = 300; // More are a grey smear, so they show only for the box that is pointed at or has the focus.
const MAX_APART = 16; // More marked lines of one kind end at the frame of a row that wraps.
const ORDER = ["plain", "lost", "routed", "unknown", "waits", "fault"]; // Later ones lie on top.
const [ARROW, GAP, BESIDE] = [9, 8, 3];
let drawings = 0;

// Returns the points by which a line leaves a box, forwards (1) or backwards (-1). Each is [along, aside]. If other boxes
// of its row are in the way, it runs through the gap beside them.
function exit({ near, far, left, right, row }, way, shift) {
  const [edge, rim] = way > 0 ? [far, row.far] : [near, row.near];
  if (way * (rim - edge) < 2) return [[edge, (left + right) / 2 + shift]];
  const [middle, gap] = [(near + far) / 2 + shift, left - BESIDE];
  return [[middle, left], [middle, gap], [rim, gap]];
}

// Returns the path of a line, and that of its arrow's head.
function curve(a, b, { isAcross, isStraight, shift }) {
  const point = ([along, aside]) => (isAcross ? `${along} ${aside}` : `${aside} ${along}`);
  const way = a.row.near < b.row.near ? 1 : -1;
  const [out, into] = [exit(a, a.row === b.row ? 1 : way, shift), exit(b, -way, shift).reverse()];
  const [[start, u], [end, v]] = [out.at(-1), into[0]];
  const [middle, back] = [a.row === b.row ? start + 30 : (start + end) / 2, end - way * ARROW];
  const bend = isStraight && a.row !== b.row ? "" : `C${[[middle, u], [middle, v], [back, v]].map(point).join(" ")}`;
  const head = into.length === 1 && `M${[[end, v], [back, v - 6], [back, v + 6]].map(point).join("L")}Z`;
  return [`M${out.map(point).join("L")}${bend}L${into.map(point).join("L")}`, head];
}

function placesOf(drawing, isAcross) {
  const [origin, places] = [drawing.getBoundingClientRect(), new Map()];
  for (const list of drawing.querySelectorAll(".map-row > ul")) {
    const boxes = [...list.children].map((box) => {
      const { x, y, width, height } = box.getBoundingClientRect();
      const [down, across] = [[y - origin.y, y - origin.y + height], [x - origin.x, x - origin.x + width]];
      const [near, far, left, right] = isAcross ? [...across, ...down] : [...down, ...across];
      return places.set(box.dataset.key, { near, far, left, right }).get(box.dataset.key);
    });
    const [{ near, left }, { far }] = [boxes[0], boxes.at(-1)];
    const row = { near, far, left, right: Math.max(...boxes.map(({ right }) => right)), wraps: far > boxes[0].far + 2 };
    row.frame = { near: near - GAP, far: far + GAP, left: left - GAP, right: row.right + GAP, row };
    for (const box of boxes) box.row = row;
  }
  return places;
}

// A row that wraps gets a frame, and its cables with no mark end there.
const frame = ({ frame: { near, far, left, right } }) => svg("rect", { class: "map-frame", x: left, y: near, width: right - left, height: far - near, rx: GAP });

class Wires extends HTMLElement {
  static observedAttributes = ["data-drawing"];
  #sizes = new ResizeObserver(() => this.#draw());
  #picked = null;

  connectedCallback() {
    this.#sizes.observe(this.parentElement);
    for (const type of ["pointerover", "pointerleave", "focusin", "focusout"]) this.parentElement.addEventListener(type, this);
  }

  disconnectedCallback() {
    this.#sizes.disconnect();
  }

  attributeChangedCallback() {
    queueMicrotask(() => this.#draw()); // The boxes are brought up to date after this element.
  }

  handleEvent({ type, target }) {
    const picked = (type !== "focusout" && target.closest(".map-box")?.dataset.key) || null;
    if (picked === this.#picked) return;
    this.#picked = picked;
    this.#draw();
  }

  #draw() {
    if (!this.isConnected) return;
    const [drawing, lines] = [this.parentElement, JSON.parse(this.dataset.lines)];
    const [isPath, isAcross] = [drawing.classList.contains("map-path"), getComputedStyle(drawing).flexDirection === "row"];
    const places = placesOf(drawing, isAcross);
    const marked = new Set(lines.filter(({ role }) => role !== "plain").map(({ start, end }) => `${start}\n${end}`));
    const [paths, counts] = [new Map(), groupBy(lines, ({ role }) => role)];
    for (const { start, end, role } of lines.sort((a, b) => ORDER.indexOf(a.role) - ORDER.indexOf(b.role))) {
      const isPicked = start === this.#picked || end === this.#picked;
      const isFaint = role === "plain" && !isPicked;
      const isBundled = !isPath && !isPicked && counts.get(role).length > MAX_APART;
      const [a, b] = [start, end].map((key) => places.get(key)).map((box) => ((isFaint || isBundled) && box.row.wraps ? box.row.frame : box));
      const isStraight = role === "plain" || role === "lost";
      const shift = !isStraight && marked.has(`${end}\n${start}`) ? (start < end ? -7 : 7) : 0;
      const [d, head] = curve(a, b, { isAcross, isStraight, shift });
      if (a !== b) paths.set(role + d, { d, head: (isPath ? !isStraight : role === "waits") && head, isFaint, looks: `is-${role}${isPicked ? " is-picked" : ""}` });
    }
    const shown = [...paths.values()].filter(({ isFaint }) => !isFaint || paths.size <= MAX_PLAIN);
    const rows = [...new Set([...places.values()].map(({ row }) => row))].filter(({ wraps }) => wraps && !isPath);
    const draw = ({ d, head, looks }) => [svg("path", { class: `map-wire ${looks}`, d }), head && svg("path", { class: `map-head ${looks}`, d: head })];
    render(this, svg("svg", {}, shown.filter(({ isFaint }) => isFaint).map(draw), rows.map(frame), shown.filter(({ isFaint }) => !isFaint).map(draw)));
  }
}
customElements.define("map-wires", Wires);

export const wires = (lines) => html("map-wires", { "aria-hidden": "true", "data-own": true, "data-lines": JSON.stringify(lines), "data-drawing": ++drawings });
