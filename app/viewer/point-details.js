// The panel that a click opens: the map's values, Shapley values, top species and variable values at a point.
import { getJson, postJson } from "./api.js";
import { createElement, createNote, formatNumber } from "./dom.js";

const TOP_SPECIES_COUNT = 5;
// The Shapley value that fills a bar, unless one is larger. It keeps negligible values from looking large.
const MIN_BAR_SCALE = 0.1;

/**
 * Render the details of `point`, or hide the panel if there is no point or no map.
 * `request` is the displayed map's request, and `bands` are the names of that map's bands.
 */
export async function renderPointDetails(root, { point, species, request, bands }, signal, onClose) {
  root.hidden = !(point && request);
  if (root.hidden) return;
  const closeButton = createElement("button", { ariaLabel: "Close", onclick: onClose }, "×");
  const header = createElement("header", {}, createElement("strong", {}, formatCoordinates(point)), closeButton);
  root.replaceChildren(header, createElement("p", {}, "Loading…"));

  const { model, stack, variables, extrapolate } = request;
  // Coordinates can be variables, and the map uses those of the cell's centre.
  const { centre } = await getJson("cell", { stack, lon: point[0], lat: point[1] }, signal);
  const [lon, lat] = centre ?? point;
  const predictPoint = (options) => postJson("points", { model, stack, variables, extrapolate, ...options, points: [{ lon, lat }] }, signal);

  const prediction = await predictPoint(request).then(requireScores);

  // The prediction's legend doesn't say which bands hold class codes, but each band's TileJSON does.
  const codedBands = prediction.details.legend ? bands : [];
  const tileJsons = Promise.all(codedBands.map((band) => getJson("tilejson.json", { ...request, band }, signal)));
  const mapRows = tileJsons.then((documents) => createMapRows(prediction, documents.map(({ masksdm }) => masksdm.classes)));
  const shapleyRows = predictPoint({ species, product: "shapley" }).then(requireScores).then(createShapleyRows);
  const topSpeciesRows = predictPoint({ top: TOP_SPECIES_COUNT }).then(requireScores).then(createTopSpeciesRows);
  const valueRows = predictPoint({ product: "values" }).then(createValueRows);
  root.replaceChildren(
    header,
    createSection("On the map", mapRows),
    createSection(`Each group's contribution to suitability for ${species}`, shapleyRows),
    createSection("Top species here", topSpeciesRows),
    createElement("details", {}, createElement("summary", {}, "Values"), createSectionBody(valueRows)),
  );
}

// A map of the inputs has a value even where a point is too far outside the training conditions for a score.
function requireScores(prediction) {
  const [{ reason }] = prediction.results;
  if (reason) throw new Error(`No score: ${reason}.`);
  return prediction;
}

function formatCoordinates([lon, lat]) {
  return `${Math.abs(lat).toFixed(3)}° ${lat < 0 ? "S" : "N"}, ${Math.abs(lon).toFixed(3)}° ${lon < 0 ? "W" : "E"}`;
}

function createSection(title, rowsPromise) {
  return createElement("div", {}, createElement("h3", {}, title), createSectionBody(rowsPromise));
}

function createSectionBody(rowsPromise) {
  const body = createElement("div", {}, "Loading…");
  rowsPromise.then((rows) => body.replaceChildren(...rows)).catch((error) => body.replaceChildren(error.message));
  return body;
}

function createRow(...cells) {
  return createElement("div", { className: "row" }, ...cells.map((cell) => (cell instanceof Node ? cell : createElement("span", {}, cell))));
}

function listScores(prediction) {
  return Object.entries(prediction.results[0].scores);
}

function createMapRows(prediction, classesByBand) {
  const rows = listScores(prediction).map(([band, value], bandIndex) =>
    createRow(band, createElement("strong", {}, classesByBand[bandIndex]?.[value] ?? formatNumber(value))),
  );
  const { missing } = prediction.results[0];
  return [...rows, createNote(missing.length ? `Scored without ${missing.join(", ")}.` : "")];
}

function createShapleyRows(prediction) {
  const [[species, allMaskedScore]] = Object.entries(prediction.details.all_masked_score);
  const contributions = listScores(prediction).filter(([band]) => !band.endsWith(" standard error"));
  const barScale = Math.max(MIN_BAR_SCALE, ...contributions.map(([, value]) => Math.abs(value)));
  const rows = contributions.map(([band, value]) => {
    const fill = createElement("span", { className: value < 0 ? "negative" : "" });
    fill.style.width = `${(50 * Math.abs(value)) / barScale}%`;
    const group = band.slice(`${species}: `.length);
    return createRow(group, createElement("span", { className: "bar" }, fill), `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(2)}`);
  });
  const score = contributions.reduce((sum, [, value]) => sum + value, allMaskedScore);
  return [...rows, createNote(`The groups move the score from ${allMaskedScore.toFixed(2)} (all masked) to ${score.toFixed(2)}.`)];
}

function createTopSpeciesRows(prediction) {
  const rows = listScores(prediction).map(([species, value]) => createRow(createElement("i", {}, species), value.toFixed(2)));
  return [...rows, createNote(`Ranked by ${prediction.product}.`)];
}

function createValueRows(prediction) {
  return listScores(prediction).map(([variable, value]) => createRow(variable, formatNumber(value)));
}
