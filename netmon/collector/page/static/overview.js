// The first view: the open findings, the last probe and the history.

import { card, html, render } from "./dom.js";
import { findings, history } from "./findings.js";
import { matrix, scaling } from "./probe.js";

export default (root) => (route, state) => {
  const part = (id, title, children) => card(title, html("div", { id }, children));
  render(
    root,
    part("findings", "Findings", findings(state)),
    part("scaling", "Wire rate by node count", scaling(state, root.clientWidth - 34)),
    part("matrix", "Pair matrix", matrix(state)),
    part("history", "History", history(state)),
  );
};
