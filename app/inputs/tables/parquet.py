"""Parquet and GeoParquet."""

import json
from typing import IO

import pyarrow.parquet
import pyproj
import shapely
from rasterio.crs import CRS

from masksdm.app.inputs.tables.sheet import ReadContext, Sheet, format_cell, limit_rows
from masksdm.app.inputs.tables.vector import create_geometry_sheet, validate_crs_definition
from masksdm.common import MaskSDMError
from masksdm.rasters.grid import LON_LAT

SIGNATURE = b"PAR1"
# The conversion of invalid text and dates to Python objects raises the last two.
PYARROW_ERRORS = pyarrow.ArrowException, OSError, OverflowError, ValueError


def matches_signature(header_bytes: bytes) -> bool:
    """Return whether the file is Parquet."""
    return header_bytes.startswith(SIGNATURE)


def read_tables(stream: IO[bytes], context: ReadContext) -> list[Sheet]:
    """Return the file's single table. GeoParquet's geometry becomes longitude and latitude."""
    with context.translate_errors(*PYARROW_ERRORS):
        file = pyarrow.parquet.ParquetFile(stream)
        header, metadata = file.schema_arrow.names, file.metadata
        row_groups = map(metadata.row_group, range(metadata.num_row_groups))
        byte_count = sum(row_group.total_byte_size for row_group in row_groups)
    context.check_unpacked_size(max(byte_count, metadata.num_rows * metadata.num_columns))
    batches = context.iterate_with_translated_errors(
        ([column.to_pylist() for column in batch.columns] for batch in file.iter_batches(256)),
        *PYARROW_ERRORS,
    )
    rows = ([*map(format_cell, row)] for columns in batches for row in zip(*columns, strict=True))
    sheet = Sheet(context.name, header, enumerate(rows, 1))
    geo_metadata = (file.schema_arrow.metadata or {}).get(b"geo")
    return [_convert_geoparquet(sheet, geo_metadata, context) if geo_metadata else sheet]


def _convert_geoparquet(sheet: Sheet, geo_metadata: bytes, context: ReadContext) -> Sheet:
    with context.translate_errors(ValueError, RecursionError):
        metadata = json.loads(geo_metadata)
    match metadata:
        case {"primary_column": str(name), "columns": dict(columns)} if name in sheet.header:
            description = columns.get(name)
        case _:
            description = None
    if not isinstance(description, dict) or description.get("encoding") not in ("WKB", "point"):
        raise MaskSDMError(
            f"{sheet.name} has no geometry column with the encoding WKB or point. If it holds "
            "lines or polygons, export their centroids."
        )
    records = [
        dict(zip(sheet.header, row, strict=True))
        for _, row in limit_rows(sheet.rows, context.limits)
    ]
    cells = [record.pop(name) or None for record in records]
    # An absent CRS means degrees, and null means that the CRS is unknown.
    raw_crs = description.get("crs", LON_LAT.to_wkt())
    if context.limits:
        validate_crs_definition(raw_crs, sheet.name)
    # `Point` raises `TypeError` for an incomplete point, and the CRS parsers for other JSON types.
    with context.translate_errors(
        shapely.errors.ShapelyError, pyproj.exceptions.CRSError, TypeError, ValueError
    ):
        if description["encoding"] == "point":
            geometries = [
                cell and shapely.Point(*dict(json.loads(cell)).values()) for cell in cells
            ]
        else:
            geometries = list(shapely.from_wkb(cells))
        wkt = pyproj.CRS.from_json_dict(raw_crs).to_wkt() if isinstance(raw_crs, dict) else raw_crs
        crs = CRS.from_wkt(str(wkt)) if wkt else None
    return create_geometry_sheet(sheet.name, None, geometries, records, crs)
