// The shell: opens the view that the address names, and refreshes it and the verdict.

import { get, Refusal, setToken, hasToken } from "./api.js";
import { duration, html, moment, note, render, signOf, toneOf } from "./dom.js";
import { headline, verdict } from "./findings.js";
import { address, currentRoute } from "./router.js";
import { VIEWS } from "./views.js";

const POLL_MS = 2000;
const MAX_VERDICT_AGE_SECONDS = 30;
const $ = (id) => document.getElementById(id);
let last = null; // the last state that came, and when by this browser's clock
let opened = null;
let timer;

function setStatus(word) {
  $("verdict").className = `card ${toneOf(word)}`;
  document.title = `${signOf(word)} ${word} · netmon`;
}

async function refreshView(state) {
  const route = currentRoute();
  const key = JSON.stringify([route.view, route.name]);
  if (opened?.key !== key) {
    opened?.leaving.abort();
    const [root, leaving] = [html("div", {}), new AbortController()];
    document.querySelector("main").replaceChildren(root);
    const missing = () => () => render(root, note("The console has no such view."));
    const view = VIEWS.get(route.view)?.load() ?? Promise.resolve({ default: missing });
    opened = { key, leaving, refresh: view.then((module) => module.default(root, leaving.signal)) };
  }
  await (await opened.refresh)(route, state);
}

async function poll() {
  try {
    const state = await get("page/state");
    if (state.now - state.as_of > MAX_VERDICT_AGE_SECONDS) throw new Refusal(0, "The collector has stopped judging the fabric.");
    const { status, summary, coverage } = state;
    const worst = ["degraded", "critical"].includes(status) && state.findings[0];
    await refreshView(state);
    render($("verdict"), verdict({ status, summary, coverage, blindSpots: state.blind_spots, worst, others: state.serious_findings - 1 }));
    setStatus(status);
    last = { state, at: Date.now() };
    $("simulated").hidden = !state.simulated;
    $("sign-in").hidden = true;
    document.body.classList.remove("stale");
    $("updated").textContent = `Updated ${moment(last.at / 1000)}`;
  } catch (error) {
    // An old verdict must not pass for the present one.
    const before = last ? ` What is below is ${duration((Date.now() - last.at) / 1000)} old; the fabric was ${last.state.status} then.` : "";
    $("sign-in").hidden = !error.needsToken;
    $("refused").hidden = !(error.needsToken && hasToken());
    document.body.classList.add("stale");
    render($("verdict"), headline("stale", error.message + before));
    setStatus("stale");
    if (!(error instanceof Refusal)) throw error;
  } finally {
    clearTimeout(timer);
    timer = setTimeout(poll, POLL_MS);
  }
}

$("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken($("token").value.trim());
  $("token").value = "";
  poll();
});
render(document.querySelector("nav"), [...VIEWS].map(([view, { tab }]) => tab && [html("a", { href: address(view) }, tab), " "]));
// A hidden tab's timers may have slept for minutes.
document.addEventListener("visibilitychange", () => document.hidden || poll());
addEventListener("hashchange", poll);
poll();
