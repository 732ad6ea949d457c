"""The Python API."""

import gc
from pathlib import Path

import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
from rasterio.crs import CRS

from helpers import INLAND, SPECIES, get_map, get_point_scores, open_map
from masksdm.app.notebook import Predictor
from masksdm.common import MaskSDMError

SMALL_BBOX = -26.5, -35.5, -25.5, -34.5


@pytest.fixture(scope="module")
def predictor(demo):
    return Predictor(demo.model, demo.stack, device="cpu")


def count_open_files():
    return len(list(Path("/dev/fd").iterdir()))


def test_points_keeps_empty_rows_and_reads_covariates(predictor, client):
    sites = pd.DataFrame([{}, INLAND | {"bio_1": 9.0}], index=[7, 7])
    frame = predictor.points(sites, SPECIES, covariates="bio_1")
    [expected] = get_point_scores(client, [INLAND | {"values": {"bio_1": 9}}])
    np.testing.assert_allclose(frame[SPECIES], [np.nan, expected], atol=1e-4)
    assert (frame.index.tolist(), frame.attrs["stack"]) == ([7, 7], "invented-island")


def test_points_ranks_top_species(predictor):
    sites = pd.DataFrame([INLAND])
    scores = predictor.points(sites, product="suitability")[predictor.species].iloc[0]
    ranked = predictor.points(sites, product="suitability", top=1).iloc[0]
    assert ranked["species_1"] == scores.idxmax()
    assert ranked["suitability_1"] == pytest.approx(scores.max())


def test_map_of_a_bbox_equals_the_servers(predictor, client):
    array = predictor.map(np.array([SPECIES]), bbox=np.array(SMALL_BBOX), variables="worldclim")
    expected = get_map(client, bbox=",".join(map(str, SMALL_BBOX)), variables="worldclim")
    np.testing.assert_allclose(array.sel(band=SPECIES), expected, atol=1e-4)
    assert array.rio.bounds() == pytest.approx(SMALL_BBOX)


def test_map_of_a_polygon_equals_the_servers(predictor, client):
    triangle = shapely.Polygon([(-26.5, -35.5), (-25.5, -35.5), (-26.5, -34.5)])
    body = {"species": [SPECIES], "polygon": shapely.geometry.mapping(triangle)}
    with open_map(client.post("/v1/map", json=body)) as expected:
        actual = predictor.map(SPECIES, polygon=triangle)
        np.testing.assert_allclose(actual, expected.read(), atol=1e-4)
        expected_tags = expected.tags()
    del expected_tags["AREA_OR_POINT"]  # GDAL adds this tag.
    assert {key: actual.attrs.get(key) for key in expected_tags} == expected_tags
    assert shapely.from_geojson(actual.attrs["polygon"]).equals(triangle)


@pytest.mark.parametrize(("product", "expected"), [(None, "suitability"), ("Coverage", "coverage")])
def test_map_is_named_after_its_product(predictor, product, expected):
    assert predictor.map(SPECIES, bbox=SMALL_BBOX, product=product).name == expected


def test_polygon_across_the_antimeridian_is_rejected(predictor):
    polygon = shapely.Polygon([(170, -40), (-170, -40), (-170, -30), (170, -30)])
    with pytest.raises(MaskSDMError, match=r"antimeridian|180"):
        predictor.map(SPECIES, polygon=polygon)


def test_maps_on_a_stack_path_leak_no_open_files(predictor, demo):
    # Reference counting alone must close the files, so the garbage collector is disabled.
    gc.disable()
    try:
        predictor.map(SPECIES, stack=demo.stack, bbox=(-26, -35, -25.9, -34.9))
        initial_count = count_open_files()
        for _ in range(20):
            predictor.map(SPECIES, stack=demo.stack, bbox=(-26, -35, -25.9, -34.9))
        final_count = count_open_files()
    finally:
        gc.enable()
    assert final_count <= initial_count


def test_plan_warnings_point_at_the_caller(predictor):
    swapped_sites = pd.DataFrame({"lon": [INLAND["lat"]], "lat": [INLAND["lon"]]})
    with pytest.warns(UserWarning, match="swapped") as records:
        predictor.points(swapped_sites, SPECIES)
    assert records[0].filename == __file__


def test_unknown_species_or_device_or_missing_stack_is_rejected(predictor, demo):
    with pytest.raises(MaskSDMError, match="no species 'Fagus'"):
        predictor.map("Fagus")
    with pytest.raises(MaskSDMError, match="Unknown device 'tpu'"):
        Predictor(demo.model, device="tpu")
    with pytest.raises(MaskSDMError, match="needs a stack"):
        Predictor(demo.model).map(SPECIES)


@pytest.mark.parametrize(
    "option", [{"by": "variables"}, {"precision": "exct"}, {"variable": "soc"}, {"top": 2}]
)
def test_invalid_option_is_never_ignored(predictor, option):
    with pytest.raises(MaskSDMError, match=next(iter(option))):
        predictor.map(SPECIES, product="shapley", **option)


@pytest.mark.parametrize("crs", ["EPSG:32726", 32726, pyproj.CRS(32726), CRS.from_epsg(32726)])
def test_points_takes_a_crs_as_text_a_number_or_an_object(predictor, client, crs):
    to_utm = pyproj.Transformer.from_crs(4326, 32726, always_xy=True)
    sites = pd.DataFrame([to_utm.transform(INLAND["lon"], INLAND["lat"])], columns=["x", "y"])
    scores = predictor.points(sites, SPECIES, crs=crs)[SPECIES]
    np.testing.assert_allclose(scores, get_point_scores(client, [INLAND]), atol=1e-4)
