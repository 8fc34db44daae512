// The shell: opens the view that the address names, and refreshes it and the verdict.

import { get, hasToken, Refusal, send, setToken } from "./api.js";
import { card, duration, html, moment, note, render, signOf, toneOf } from "./dom.js";
import { address, currentRoute, noteFabrics } from "./router.js";
import { startSearch } from "./search.js";
import { headline, verdict } from "./verdict.js";
import { VIEWS } from "./views.js";

const RETRY_SECONDS = 2;
const HIDDEN_SECONDS = 30; // A hidden tab keeps only its title up to date.
const MAX_VERDICT_AGE_SECONDS = 30;
const [REST_FACTOR, MAX_REST_MS] = [30, 60000];
const $ = (id) => document.getElementById(id);
const main = document.querySelector("main");
let last = null; // This is the last state that came, when by this browser's clock, and how long so cheap an answer takes.
let opened = null;
let [timer, polls, asked, status] = [0, 0, 0, ""];

function setStatus(word) {
  const { view, name } = currentRoute();
  status = word;
  $("verdict").className = `card ${toneOf(word)} ${view && "brief"}`;
  document.title = [name || (view && VIEWS.get(view)?.tab), word && `${signOf(word)} ${word}`, "netmon"].filter(Boolean).join(" · ");
}

const noSuchView = (root) => () => render(root, card("No such view", note("This address names no view. Search above, or go to the ", html("a", { href: address("") }, "overview"), ".")));

function openView({ view, name }) {
  const key = JSON.stringify([view, name]);
  if (opened?.key === key) return opened;
  opened?.leaving.abort();
  const [root, leaving, entry] = [html("div", {}, note("Loading…")), new AbortController(), VIEWS.get(view)];
  main.replaceChildren(root);
  $("view-error").hidden = true;
  const loading = entry && (name || !entry.isNamed) ? entry.load() : Promise.resolve({ default: noSuchView });
  return (opened = { key, leaving, tookMs: 0, restsUntil: 0, refresh: loading.then((module) => module.default(root, leaving.signal)) });
}

// A view has one request out at a time, so that an old answer never replaces a newer one. One that was slow twice
// running, such as a huge job's, rests in proportion, unless its address or the verdict changes or the user asks.
async function refreshView() {
  const [route, hash] = [currentRoute(), location.hash];
  const [view, occasion] = [openView(route), JSON.stringify([hash, asked, last.state.is_operator, last.state.status, last.state.worst?.id])];
  if (view.isBusy || (occasion === view.occasion && performance.now() < view.restsUntil)) return;
  main.ariaBusy = view.isBusy = true;
  const { usualMs } = last;
  let failure = null;
  try {
    const [refresh, began] = [await view.refresh, performance.now()];
    await refresh(route, last.state);
    const tookMs = performance.now() - began - usualMs;
    Object.assign(view, { occasion, tookMs, restsUntil: began + Math.min(REST_FACTOR * Math.min(tookMs, view.tookMs), MAX_REST_MS) });
  } catch (error) {
    failure = error;
  }
  view.isBusy = false;
  if (view !== opened) return;
  main.ariaBusy = false;
  if (hash !== location.hash && last) return refreshView();
  $("view-error").hidden = !failure;
  if (!failure) return render($("updated"), "Updated ", moment(Date.now() / 1000));
  render($("view-error"), failure instanceof Refusal ? `This view is not up to date: ${failure.message}` : "This view cannot be drawn. Reload the page.");
  if (!(failure instanceof Refusal)) throw failure;
}

function askForToken(role) {
  render(document.querySelector("[for=token]"), `Give the ${role}'s token. It is kept until this tab is closed.`);
  const wasHidden = $("sign-in").hidden;
  Object.assign($("sign-in"), { hidden: false, wanted: role });
  if (wasHidden || role === "operator") $("token").focus();
}

function closeSignIn() {
  $("sign-in").hidden = $("refused").hidden = true;
}

