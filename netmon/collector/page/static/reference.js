// The API's reference, drawn from the collector's own OpenAPI document.

import { get } from "./api.js";
import { card, facts, html, joined, note, render, table, withCode } from "./dom.js";
import { link } from "./router.js";
import { heading } from "./thing.js";

function typeOf(schema) {
  if (schema.$ref) {
    const name = schema.$ref.split("/").at(-1);
    return link("api", "", { type: name }, name);
  }
  if (schema.anyOf) return joined(schema.anyOf.map(typeOf), " or ");
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.prefixItems) return ["[", joined(schema.prefixItems.map(typeOf)), "]"];
  if (schema.items) return ["list of ", typeOf(schema.items)];
  return typeof schema.additionalProperties === "object" ? ["map of ", typeOf(schema.additionalProperties)] : (schema.type ?? "anything");
}

const bodyOf = (body) => joined(Object.entries(body?.content ?? {}).map(([media, { schema }]) => (media.endsWith("json") ? typeOf(schema) : media)));

const fieldsTable = (title, rows) =>
  rows.length &&
  table([[title, (row) => row.name, "name"], ["Type", (row) => typeOf(row.schema)], ["Default", (row) => (row.required ? "required" : JSON.stringify(row.schema.default))]], rows);

function operation(path, verb, one) {
  const answers = Object.entries(one.responses).filter(([code]) => code < "300").map(([code, body]) => [`Answer ${code}`, bodyOf(body)]);
  return html(
    "li",
    {},
    html("h3", {}, html("span", { class: "kind" }, verb), html("code", {}, path)),
    html("p", {}, withCode(one.description ?? one.summary)),
    facts([["Token", one["x-role"] ?? "none"], ["Body", bodyOf(one.requestBody)], ...answers]),
    one.parameters && html("details", {}, html("summary", {}, "Parameters"), fieldsTable("Parameter", one.parameters)),
  );
}

function type([name, schema]) {
  const rows = Object.entries(schema.properties ?? {}).map(([field, own]) => ({ name: field, schema: own, required: schema.required?.includes(field) }));
  return html("details", { id: `type-${name}` }, html("summary", {}, html("code", {}, name)), schema.description && note(withCode(schema.description)), schema.properties ? fieldsTable("Field", rows) : note(typeOf(schema)));
}

export default (root) => {
  let [api, shown] = [null, null];
  return async ({ query }) => {
    if (!api) {
      api = await get("openapi.json");
      const operations = Object.entries(api.paths).flatMap(([path, verbs]) => Object.entries(verbs).map(([verb, one]) => operation(path, verb, one)));
      const tokens = ["Send a token as ", html("code", {}, "Authorization: Bearer TOKEN"), ". A refusal has its reason in ", html("code", {}, "detail"), ". Programs can read "];
      render(
        root,
        heading("reference", `The API of netmon ${api.info.version}`, null, html("p", {}, tokens, html("a", { href: "openapi.json" }, "openapi.json"), ".")),
        card("Routes", html("ul", { class: "items" }, operations)),
        card("Types", Object.entries(api.components.schemas).sort().map(type)),
      );
    }
    const wanted = query.type !== shown && document.getElementById(`type-${query.type}`);
    shown = query.type;
    if (!wanted) return;
    wanted.open = true;
    wanted.firstChild.focus();
    wanted.scrollIntoView();
  };
};
