"""The values of a GeoPackage, and the guards against hostile uploads."""

import sqlite3
from contextlib import closing

import pyarrow
import pyogrio
import pyproj
import pytest
import shapely

from masksdm.app.config import Limits
from masksdm.app.inputs.tables.reader import parse_table, read_table
from masksdm.common import MaskSDMError, TooLargeError

ENDLESS_QUERY = """
    WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter)
    SELECT max(n) AS longitude FROM counter
"""
REGISTER_EXTRA = "INSERT INTO gpkg_contents (table_name, data_type) VALUES ('extra', 'attributes');"
EXPECTED_ROWS = [
    ["1", "6.5", "46", "9007199254740993", "1", "007"],
    ["2", "", "", "", "0", ""],
]


@pytest.fixture
def path(tmp_path):
    columns = {
        "geometry": [shapely.Point(6.5, 46).wkb, None],
        "record": [2**53 + 1, None],
        "present": [True, False],
        "site": ["007", None],
    }
    path = tmp_path / 'a "quoted": name.gpkg'
    options = {"geometry_name": "geometry", "geometry_type": "Point", "crs": "EPSG:4326"}
    pyogrio.write_arrow(pyarrow.table(columns), tmp_path / "sites.gpkg", layer="sites", **options)
    return (tmp_path / "sites.gpkg").rename(path)


def execute_script(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def parse_upload(path, **limits):
    return parse_table(path.read_bytes(), "upload", ["longitude"], Limits(**limits))


def read_rows(table):
    names = "fid", "longitude", "latitude", "record", "present", "site"
    return [[row[table.require_column([name])] for name in names] for row in table.rows]


def test_ids_booleans_and_nulls_are_read_as_stored(path):
    assert read_rows(read_table(path, ["longitude"])) == EXPECTED_ROWS
    assert read_rows(parse_upload(path)) == EXPECTED_ROWS


def test_a_value_is_not_coerced_to_the_type_of_its_column(path):
    execute_script(
        path,
        """ALTER TABLE sites ADD COLUMN canopy REAL DEFAULT 'NA';
        ALTER TABLE sites ADD COLUMN cover INTEGER DEFAULT 0.5""",
    )
    assert parse_upload(path).rows[0][-2:] == ["NA", "0.5"]


def test_the_error_of_a_corrupt_upload_omits_the_temporary_path(path):
    execute_script(path, "DROP TABLE gpkg_geometry_columns")
    with pytest.raises(MaskSDMError, match="upload can't be read") as raised:
        parse_upload(path)
    assert "upload.gpkg" in str(raised.value.__cause__)
    assert "upload.gpkg" not in str(raised.value)


def test_an_attribute_table_is_selected_by_its_columns(path):
    execute_script(
        path,
        f"""CREATE TABLE extra (id INTEGER PRIMARY KEY, species TEXT); {REGISTER_EXTRA}
        INSERT INTO extra VALUES (7, 'Abies alba')""",
    )
    table = read_table(path, ["species"])
    assert (table.header, table.rows) == (["id", "species"], [["7", "Abies alba"]])


def test_a_write_ahead_log_is_included_for_a_file_and_not_required_for_an_upload(path):
    with closing(sqlite3.connect(path)) as database:
        database.executescript("PRAGMA journal_mode = WAL; DELETE FROM sites WHERE fid = 2")
        assert len(read_table(path, ["longitude"]).rows) == 1
    assert len(parse_upload(path).rows) == 1


def test_an_undefined_crs_is_not_taken_for_degrees(path):
    assert parse_upload(path).is_in_degrees
    for srs_id in 0, -1:
        execute_script(path, f"UPDATE gpkg_geometry_columns SET srs_id = {srs_id}")
        assert not parse_upload(path).is_in_degrees


@pytest.mark.filterwarnings("ignore:Table/view extra is referenced")
def test_a_view_is_not_executed(path):
    execute_script(path, f"CREATE VIEW extra AS {ENDLESS_QUERY}; {REGISTER_EXTRA}")
    assert read_rows(parse_upload(path)) == EXPECTED_ROWS
    assert read_rows(read_table(path, ["longitude"])) == EXPECTED_ROWS
    execute_script(path, f"DROP TABLE gpkg_contents; CREATE VIEW gpkg_contents AS {ENDLESS_QUERY}")
    with pytest.raises(MaskSDMError, match="no such table: gpkg_contents"):
        parse_upload(path)


@pytest.mark.filterwarnings("ignore:Table/view extra is referenced")
def test_a_virtual_table_cannot_read_another_file(path, tmp_path):
    (tmp_path / "other.csv").write_text("longitude\n1\n")
    execute_script(
        path,
        f"""{REGISTER_EXTRA} PRAGMA writable_schema = ON;
        INSERT INTO sqlite_master VALUES ('table', 'extra', 'extra', 2,
            'CREATE VIRTUAL TABLE extra USING VirtualOGR("{tmp_path / "other.csv"}")')""",
    )
    assert read_rows(parse_upload(path)) == EXPECTED_ROWS


@pytest.mark.parametrize("prefix", ["", "\n", "../.."])
def test_a_crs_cannot_refer_to_a_file(path, tmp_path, prefix):
    extension = f'EXTENSION["PROJ4","+proj=longlat +nadgrids={prefix}{tmp_path}/grid.gsb"]'
    wkt = f"{pyproj.CRS(4326).to_wkt('WKT1_GDAL')[:-1]},{extension}]"
    execute_script(path, f"UPDATE gpkg_spatial_ref_sys SET definition = '{wkt}'")
    with pytest.raises(MaskSDMError, match="refers to a file"):
        parse_upload(path)


@pytest.mark.parametrize(
    "script",
    [
        "ALTER TABLE sites ADD COLUMN padding BLOB AS (zeroblob(1000))",
        "".join(
            f"CREATE TABLE extra{index} (a TEXT);"
            + REGISTER_EXTRA.replace("extra", f"extra{index}")
            for index in range(100)
        ),
    ],
    ids=["generated column", "101 layers"],
)
def test_an_expensive_schema_is_rejected(path, script):
    execute_script(path, f"BEGIN; {script}; COMMIT")
    with pytest.raises(MaskSDMError, match="generated column, or more than 100 layers"):
        parse_upload(path)


def test_the_size_limit_applies_to_expanded_column_defaults(path):
    execute_script(
        path,
        f"""CREATE TABLE extra (id INTEGER PRIMARY KEY); {REGISTER_EXTRA}
        INSERT INTO extra VALUES {",".join(["(NULL)"] * 500)};
        ALTER TABLE extra ADD COLUMN padding TEXT DEFAULT '{"x" * 10_000}'""",
    )
    assert path.stat().st_size < 2**20
    with pytest.raises(TooLargeError, match="once unpacked"):
        parse_upload(path, max_body_mb=1)
