import json
import shutil

import numpy as np
import pyogrio
import pyproj
import pytest
import shapely
from pydantic import BaseModel, ValidationError
from shapely.geometry import mapping

from masksdm.app.inputs.polygons import PolygonField, read_polygon, validate_polygon
from masksdm.common import MaskSDMError

SQUARE = shapely.box(0, 0, 2, 2)
BOW_TIE = shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)])
SPLIT_AT_ANTIMERIDIAN = shapely.box(170, 0, 180, 1) | shapely.box(-180, 0, -170, 1)


class Request(BaseModel):
    polygon: PolygonField


def create_feature_collection(*geometries):
    features = [{"type": "Feature", "geometry": mapping(geometry)} for geometry in geometries]
    return {"type": "FeatureCollection", "features": features}


def write_geojson(directory, *geometries):
    path = directory / "area.geojson"
    path.write_text(json.dumps(create_feature_collection(*geometries)), encoding="utf-8-sig")
    return path


def write_layer(path, polygon, crs, **options):
    wkb = np.array([polygon.wkb], dtype=object)
    pyogrio.raw.write(path, wkb, [], [], geometry_type="Polygon", crs=crs, **options)
    return path


@pytest.mark.parametrize(
    ("geometry", "message"),
    [
        (shapely.box(170, 0, -170, 10), "crosses 180 degrees"),
        (BOW_TIE, "not valid: Self-intersection"),
        (shapely.Polygon(), "non-empty"),
        (shapely.Point(1, 1), "Polygon or MultiPolygon"),
        (shapely.box(0, 0, 10, 91), "not a longitude and a latitude"),
        (shapely.box(0, 0, np.inf, 1), "not a longitude and a latitude"),
    ],
)
def test_an_unusable_polygon_is_rejected_by_the_function_and_the_field(geometry, message):
    with pytest.raises(MaskSDMError, match=message):
        validate_polygon(geometry)
    with pytest.raises(MaskSDMError, match=message):
        Request(polygon=geometry)


@pytest.mark.parametrize(
    "polygon",
    [SPLIT_AT_ANTIMERIDIAN, shapely.box(-180, -90, 180, 90), SQUARE - shapely.box(1, 1, 1.5, 1.5)],
)
def test_a_polygon_survives_serialisation(polygon):
    text = Request(polygon=polygon).model_dump_json()
    assert shapely.from_geojson(json.dumps(json.loads(text)["polygon"])) == polygon
    assert Request.model_validate_json(text).polygon == polygon


@pytest.mark.parametrize(
    "raw_value",
    [
        create_feature_collection(SQUARE),
        create_feature_collection(SQUARE)["features"][0],
        shapely.force_3d(SQUARE, 5),
        {"type": "Polygon", "coordinates": [[[2, 0, 5], [2, 2], [0, 2, 5, 1], [0, 0]]]},
    ],
)
def test_the_field_unwraps_features_and_drops_z_values(raw_value):
    assert Request(polygon=raw_value).polygon.wkt == SQUARE.wkt


@pytest.mark.parametrize(
    "raw_value",
    [
        {"type": "Polygon", "coordinates": [[["a", "b"]] * 1000] * 10},
        {"type": "MultiPolygon", "coordinates": [[[[np.nan, 0]] * 4]] * 1000},
        create_feature_collection(SQUARE, SQUARE),
    ],
)
def test_malformed_geojson_produces_a_single_error(raw_value):
    with pytest.raises(ValidationError) as raised:
        Request(polygon=raw_value)
    assert raised.value.error_count() == 1


def test_the_json_schema_describes_both_geometry_types():
    schema = Request.model_json_schema()["properties"]["polygon"]
    assert schema["anyOf"] == [{"$ref": "#/$defs/Polygon"}, {"$ref": "#/$defs/MultiPolygon"}]


def test_a_file_yields_the_union_of_its_repaired_polygons(tmp_path):
    overlapping = shapely.MultiPolygon([shapely.box(10, 0, 12, 1), shapely.box(11, 0, 13, 1)])
    nested = shapely.GeometryCollection([overlapping, shapely.Point(20, 20)])
    polygon = read_polygon(write_geojson(tmp_path, BOW_TIE, nested))
    assert (polygon.area, polygon.bounds) == (2 + 3, (0, 0, 13, 2))


@pytest.mark.parametrize(
    ("geometry", "message"),
    [
        (shapely.Polygon([(170, 0), (-170, 2), (-170, 0), (170, 2)]), "crosses 180 degrees"),
        (shapely.Point(1, 1), "holds no polygon"),
        (shapely.box(4e6, 2e6, 5e6, 3e6), "EPSG:4326"),
    ],
)
def test_a_file_without_a_usable_polygon_is_rejected(tmp_path, geometry, message):
    with pytest.raises(MaskSDMError, match=message):
        read_polygon(write_geojson(tmp_path, geometry))


@pytest.mark.parametrize("file_name", ["area.gpkg", "area.shp"])
def test_a_projected_layer_keeps_its_area(tmp_path, file_name):
    square = shapely.box(4e6, 3e6, 5e6, 4e6)  # EPSG:3035 is an equal-area projection.
    polygon = read_polygon(write_layer(tmp_path / file_name, square, "EPSG:3035"))
    area, _ = pyproj.Geod(ellps="GRS80").geometry_area_perimeter(polygon)
    assert abs(area) == pytest.approx(1e12, rel=1e-6)
    assert polygon.contains(shapely.Point(10, 52))  # The origin of the projection.


def test_a_zipped_shapefile_is_read_in_its_crs(tmp_path):
    (tmp_path / "layer").mkdir()
    # EPSG:3035 has its origin, longitude 10 and latitude 52, at (4321000, 3210000).
    square = shapely.box(4_320_000, 3_209_000, 4_322_000, 3_211_000)
    write_layer(tmp_path / "layer" / "area.shp", square, "EPSG:3035")
    shutil.make_archive(tmp_path / "area", "zip", tmp_path / "layer")
    centroid = read_polygon(tmp_path / "area.zip").centroid
    assert (centroid.x, centroid.y) == pytest.approx((10, 52), abs=1e-4)


def test_a_file_with_several_layers_or_in_another_format_is_rejected(tmp_path):
    for layer_name in "first", "second":
        path = write_layer(tmp_path / "area.gpkg", SQUARE, "EPSG:4326", layer=layer_name)
    with pytest.raises(MaskSDMError, match="2 layers"):
        read_polygon(path)
    for file_name, message in ("text.shp", "can't be read"), ("text.json", "not GeoJSON"):
        (tmp_path / file_name).write_text("lon,lat")
        with pytest.raises(MaskSDMError, match=message):
            read_polygon(tmp_path / file_name)


def test_a_feature_without_a_geometry_is_ignored(tmp_path):
    square = shapely.box(5, 45, 6, 46)
    features = [{"type": "Feature", "geometry": geometry} for geometry in (None, mapping(square))]
    path = tmp_path / "area.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    assert read_polygon(path).equals(square)
