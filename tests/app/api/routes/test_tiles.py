import io
from xml.etree import ElementTree

import morecantile
import numpy as np
import pytest
import rasterio
from matplotlib import colormaps
from PIL import Image
from rasterio.warp import transform

from helpers import (
    AT_SEA,
    INLAND,
    SPECIES,
    create_client,
    create_stack,
    get_json,
    get_map,
    get_point_scores,
    get_problem_detail,
    write_raster,
)
from masksdm.app.products.registry import PRODUCTS
from masksdm.model.inference.engine import Engine
from masksdm.rasters.stack import Stack

MERCATOR = morecantile.tms.get("WebMercatorQuad")
VIRIDIS = colormaps["viridis"](np.linspace(0, 1, 256), bytes=True)[:, :3].astype(int)


def get_tile_path(point, zoom):
    x, y, z = MERCATOR.tile(point["lon"], point["lat"], zoom)
    return f"{z}/{x}/{y}.png"


def read_png(response):
    assert response.status_code == 200, response.text
    return np.array(Image.open(io.BytesIO(response.content)))


def get_tile(client, zoom, point=INLAND, **query):
    path = f"/v1/tiles/{get_tile_path(point, zoom)}"
    return read_png(client.get(path, params={"species": SPECIES} | query))


def convert_colours_to_scores(colours):
    return np.abs(colours[..., None, :3] - VIRIDIS).sum(axis=-1).argmin(axis=-1) / 255


@pytest.fixture(scope="module")
def padded_map(client):
    """The whole map with a border of nodata, which stands for everything outside the stack."""
    return np.pad(get_map(client, variables="worldclim"), 1, constant_values=np.nan)


@pytest.fixture(scope="module")
def ensemble_client(demo, ensemble_model_directory):
    return create_client([ensemble_model_directory], [demo.stack])


@pytest.mark.parametrize("zoom", [3, 6, 11], ids=["sampled", "in blocks", "within a block"])
def test_pixel_shows_the_score_of_the_cell_under_its_centre(client, padded_map, zoom):
    tile, offsets = MERCATOR.tile(INLAND["lon"], INLAND["lat"], zoom), (np.arange(256) + 0.5) / 256
    lon = (tile.x + offsets) / 2**zoom * 360 - 180
    lat = np.degrees(np.arctan(np.sinh(np.pi * (1 - 2 * (tile.y + offsets) / 2**zoom))))
    rows = np.floor((-32 - lat) * 40).clip(-1, 240).astype(int)
    columns = np.floor((lon + 30) * 40).clip(-1, 320).astype(int)
    expected = padded_map[np.ix_(rows + 1, columns + 1)]
    pixels = get_tile(client, zoom, variables="worldclim", precision="exact")
    is_valid = np.isfinite(expected)
    np.testing.assert_array_equal(pixels[..., 3], 255 * is_valid)
    scores = convert_colours_to_scores(pixels[is_valid])
    np.testing.assert_allclose(scores, expected[is_valid], atol=0.012)


@pytest.mark.parametrize("product", sorted(PRODUCTS.keys() - {"change"}))
def test_every_product_has_tiles_and_a_legend(ensemble_client, product):
    band = get_json(ensemble_client, "/v1/tilejson.json", product=product)["masksdm"]["bands"][-1]
    legend = get_json(ensemble_client, "/v1/tilejson.json", product=product, band=band)["masksdm"]
    pixels = get_tile(ensemble_client, 9, product=product, band=band)
    assert (pixels[..., 3] == 255).all()
    if legend["classes"]:
        colours = np.unique(pixels[..., :3].reshape(-1, 3), axis=0)
        assert {f"#{colour.tobytes().hex()}" for colour in colours} <= {*legend["colours"]}


def test_higher_zoom_and_other_species_reuse_cached_embeddings(create_demo_client, monkeypatch):
    client = create_demo_client(cache_mb=64)
    get_tile(client, 8)
    monkeypatch.delattr(Engine, "encode")
    assert (get_tile(client, 10) != get_tile(client, 10, species="Virtualis frigida")).any()


def test_etag_depends_on_the_stack_contents_and_every_option(demo, client, serve, tmp_path):
    def get_etag(client, zoom=11, **options):
        query = {"species": SPECIES, "variables": "bio_1"} | options
        return client.get(f"/v1/tiles/{get_tile_path(INLAND, zoom)}", params=query).headers["etag"]

    create_stack(tmp_path / "invented-island", {"path": demo.stack / "bio_1.tif", "offset": 0.1})
    etags = [
        get_etag(client),
        get_etag(serve(tmp_path / "invented-island")),
        get_etag(client, zoom=12),
        get_etag(client, species="Virtualis frigida"),
        get_etag(client, span="0,0.5"),
        get_etag(client, variables="bio_4"),
        get_etag(client, product="range", threshold=0.2),
        get_etag(client, product="range", threshold=0.3),
    ]
    assert len(set(etags)) == len(etags)


