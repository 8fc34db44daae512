// Addresses have the form #/VIEW/NAME?fabric=FABRIC, with the name percent-encoded.

import { queryOf } from "./api.js";
import { html } from "./dom.js";

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // A name with a bare % was typed by hand.
  }
}

export function currentRoute() {
  const [, view, name, query] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/s);
  return { view, name: decoded(name), query: Object.fromEntries(new URLSearchParams(query)) };
}

export const address = (view, name = "", query = {}) => `#/${view}${name === "" ? "" : `/${encodeURIComponent(name)}`}${queryOf(query)}`;
export const link = (view, name, query = {}, text = name) =>
  html("a", { href: address(view, name, query), class: text === name && "name" }, text);

// Changes some of the present address's parameters. The view stays open, and is refreshed at once.
export function setQuery(changes) {
  const { view, name, query } = currentRoute();
  location.hash = address(view, name, { ...query, ...changes });
}

// The only fabric needs no name in an address.
let hasSeveralFabrics = false;
export const noteFabrics = (fabrics) => (hasSeveralFabrics = fabrics.length > 1);
export const inFabric = (fabric) => ({ fabric: hasSeveralFabrics ? fabric : null });
