"""Time the viewer's rendering of a stack in Chromium, and compare its colours with the scores."""

import argparse
import io
import shutil
import time
from pathlib import Path

import morecantile
import numpy as np
from matplotlib import colormaps
from PIL import Image
from playwright.sync_api import sync_playwright

from masksdm.rasters.stack import Stack
from measurement import print_table_header, print_table_row
from processes import run_server

OFFLINE_FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
VIEWPORT = {"width": 1440, "height": 900}
VIRIDIS = colormaps["viridis"](np.linspace(0, 1, 256), bytes=True)[:, :3].astype(int)
IS_RENDERED_SCRIPT = """() => document.querySelector('.tools:not([hidden])')
    && !document.querySelector('.status').textContent"""
# The time from the start of the first tile request to the end of the last response.
TILE_SECONDS_SCRIPT = """() => {
    const entries = performance.getEntriesByType('resource')
        .filter((entry) => entry.name.includes('/tiles/'));
    return (Math.max(...entries.map((entry) => entry.responseEnd)) - entries[0].startTime) / 1000;
}"""


def time_rendering(page, action):
    """Return the seconds from `action` until every visible tile is drawn."""
    start = time.perf_counter()
    action()
    page.wait_for_function(IS_RENDERED_SCRIPT, timeout=0)
    duration = time.perf_counter() - start
    # The skill request follows the tiles, and would otherwise slow the next measurement.
    page.wait_for_selector(".skill dd:text('0.')", timeout=0)
    return duration


def compute_max_colour_error(server, species, stack, zoom):
    """Compare the scores that the central tile's colours encode with point predictions."""
    bbox, tiling = stack.grid.bbox, morecantile.tms.get("WebMercatorQuad")
    tile = tiling.tile((bbox.west + bbox.east) / 2, (bbox.south + bbox.north) / 2, zoom)
    response = server.client.get(f"/v1/tiles/{zoom}/{tile.x}/{tile.y}.png?species={species}")
    rows, columns = np.random.default_rng(0).integers(256, size=(2, 500))
    bounds = tiling.xy_bounds(tile)
    pixel_size = (bounds.right - bounds.left) / 256
    x, y = bounds.left + (columns + 0.5) * pixel_size, bounds.top - (rows + 0.5) * pixel_size
    cells = np.array(stack.grid.locate_cells(*np.array(list(map(tiling.lnglat, x, y))).T))
    is_inside = cells[0] >= 0
    pixels = np.array(Image.open(io.BytesIO(response.content)))[rows[is_inside], columns[is_inside]]

    centres = np.transpose(stack.grid.get_cell_centres(*cells[:, is_inside])).tolist()
    body = {"species": species, "points": [{"lon": lon, "lat": lat} for lon, lat in centres]}
    results = server.client.post("/v1/points", json=body).json()["results"]
    scores = np.array([result["scores"][species] for result in results], dtype=float)
    assert ((pixels[:, 3] > 0) == np.isfinite(scores)).all()
    colour_scores = np.abs(pixels[:, None, :3] - VIRIDIS).sum(axis=-1).argmin(axis=-1) / 255
    return np.nanmax(np.abs(colour_scores - scores))


def measure_viewer(browser, model_directory, stack, species_names, group):
    """Print one model's row. The view changes to the second species, and then drops `group`."""
    first_species, second_species = species_names
    with run_server(model_directory, stack.path) as server:
        map_duration, _ = server.time_map(species=first_species, precision="fast")
    with (
        run_server(model_directory, stack.path) as server,
        browser.new_page(viewport=VIEWPORT) as page,
    ):

        def confirm_species():
            page.keyboard.press("Enter")
            page.wait_for_url(lambda url: second_species.replace(" ", "+") in url)

        url = f"{server.client.base_url}#species={first_species}"
        first_duration = time_rendering(page, lambda: page.goto(url))
        tile_duration = page.evaluate(TILE_SECONDS_SCRIPT)
        page.locator("#species").fill(second_species)
        species_duration = time_rendering(page, confirm_species)
        subset_duration = time_rendering(page, page.get_by_role("checkbox", name=group).uncheck)
        errors = [compute_max_colour_error(server, first_species, stack, z) for z in (2, 4, 7)]
    durations = map_duration, first_duration, tile_duration, species_duration, subset_duration
    print_table_row(
        model_directory.name,
        *(f"{duration:.2f}" for duration in durations),
        f"{first_duration / map_duration:.2f}",
        f"{first_duration / species_duration:.0f}",
        f"{max(errors):.3f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="model directories")
    parser.add_argument("--stack", type=Path, required=True, help="a stack directory")
    parser.add_argument("--species", nargs=2, required=True, help="the two species to view")
    parser.add_argument("--group", default="soilgrids", help="the variable group to deselect")
    arguments = parser.parse_args()
    print_table_header(
        "Seconds until the view is rendered",
        *("Model", "GeoTIFF", "First view", "First view's tiles", "Another species", "New subset"),
        *("First view / GeoTIFF", "First view / another species", "Largest colour error"),
    )
    stack = Stack(arguments.stack)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=OFFLINE_FLAGS
        )
        for model_directory in arguments.models:
            measure_viewer(browser, model_directory, stack, arguments.species, arguments.group)


if __name__ == "__main__":
    main()
