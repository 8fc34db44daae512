// The silences in force, which an operator can set and end.

import { get, send } from "./api.js";
import { button, card, duration, facts, html, moment, note, render } from "./dom.js";
import { allOf, names } from "./findings.js";

const HOURS = [[1, "1 hour"], [4, "4 hours"], [12, "12 hours"], [24, "1 day"], [168, "7 days"], [720, "30 days"]];
const listOf = (text) => text.split(",").map((name) => name.trim()).filter(Boolean);
const unknownText = ({ what, name, near }) => `The collector knows no ${what} called ${name}.${near.length ? ` Did you mean ${near.join(" or ")}?` : ""}`;

async function add(form) {
  const values = Object.fromEntries(new FormData(form));
  const nodes = values.nodes.trim() ? await get("page/hostlist", { name: values.nodes }) : [];
  const wanted = { nodes, links: listOf(values.links), switches: listOf(values.switches), seconds: values.hours * 3600, reason: values.reason, fabric: values.fabric || null };
  const { unknown = [] } = await send("POST", "api/v1/silences", wanted);
  for (const input of form.querySelectorAll("input")) input.value = "";
  return ["The silence is set.", ...unknown.slice(0, 5).map(unknownText), unknown.length > 5 && `${unknown.length - 5} more names are unknown.`].filter(Boolean).join(" ");
}

async function end(silence) {
  await send("DELETE", `api/v1/silences/${encodeURIComponent(silence.id)}`);
  return "The silence has ended.";
}

function form(query, fabrics, onsubmit) {
  const input = (label, name, placeholder) => html("label", {}, label, html("input", { name, placeholder, value: query[name], autocapitalize: "off", spellcheck: "false" }));
  const option = (value, text) => html("option", { value, selected: value === query.fabric }, text);
  return html(
    "form",
    { id: "silence", class: "fields", "data-key": JSON.stringify(query), onsubmit },
    input("Nodes", "nodes", "gpu[01-04]"),
    input("Cables, by either end", "links", "leaf1/33, gpu01/mlx5_0/1"),
    input("Switches", "switches", "leaf1, spine0"),
    fabrics.length > 1 && html("label", {}, "Fabric", html("select", { name: "fabric" }, option("", "any"), fabrics.map((one) => option(one.name, one.name)))),
    html("label", {}, "For", html("select", { name: "hours" }, HOURS.map(([value, text]) => option(value, text)))),
    input("Reason", "reason", "ticket 4711"),
    html("button", { class: "primary" }, "Set the silence"),
  );
}

export default (root) => {
  const outcome = html("p", { id: "outcome", role: "status", tabindex: -1 });
  const [top, list] = [html("div", {}), html("div", { id: "silences" })];
  root.replaceChildren(card("Set a silence", note("A silence lowers the findings on something under maintenance to info, so that they page nobody."), top, outcome), card("In force", list));
  let isBusy = false;
  async function act(change) {
    if (isBusy) return;
    isBusy = true;
    const [text, failed] = await change().then((done) => [done, false], (error) => [`The collector did not confirm it: ${error.message}`, true]);
    isBusy = false;
    outcome.className = failed ? "error" : "";
    render(outcome, text);
    outcome.focus();
    dispatchEvent(new Event("netmon-refresh"));
  }
  const submit = (event) => {
    event.preventDefault();
    act(() => add(event.target));
  };
  return async ({ query }, state) => {
    const silences = await get("api/v1/silences");
    const row = (one) =>
      html(
        "li",
        { class: "silence", "data-key": one.id },
        html(
          "div",
          {},
          html("h3", {}, one.reason || "No reason was given"),
          facts([
            ["Nodes", names("node", allOf(one.nodes))],
            ["Cables", names("cable", allOf(one.links), { fabric: one.fabric })],
            ["Switches", names("switch", allOf(one.switches), { fabric: one.fabric })],
            ["Fabric", one.fabric],
            ["Until", [moment(one.until), ` (${duration(one.until - state.now)} from now)`]],
          ]),
        ),
        state.is_operator && button("End", () => act(() => end(one))),
      );
    const signIn = html("p", { class: "actions" }, "Only an operator can set or end one.", button("Sign in as an operator", () => dispatchEvent(new Event("netmon-sign-in"))));
    render(top, state.is_operator ? form(query, state.fabrics, submit) : signIn);
    render(list, silences.length ? html("ul", { class: "items" }, silences.map(row)) : note("No silence is in force."));
  };
};
