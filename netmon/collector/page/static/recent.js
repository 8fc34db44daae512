// The card with the last few rows of the history, which most views have.

import { get } from "./api.js";
import { card, count, html, note } from "./dom.js";
import { episodes } from "./findings.js";
import { link } from "./router.js";

const ROWS = 8;
const KEPT_MS = 60000;

// Reading the history is costly, so it is read again only after a while, or when `key` changes.
// Returns a function from a request's parameters and that key to the answer.
export function historyReader() {
  let kept = null;
  return async (parameters, key) => {
    const asked = JSON.stringify([parameters, key]);
    if (kept?.asked !== asked || Date.now() - kept.at > KEPT_MS) kept = { asked, at: Date.now(), answer: await get("page/history", parameters) };
    return kept.answer;
  };
}

export const keyOfFindings = (findings) => [findings.count, findings.rows.map((one) => [one.id, one.kind, one.severity])];

export const gapsNote = (hidden, filter) =>
  hidden > 0 && note(link("history", "", { ...filter, show: "gaps" }, count(hidden, "gap")), " in what netmon could see in that time ", hidden > 1 ? "are" : "is", " left out.");

// Returns a function from a filter and a key to the card. It does not wait, since a long history must not hold up a view.
export function recentHistory(redraw) {
  const read = historyReader();
  let [answer, failure, isBusy] = [null, null, false];
  async function load(filter, key) {
    const before = [answer, failure];
    isBusy = true;
    [answer, failure] = await read({ ...filter, limit: ROWS }, key).then((own) => [own, null], (error) => [null, error.message]);
    if (answer !== before[0] || failure !== before[1]) redraw();
    isBusy = false;
  }
  return (filter, key) => {
    if (!isBusy) load(filter, key);
    const rows = () => [
      answer.rows.length ? episodes(answer.rows) : note(`There is none. The history keeps ${count(answer.kept_days, "day")}.`),
      gapsNote(answer.hidden, filter),
      answer.has_more && note(link("history", "", filter, "Older rows are in the history")),
    ];
    return card("History", html("div", { id: "history" }, answer ? rows() : note(failure ?? "Loading…")));
  };
}
