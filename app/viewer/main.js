// The entry point, which connects the controls, the URL and the maps. `updateState` renders every change.
import { createLatestOnlyRunner, getJson } from "./api.js";
import { createControlPanel } from "./control-panel.js";
import { replaceOptions } from "./dom.js";
import { createMapPane } from "./map-pane.js";
import { buildOptionParameters, filterOptionValues, isComparison, renderOptionControls } from "./product-options.js";
import { readUrlState, writeUrlState } from "./url-state.js";

const SUGGESTION_COUNT = 30;
const PANEL_TITLES = ["First map", "Second map"];

const state = readUrlState();
// The { controlPanel, pane } of each of `state.selections`.
const views = [];
let models, stacks, products;
let isSynchronizing = false;

const getElement = (id) => document.getElementById(id);
const listNames = (items) => items.map(({ name }) => name);
const findByName = (items, name) => items.find((item) => item.name === name);

function showError(error) {
  getElement("error").textContent = error?.message ?? "";
}

function updateState(changes = {}) {
  Object.assign(state, changes);
  const { model, species, product, band, extrapolate, optionValues, selections, point } = state;
  while (views.length > selections.length) {
    const { controlPanel, pane } = views.pop();
    controlPanel.root.remove();
    pane.remove();
  }
  while (views.length < selections.length) views.push(createView(views.length));

  getElement("species").value = species;
  getElement("product").value = product;
  getElement("model").value = model;
  getElement("extrapolate").checked = Boolean(extrapolate);
  getElement("compare").checked = views.length > 1;
  getElement("model-description").textContent = findByName(models, model).description ?? "";
  views.forEach(({ controlPanel, pane }, index) => {
    const { stack, variables } = selections[index];
    const optionParameters = buildOptionParameters(findByName(products, product), optionValues, findBaseStack(stack)?.name);
    controlPanel.update(views.length > 1 ? PANEL_TITLES[index] : "", { model, stack, variables });
    pane.update({ model, stack, species, product, band, variables, extrapolate, ...optionParameters }, point);
  });
  writeUrlState(state);
}

// Return the base of the scenario `stackName`, or undefined if it is no scenario or its base is not loaded.
function findBaseStack(stackName) {
  const { scenario } = findByName(stacks, stackName);
  return stacks.find(({ fingerprint }) => fingerprint === scenario?.base_fingerprint);
}

function createView(index) {
  const controlPanel = createControlPanel(listNames(stacks), (changes) => {
    Object.assign(state.selections[index], changes);
    updateState();
  });
  getElement("control-panels").append(controlPanel.root);
  const pane = createMapPane(document.querySelector("main"), {
    onMove: synchronizeViews,
    onSelectPoint: (point) => updateState({ point }),
    onSelectBand: (band) => updateState({ band }),
    onResolveVariables: controlPanel.showResolvedVariables,
    // Skill is requested after the tiles have loaded, so that it doesn't compete with them for the CPU.
    onRender: (request) =>
      controlPanel.loadSkill(request && { model: request.model, stack: request.stack, species: state.species, variables: request.variables }),
  });
  if (state.view) {
    const [zoom, lat, lon] = state.view;
    pane.map.setView([lat, lon], zoom);
  } else {
    const [west, south, east, north] = findByName(stacks, state.selections[index].stack).bbox;
    pane.map.fitBounds([[south, west], [north, east < west ? east + 360 : east]]);
  }
  synchronizeViews(pane.map);
  pane.map.on("moveend", () => writeUrlState(state));
  return { controlPanel, pane };
}

function synchronizeViews(sourceMap) {
  // `setView` fires a move event, which calls this function again.
  if (isSynchronizing) return;
  isSynchronizing = true;
  const centre = sourceMap.getCenter();
  const zoom = sourceMap.getZoom();
  state.view = [zoom, centre.lat, centre.lng].map((value) => Number(value.toFixed(5)));
  for (const { pane } of views) {
    if (pane.map !== sourceMap) pane.map.setView(centre, zoom, { animate: false });
  }
  isSynchronizing = false;
}

async function searchSpecies(model, query, signal) {
  const { species } = await getJson("species", { model, q: query, limit: SUGGESTION_COUNT }, signal);
  return listNames(species);
}

