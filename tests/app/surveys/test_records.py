"""Presence-only records."""

import json

import numpy as np
import pandas as pd
import pyogrio
import pyproj
import pytest
import shapely

from helpers import create_stack, write_raster
from masksdm.app.inference.features import FeatureSource
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.surveys.records import read_records
from masksdm.common import MaskSDMError
from masksdm.rasters.stack import Stack


@pytest.fixture
def plots(demo):
    return pd.read_csv(demo.inputs / "plots.csv", nrows=600)


@pytest.fixture
def records(demo):
    occurrences = pd.read_csv(demo.inputs / "occurrences.csv")
    return occurrences.merge(pd.read_csv(demo.inputs / "plots.csv")).drop(columns="plot_id")


@pytest.fixture
def messages():
    return []


@pytest.fixture
def read_observations(demo, messages, tmp_path):
    def read_table(records, stack=demo.stack, **options):
        path = tmp_path / "records.csv"
        path.write_text(records if isinstance(records, str) else records.to_csv(index=False))
        feature_source = FeatureSource(Stack(stack) if stack else None)
        options = SurveyOptions(occurrences=path, **options)
        return read_records(options, feature_source, messages.append)

    return read_table


def get_background_coordinates(observations):
    points = observations.points
    return np.column_stack([points.lon, points.lat])[observations.is_background]


def test_records_are_thinned_to_one_per_species_and_cell(read_observations, records, messages):
    inland = records[np.hypot(records.longitude + 26, records.latitude + 35) < 2]
    cells = inland.assign(
        column=(inland.longitude * 40 + 1e-7) // 1, row=(-inland.latitude * 40 + 1e-7) // 1
    )
    expected = cells.drop_duplicates(["species", "column", "row"]).species.value_counts().to_dict()
    at_sea = pd.DataFrame(
        {"species": ["Virtualis urbana"], "longitude": -29.99, "latitude": -32.01}
    )
    observations = read_observations(pd.concat([inland, inland[::2], at_sea]), min_presences=1)
    assert {species.name: species.presences for species in observations.species} == expected
    assert "Dropped 1: outside the land mask" in "\n".join(messages)
    assert f"  {len(inland[::2]):,}: duplicates" in "\n".join(messages)


def test_the_buffer_surrounds_records_across_the_antimeridian(read_observations, tmp_path):
    rng = np.random.default_rng(0)
    layer = write_raster(tmp_path / "a.tif", rng.random((100, 3600)), west=-180, north=5, size=0.1)
    stack = create_stack(tmp_path / "equator", layer)
    lon, lat = rng.uniform((178, -2), (182, 2), (200, 2)).T
    records = pd.DataFrame({"species": "A b", "lon": (lon + 180) % 360 - 180, "lat": lat})
    background = get_background_coordinates(read_observations(records, stack.path, buffer=150))
    pairs = np.broadcast_arrays(background[:, :1], background[:, 1:], lon, lat)
    distances_km = pyproj.Geod(ellps="WGS84").inv(*pairs)[2].min(axis=1) / 1000
    assert distances_km.max() == pytest.approx(150, abs=9)
    assert np.mean(background[:, 0] > 0) == pytest.approx(0.5, abs=0.05)


@pytest.fixture
def create_land_stack(tmp_path):
    """A function that returns the path of a stack of 20 by 20 degrees, all of which is land."""

    def create_land(west, north):
        values = np.random.default_rng(0).random((200, 200))
        layer = write_raster(tmp_path / "a.tif", values, west=west, north=north, size=0.1)
        return create_stack(tmp_path / "land", layer).path

    return create_land


@pytest.mark.parametrize(("species_count", "min_km", "max_km"), [(1, 400, 500), (4, 60, 90)])
def test_the_default_buffer_is_wide_unless_other_species_outline_the_sampled_area(
    read_observations, create_land_stack, species_count, min_km, max_km
):
    # These cells are in the Pacific, and 95% of them are within 150 km of their centre.
    lon, lat = np.random.default_rng(0).uniform((-141.2, -1.2), (-138.8, 1.2), (400, 2)).T
    names = [f"A {'bcde'[index % species_count]}" for index in range(400)]
    records = pd.DataFrame({"species": names, "lon": lon, "lat": lat})
    background = get_background_coordinates(read_observations(records, create_land_stack(-150, 10)))
    assert min_km < 111 * (background[:, 1].max() - lat.max()) < max_km


