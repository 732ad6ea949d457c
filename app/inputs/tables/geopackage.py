"""GeoPackages.

GDAL decodes the geometries and the CRS, through pyogrio. The other columns come from SQLite
directly, because GDAL coerces each value to its column's declared type: it reads the text NA in a
REAL column as 0.

A database schema can hold code: a view or a generated column can run without end, and a virtual
table can open another file. An upload is therefore sanitised before it is read.
"""

import json
import re
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from operator import length_hint
from pathlib import Path
from typing import IO

import shapely

from masksdm.app.inputs.tables.sheet import ReadContext, Sheet, format_cell
from masksdm.app.inputs.tables.vector import create_geometry_sheet, validate_crs_definition
from masksdm.common import MaskSDMError
from masksdm.rasters.sources.source import parse_crs

SIGNATURE = b"SQLite format 3\0"
# The base classes of the errors that pyogrio raises for invalid data.
PYOGRIO_ERRORS = RuntimeError, ValueError
# GDAL parses the whole schema once per layer.
MAX_UPLOAD_LAYER_COUNT = 100
# Views, triggers, virtual tables and indexes. The rows without `sql` are implicit indexes.
_DELETE_ALL_BUT_TABLES = """
    PRAGMA writable_schema = ON;
    DELETE FROM sqlite_master WHERE sql NOT LIKE 'CREATE TABLE %';
    PRAGMA writable_schema = RESET;
"""
_SELECT_GENERATED_COLUMNS = """
    SELECT 1 FROM sqlite_master AS tables, pragma_table_xinfo(tables.name) WHERE hidden = 2
"""
_SELECT_LAYER_NAMES = """
    SELECT CAST(name AS TEXT) FROM sqlite_master WHERE type = 'table' AND rootpage > 0 AND name IN (
        SELECT table_name FROM gpkg_contents
        WHERE data_type IN ('features', 'attributes', 'aspatial')
    )
"""


def matches_signature(header_bytes: bytes) -> bool:
    """Return whether the file is an SQLite database."""
    return header_bytes.startswith(SIGNATURE)


def read_tables(stream: IO[bytes], context: ReadContext) -> list[Sheet]:
    """Return each feature table and attribute table. Views and raster tiles are ignored."""
    with tempfile.TemporaryDirectory() as directory:
        # A local file is opened by path, so that edits in its write-ahead log are included.
        path = context.path or Path(directory, "upload.gpkg")
        if not context.path:
            path.write_bytes(stream.read())
        uri = f"{path.resolve().as_uri()}?mode={'ro' if context.path else 'rw'}"
        with (
            context.translate_errors(sqlite3.Error, UnicodeDecodeError),
            closing(sqlite3.connect(uri, uri=True)) as database,
        ):
            if context.limits:
                _sanitize_upload(database, context.name)
            return [*_read_layers(database, path, context)]


def _sanitize_upload(database: sqlite3.Connection, name: str) -> None:
    database.executescript(_DELETE_ALL_BUT_TABLES)
    if (
        database.execute(_SELECT_GENERATED_COLUMNS).fetchone()
        or len(database.execute(_SELECT_LAYER_NAMES).fetchall()) > MAX_UPLOAD_LAYER_COUNT
    ):
        raise MaskSDMError(
            f"{name} has a generated column, or more than {MAX_UPLOAD_LAYER_COUNT} layers. "
            "Export the layer of points as a new GeoPackage."
        )
    for definition in database.execute("SELECT * FROM gpkg_spatial_ref_sys"):
        validate_crs_definition(definition, name)


def _read_layers(database: sqlite3.Connection, path: Path, context: ReadContext) -> Iterator[Sheet]:
    import pyogrio

    # The prefix selects the GPKG driver, so that no other driver probes the content.
    dataset_name = f"GPKG:{json.dumps(str(path), ensure_ascii=False)}"
    byte_count = 0
    for (layer_name,) in database.execute(_SELECT_LAYER_NAMES).fetchall():
        with context.translate_errors(*PYOGRIO_ERRORS):
            info = pyogrio.read_info(dataset_name, layer_name)
        fid_column = _quote_identifier(info["fid_column"] or "_rowid_")
        cursor = database.execute(f"SELECT {fid_column}, * FROM {_quote_identifier(layer_name)}")
        name = f"{context.name} ({layer_name})"
        header = [column[0] for column in cursor.description[1:]]
        fids, records = [], []
        for fid, *row in cursor:
            # A small file can expand without bound, for example through a column's default value.
            context.check_unpacked_size(
                byte_count := byte_count + len(row) + sum(map(length_hint, row))
            )
            fids.append(fid)
            records.append(dict(zip(header, row, strict=True)))
        if info["geometry_type"] is None:
            rows = ([*map(format_cell, record.values())] for record in records)
            yield Sheet(name, header, enumerate(rows, 1))
            continue
        with context.translate_errors(*PYOGRIO_ERRORS, shapely.errors.ShapelyError):
            _, gdal_fids, wkb, _ = pyogrio.raw.read(
                dataset_name, layer_name, columns=[], return_fids=True
            )
            geometry_by_fid = dict(zip(gdal_fids.tolist(), shapely.from_wkb(wkb), strict=True))
        for record in records:
            record.pop(info["geometry_name"], None)
        # GDAL returns a placeholder for the format's two undefined CRSs, to which --crs applies.
        has_crs = info["crs"] and not re.match(r'\w+\["Undefined', info["crs"])
        crs = parse_crs(info["crs"]) if has_crs else None
        yield create_geometry_sheet(name, None, [*map(geometry_by_fid.get, fids)], records, crs)


def _quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
