"""Zip archives: of delimited text files, such as GBIF's, or an Excel workbook (xlsx)."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import PurePosixPath
from typing import IO

from masksdm.app.inputs.tables import delimited
from masksdm.app.inputs.tables.sheet import (
    HEADER_LINES,
    NumberedRows,
    ReadContext,
    Sheet,
    format_cell,
)
from masksdm.common import MaskSDMError

SIGNATURE = b"PK\x03\x04"
SHAPEFILE_MESSAGE = "is a shapefile. In a GIS, export it as a GeoPackage."
TEXT_SUFFIXES = ".csv", ".tsv", ".txt", ".tab"
# zipfile raises `RuntimeError` for a password or an unknown codec, and the others for bad offsets.
ZIP_ERRORS = OSError, RuntimeError, ValueError
# openpyxl has no error class for invalid XML, and raises whichever built-in error it causes.
OPENPYXL_ERRORS = *ZIP_ERRORS, AttributeError, LookupError, OverflowError, SyntaxError, TypeError


def matches_signature(header_bytes: bytes) -> bool:
    """Return whether the file is a zip archive."""
    return header_bytes.startswith(SIGNATURE)


def read_tables(stream: IO[bytes], context: ReadContext) -> Iterator[Sheet]:
    """Yield each visible worksheet of a workbook, or each text file of another archive."""
    with context.translate_errors(*ZIP_ERRORS):
        archive = zipfile.ZipFile(stream)
    context.check_unpacked_size(sum(member.file_size for member in archive.infolist()))
    if "xl/workbook.xml" in archive.namelist():
        yield from _read_workbook(stream, context)
        return
    paths = {name: PurePosixPath(name) for name in archive.namelist()}
    if any(path.suffix.lower() == ".shp" for path in paths.values()):
        raise MaskSDMError(f"{context.name} {SHAPEFILE_MESSAGE}")
    # A Darwin Core archive repeats the records of occurrence.txt, uncleaned, in verbatim.txt.
    core_paths = {name: path for name, path in paths.items() if path.name == "occurrence.txt"}
    for name, path in (core_paths or paths).items():
        if path.suffix.lower() in TEXT_SUFFIXES and not path.name.startswith("."):
            with context.translate_errors(*ZIP_ERRORS):
                member = archive.open(name)
            yield from delimited.read_tables(
                member, replace(context, name=f"{context.name} ({name})")
            )


def _read_workbook(stream: IO[bytes], context: ReadContext) -> Iterator[Sheet]:
    import openpyxl

    # openpyxl warns about every style that it does not support.
    with context.translate_errors(*OPENPYXL_ERRORS), warnings.catch_warnings(action="ignore"):
        workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)
    for worksheet in workbook.worksheets:
        worksheet.reset_dimensions()  # Some programs store incorrect dimensions.
        raw_rows = context.iterate_with_translated_errors(
            ([(cell.value, cell.number_format) for cell in row] for row in worksheet.iter_rows()),
            *OPENPYXL_ERRORS,
        )
        rows = enumerate(([_format_excel_cell(*cell) for cell in row] for row in raw_rows), 1)
        if worksheet.sheet_state == "visible" and (leading_rows := [*islice(rows, HEADER_LINES)]):
            row_number, header = leading_rows[
                context.find_header_index([row for _, row in leading_rows])
            ]
            data_rows = _pad_rows(chain(leading_rows[row_number:], rows), len(header))
            yield Sheet(f"{context.name} ({worksheet.title})", header, data_rows)


def _format_excel_cell(value: object, number_format: str) -> str:
    """Return a cell as text. The number format 000 displays 7 as the id 007."""
    is_zero_padded = isinstance(value, int) and re.fullmatch("00+", number_format)
    return str(value).zfill(len(number_format)) if is_zero_padded else format_cell(value)


def _pad_rows(rows: NumberedRows, column_count: int) -> NumberedRows:
    return ((number, row + [""] * (column_count - len(row))) for number, row in rows)
