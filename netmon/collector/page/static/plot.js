// Plots over time, drawn by Plotly. The element keeps its chart through a refresh, and follows its width and the theme.

import { html, localTime, percent, rate, render, zoneOf } from "./dom.js";

const HEIGHT = 170;
const COLOURS = 4;
const DARK = matchMedia("(prefers-color-scheme: dark)");
const colourOf = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const clock = (seconds) => localTime(new Date(seconds * 1000)).replace("T", " ");

// The library is large, so only a view with a plot loads it.
let library;
const loadLibrary = () =>
  (library ??= new Promise((resolve, reject) => document.head.append(html("script", { src: "page/plotly.js", onload: resolve, onerror: reject }))));

// Plotly reads markup in a name, so it is given none. The legend is drawn here.
function traces({ times, lines, isStepped }) {
  const x = times.map(clock);
  // A reading between two gaps is on no line, so it gets a dot.
  const dots = (values) => values.map((value, place) => (value !== null && (values[place - 1] ?? values[place + 1] ?? null) === null ? 6 : 0));
  return lines.map(({ values, colour, isDashed }) => ({
    x,
    y: values,
    mode: dots(values).some(Boolean) ? "lines+markers" : "lines",
    marker: { size: dots(values), opacity: 1, line: { width: 0 } },
    line: { color: colourOf(`--line-${colour % COLOURS}`), width: 2, dash: isDashed ? "6px,4px" : "solid", shape: isStepped ? "hv" : "linear" },
    hoverinfo: "none",
    cliponaxis: false,
  }));
}

function layout({ times, lines, isRatio }, width) {
  const axis = { gridcolor: colourOf("--box"), zeroline: false, fixedrange: true };
  const most = Math.max(0, ...lines.flatMap((line) => line.values));
  const period = [Math.min(times[0], times.at(-1) - 60), times.at(-1)].map(clock);
  return {
    width,
    height: HEIGHT,
    margin: { t: 8, r: 24, b: 40, l: 48, pad: 4 },
    font: { family: "system-ui", size: 12, color: colourOf("--quiet") },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    hovermode: "x",
    hoverdistance: -1,
    dragmode: false,
    xaxis: { ...axis, type: "date", range: period, nticks: width / 90, tickangle: 0, showspikes: true, spikesnap: "hovered data", spikemode: "across", spikedash: "solid", spikethickness: -1, spikecolor: colourOf("--quiet") },
    yaxis: { ...axis, range: [0, isRatio ? 1.02 : 1.1 * most || 1], tickformat: isRatio ? ".0%" : "~g" },
  };
}

// `place` is that of the point under the pointer, or -1 for the last one.
function legend({ times, lines, isRatio }, place) {
  const text = (value) => (value == null ? "unknown" : (isRatio ? percent : rate)(value));
  const entry = ({ label, values, colour, isDashed }) =>
    html("span", {}, html("i", { class: `line-${colour % COLOURS}${isDashed ? " dashed" : ""}` }), `${label} `, html("b", {}, text(values.at(place))));
  const seconds = times.at(place) ?? times.at(-1);
  return [lines.map(entry), html("span", {}, `at ${clock(seconds)} ${zoneOf(new Date(seconds * 1000))}`)];
}

customElements.define(
  "netmon-plot",
  class extends HTMLElement {
    #wanted;
    #drawn;
    #place = -1;
    #chart = html("div", { class: "chart", "aria-hidden": "true" });
    #legend = html("div", { class: "legend" });
    #redraw = () => this.#draw();
    #watcher = new ResizeObserver(this.#redraw);

    // `render` copies a function from the new element to the one that it keeps.
    get content() {
      return this.#wanted;
    }

    set content(give) {
      this.#wanted = give;
      if (this.isConnected) this.#draw();
    }

    connectedCallback() {
      this.append(this.#chart, this.#legend);
      this.#watcher.observe(this.#chart);
      DARK.addEventListener("change", this.#redraw);
    }

    disconnectedCallback() {
      this.#watcher.disconnect();
      DARK.removeEventListener("change", this.#redraw);
      this.#drawn?.then(() => this.isConnected || Plotly.purge(this.#chart)); // Plotly fails if it is still drawing.
    }

    #pointAt(place) {
      this.#place = place;
      render(this.#legend, legend(this.#wanted(), place));
    }

    async #draw() {
      this.#pointAt(this.#place);
      try {
        await loadLibrary();
      } catch {
        library = null; // The next refresh tries again, and the legend has the figures meanwhile.
        return;
      }
      if (!this.isConnected) return;
      const [wanted, isNew] = [this.#wanted(), !this.#chart.data];
      this.#drawn = Plotly.react(this.#chart, traces(wanted), layout(wanted, this.clientWidth), { displayModeBar: false });
      if (!isNew) return;
      this.#chart.on("plotly_hover", ({ points }) => this.#pointAt(points[0].pointIndex));
      this.#chart.on("plotly_unhover", () => this.#pointAt(-1));
    }
  },
);

// Each line has a `label`, its `values`, the number of its `colour`, and perhaps `isDashed`.
export const plot = (title, times, lines, more = {}) =>
  html("figure", {}, html("figcaption", {}, title), html("netmon-plot", { "data-own": true, content: () => ({ times, lines, ...more }) }));
