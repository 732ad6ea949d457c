// One map, with its title, legend, download buttons and point details.
import { buildUrl, createLatestOnlyRunner, getJson } from "./api.js";
import { startBoxSelection } from "./box-selection.js";
import { cloneTemplate, createElement, createNote } from "./dom.js";
import { downloadMap, loadUnfinishedJob, pollJob } from "./download.js";
import { renderLegend } from "./legend.js";
import { renderPointDetails } from "./point-details.js";
import { FetchTileLayer } from "./tile-layer.js";

const MAX_ZOOM = 22;

/**
 * Append a pane to `parent`. It calls these `listeners`:
 *   onMove(map)                 The map was panned or zoomed.
 *   onSelectPoint(point)        A point was selected, or deselected if `point` is undefined.
 *   onSelectBand(band)          A band was selected in the legend.
 *   onResolveVariables(names)   The server reported the variables that the map uses.
 *   onRender(request)           All visible tiles have loaded, or the map was removed if `request` is undefined.
 */
export function createMapPane(parent, listeners) {
  const root = parent.appendChild(cloneTemplate("pane-template"));
  const findElement = (selector) => root.querySelector(selector);
  const map = L.map(findElement(".map"), { maxZoom: MAX_ZOOM, attributionControl: false, worldCopyJump: true });
  const marker = L.circleMarker([0, 0], { radius: 6, color: "white", fillColor: "#d55e00", fillOpacity: 1, interactive: false });
  const { basemapUrl, basemapCredit } = document.body.dataset;
  let baseLayer, productLayer, stopBoxSelection;
  // The request and band names of the displayed map. It is undefined while there is none.
  let displayedMap;
  let selectedPoint, selectedSpecies;

  function showStatus(text) {
    findElement(".status").textContent = text;
  }

  function showError(error) {
    findElement(".error").textContent = error?.message ?? "";
  }

  function selectPoint(latLng) {
    listeners.onSelectPoint([latLng.wrap().lng, latLng.lat].map((degrees) => Number(degrees.toFixed(5))));
  }

  function toggleBoxSelection() {
    if (stopBoxSelection) {
      stopBoxSelection();
      stopBoxSelection = undefined;
    } else {
      stopBoxSelection = startBoxSelection(map, (bounds) => {
        toggleBoxSelection();
        downloadBounds(bounds);
      });
    }
    findElement(".download-box").ariaPressed = Boolean(stopBoxSelection);
    showStatus(stopBoxSelection ? "Drag a box on the map." : "");
  }

  function setDownloading(isDownloading) {
    findElement(".download-progress").hidden = !isDownloading;
    findElement(".download-box").disabled = isDownloading;
    findElement(".download-view").disabled = isDownloading;
  }

  // Run `task(onProgress, signal)` with the download buttons disabled, so that a pane has one download at a time.
  async function runDownload(task) {
    const controller = new AbortController();
    findElement(".download-progress button").onclick = () => controller.abort();
    showError();
    setDownloading(true);
    try {
      await task((message) => findElement(".download-progress span").replaceChildren(message), controller.signal);
    } catch (error) {
      if (!controller.signal.aborted) showError(error);
    }
    setDownloading(false);
  }

  function downloadBounds(bounds) {
    runDownload((onProgress, signal) => downloadMap(displayedMap.request, bounds, onProgress, signal));
  }

  const loadBaseLayer = createLatestOnlyRunner(async (stack) => {
    baseLayer?.remove();
    const layerOptions = { maxZoom: MAX_ZOOM, zIndex: 0 };
    const landUrl = buildUrl("land/{z}/{x}/{y}.png", { stack });
    baseLayer = basemapUrl ? L.tileLayer(basemapUrl, layerOptions) : new FetchTileLayer(landUrl, layerOptions);
    baseLayer.addTo(map);
  }, showError);

  const loadPointDetails = createLatestOnlyRunner(
    (input, signal) => renderPointDetails(findElement(".point-details"), input, signal, () => listeners.onSelectPoint()),
    (error) => findElement(".point-details").lastChild.replaceWith(error.message),
  );

  function updatePointDetails() {
    loadPointDetails({ point: selectedPoint, species: selectedSpecies, ...displayedMap });
  }

  function setDisplayedMap(value) {
    displayedMap = value;
    findElement(".tools").hidden = !displayedMap;
    updatePointDetails();
  }

  function removeProductLayer() {
    productLayer?.remove();
    renderLegend(findElement(".legend"));
    setDisplayedMap();
    showError();
    listeners.onRender();
  }

  function addProductLayer(request, { maxzoom, bounds: [west, south, east, north], masksdm: legend }) {
    productLayer = new FetchTileLayer(buildUrl("tiles/{z}/{x}/{y}.png", { ...request, band: legend.band }), {
      maxNativeZoom: maxzoom,
      maxZoom: MAX_ZOOM,
      bounds: west > -180 || east < 180 ? [[south, west], [north, east]] : undefined,
      opacity: basemapUrl ? 0.8 : 1,
    });
    productLayer.on("loading", () => showStatus("Loading…"));
    productLayer.on("load", () => {
      showStatus("");
      listeners.onRender(displayedMap?.request);
    });
    productLayer.on("tileerror", ({ error }) => showError(error));
    // Leaflet fires no load event if none of the layer's tiles is in view.
    if (!productLayer.addTo(map).isLoading()) productLayer.fire("load");
  }

  const loadProductLayer = createLatestOnlyRunner(
    async ({ band, ...selectedRequest }, signal) => {
      // The previous map is removed first, since it must never appear to belong to the new selection.
      removeProductLayer();
      renderTitle(findElement("h2"), selectedRequest);
      if (selectedRequest.variables?.length === 0) throw new Error("Select at least one variable.");
      showStatus("Loading…");
      const { request, tileJson } = await resolveLayer(selectedRequest, band, signal);
      const legend = tileJson.masksdm;
      renderTitle(findElement("h2"), request, legend);
      renderLegend(findElement(".legend"), legend);
      listeners.onResolveVariables(legend.variables);
      setDisplayedMap({ request: { ...request, variables: legend.variables }, bands: legend.bands });
      addProductLayer(request, tileJson);
    },
    (error) => {
      showStatus("");
      showError(error);
    },
  );

  if (basemapUrl) {
    const escapedCredit = createElement("span", {}, basemapCredit).innerHTML;
    L.control.attribution({ prefix: false }).addAttribution(escapedCredit).addTo(map);
  }
  new ResizeObserver(() => root.isConnected && map.invalidateSize()).observe(root);
  map.on("move", () => listeners.onMove(map));
  map.on("click", ({ latlng }) => {
    if (!stopBoxSelection) selectPoint(latlng);
  });
  map.on("keydown", ({ originalEvent: { key, target } }) => {
    if (key === "Enter" && target === map.getContainer()) selectPoint(map.getCenter());
  });
  root.addEventListener("keydown", ({ key }) => {
    if (key !== "Escape") return;
    if (stopBoxSelection) toggleBoxSelection();
    else listeners.onSelectPoint();
  });
  findElement(".legend select").onchange = ({ target }) => listeners.onSelectBand(target.value);
  findElement(".download-box").onclick = toggleBoxSelection;
  findElement(".download-view").onclick = () => downloadBounds(map.getBounds());

  const isFirstPane = parent.children.length === 1;
  if (isFirstPane && loadUnfinishedJob()) runDownload((onProgress, signal) => pollJob(loadUnfinishedJob(), onProgress, signal));

  return {
    map,
    /** Show the map of `request`, which holds the parameters of a tile, and the details of `point`. */
    update(request, point) {
      selectedPoint = point;
      selectedSpecies = request.species;
      if (point) marker.setLatLng([point[1], point[0]]).addTo(map);
      else marker.remove();
      loadBaseLayer(request.stack);
      loadProductLayer(request);
      updatePointDetails();
    },
    remove() {
      map.remove();
      root.remove();
    },
  };
}

// Return the request to map, and the TileJSON of `band` or, if the product has no such band, of its first.
async function resolveLayer(selectedRequest, band, signal) {
  const tileJson = await getJson("tilejson.json", selectedRequest, signal);
  const { species, bands } = tileJson.masksdm;
  if (species && !bands.includes(band)) return { request: selectedRequest, tileJson };
  // A product without a band for each species may aggregate over the species that are named.
  // Its map covers all species, so the selected one is omitted.
  const request = { ...selectedRequest, species: species ? selectedRequest.species : undefined };
  return { request, tileJson: await getJson("tilejson.json", { ...request, band: bands.includes(band) ? band : undefined }, signal) };
}

function renderTitle(heading, { product, stack }, legend) {
  heading.replaceChildren(createElement("span", {}, `${product} · ${stack}`));
  if (!legend) return;
  if (legend.species) heading.prepend(createElement("i", {}, legend.species), createElement("span", {}, " · "));
  const groupLabels = Object.entries(legend.groups)
    .filter(([, { used }]) => used)
    .map(([group, { used, known }]) => (used < known ? `${group} (${used} of ${known})` : group));
  heading.append(createNote(`From ${groupLabels.join(", ")}`));
}