def test_the_background_of_records_from_one_country_stays_in_it(
    read_observations, create_land_stack
):
    # The records are in northern Chad, which ends at 24 degrees east.
    lon, lat = np.random.default_rng(0).uniform((18, 15), (22, 19), (10, 2)).T
    records = pd.DataFrame({"species": "A b", "lon": lon, "lat": lat})
    observations = read_observations(records, create_land_stack(10, 28))
    assert observations.background.endswith("in Chad")
    assert get_background_coordinates(observations)[:, 0].max() == pytest.approx(24, abs=0.1)


def test_one_stray_record_is_reported_and_adds_only_its_surroundings(
    read_observations, create_land_stack, messages
):
    lon, lat = np.random.default_rng(0).uniform((21, 15), (22, 16), (10, 2)).T
    records, stack = (
        pd.DataFrame({"species": "A b", "lon": lon, "lat": lat}),
        create_land_stack(10, 28),
    )
    expected = {*map(tuple, get_background_coordinates(read_observations(records, stack)))}
    records.loc[10] = "A b", 11.05, 27.05
    actual = {*map(tuple, get_background_coordinates(read_observations(records, stack)))}
    assert actual > expected
    assert np.abs(np.array([*actual - expected]) - (11.05, 27.05)).max() == pytest.approx(
        1, abs=0.15
    )
    assert "far from all the others, at the longitude and latitude (11.05, 27.05)" in "".join(
        messages
    )


def test_a_country_whose_border_the_records_do_not_cross_is_not_in_the_background(
    read_observations, create_land_stack
):
    # The records are in Libya and Egypt, up to the border of Egypt and Sudan at 22 degrees north.
    lon, lat = np.random.default_rng(0).uniform((22, 22.05), (30, 24), (200, 2)).T
    records = pd.DataFrame({"species": "A b", "lon": lon, "lat": lat})
    observations = read_observations(records, create_land_stack(15, 32))
    lon, lat = get_background_coordinates(observations).T
    assert observations.background.endswith("not in Sudan")
    assert lat[(lon > 25.1) & (lon < 31)].min() == pytest.approx(22, abs=0.1)
    assert lat[lon < 22].min() < 19  # Chad is too far from the records to tell.


def test_the_background_can_be_a_polygon(read_observations, records, messages, tmp_path):
    ring = [[-27, -36], [-25, -36], [-25, -34], [-27, -34], [-27, -36]]
    geometry = {"type": "Polygon", "coordinates": [ring]}
    feature = {"type": "Feature", "geometry": geometry, "properties": {}}
    path = tmp_path / "area.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
    observations = read_observations(records, background=path)
    assert observations.background == "6,400 random land cells inside area.geojson"
    assert np.abs(get_background_coordinates(observations) - (-26, -35)).max() < 1
    assert "cells with records are not inside area.geojson" in "\n".join(messages)


def write_vector_file(path, geometries):
    wkb, geometry_type = shapely.to_wkb(geometries), geometries[0].geom_type
    pyogrio.raw.write(str(path), wkb, [], [], geometry_type=geometry_type, crs="EPSG:4326")
    return path


@pytest.mark.parametrize("file_name", ["area.gpkg", "area.shp", "area.shp.zip"])
def test_background_polygons_can_be_in_a_gis_format(
    read_observations, records, tmp_path, file_name
):
    path = write_vector_file(tmp_path / file_name, [shapely.box(-27, -36, -25, -34)])
    observations = read_observations(records, background=path)
    assert observations.background == f"6,400 random land cells inside {file_name}"


def test_a_geopackage_of_points_is_a_background_table(read_observations, records, tmp_path):
    points = shapely.points(np.linspace(-26.4875, -26.0125, 20), -35.01)
    path = write_vector_file(tmp_path / "group.gpkg", points)
    assert read_observations(records, background=path).background == "20 points from group.gpkg"


def test_a_background_of_lines_is_rejected_with_both_causes(read_observations, records, tmp_path):
    path = write_vector_file(tmp_path / "road.gpkg", [shapely.LineString([(-27, -36), (-25, -34)])])
    with pytest.raises(MaskSDMError, match=r"expected points.*holds no polygon"):
        read_observations(records, background=path)


