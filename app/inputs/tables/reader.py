"""Reading of one table from a file or an upload in any supported format."""

import gzip
import io
import lzma
import sys
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import IO, cast

from masksdm.app.config import Limits
from masksdm.app.inputs.tables import archive, delimited, geojson, geopackage, parquet
from masksdm.app.inputs.tables.sheet import NumberedRows, ReadContext, Sheet, limit_rows
from masksdm.app.inputs.tables.table import GBIF_ID, Table, has_gbif_id
from masksdm.common import MaskSDMError, format_name_list, normalize_variable_name

# Each module defines `matches_signature(header_bytes) -> bool`, which receives the file's first 64
# bytes, and `read_tables(stream, context: ReadContext) -> Iterable[Sheet]`. The first match reads
# the file. File extensions are ignored, because GBIF's .csv holds tabs and an upload has no name.
TABLE_READERS = archive, parquet, geopackage, geojson, delimited

GZIP_SIGNATURE = b"\x1f\x8b"
# The formats that can expand to many times their size.
COMPRESSED_SIGNATURES = GZIP_SIGNATURE, archive.SIGNATURE, parquet.SIGNATURE, geopackage.SIGNATURE
UNSUPPORTED_FORMAT_MESSAGES = {
    b"\xd0\xcf\x11\xe0": "is in Excel's xls format, or has a password. Save it as xlsx.",
    b"\0\0\x27\x0a": archive.SHAPEFILE_MESSAGE,
}
# Any read from a compressed stream can raise these, and nothing else does.
DECOMPRESSION_ERRORS = EOFError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error


def read_table(
    path: Path,
    expected_columns: Collection[str],
    *,
    expected_columns_only: bool = False,
    deprioritised_sheet_name: str | None = None,
) -> Table:
    """Read the table in the file at `path`.

    Args:
        expected_columns: Normalised column names. The line with the most of them is the header,
            and the sheet, layer or archive member with the most of them is the table.
        expected_columns_only: Whether to drop the other columns of a GBIF download, which has up
            to 250. It does not affect other tables.
        deprioritised_sheet_name: The name of a table that serves another purpose, and therefore
            loses a tie.

    Raises:
        MaskSDMError: If the file is damaged, or does not hold exactly one best-matching table.
    """
    context = ReadContext(path.name, {*expected_columns}, path=path)
    with path.open("rb") as stream, context.translate_errors(*DECOMPRESSION_ERRORS):
        sheet = _select_sheet(_read_sheets(stream, context), context, deprioritised_sheet_name)
        if expected_columns_only and has_gbif_id(sheet.header):
            sheet = _select_columns(sheet, {*expected_columns, GBIF_ID})
        return create_table(sheet)


def parse_table(
    data: bytes, name: str, expected_columns: Collection[str], limits: Limits | None = None
) -> Table:
    """Read the table in `data` as `read_table` does. Untrusted data must come with `limits`."""
    context = ReadContext(name, {*expected_columns}, limits)
    with context.translate_errors(*DECOMPRESSION_ERRORS):
        return create_table(_select_sheet(_read_sheets(io.BytesIO(data), context), context), limits)


def create_table(sheet: Sheet, limits: Limits | None = None, *, keep_empty: bool = False) -> Table:
    """Read the rows of `sheet`, without blank ones unless `keep_empty` is set.

    Raises:
        TooLargeError: If the rows exceed `limits`.
        MaskSDMError: If there is no row, or a row's length differs from the header's.
    """
    header, rows, line_numbers = sheet.header, [], []
    for line_number, row in limit_rows(sheet.rows, limits, keep_empty=keep_empty):
        rows.append(row)
        line_numbers.append(line_number)
    if not rows:
        raise MaskSDMError(sheet.error_message or f"{sheet.name} has a header but no rows.")
    # Spreadsheets append columns that have neither a name nor a value.
    while not header[-1].strip() and not any("".join(row[len(header) - 1 :]) for row in rows):
        header.pop()
    for line_number, row in zip(line_numbers, rows, strict=True):
        if len(row) != len(header):
            _validate_row_length(sheet, line_number, row)
            del row[len(header) :]
    return Table(sheet.name, header, rows, line_numbers, sheet.row_noun, sheet.is_in_degrees)


def _read_sheets(stream: IO[bytes], context: ReadContext) -> list[Sheet]:
    if _peek_header(stream).startswith(GZIP_SIGNATURE):
        stream, context = cast(IO[bytes], gzip.open(stream)), replace(context, path=None)  # noqa: SIM115
        if context.limits:
            data = stream.read(int(context.limits.max_body_mb * 2**20) + 2**10)
            context.check_unpacked_size(len(data))
            stream = io.BytesIO(data)
    header_bytes = _peek_header(stream)
    if message := UNSUPPORTED_FORMAT_MESSAGES.get(header_bytes[:4]):
        raise MaskSDMError(f"{context.name} {message}")
    reader = next(reader for reader in TABLE_READERS if reader.matches_signature(header_bytes))
    return [*reader.read_tables(stream, context)]


def _peek_header(stream: IO[bytes]) -> bytes:
    header_bytes = stream.read(64)
    stream.seek(0)
    return header_bytes


def _select_sheet(
    sheets: list[Sheet], context: ReadContext, deprioritised_name: str | None = None
) -> Sheet:
    ranks = [
        (context.count_expected_columns(sheet.header), sheet.name != deprioritised_name)
        for sheet in sheets
    ]
    best_rank = max(ranks, default=None)
    best_sheets = [sheet for sheet, rank in zip(sheets, ranks, strict=True) if rank == best_rank]
    if len(best_sheets) > 1:
        raise MaskSDMError(
            f"{context.name} holds several tables that match the expected columns equally well: "
            f"{format_name_list(sheet.name for sheet in best_sheets)}. Save the intended one as a "
            "separate file."
        )
    if not best_sheets or not "".join(best_sheets[0].header).strip():
        raise MaskSDMError(f"{context.name} holds no table: it is empty, or in another format.")
    return best_sheets[0]


def _select_columns(sheet: Sheet, names: Collection[str]) -> Sheet:
    indices = [
        index for index, name in enumerate(sheet.header) if normalize_variable_name(name) in names
    ]

    def iterate_rows() -> NumberedRows:
        for line_number, row in sheet.rows:
            if any(row):
                _validate_row_length(sheet, line_number, row)
                # Species names, years and record types repeat, so interning saves memory.
                yield line_number, [sys.intern(row[index]) for index in indices]

    return replace(sheet, header=[sheet.header[index] for index in indices], rows=iterate_rows())


def _validate_row_length(sheet: Sheet, line_number: int, row: list[str]) -> None:
    """Reject a row that is shorter or longer than the header, since its cells may be shifted."""
    if len(row) < (column_count := len(sheet.header)) or "".join(row[column_count:]).strip():
        raise MaskSDMError(
            f"{sheet.name}, {sheet.row_noun} {line_number} has {len(row)} cell(s), but the header "
            f"has {column_count}. Give every row a cell for each column, quote text that contains "
            "the delimiter, and remove notes below the table. In R, write with row.names = FALSE."
        )
