// A Leaflet layer that loads tiles with `fetch`. Unlike an image element, a fetch can send the API key,
// report the server's error message, and be aborted when its tile leaves the view.
import { sendRequest } from "./api.js";
import { createElement } from "./dom.js";

const TILE_SIZE = 256;

export const FetchTileLayer = L.GridLayer.extend({
  initialize(urlTemplate, options) {
    L.setOptions(this, { updateWhenZooming: false, keepBuffer: 1, ...options });
    this.urlTemplate = urlTemplate;
    this.on("tileunload", ({ tile }) => tile.controller.abort());
  },

  createTile(coordinates, done) {
    const tile = createElement("canvas", { width: TILE_SIZE, height: TILE_SIZE, controller: new AbortController() });
    const { signal } = tile.controller;
    sendRequest(L.Util.template(this.urlTemplate, coordinates), { signal })
      .then(async (response) => {
        tile.getContext("2d").drawImage(await createImageBitmap(await response.blob()), 0, 0);
        done(null, tile);
      })
      .catch((error) => {
        if (!signal.aborted) done(error, tile);
      });
    return tile;
  },
});