// Return the species whose name equals `query`, or else the first whose name contains it.
async function findSpecies(model, query = "") {
  const names = await searchSpecies(model, query);
  return names.find((name) => name.toLowerCase() === query.trim().toLowerCase()) ?? names[0];
}

const loadSpeciesSuggestions = createLatestOnlyRunner(async ({ model, query }, signal) => {
  replaceOptions(getElement("species-suggestions"), await searchSpecies(model, query, signal));
}, showError);

async function selectSpecies(query) {
  if (!query.trim()) return;
  const species = await findSpecies(state.model, query);
  if (!species) throw new Error(`The model has no species with "${query}" in its name.`);
  updateState({ species });
}

async function selectModel(model) {
  const species = (await findSpecies(model, state.species)) ?? (await findSpecies(model));
  updateState({ model, species, band: undefined, selections: state.selections.map(({ stack }) => ({ stack })) });
}

// Return the stack that `product` needs by default: the first scenario if it is a comparison.
const findDefaultScenario = (product) => (isComparison(product) ? stacks.find(({ name }) => findBaseStack(name)) : undefined);

function selectProduct(productName) {
  const product = findByName(products, productName);
  const firstScenario = findDefaultScenario(product);
  // A comparison needs a scenario. The variables are reset too, because its default subset
  // may omit those that tie a species to its present location.
  if (firstScenario) {
    state.selections = state.selections.map(({ stack }) => ({ stack: findBaseStack(stack) ? stack : firstScenario.name }));
  }
  loadProductOptions(product);
  updateState({ product: productName, band: undefined });
}

// Discard the option values that `product` doesn't take, and render its description and controls.
function loadProductOptions(product) {
  state.optionValues = filterOptionValues(product, state.optionValues);
  getElement("product-description").textContent = product.description;
  renderOptionControls(getElement("product-options"), product, state.optionValues, listNames(stacks), (name, value) =>
    updateState({ optionValues: { ...state.optionValues, [name]: value } }),
  );
}

function setSideBySide(isEnabled) {
  const [selection] = state.selections;
  updateState({ selections: isEnabled ? [selection, { ...selection }] : [selection] });
}

// Call `listener` with the control on each event, and show the error that it throws.
function addControlListener(id, eventType, listener) {
  getElement(id).addEventListener(eventType, async ({ target }) => {
    showError();
    try {
      await listener(target);
    } catch (error) {
      showError(error);
    }
  });
}

// Return `name` if one of `items` has it. Otherwise return the first item's, and report a name that is unknown.
function resolveName(items, name, itemType) {
  if (findByName(items, name)) return name;
  if (name) showError(new Error(`This server has no ${itemType} "${name}", so "${items[0].name}" is shown instead.`));
  return items[0].name;
}

async function initializePage() {
  [{ models }, { stacks }, { products }] = await Promise.all([getJson("models"), getJson("stacks"), getJson("products")]);
  if (!stacks.length) throw new Error("This server has no stack, so it has no maps. Start it with --stack.");
  replaceOptions(getElement("model"), listNames(models));
  replaceOptions(getElement("product"), listNames(products));
  state.model = resolveName(models, state.model, "model");
  state.product = resolveName(products, state.product?.toLowerCase(), "product");
  const defaultStack = findDefaultScenario(findByName(products, state.product))?.name;
  for (const selection of state.selections) selection.stack = resolveName(stacks, selection.stack ?? defaultStack, "stack");
  state.species ??= await findSpecies(state.model);

  addControlListener("species", "focus", (input) => {
    input.select();
    loadSpeciesSuggestions({ model: state.model, query: "" });
  });
  addControlListener("species", "input", ({ value }) => loadSpeciesSuggestions({ model: state.model, query: value }));
  addControlListener("species", "change", ({ value }) => selectSpecies(value));
  addControlListener("model", "change", ({ value }) => selectModel(value));
  addControlListener("product", "change", ({ value }) => selectProduct(value));
  addControlListener("extrapolate", "change", ({ checked }) => updateState({ extrapolate: checked || undefined }));
  addControlListener("compare", "change", ({ checked }) => setSideBySide(checked));
  addEventListener("hashchange", () => location.reload());
  loadProductOptions(findByName(products, state.product));
  updateState();
}

initializePage().catch(showError);