def test_matching_etag_gets_304_without_planning_even_after_a_restart(
    client, create_demo_client, monkeypatch
):
    url = f"/v1/tiles/{get_tile_path(INLAND, 11)}?species={SPECIES}"
    etag = client.get(url).headers["etag"]
    monkeypatch.delattr("masksdm.app.api.routes.tiles.plan_map")
    response = create_demo_client().get(url, headers={"If-None-Match": etag})
    assert (response.status_code, response.content) == (304, b"")


@pytest.mark.parametrize(
    ("path", "query", "expected"),
    [
        ("2/4/0", {}, "no tile 2/4/0"),
        ("0/0/0", {"product": "shapley", "band": "moon"}, "Choose: worldclim"),
        ("0/0/0", {"span": "1,nan"}, "lower and a higher"),
        ("0/0/0", {"bbox": "-27,-36,-25,-34"}, "'bbox' is not an option"),
    ],
)
def test_invalid_tile_request_gets_a_problem_document(client, path, query, expected):
    response = client.get(f"/v1/tiles/{path}.png", params={"species": SPECIES} | query)
    assert expected in get_problem_detail(response, 422)


def test_tiles_cover_both_sides_of_the_antimeridian(serve, tmp_path):
    layer = write_raster(tmp_path / "bio_1.tif", np.full((4, 8), 12.0), west=176, north=-15)
    client = serve(create_stack(tmp_path / "fiji", layer).path)
    for lon in 178, -178:
        point = {"lon": lon, "lat": -17}
        assert read_png(client.get(f"/v1/land/{get_tile_path(point, 9)}"))[..., 3].all()
        assert get_tile(client, 9, point, extrapolate=True)[..., 3].all()
    assert not get_tile(client, 9)[..., 3].any()


@pytest.mark.parametrize("protocol", ["XYZ", "WMTS"])
def test_gdal_reads_the_point_scores_at_their_coordinates(demo, client, server_url, protocol):
    lon, lat = Stack(demo.stack).grid.get_cell_centres(np.full(40, 120), np.arange(100, 220, 3))
    points = [{"lon": x, "lat": y} for x, y in zip(lon.tolist(), lat.tolist(), strict=True)]
    expected = get_point_scores(client, points)
    assert np.ptp(expected) > 0.5
    query, edge = "species=Virtualis_exigens&precision=exact", MERCATOR.xy_bbox.right
    url_template = f"{server_url}/v1/tiles/${{z}}/${{x}}/${{y}}.png?{query}"
    sources = {
        "XYZ": f"""<GDAL_WMS><Service name="TMS">
            <ServerUrl>{url_template.replace("&", "&amp;")}</ServerUrl>
            </Service><DataWindow><UpperLeftX>{-edge}</UpperLeftX><UpperLeftY>{edge}</UpperLeftY>
            <LowerRightX>{edge}</LowerRightX><LowerRightY>{-edge}</LowerRightY>
            <TileLevel>8</TileLevel>
            <TileCountX>1</TileCountX><TileCountY>1</TileCountY><YOrigin>top</YOrigin></DataWindow>
            <Projection>EPSG:3857</Projection><BlockSizeX>256</BlockSizeX><BlockSizeY>256</BlockSizeY>
            <BandsCount>4</BandsCount></GDAL_WMS>""",
        "WMTS": f"WMTS:{server_url}/v1/wmts.xml?{query}&SERVICE=WMTS&REQUEST=GetCapabilities",
    }
    with rasterio.Env(GDAL_ENABLE_WMS_CACHE=False), rasterio.open(sources[protocol]) as raster:
        x, y = transform("EPSG:4326", raster.crs, [*lon, AT_SEA["lon"]], [*lat, AT_SEA["lat"]])
        *land_pixels, sea_pixel = raster.sample(zip(x, y, strict=True))
    scores = convert_colours_to_scores(np.array(land_pixels))
    np.testing.assert_allclose(scores, expected, atol=0.012)
    assert sea_pixel[3] == 0


def test_wmts_capabilities_escape_names(demo, serve, tmp_path):
    (tmp_path / "<a&b>").symlink_to(demo.stack)
    query = {"species": SPECIES, "stack": "<a&b>"}
    response = serve(tmp_path / "<a&b>").get("/v1/wmts.xml", params=query)
    template = ElementTree.fromstring(response.content).find(".//{*}ResourceURL").get("template")
    assert template.endswith(".png?species=Virtualis+exigens&stack=%3Ca%26b%3E")
