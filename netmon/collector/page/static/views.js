// One line registers a view, under the first word of its address. `tab` puts it in the navigation.
//
// A view's module exports by default `(root, leaving) => async (route, state) => { ... }`. The outer function is called
// when the view opens, with its own empty element and an AbortSignal that fires when it closes. The inner one is called
// then, at each refresh, and when the address's query changes. It gets `{ view, name, query }` and the shell's document
// (page/state.py), asks with `get` and draws with `render`. The shell tells the user of any Refusal that it throws.

export const VIEWS = new Map([
  ["", { tab: "Overview", load: () => import("./overview.js") }],
  ["map", { tab: "Map", load: () => import("./map.js") }],
  ["history", { tab: "History", load: () => import("./history.js") }],
  ["coverage", { tab: "Coverage", load: () => import("./coverage.js") }],
  ["audit", { tab: "Audit", load: () => import("./audit.js") }],
  ["silences", { tab: "Silences", load: () => import("./silences.js") }],
  ["api", { tab: "API", load: () => import("./reference.js") }],
  ["node", { isNamed: true, load: () => import("./node.js") }],
  ["switch", { isNamed: true, load: () => import("./switch.js") }],
  ["port", { isNamed: true, load: () => import("./cable.js") }],
  ["cable", { isNamed: true, load: () => import("./cable.js") }],
  ["job", { isNamed: true, load: () => import("./job.js") }],
  ["finding", { isNamed: true, load: () => import("./finding.js") }],
]);
