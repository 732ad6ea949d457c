// Selection of a bounding box by dragging on a Leaflet map.

/** Call `onSelect(bounds)` when the user has dragged a box. Return a function that ends the selection. */
export function startBoxSelection(map, onSelect) {
  const container = map.getContainer();
  const controller = new AbortController();
  const outline = L.rectangle([[0, 0], [0, 0]], { color: "#d55e00", weight: 2, interactive: false });
  let firstCorner;
  const addListener = (type, listener) => container.addEventListener(type, listener, { signal: controller.signal });
  const getBounds = (event) => L.latLngBounds(firstCorner, map.mouseEventToLatLng(event));

  map.dragging.disable();
  container.classList.add("selecting-box");
  addListener("pointerdown", (event) => {
    if (event.target.closest(".leaflet-control")) return;
    firstCorner = map.mouseEventToLatLng(event);
    container.setPointerCapture(event.pointerId);
  });
  addListener("pointermove", (event) => {
    if (firstCorner) outline.setBounds(getBounds(event)).addTo(map);
  });
  addListener("pointerup", (event) => {
    // Deferred until after the click event that ends the drag, which would otherwise select a point.
    if (firstCorner) setTimeout(onSelect, 0, getBounds(event));
  });

  return () => {
    controller.abort();
    outline.remove();
    map.dragging.enable();
    container.classList.remove("selecting-box");
  };
}
