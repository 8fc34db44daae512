// The search box: a combobox that lists matches as one types.

import { get } from "./api.js";
import { html, note, render } from "./dom.js";
import { address, inFabric } from "./router.js";

const PAUSE_MS = 120;

export const addressOf = (hit) => address(hit.view, hit.name, inFabric(hit.fabric));
export const hitText = (hit) => [
  html("span", { class: "kind" }, hit.view),
  html("span", { class: "name" }, hit.name),
  html("span", { class: "quiet" }, [inFabric(hit.fabric).fabric, hit.detail].filter(Boolean).join(" · ")),
];

export function startSearch(box, list) {
  let [hits, chosen, remark, answered, timer] = [[], 0, "", null, 0];

  function draw(isOpen) {
    list.hidden = !isOpen;
    box.setAttribute("aria-expanded", isOpen);
    box.setAttribute("aria-activedescendant", isOpen && hits.length ? `hit-${chosen}` : "");
    const option = (hit, index) =>
      html("a", { id: `hit-${index}`, role: "option", tabindex: -1, "aria-selected": String(index === chosen), href: addressOf(hit), onclick: finish }, hitText(hit));
    render(list, hits.map(option), remark && note(remark));
    if (isOpen) list.children[chosen]?.scrollIntoView({ block: "nearest" });
  }

  function finish() {
    [box.value, answered] = ["", null];
    draw(false);
  }

  async function look() {
    const name = box.value.trim();
    clearTimeout(timer);
    if (!name) return draw(false);
    const found = await get("page/search", { name }).catch((error) => ({ hits: [], error }));
    if (name !== box.value.trim()) return;
    [hits, chosen, answered] = [found.hits, 0, name];
    const none = "Nothing matches. Try a part of a name, a port such as leaf1/33 or gpu01/mlx5_0/1, a GUID, or a job's id.";
    remark = found.error?.message ?? (found.has_more ? "There are more. Type more of the name." : hits.length ? "" : none);
    draw(document.activeElement === box);
  }

  box.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(look, PAUSE_MS);
  });
  box.addEventListener("focus", look);
  box.addEventListener("blur", () => draw(false));
  list.addEventListener("mousedown", (event) => event.preventDefault()); // The box keeps the focus until the click.
  box.addEventListener("keydown", async (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step && hits.length && answered) {
      event.preventDefault();
      chosen = (chosen + step + hits.length) % hits.length;
      draw(true);
    } else if (event.key === "Escape") finish();
    else if (event.key === "Enter" && !event.isComposing) {
      if (answered !== box.value.trim()) await look();
      if (answered === box.value.trim()) list.querySelector("[aria-selected=true]")?.click();
    }
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches?.("input, select, textarea")) return;
    event.preventDefault();
    box.focus();
  });
}
