// Builds elements. Strings become text nodes and never markup, since names come from nodes and switches.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const note = (...text) => html("p", { class: "quiet" }, text);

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
