// The legend of a map: its band selector, colours and warnings.
import { createElement, formatNumber, replaceOptions } from "./dom.js";

/** Render `legend`, the `masksdm` field of a TileJSON document. It is undefined while there is no map. */
export function renderLegend(root, legend) {
  // The band selector stays visible while a map loads, so that it keeps the keyboard focus.
  root.classList.toggle("empty", !legend);
  if (!legend) return;
  const bandSelect = root.querySelector("select");
  replaceOptions(bandSelect, legend.bands, legend.band);
  bandSelect.hidden = legend.bands.length < 2;

  const units = legend.units === "1" ? "" : ` (${legend.units})`;
  const caption = createElement("p", {}, legend.meaning + units);
  const entries = legend.span ? createColourRamp(legend) : createClassEntries(legend);
  root.querySelector(".legend-entries").replaceChildren(caption, ...entries, createNodataEntry());

  const warningCount = legend.warnings.length;
  root.querySelector("details").hidden = !warningCount;
  root.querySelector("summary").textContent = `${warningCount} warning${warningCount > 1 ? "s" : ""} for this map`;
  root.querySelector("details p").textContent = legend.warnings.join(" ");
}

function createColourRamp({ colours, span: [low, high] }) {
  const ramp = createElement("div", { className: "ramp" });
  ramp.style.background = `linear-gradient(to right, ${colours})`;
  const labels = [low, (low + high) / 2, high].map((value) => createElement("span", {}, formatNumber(value)));
  return [ramp, createElement("div", { className: "ramp-labels" }, ...labels)];
}

function createClassEntries({ colours, classes }) {
  return Object.values(classes).map((className, index) => {
    const swatch = createElement("span", { className: "swatch" });
    swatch.style.background = colours[index];
    return createElement("div", {}, swatch, className);
  });
}

// Without this entry, land that was not assessed could be mistaken for land where the species is absent.
function createNodataEntry() {
  const label = document.body.dataset.basemapUrl ? "uncoloured: no value" : "no value";
  return createElement("div", {}, createElement("span", { className: "swatch nodata" }), label);
}
