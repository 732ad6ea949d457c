// Helpers that create DOM nodes and format their text.

/** Create an element. A child that is a string becomes a text node, and is never parsed as HTML. */
export function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

export function createNote(text) {
  return createElement("p", { className: "note" }, text);
}

export function cloneTemplate(templateId) {
  return document.getElementById(templateId).content.firstElementChild.cloneNode(true);
}

/** Replace the options of a `select` or `datalist` element. */
export function replaceOptions(element, values, selectedValue) {
  element.replaceChildren(...values.map((value) => new Option(value, value, false, value === selectedValue)));
}

export function formatNumber(number) {
  if (number === null) return "–";
  return number.toLocaleString("en", Math.abs(number) < 1 ? { maximumFractionDigits: 3 } : { maximumSignificantDigits: 4 });
}