function drawSignedOut() {
  opened?.leaving.abort();
  last = opened = null;
  main.replaceChildren();
  main.ariaBusy = false;
  $("view-error").hidden = $("simulated").hidden = true;
  render($("updated"));
  render($("verdict"), headline("signed out", hasToken() ? "The collector no longer takes this tab's token." : "This collector needs a token."));
  setStatus("signed out");
  askForToken("reader");
}

// An old verdict must not pass for the present one.
function drawStale(reason) {
  const before = last ? ` What is below is ${duration((Date.now() - last.at) / 1000)} old; the fabric was ${last.state.status} then.` : "";
  closeSignIn();
  render($("verdict"), headline("stale", `${reason.replace(/\.?$/, ".")}${before} This page keeps trying.`));
  setStatus("stale");
}

function drawState() {
  const { state } = last;
  if ($("sign-in").wanted === "reader") closeSignIn();
  noteFabrics(state.fabrics);
  $("simulated").hidden = !state.simulated;
  render($("verdict"), verdict(state, currentRoute().view === ""));
  setStatus(state.status);
  if (!document.hidden) refreshView();
}

async function poll() {
  const [number, began] = [++polls, performance.now()];
  clearTimeout(timer);
  let [state, trouble] = await get("page/state").then((answer) => [answer], (error) => [null, error]);
  if (number !== polls) return;
  timer = setTimeout(poll, 1000 * (document.hidden ? HIDDEN_SECONDS : (state?.refresh_seconds ?? RETRY_SECONDS)));
  if (!trouble && !state?.status) trouble = new Refusal(0, "What answers at this address is not the collector.");
  if (!trouble && state.now - state.as_of > MAX_VERDICT_AGE_SECONDS) trouble = new Refusal(0, "The collector has stopped judging the fabric.");
  document.body.classList.toggle("stale", Boolean(trouble && !trouble.needsToken));
  $("sign-out").hidden = !hasToken();
  if (trouble) return trouble.needsToken ? drawSignedOut() : drawStale(trouble.message);
  last = { state, at: Date.now(), usualMs: performance.now() - began };
  drawState();
}

// The token is tried first, so that a wrong one does not replace one that reads.
async function signIn(event) {
  event.preventDefault();
  const token = $("token").value.trim();
  $("token").value = "";
  const answer = await send("GET", "page/state", undefined, token).catch((error) => error);
  const isRefused = answer instanceof Refusal ? answer.needsToken : $("sign-in").wanted === "operator" && !answer.is_operator;
  $("refused").hidden = !isRefused;
  if (isRefused) return;
  setToken(token);
  closeSignIn();
  poll();
}

function drawNavigation() {
  const tab = ([view, { tab: text }]) => text && html("a", { href: address(view), "aria-current": view === currentRoute().view && "page" }, text);
  render(document.querySelector("nav"), [...VIEWS].map(tab));
}

function follow() {
  const before = opened;
  drawNavigation();
  setStatus(status);
  if (!last) return;
  // An old view under a new address would mislead, so it goes even while the collector is away.
  if (status === "stale") openView(currentRoute());
  else drawState();
  if (opened === before) return;
  scrollTo(0, 0);
  if (!document.querySelector("nav").contains(document.activeElement)) main.focus({ preventScroll: true });
}

$("sign-in").addEventListener("submit", signIn);
$("sign-out").addEventListener("click", () => {
  setToken("");
  poll();
});
$("skip").addEventListener("click", () => main.focus());
// A view sends these events.
addEventListener("netmon-sign-in", () => askForToken("operator"));
addEventListener("netmon-refresh", () => {
  asked++;
  poll();
});
document.addEventListener("visibilitychange", () => document.hidden || poll());
addEventListener("hashchange", follow);
startSearch($("search"), $("hits"));
drawNavigation();
VIEWS.get(currentRoute().view)?.load(); // Its code comes while the state does.
poll();
