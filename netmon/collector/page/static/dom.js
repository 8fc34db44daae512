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
export const card = (title, ...children) => html("section", { class: "card", "data-key": title }, html("h2", {}, title), children);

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
  good: ["✓", "healthy"],
  warn: ["▲", "degraded", "warning", "slow", "plateau"],
  bad: ["✕", "critical", "collapse", "failed"],
};
export const toneOf = (word) => Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "none";
export const signOf = (word) => TONES[toneOf(word)]?.[0] ?? (word === "info" ? "○" : "?");
export const badge = (word) => html("span", { class: `badge ${toneOf(word)}` }, `${signOf(word)} ${word}`);

export const natural = new Intl.Collator("en", { numeric: true }).compare;
export const count = (number, noun, plural = `${noun}s`) => `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;
export const rate = (gbytesPerS) => (gbytesPerS >= 100 ? gbytesPerS.toFixed(0) : gbytesPerS.toPrecision(3));

export function duration(seconds) {
  if (seconds < 90) return `${Math.max(Math.round(seconds), 0)} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  return seconds < 48 * 3600 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

export function moment(seconds) {
  const date = new Date(seconds * 1000);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return date.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
}
