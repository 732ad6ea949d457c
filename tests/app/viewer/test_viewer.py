"""The viewer, in Chromium."""

import re
import shutil
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
import rasterio
from playwright.sync_api import expect, sync_playwright

from helpers import (
    DEMO_GRID,
    INLAND,
    MASKSDM,
    ROOT,
    SPECIES,
    assert_command_fails,
    create_stack,
    get_json,
    get_map,
    get_point_scores,
    post_points,
    run_server,
    skip_unless,
)
from masksdm.rasters.stack import Stack

HTML_INJECTION = "<img src=x onerror=alert(1)>"
API_KEY = "test-api-key"
OFFLINE_FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
ZOOM = 10
INLAND_VIEW = f"#view={ZOOM},{INLAND['lat']},{INLAND['lon']}"
INLAND_POINT = f"{INLAND_VIEW}&species={SPECIES}&point={INLAND['lon']},{INLAND['lat']}"
DEMO_GROUP_COUNT = 5
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    skip_unless(shutil.which("chromium"), "needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=OFFLINE_FLAGS
        )


@pytest.fixture(scope="module")
def server_url(demo, tmp_path_factory):
    """A server with the product `scaled`, a scenario whose name is HTML, and one out of bounds."""
    warmer_layer = {"path": demo.stack / "bio_1.tif", "offset": 3}
    scenario = create_stack(
        tmp_path_factory.mktemp("stacks") / HTML_INJECTION, warmer_layer, base=Stack(demo.stack)
    )
    overheated = create_stack(
        scenario.path.with_name("overheated"), warmer_layer | {"offset": 18}, base=Stack(demo.stack)
    )
    command = sys.executable, Path(__file__).with_name("extended_cli.py"), "serve", "--port", 0
    sources = "--model", demo.model, "--stack", demo.stack, "--stack", scenario.path
    with run_server([*command, *sources, "--stack", overheated.path]) as (url, _):
        yield url


@pytest.fixture
def page(browser, server_url):
    """A page whose `errors` (console errors and requests to other hosts) must end up empty."""

    def record_console_error(message):
        if message.type == "error":
            page.errors.append(message.text)

    def record_external_request(request):
        if not request.url.removeprefix("blob:").startswith(server_url):
            page.errors.append(request.url)

    with browser.new_page(viewport={"width": 1200, "height": 800}) as page:
        page.errors = []
        page.on("console", record_console_error)
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("request", record_external_request)
        yield page
    assert page.errors == []


@pytest.fixture(scope="module")
def protected_server_url(demo, server_url):
    """A server with an API key and a base map, on which every download becomes a job."""
    command = [
        *(MASKSDM, "serve", "--model", demo.model, "--stack", demo.stack, "--port", 0),
        *("--api-key", API_KEY, "--max-values", 1),
        *("--basemap", f"{server_url}/base/{{z}}/{{x}}/{{y}}.png"),
        *("--basemap-credit", HTML_INJECTION),
    ]
    with run_server(command) as (url, _):
        yield url


@pytest.fixture
def protected_page(browser, server_url, protected_server_url):
    """A page that is prompting for the API key. The base map's tiles are mocked."""
    with browser.new_page() as page:
        page.route(
            f"{server_url}/base/**", lambda route: route.fulfill(path=ROOT / "docs/viewer.png")
        )
        page.goto(f"{protected_server_url}{INLAND_VIEW}&species={SPECIES}")
        yield page


def submit_api_key(page, api_key):
    page.get_by_label("API key").fill(api_key)
    page.keyboard.press("Enter")


def enter_option(page, name, text):
    page.locator(f"[name={name}]").fill(text)
    page.keyboard.press("Enter")


def expect_skill(control_panel, client, **query):
    """The skill is requested last, so this also waits for the map's tiles."""
    auc = get_json(client, "/v1/skill", **query)["results"][0]["auc"]
    expect(control_panel.locator(".skill dd").first).to_have_text(f"{auc:.2f}")


def locate_map_values(parent):
    return parent.locator(".point-details .row strong")


def read_download(download):
    """Return the first band of the downloaded GeoTIFF, and its `bbox` parameter."""
    with rasterio.open(download.value.path()) as raster:
        return raster.read(1), ",".join(map(str, raster.bounds))


