"""What all format readers share: their input `ReadContext` and their output `Sheet`."""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from masksdm.app.config import SPLIT_REQUEST_REMEDY, Limits
from masksdm.common import MaskSDMError, normalize_variable_name

# The number of lines that are searched for the header, which may be below a title.
HEADER_LINES = 50

NumberedRows = Iterator[tuple[int, list[str]]]


@dataclass(frozen=True)
class Sheet:
    """A table whose header is known, and whose rows have not been read yet.

    Attributes:
        rows: The cells of each row as text, with the row's number in the file.
        row_noun: The term for a row in error messages, such as "line" or "point".
        is_in_degrees: Whether the coordinates were converted from a CRS that the file declares.
        error_message: Why the sheet is unusable. It is raised only if this sheet is selected.
    """

    name: str
    header: list[str]
    rows: NumberedRows
    row_noun: str = "row"
    is_in_degrees: bool = False
    error_message: str | None = None


@dataclass(frozen=True)
class ReadContext:
    """The parameters of reading one file.

    Attributes:
        name: The file's name in error messages.
        expected_columns: The normalised column names that identify the header.
        limits: The size limits of an upload, or None for trusted input.
        path: The file's path, or None if the stream is an upload or was decompressed.
    """

    name: str
    expected_columns: Collection[str]
    limits: Limits | None = None
    path: Path | None = None

    def check_unpacked_size(self, byte_count: int) -> None:
        """Raise `TooLargeError` if `byte_count` exceeds the limit on a request's body."""
        if self.limits:
            self.limits.check(
                "max_body_mb",
                byte_count / 2**20,
                f"That is the size once unpacked. {SPLIT_REQUEST_REMEDY}",
            )

    def count_expected_columns(self, header: Iterable[str]) -> int:
        """Return the number of distinct expected columns in `header`."""
        names = {normalize_variable_name(cell[:200]) for cell in header}
        return len(names.intersection(self.expected_columns))

    def find_header_index(self, candidates: Sequence[Sequence[str]]) -> int:
        """Return the index of the first candidate with the most expected columns.

        If no candidate has an expected column, the first one that is not blank is selected.
        """
        ranks = [
            (self.count_expected_columns(row), bool("".join(row).strip())) for row in candidates
        ]
        return ranks.index(max(ranks))

    @contextmanager
    def translate_errors(self, *error_types: type[Exception]) -> Iterator[None]:
        """Report `error_types` as a damaged file.

        Enclose only library calls, so that a defect in MaskSDM is not reported as bad input.
        """
        try:
            yield
        except error_types as error:
            # A path in the error of an upload is that of a temporary file on the server.
            detail = type(error).__name__ if self.limits and os.sep in str(error) else str(error)
            raise MaskSDMError(
                f"{self.name} can't be read: it is damaged or truncated ({detail[:200]}). "
                "Save or download it again."
            ) from error

    def iterate_with_translated_errors(
        self, iterable: Iterable[Any], *error_types: type[Exception]
    ) -> Iterator[Any]:
        """Yield from a library's lazy `iterable`, with `translate_errors` applied to it alone."""
        with self.translate_errors(*error_types):
            yield from iterable


def format_cell(value: object) -> str:
    """Return `value` as CSV text. A whole number has no `.0`, so that ids match between files."""
    if value is None:
        return ""
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def limit_rows(
    rows: NumberedRows, limits: Limits | None, *, keep_empty: bool = False
) -> NumberedRows:
    """Yield `rows` while their count and size are within `limits`.

    Blank rows are skipped unless `keep_empty` is set, but count towards the size.
    """
    row_count = byte_count = 0
    for number, row in rows:
        text = "".join(row)
        if keep_empty or text.strip():
            row_count += 1
            yield number, row
        if limits:
            byte_count += max(1, len(text), len(row))
            limits.check("max_points", row_count, SPLIT_REQUEST_REMEDY)
            limits.check(
                "max_body_mb",
                byte_count / 2**20,
                f"That is the size as CSV. {SPLIT_REQUEST_REMEDY}",
            )
