// Polls the collector and redraws what changed. Addresses are relative, so the page works under a proxy's prefix.

import { duration, html, moment, signOf, toneOf } from "./dom.js";
import { findings, headline, history, verdict } from "./findings.js";
import { fabricMap } from "./map.js";
import { matrix, scaling } from "./probe.js";

const POLL_MS = 2000;
const TIMEOUT_MS = 5000;
const MAX_VERDICT_AGE_SECONDS = 30;
const TOKEN = "netmon-token";
const $ = (id) => document.getElementById(id);
const drawn = new Map();
let last = null; // the last state that came, and when by this browser's clock
let timer;

// Leaving an unchanged part alone keeps its scroll position and any selected text.
function show(id, draw, data) {
  const part = $(id);
  const key = JSON.stringify([data, part.clientWidth]);
  if (drawn.get(id) === key) return;
  drawn.set(id, key);
  const scrolled = part.querySelector(".scroll")?.scrollTop;
  part.replaceChildren(...html("div", {}, draw(data, part.clientWidth)).childNodes);
  if (scrolled) part.querySelector(".scroll")?.scrollTo(0, scrolled);
}

function setStatus(word) {
  $("verdict").className = `card ${toneOf(word)}`;
  document.title = `${signOf(word)} ${word} · netmon`;
}

function drawState(state) {
  const { status, summary, coverage, probe } = state;
  document.querySelector("main").hidden = false;
  $("simulated").hidden = !state.simulated;
  show("findings", findings, { findings: state.findings, more_findings: state.more_findings, status });
  show("map", fabricMap, { map: state.map, topology: coverage.topology, swept: coverage.switch_ports > 0 });
  show("scaling", scaling, { probe });
  show("matrix", matrix, { probe });
  show("history", history, { history: state.history });
  const worst = ["degraded", "critical"].includes(status) && state.findings[0];
  show("verdict", verdict, { status, summary, coverage, blindSpots: state.blind_spots, worst, others: state.serious_findings - 1 });
  setStatus(status);
}

// An old verdict must not pass for the present one.
function drawStale(reason) {
  const age = last && duration((Date.now() - last.at) / 1000);
  const before = last ? ` What is below is ${age} old; the fabric was ${last.state.status} then.` : "";
  document.body.classList.add("stale");
  show("verdict", (text) => headline("stale", text), `${reason}${before}`);
  setStatus("stale");
}

async function fetchState() {
  const token = sessionStorage.getItem(TOKEN);
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const reply = await fetch("page/state", { headers, cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
  const refused = reply.status === 401 || reply.status === 403;
  $("sign-in").hidden = !refused;
  $("refused").hidden = !(refused && token);
  $("verdict").hidden = refused && !last;
  if (!reply.ok) return { trouble: refused ? "The collector needs a token." : `The collector answers with error ${reply.status}.` };
  const state = await reply.json();
  return state.now - state.as_of > MAX_VERDICT_AGE_SECONDS ? { trouble: "The collector has stopped judging the fabric." } : { state };
}

async function poll() {
  const { state, trouble } = await fetchState().catch(() => ({ trouble: "The collector does not answer." }));
  clearTimeout(timer);
  timer = setTimeout(poll, POLL_MS);
  if (trouble) return drawStale(trouble);
  try {
    drawState(state);
  } catch (error) {
    drawStale("This page cannot draw the collector's answer. Reload it.");
    throw error;
  }
  last = { state, at: Date.now() };
  document.body.classList.remove("stale");
  $("updated").textContent = `Updated ${moment(last.at / 1000)}`;
}

$("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(TOKEN, $("token").value.trim());
  $("token").value = "";
  poll();
});
// A hidden tab's timers may have slept for minutes.
document.addEventListener("visibilitychange", () => document.hidden || poll());
addEventListener("resize", () => last && !document.body.classList.contains("stale") && drawState(last.state));
poll();
