// The page's state, which is stored in the URL's fragment so that a link reproduces the page.
//
//   model, species, product, band  Names that all maps share.
//   extrapolate                    True, or undefined for the default.
//   optionValues                   The product options that are set, as strings by name.
//   selections                     { stack, variables } for each map. Undefined variables select the default subset.
//   view                           [zoom, latitude, longitude] of the maps' centre.
//   point                          [longitude, latitude] of the selected point.
const NAME_PARAMETERS = ["model", "species", "product", "band"];
const SELECTION_PREFIXES = ["a", "b"];

/** Parse the URL. `optionValues` holds every parameter, for the caller to filter once the product is known. */
export function readUrlState() {
  const parameters = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const prefixes = SELECTION_PREFIXES.filter((prefix, index) => index === 0 || `${prefix}.stack` in parameters);
  return {
    ...Object.fromEntries(NAME_PARAMETERS.map((name) => [name, parameters[name]])),
    extrapolate: parameters.extrapolate === "true" || undefined,
    optionValues: parameters,
    selections: prefixes.map((prefix) => ({
      stack: parameters[`${prefix}.stack`],
      variables: parameters[`${prefix}.variables`]?.split(",").filter(Boolean),
    })),
    view: parseNumbers(parameters.view, 3),
    point: parseNumbers(parameters.point, 2),
  };
}

export function writeUrlState(state) {
  const entries = [...NAME_PARAMETERS, "extrapolate", "view", "point"].map((name) => [name, state[name]]);
  entries.push(...Object.entries(state.optionValues));
  state.selections.forEach(({ stack, variables }, index) => {
    const prefix = SELECTION_PREFIXES[index];
    entries.push([`${prefix}.stack`, stack], [`${prefix}.variables`, variables]);
  });
  const fragment = String(new URLSearchParams(entries.filter(([, value]) => value !== undefined)));
  history.replaceState(null, "", `#${fragment.replaceAll("%2C", ",")}`);
}

function parseNumbers(text, expectedCount) {
  const numbers = text?.split(",").map(Number);
  return numbers?.length === expectedCount && numbers.every(Number.isFinite) ? numbers : undefined;
}
