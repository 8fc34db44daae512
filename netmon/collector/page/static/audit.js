// The audit of the cabling and the set-up, which runs when the view opens and when it is asked for again.

import { get } from "./api.js";
import { button, card, html, moment, note, render } from "./dom.js";
import { findingsCard } from "./findings.js";
import { actions, heading } from "./thing.js";
import { blindSpots } from "./verdict.js";

export default (root) => {
  let start = "if_old";
  const again = () => {
    start = "again";
    dispatchEvent(new Event("netmon-refresh"));
  };
  return async () => {
    const asked = start;
    const { is_running: isRunning, result, error } = await get("page/audit", { start: asked });
    if (start === asked) start = null;
    render(
      root,
      heading(
        "audit",
        "Cabling and set-up",
        result?.status,
        result && html("p", { class: "lead" }, result.summary),
        error && html("p", { class: "error", role: "alert" }, `The audit failed: ${error}`),
        note(result && ["Audited at ", moment(result.as_of), ". "], "To compare the cables with a plan, run ", html("code", {}, "netmon audit --plan FILE"), "."),
        actions(button(isRunning ? "Auditing…" : "Audit again", again, { "aria-disabled": String(isRunning) })),
      ),
      result && findingsCard(result.findings, null, result.status === "healthy" ? "The audit found none." : "The audit found none. That is no all-clear: see what was not checked.", "netmon audit lists them all."),
      result?.blind_spots.length && card("Not checked", blindSpots(result.blind_spots)),
    );
  };
};
