// The history: filtered, grouped and paged, with all of that in the address.

import { button, card, duration, html, joined, localTime, note, number, render, table, words, zoneOf } from "./dom.js";
import { episodes, names } from "./findings.js";
import { gapsNote, historyReader } from "./recent.js";
import { address, inFabric, link } from "./router.js";

const PAGE_ROWS = 50;
const DEFAULTS = { about: "node", show: "faults" };
const TIMES = ["since", "until"];

const field = (label, control) => html("label", {}, label, control);
const choice = (label, name, options) => field(label, html("select", { name }, options.map(([value, text]) => html("option", { value }, text))));

function filterForm(kinds, fabrics) {
  const apply = (event) => {
    event.preventDefault();
    const values = [...new FormData(event.currentTarget)].map(([name, value]) => [name, TIMES.includes(name) && value ? Math.max(new Date(value) / 1000, 0) : value.trim()]);
    location.hash = address("history", "", Object.fromEntries(values.filter(([name, value]) => value !== DEFAULTS[name])));
  };
  const zone = zoneOf(new Date());
  return html(
    "form",
    { class: "fields", onsubmit: apply, onchange: (event) => event.target.matches("select") && apply(event) },
    choice("About a", "about", [["node", "node"], ["switch", "switch"], ["cable", "port or cable"], ["job", "job"], ["finding", "finding's id"]]),
    field("Named", html("input", { name: "name", placeholder: "any", autocapitalize: "off", spellcheck: "false" })),
    choice("Kind", "kind", [["", "any"], ...kinds.map((kind) => [kind, words(kind)])]),
    choice("Severity", "severity", [["", "any"], ["warning", "warning or worse"], ["critical", "critical"]]),
    fabrics.length > 1 && choice("Fabric", "fabric", [["", "any"], ...fabrics.map((one) => [one.name, one.name])]),
    choice("Show", "show", [["faults", "faults"], ["gaps", "gaps in coverage"], ["all", "both"]]),
    choice("Group by", "by", [["", "nothing"], ["link", "cable"], ["node", "node"], ["kind", "kind"]]),
    field(`From (${zone})`, html("input", { name: "since", type: "datetime-local" })),
    field(`To (${zone})`, html("input", { name: "until", type: "datetime-local" })),
    html("button", { class: "primary" }, "Filter"),
  );
}

function fill(form, filter) {
  for (const control of form.querySelectorAll("[name]")) {
    const value = filter[control.name] ?? "";
    control.value = TIMES.includes(control.name) && value ? (value < 1e11 ? localTime(new Date(value * 1000)).slice(0, 16) : "") : value;
  }
}

function groupsTable(rows, { by, ...filter }) {
  const narrowed = ({ name, fabric }) => ({ ...filter, ...(by === "kind" ? { kind: name } : { about: by === "link" ? "cable" : "node", name, ...(fabric && inFabric(fabric)) }) });
  const columns = [
    [{ link: "Cable", node: "Node", kind: "Kind" }[by], (one) => (by === "kind" ? words(one.name) : link(by === "link" ? "cable" : "node", one.name, inFabric(one.fabric)))],
    ["Fabric", (one) => inFabric(one.fabric).fabric],
    ["Times", (one) => link("history", "", narrowed(one), number(one.episodes)), "figure"],
    ["At fault", (one) => by === "node" && number(one.at_fault), "figure"],
    ["Time lost", (one) => duration(one.lost_seconds), "figure"],
    ["Kinds", (one) => by !== "kind" && joined(one.kinds.map(words))],
    ["Jobs", (one) => names("job", { names: one.jobs, count: one.job_count }, {}, address("history", "", narrowed(one)))],
  ];
  return table(columns, rows.map((row) => ({ ...row.group, job_count: row.job_count })), (one) => `${one.fabric} ${one.name}`);
}

export default (root) => {
  const [read, form, results] = [historyReader(), html("div", {}), html("div", { id: "history" })];
  let filled = null;
  root.replaceChildren(card("Filter", form), card("History", results));
  return async ({ query }, state) => {
    const { skip, after_since: afterSince, after_id: afterId, ...filter } = { ...DEFAULTS, ...query };
    const asked = { ...DEFAULTS, ...query, limit: PAGE_ROWS };
    const page = await read(asked, [state.serious_findings, state.worst?.id]).catch((error) => (error.status === 422 ? { error } : Promise.reject(error)));
    // The form is left alone between two addresses, since someone may be typing in it.
    if (filled !== JSON.stringify(query)) {
      if (page.kinds || !filled) render(form, filterForm(page.kinds ?? [], state.fabrics));
      fill(form, filter);
      filled = JSON.stringify(query);
    }
    if (page.error) return render(results, html("p", { class: "error", role: "alert" }, `This filter cannot be used: ${page.error.message}`));
    const last = page.rows.at(-1);
    const go = (place) => () => {
      location.hash = address("history", "", { ...filter, ...place });
      scrollTo(0, 0);
    };
    render(
      results,
      page.rows.length ? (filter.by ? groupsTable(page.rows, filter) : episodes(page.rows)) : note("No row matches."),
      filter.show === "faults" && gapsNote(page.hidden, filter),
      html(
        "p",
        { class: "actions" },
        (skip || afterSince) && button("First page", go({}), { "data-key": "first" }),
        page.has_more && button("Next page", go(filter.by ? { skip: Number(skip ?? 0) + PAGE_ROWS } : { after_since: last.since, after_id: last.id }), { "data-key": "next" }),
      ),
    );
  };
};