def test_the_background_can_be_a_table_of_points(read_observations, records, tmp_path):
    rows = (f"{-26.005 - 0.0125 * step},-35.01\n" for step in range(40))
    (tmp_path / "group.csv").write_text("lon,lat\n9,9\n" + "".join(rows))
    observations = read_observations(records, background=tmp_path / "group.csv")
    lon = get_background_coordinates(observations)[:, 0]
    np.testing.assert_allclose(lon, np.linspace(-26.4875, -26.0125, 20))


def test_a_background_far_from_the_records_is_flagged(read_observations, records, plots, tmp_path):
    path, western_records = tmp_path / "group.csv", records[records.longitude < -27.5]
    plots[plots.longitude > -24.5].to_csv(path, index=False)
    assert "most over 200 km" in read_observations(western_records, background=path).background
    assert "most over" not in read_observations(records, background=path).background


def test_without_a_stack_the_tables_supply_all_values(read_observations, records, tmp_path):
    records["warmth"] = records.latitude + 45
    with pytest.raises(MaskSDMError, match="Add --background with a table"):
        read_observations(records, None, covariates=["warmth"])
    path = tmp_path / "background.csv"
    records[:50].assign(warmth=99).to_csv(path, index=False)
    observations = read_observations(records, None, covariates=["warmth"], background=path)
    names = [variable.name for variable in observations.variables]
    assert names == ["longitude", "latitude", "warmth"]
    np.testing.assert_array_equal(observations.values[:, 2] == 99, observations.is_background)


def test_projected_coordinates_require_their_crs(read_observations, records):
    transformer = pyproj.Transformer.from_crs(4326, 32726, always_xy=True)
    x, y = transformer.transform(records.longitude + 1e-5, records.latitude - 1e-5)
    projected = pd.DataFrame({"species": records.species, "x": x, "y": y})
    with pytest.raises(MaskSDMError, match="--crs"):
        read_observations(projected)
    expected = read_observations(records).species
    assert read_observations(projected, crs="EPSG:32726").species == expected


def test_rows_without_coordinates_are_never_merged(read_observations, records, tmp_path):
    table = records[["species"]].assign(zone=records.index % 2)
    path = tmp_path / "background.csv"
    table[:50].to_csv(path, index=False)
    observations = read_observations(table, None, categorical=["zone"], background=path)
    assert len(observations.values) == len(table) + 50


@pytest.mark.parametrize(
    ("basis", "expected_names"),
    [([], ["Unstated", "Valid"]), (["HumanObservation"], ["Valid"])],
)
def test_unreliable_gbif_records_are_dropped_and_an_unbalanced_quote_loses_no_rows(
    read_observations, plots, basis, expected_names
):
    header = [
        *("gbifID", "locality", "species", "decimalLongitude", "decimalLatitude"),
        *("occurrenceStatus", "basisOfRecord", "coordinateUncertaintyInMeters"),
    ]
    metadata_by_species = {
        "Valid": ["PRESENT", "HUMAN_OBSERVATION", "30"],
        "Unstated": ["", "OCCURRENCE", "-9999"],
        "Absent": ["ABSENT", "HUMAN_OBSERVATION", "30"],
        "Fossil": ["PRESENT", "FOSSIL_SPECIMEN", ""],
        "Uncertain": ["PRESENT", "HUMAN_OBSERVATION", "9000"],
    }
    rows = [header]
    for index, plot in enumerate(plots.itertuples()):
        name = list(metadata_by_species)[index % 5]
        record = [str(index), '"near the mill', name, str(plot.longitude), str(plot.latitude)]
        # Each record follows a duplicate that is rejected.
        rows += [record + metadata_by_species["Uncertain"], record + metadata_by_species[name]]
    observations = read_observations("\n".join(map("\t".join, rows)), basis=basis)
    assert [species.name for species in observations.species] == expected_names
    assert all(species.presences > 110 for species in observations.species)


def test_captive_obscured_and_uncertain_inaturalist_records_are_dropped(read_observations, plots):
    records = plots.assign(
        scientific_name=["Valid", "Captive", "Obscured", "Uncertain"] * 150,
        captive_cultivated=["false", "true", "false", "false"] * 150,
        coordinates_obscured=["false", "false", "true", "false"] * 150,
        positional_accuracy=[10, 10, 10, 9000] * 150,
        num_identification_agreements=[0, 1] * 300,
    )
    assert [species.name for species in read_observations(records).species] == ["Valid"]
