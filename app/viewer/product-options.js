// A product's options, derived from their JSON schemas in /v1/products.
// An option's value is held as a string, as in the URL, and the server parses and validates it.
import { createElement, createNote, replaceOptions } from "./dom.js";

/** Return whether `product` compares a scenario with another stack, which one of its options names. */
export function isComparison(product) {
  return listOptions(product).some((option) => option.format === "stack");
}

/** Return the entries of `optionValues` that are options of `product`. */
export function filterOptionValues(product, optionValues) {
  return Object.fromEntries(Object.entries(optionValues).filter(([name]) => Object.hasOwn(product.options, name)));
}

/** Return the request parameters for `optionValues`. An option that names a stack defaults to `baseStackName`. */
export function buildOptionParameters(product, optionValues, baseStackName) {
  const entries = listOptions(product).map(({ name, type, format }) => {
    const value = optionValues[name] ?? (format === "stack" ? baseStackName : undefined);
    return [name, type === "array" ? value?.split(",").map((item) => item.trim()) : value];
  });
  return Object.fromEntries(entries);
}

/** Fill `root` with a control for each option. `onChange(name, value)` receives undefined to restore a default. */
export function renderOptionControls(root, product, optionValues, stackNames, onChange) {
  const fields = listOptions(product).map((option) => {
    const control = createControl(option, optionValues[option.name], stackNames);
    const isCheckbox = control.type === "checkbox";
    control.name = option.name;
    control.onchange = () => onChange(option.name, isCheckbox ? String(control.checked) : control.value.trim() || undefined);
    const title = option.name[0].toUpperCase() + option.name.slice(1).replaceAll("_", " ");
    const label = isCheckbox ? createElement("label", { className: "checkbox" }, control, title) : createElement("label", {}, title, control);
    const field = createElement("div", {}, label, createNote(option.description ?? ""));
    if (option.examples && control.type === "text") field.append(attachSuggestions(control, option.examples));
    return field;
  });
  root.replaceChildren(...fields);
}

function listOptions(product) {
  return Object.entries(product.options).map(([name, schema]) => ({ ...schema, name }));
}

function createControl(option, value, stackNames) {
  const defaultValue = String(option.default ?? "");
  if (option.format === "stack") return createSelect(stackNames, value, "The scenario's base");
  if (option.enum) return createSelect(option.enum.map(String), value ?? defaultValue, defaultValue ? undefined : "Not set");
  if (option.type === "boolean") {
    // These are the spellings of true that the server accepts.
    return createElement("input", { type: "checkbox", checked: /^(1|on|t|true|y|yes)$/i.test(value ?? defaultValue) });
  }
  // The default is a placeholder, because a browser only offers the suggestions that match the value.
  const input = createElement("input", { type: "text", value: value ?? "", placeholder: defaultValue, autocomplete: "off" });
  if (["integer", "number"].includes(option.type)) {
    const step = option.type === "integer" ? 1 : "any";
    Object.assign(input, { type: "number", value: value ?? defaultValue, min: option.minimum ?? "", max: option.maximum ?? "", step });
  }
  return input;
}

function createSelect(values, selectedValue, unsetLabel) {
  const select = createElement("select");
  replaceOptions(select, values);
  if (unsetLabel) select.prepend(new Option(unsetLabel, ""));
  select.value = selectedValue ?? "";
  return select;
}

function attachSuggestions(input, examples) {
  const datalist = createElement("datalist", { id: `${input.name}-examples` });
  replaceOptions(datalist, examples);
  input.setAttribute("list", datalist.id);
  return datalist;
}
