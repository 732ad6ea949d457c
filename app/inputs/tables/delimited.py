"""Delimited text, as Excel, R and GBIF write it."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

from masksdm.app.inputs.tables.sheet import HEADER_LINES, NumberedRows, ReadContext, Sheet
from masksdm.app.inputs.tables.table import has_gbif_id
from masksdm.common import MaskSDMError

DELIMITERS = ",;\t|"
MAX_COLUMN_COUNT = 100_000
# The header of R's write.table: quoted names, separated by spaces.
SPACE_DELIMITED_HEADER = re.compile(r'"[^"]*"( "[^"]*")+\s*')
# A cell may hold a large geometry as WKT.
csv.field_size_limit(2**27)


def matches_signature(header_bytes: bytes) -> bool:
    """Return True, because text has no signature. This reader must be registered last."""
    return True


def read_tables(stream: IO[bytes], context: ReadContext) -> list[Sheet]:
    """Return the single table of a UTF-8 text file, detecting its header and delimiter."""
    name, lines = context.name, _iterate_lines(stream, context)
    leading_lines = [*islice(lines, HEADER_LINES)] or [""]
    header_index, delimiter = _detect_header(leading_lines, context)
    header_line, first_data_line, *_ = *leading_lines[header_index:], ""
    lines = chain(leading_lines[header_index:], lines)
    if delimiter == "\t" and '"' not in header_line and has_gbif_id(header_line.split("\t")):
        # GBIF quotes no field, and its free text has quotation marks that are never closed.
        gbif_rows = enumerate((line.rstrip("\r\n").split("\t") for line in lines), header_index + 1)
        return [Sheet(name, next(gbif_rows)[1], gbif_rows, "line")]
    if delimiter == " ":  # write.table escapes a quotation mark with a backslash.
        lines = (line.replace('\\"', '""') for line in lines)
    rows = _parse_rows(lines, name, delimiter, header_index)
    _, header = next(rows, (0, []))
    # write.table starts each row with a quoted row name, which has no header cell. With commas as
    # delimiters, only the row name "1" distinguishes that from a row with a decimal comma.
    row_name_prefix = '"1",' if delimiter == "," else '"'
    may_have_row_names = header_line.startswith('"') and first_data_line.startswith(row_name_prefix)
    if may_have_row_names and (first_row := next(rows, None)):
        line_number, cells = first_row
        has_row_names = len(cells) == len(header) + 1
        if has_row_names and not cells[-1] and cells[0] != "1":
            raise MaskSDMError(
                f"{name}, line {line_number} has one cell more than the header: a row name at its "
                "start, or an empty cell at its end. Remove it. In R, write with row.names = FALSE."
            )
        header, rows = [""] * has_row_names + header, chain([first_row], rows)
    return [Sheet(name, header, rows, "line")]


def _detect_header(lines: list[str], context: ReadContext) -> tuple[int, str]:
    """Return the header's index in `lines`, and its delimiter."""
    candidates = [
        (index, delimiter)
        for index, line in enumerate(lines)
        # A delimiter that occurs in the line wins a tie.
        for delimiter in sorted(
            " " if SPACE_DELIMITED_HEADER.fullmatch(line) else DELIMITERS,
            key=lambda character: character not in line,
        )
    ]
    headers = [lines[index].split(delimiter, MAX_COLUMN_COUNT) for index, delimiter in candidates]
    # Spaces between unquoted names are the last resort, because any title contains spaces.
    if not any(map(context.count_expected_columns, headers)):
        candidates.append((0, " "))
        headers.append(lines[0].split(" ", MAX_COLUMN_COUNT))
    return candidates[context.find_header_index(headers)]


def _iterate_lines(stream: IO[bytes], context: ReadContext) -> Iterator[str]:
    try:
        with context.translate_errors(OSError):  # The bzip2 codec of a zip archive raises it.
            yield from io.TextIOWrapper(stream, encoding="utf-8-sig", newline="")
    except UnicodeDecodeError as error:
        raise MaskSDMError(
            f"{context.name} is not text in UTF-8. Save it as CSV in that encoding (in Excel: "
            "CSV UTF-8), or as xlsx."
        ) from error


def _parse_rows(lines: Iterator[str], name: str, delimiter: str, line_offset: int) -> NumberedRows:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ", strict=True)
    line_number = line_offset
    try:
        for row in reader:
            yield (line_number := line_offset + reader.line_num), row
    except csv.Error as error:
        raise MaskSDMError(
            f"{name} can't be read after line {line_number} ({error}). "
            "Check for a quotation mark that is never closed."
        ) from error
