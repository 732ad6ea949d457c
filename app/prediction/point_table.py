"""Point predictions as columns that are appended to the input table."""

from collections.abc import Iterator, Sequence
from typing import TextIO

from masksdm.app.inputs.tables.table import Table
from masksdm.app.inputs.tables.writer import write_table
from masksdm.app.prediction.points import PointPlan, PointResult
from masksdm.common import MaskSDMError, format_name_list


def get_result_columns(point_plan: PointPlan, input_columns: Sequence[str]) -> list[str]:
    """Return the names of the appended columns: the score columns, `missing` and `reason`.

    Raises:
        MaskSDMError: If one of them is already among `input_columns`.
    """
    bands, product_name = point_plan.plan.bands, point_plan.plan.product_name
    ranks = range(1, point_plan.top_count + 1)
    ranked_columns = [f"{prefix}_{rank}" for rank in ranks for prefix in ("species", product_name)]
    label_columns = [f"{bands.names[index]} name" for index in bands.labelled_band_indices]
    columns = [*(ranked_columns or bands.names), *label_columns, "missing", "reason"]
    if duplicates := sorted({*columns} & {*input_columns}):
        raise MaskSDMError(
            f"The points already have columns called {format_name_list(duplicates, limit=5)}, "
            "which the results would repeat. Rename or remove them."
        )
    return columns


def get_score_cells(point_plan: PointPlan, result: PointResult) -> Sequence[str | float | None]:
    """Return the values of `result` for the columns that precede `missing` and `reason`."""
    if point_plan.top_count:
        pairs = zip(result.band_names, result.scores, strict=True)
        return [cell for pair in pairs for cell in pair] or [None] * 2 * point_plan.top_count
    bands = point_plan.plan.bands
    codes = (result.scores[index] for index in bands.labelled_band_indices)
    return [*result.scores, *(None if code is None else bands.legend[int(code)] for code in codes)]


def write_result_csv(point_plan: PointPlan, table: Table, file: TextIO) -> int:
    """Write `table` with the results appended, and return the number of rows without scores."""
    unscored_count = 0

    def iterate_rows() -> Iterator[list[str]]:
        nonlocal unscored_count
        for row, result in zip(
            table.iterate_normalized_rows(), point_plan.iterate_results(), strict=True
        ):
            unscored_count += result.reason is not None
            cells = get_score_cells(point_plan, result)
            texts = [f"{cell:.7g}" if isinstance(cell, float) else cell or "" for cell in cells]
            yield [*row, *texts, " ".join(result.missing_variables), result.reason or ""]

    write_table(
        file, [*table.header, *get_result_columns(point_plan, table.header)], iterate_rows()
    )
    return unscored_count