def download_view(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download this view").click()
    return read_download(download)


def test_a_search_selects_the_species_and_shows_its_skill(page, server_url, client):
    page.goto(f"{server_url}{INLAND_VIEW}&species=Virtualis frigida")
    expect(page.locator(".pane h2")).to_contain_text("Virtualis frigida")
    page.locator("#species").fill("EXIG")
    expect(page.locator("#species-suggestions option")).to_have_count(1)
    page.keyboard.press("Enter")
    expect(page.locator(".pane h2")).to_contain_text(SPECIES)
    expect_skill(page.locator(".control-panel"), client)


def test_a_point_out_of_bounds_has_a_score_once_extrapolate_is_checked(page, server_url):
    page.goto(f"{server_url}{INLAND_POINT}&a.stack=overheated")
    expect(page.locator(".point-details")).to_contain_text("far outside its training range")
    page.get_by_label("Extrapolate").check()
    expect(locate_map_values(page)).to_have_count(1)
    expect(page.locator(".point-details")).to_contain_text("Ranked by")
    assert "extrapolate=true" in page.url


def test_a_second_map_uses_its_variables_for_skill_clicks_and_downloads(page, server_url, client):
    page.goto(f"{server_url}{INLAND_VIEW}&species={SPECIES}")
    expect(page.locator(".ramp")).to_be_visible()
    page.get_by_label("Compare side by side").check()
    second_panel = page.locator(".control-panel").nth(1)
    for group in "soilgrids", "location", "human_footprint", "topography":
        second_panel.get_by_role("checkbox", name=group).uncheck()
    expect_skill(second_panel, client, variables="worldclim")

    page.locator(".map").first.press("Enter")
    for index, (variables, group_count) in enumerate([(None, DEMO_GROUP_COUNT), ("worldclim", 1)]):
        pane = page.locator(".pane").nth(index)
        expect(pane.locator(".bar")).to_have_count(group_count)
        expect(pane).to_contain_text("Ranked by probability")
        [expected] = get_point_scores(client, [INLAND], variables=variables)
        assert float(locate_map_values(pane).inner_text()) == pytest.approx(expected, abs=1e-3)
    page.keyboard.press("Escape")

    page.get_by_role("button", name="Download a box").nth(1).click()
    with page.expect_download() as download:
        page.mouse.move(800, 300)
        page.mouse.down()
        page.mouse.move(1100, 500)
        page.mouse.up()
    values, bbox = read_download(download)
    box_degrees = 300 / 256 * 360 / 2**ZOOM
    assert values.shape[1] == pytest.approx(box_degrees / DEMO_GRID["size"], abs=2)
    np.testing.assert_allclose(values, get_map(client, variables="worldclim", bbox=bbox), atol=1e-4)
    expect(page.locator(".point-details").nth(1)).to_be_hidden()


def test_both_maps_pan_together_and_a_reload_restores_them(page, server_url, demo):
    page.goto(f"{server_url}{INLAND_VIEW}&b.stack={demo.stack.name}&b.variables=worldclim")
    expect(page.locator(".ramp")).to_have_count(2)
    first_map, second_map = page.locator(".map").all()
    first_map.press("ArrowRight")
    page.wait_for_url(lambda url: INLAND_VIEW[1:] not in url)
    expect(page.locator(".leaflet-pan-anim")).to_have_count(0)

    headers = page.locator(".point-details header")
    second_map.press("Enter")
    second_centres = headers.all_inner_texts()
    first_map.press("Enter")
    assert headers.all_inner_texts() == second_centres

    page.reload()
    expect(headers).to_have_text(second_centres, use_inner_text=True)
    second_panel = page.locator(".control-panel").nth(1)
    expect(second_panel.get_by_role("checkbox", name="worldclim")).to_be_checked()
    expect(second_panel.get_by_role("checkbox", name="soilgrids")).not_to_be_checked()


def test_a_new_products_options_reach_tiles_clicks_downloads_and_the_url(page, server_url, client):
    page.goto(server_url + INLAND_POINT)
    expect(page.locator(".ramp")).to_be_visible()
    page.locator("#product").select_option("scaled")
    expect(page.locator("aside")).to_contain_text("A linear function of suitability.")
    expect(page.locator("[name=factor]")).to_have_value("1")
    enter_option(page, "factor", "0.5")
    enter_option(page, "offsets", "0.125, 0.25")
    with page.expect_request(re.compile(r"/tiles/.*invert=")) as tile_request:
        page.locator("[name=invert]").check()
    expected_query = {"factor": ["0.5"], "invert": ["true"], "offsets": ["0.125", "0.25"]}
    assert parse_qs(urlsplit(tile_request.value.url).query).items() >= expected_query.items()

    page.reload()
    expect(page.locator("[name=factor]")).to_have_value("0.5")
    expect(page.locator("[name=invert]")).to_be_checked()
    [score] = get_point_scores(client, [INLAND])
    displayed_value = float(locate_map_values(page).inner_text())
    assert displayed_value == pytest.approx(0.5 * (1 - score) + 0.375, abs=1e-3)
    page.get_by_role("button", name="Close").click()
    values, bbox = download_view(page)
    np.testing.assert_allclose(values, 0.5 * (1 - get_map(client, bbox=bbox)) + 0.375, atol=1e-4)


def test_an_option_is_kept_only_for_the_products_that_take_it(page, server_url):
    page.goto(f"{server_url}{INLAND_POINT}&product=range&threshold=0.999999")
    expect(locate_map_values(page)).to_have_text("unsuitable")
    enter_option(page, "threshold", "0.000001")
    expect(locate_map_values(page)).to_have_text("suitable")
    page.locator("#product").select_option("change")
    expect(page.locator("[name=threshold]")).to_have_value("0.000001")
    page.locator("#product").select_option("shapley")
    expect(page.locator("[name=by] option")).to_have_text(["group", "variable"])
    expect(page.locator(".legend-entries")).to_contain_text("Shapley value of")
    assert "threshold" not in page.url


def test_a_link_to_a_comparison_without_a_stack_selects_a_scenario(page, server_url):
    page.goto(f"{server_url}{INLAND_VIEW}&product=change")
    expect(page.locator(".legend-entries")).to_contain_text("gained")


def test_a_comparison_selects_a_scenario_and_defaults_to_its_base(page, server_url, demo):
    page.goto(server_url + INLAND_VIEW)
    expect(page.locator(".ramp")).to_be_visible()
    with page.expect_request(re.compile(r"/tiles/.*product=change")) as tile_request:
        page.locator("#product").select_option("change")
    assert parse_qs(urlsplit(tile_request.value.url).query)["baseline"] == [demo.stack.name]
    expect(page.locator(".legend-entries")).to_contain_text("gained")
    expect(page.locator(".pane h2")).to_contain_text(HTML_INJECTION)
    expect(page.get_by_role("checkbox", name="location")).not_to_be_checked()
    expect(page.locator("[name=baseline] option")).to_have_text(
        ["The scenario's base", demo.stack.name, HTML_INJECTION, "overheated"]
    )
    page.get_by_label("Band").select_option("agreement")
    expect(page.locator(".legend-entries")).to_contain_text("percentage of the runs")


def test_a_click_shows_class_names_only_for_the_bands_that_hold_codes(page, server_url, client):
    prediction = post_points(client, [INLAND], product="novelty")
    scores = prediction["results"][0]["scores"]
    page.goto(f"{server_url}{INLAND_POINT}&product=novelty")
    mess, most_dissimilar = locate_map_values(page).nth(0), locate_map_values(page).nth(1)
    expected_name = prediction["details"]["legend"][str(int(scores["most_dissimilar"]))]
    expect(most_dissimilar).to_have_text(expected_name)
    assert float(mess.inner_text()) == pytest.approx(scores["mess"], abs=0.01)


def test_richness_sums_all_species_and_a_click_explains_the_selected_one(page, server_url, client):
    # The point is in the cell of INLAND, but not at its centre.
    page.goto(f"{server_url}{INLAND_VIEW}&product=richness&species={SPECIES}&point=-26.001,-35.001")
    details = page.locator(".point-details")
    expect(details.locator(".bar")).to_have_count(DEMO_GROUP_COUNT)
    expect(details).to_contain_text(f"to {get_point_scores(client, [INLAND])[0]:.2f}.")
    expect(details).to_contain_text("-26.01")
    [result] = post_points(client, [INLAND], product="richness", species=None)["results"]
    displayed_value = float(locate_map_values(page).inner_text())
    assert displayed_value == pytest.approx(result["scores"]["richness"], abs=1e-3)


def test_the_keyboard_reaches_the_band_selector_and_the_download_button(page, server_url):
    page.goto(f"{server_url}{INLAND_VIEW}&product=values&a.variables=WorldClim")
    expect(page.locator(".legend-entries")).to_contain_text("bio_1 (")
    page.locator(".map").focus()
    for key in "Tab", "Tab", "Tab", "ArrowDown":
        page.keyboard.press(key)
    expect(page.locator(".legend-entries")).to_contain_text("bio_4 (")
    expect(page.get_by_role("checkbox", name="worldclim")).to_be_checked()
    with page.expect_download():
        for key in "Tab", "Tab", "Enter":
            page.keyboard.press(key)


def test_a_rejected_request_replaces_the_map_with_the_error_message(page, server_url):
    page.goto(server_url + INLAND_VIEW)
    expect(page.locator(".leaflet-layer")).to_have_count(2)
    page.get_by_label("Product").select_option("spread")
    expect(page.locator(".pane .error")).to_contain_text("has one member")
    expect(page.locator(".leaflet-layer")).to_have_count(1)  # Only the land mask remains.
    assert "422" in page.errors.pop()


def test_a_base_map_must_be_a_tile_url(demo):
    message = assert_command_fails("serve", "--model", demo.model, "--basemap", "osm")
    assert "{z}, {x} and {y}" in message


def test_a_base_map_is_drawn_and_its_credit_is_not_parsed_as_html(protected_page, server_url):
    submit_api_key(protected_page, API_KEY)
    base_tiles = protected_page.locator(f"img.leaflet-tile-loaded[src^='{server_url}']")
    expect(base_tiles.first).to_be_visible()
    expect(protected_page.locator(".leaflet-control-attribution")).to_have_text(HTML_INJECTION)


def test_the_api_key_is_requested_and_a_large_map_is_downloaded_as_a_job(protected_page, client):
    submit_api_key(protected_page, "incorrect")
    expect(protected_page.get_by_text("not accepted")).to_be_visible()
    submit_api_key(protected_page, API_KEY)
    values, bbox = download_view(protected_page)
    np.testing.assert_allclose(values, get_map(client, bbox=bbox), atol=1e-4)
    assert API_KEY not in protected_page.url
