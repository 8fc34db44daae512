// Builds elements, and brings drawn ones up to date. Strings become text and never markup, since names come from the fabric.

// An attribute that is false, null or undefined is left out. One named like `onclick` takes a function.
function fill(element, attributes, children) {
  element.handlers = [];
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      element[name] = value;
      element.handlers.push(name);
    } else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const note = (...text) => html("p", { class: "quiet" }, text);
export const card = (title, ...children) => html("section", { class: "card", "data-key": [title].flat()[0] }, html("h2", {}, title), children);

export function groupBy(items, keyOfItem) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOfItem(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

// Replacing only the words that differ leaves a selection of the others in place.
function updateText(node, text) {
  const old = node.data;
  if (old === text) return;
  let [start, end] = [0, 0];
  while (start < old.length && old[start] === text[start]) start++;
  while (end < Math.min(old.length, text.length) - start && old.at(-1 - end) === text.at(-1 - end)) end++;
  node.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
}

function update(old, next) {
  if (old.nodeType === Node.TEXT_NODE) return updateText(old, next.data);
  for (const { name } of [...old.attributes]) if (!next.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value && name !== "open") old.setAttribute(name, value);
  for (const name of [...(old.handlers ?? []), ...(next.handlers ?? [])]) old[name] = next[name];
  old.handlers = next.handlers;
  if (!next.hasAttribute("data-own")) updateChildren(old, [...next.childNodes]);
}

function updateChildren(parent, wanted) {
  const spare = groupBy(parent.childNodes, keyOf);
  const kept = wanted.map((node) => spare.get(keyOf(node))?.shift());
  for (const unused of spare.values()) unused.forEach((node) => node.remove());
  const nodes = wanted.map((node, index) => kept[index] ?? node);
  // Moving a node drops its focus and selection, so the one that has either stays, and the others move round it.
  const held = nodes.find((node) => node.contains(document.activeElement)) ?? nodes.find((node) => node.contains(getSelection().anchorNode));
  let at = parent.firstChild;
  nodes.forEach((node, index) => {
    if (node === at || node === held) at = node.nextSibling;
    else parent.insertBefore(node, at);
    if (kept[index]) update(node, wanted[index]);
  });
}

// Makes `parent` hold `children` by changing only what differs, so focus, selection, scrolling, typed text and an opened
// <details> outlast a refresh. Give the items of a list that changes a `data-key`. What is inside `data-own` is left alone.
export const render = (parent, ...children) => updateChildren(parent, [...html("div", {}, children).childNodes]);

// Every state has a shape and a word as well as a colour.
const TONES = {
  good: ["✓", "healthy", "sound"],
  warn: ["▲", "degraded", "warning", "slow", "plateau", "affected", "uneven"],
  bad: ["✕", "critical", "collapse", "failed", "hung", "at fault", "congested"],
};
const PLAIN_SIGNS = new Map([["info", "○"], ["silenced", "○"], ["down", "○"], ["ended", "○"]]);
export const toneOf = (word) => Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "none";
export const signOf = (word) => TONES[toneOf(word)]?.[0] ?? PLAIN_SIGNS.get(word) ?? "?";
export const badge = (word) => html("span", { class: `badge ${toneOf(word)}` }, `${signOf(word)} ${word}`);

export const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));
export const joined = (items, between = ", ") => items.filter(Boolean).map((item, index) => [index && between, item]);
export const button = (text, onclick, attributes = {}) => html("button", { type: "button", onclick, ...attributes }, text);

// `pairs` has a label and a value each. One without a value is left out.
export const facts = (pairs) =>
  html("dl", {}, pairs.filter(([, value]) => value && value.length !== 0).map(([label, value]) => html("div", { "data-key": label }, html("dt", {}, label), html("dd", {}, value))));

// `columns` has a heading, a function from a row to its cell, and perhaps a class. An empty column is left out.
export function table(columns, rows, keyOfRow) {
  const cells = columns.map(([, cell]) => rows.map(cell));
  const used = [...columns.keys()].filter((place) => cells[place].some((cell) => cell && cell.length !== 0));
  const head = used.map((place) => html("th", { scope: "col", class: columns[place][2], "data-key": columns[place][0] }, columns[place][0]));
  const line = (row, index) =>
    html("tr", { "data-key": keyOfRow?.(row) }, used.map((place) => html("td", { class: columns[place][2], "data-key": columns[place][0] }, cells[place][index])));
  return html("div", { class: "wide", tabindex: 0 }, html("table", { class: "rows" }, html("thead", {}, html("tr", {}, head)), html("tbody", {}, rows.map(line))));
}

export const natural = new Intl.Collator("en", { numeric: true }).compare;
export const number = (value) => value.toLocaleString("en");
export const count = (value, noun, plural = `${noun}s`) => `${number(value)} ${value === 1 ? noun : plural}`;
export const rate = (gbytesPerS) => (gbytesPerS >= 100 || !gbytesPerS ? gbytesPerS.toFixed(0) : gbytesPerS.toFixed(gbytesPerS >= 10 ? 1 : gbytesPerS >= 0.1 ? 2 : 4));
export const percent = (ratio) => `${Math.round(ratio * 100)}%`;
export const words = (name) => name.replaceAll("_", " ");

export function duration(seconds) {
  if (seconds < 90) return `${Math.max(Math.round(seconds), 0)} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  return seconds < 48 * 3600 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

const ZONE = new Intl.DateTimeFormat("en", { timeZoneName: "short" });
export const zoneOf = (date) => ZONE.formatToParts(date).find((part) => part.type === "timeZoneName").value;
export const localTime = (date) => new Date(date - date.getTimezoneOffset() * 60000).toISOString().slice(0, 19);

// A time always has its date and its zone, so that it can be pasted into a ticket.
export function moment(seconds) {
  const date = new Date(seconds * 1000);
  return Number.isNaN(date.getTime()) ? "an unknown time" : html("time", { datetime: date.toISOString() }, `${localTime(date).replace("T", " ")} ${zoneOf(date)}`);
}
