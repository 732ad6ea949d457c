"""Reading surveyed plots. A species that is not listed for a plot is absent from it."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from masksdm.app.inference.features import FeatureSource, sample_point_features
from masksdm.app.inputs.points import Points, detect_swapped_coordinates
from masksdm.app.progress import MessageCallback
from masksdm.app.surveys.joining import read_plot_table
from masksdm.app.surveys.labels import read_fold_indices, read_split_labels
from masksdm.app.surveys.occurrences import read_occurrences
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.surveys.variables import read_variables
from masksdm.common import (
    MaskSDMError,
    Variable,
    format_name_list,
    split_names,
)
from masksdm.model.checkpoint import Species
from masksdm.model.dataset import SurveyDataset
from masksdm.rasters.stack import Stack

DEFAULT_MIN_PRESENCES = 20


@dataclass(frozen=True, kw_only=True)
class Observations:
    """An unsplit dataset of the usable plots.

    Attributes:
        variables: The variables in the columns of `values`.
        species: The species in the columns of `presences`.
        points: The coordinates and covariate values of the plots.
        values: Raw values with NaN for missing values, shape (plot_count, column_count).
        presences: Observed presences, shape (plot_count, species_count).
        is_background: Whether each plot is a background point. Background points come last.
        background: A description of the background points, or None for surveyed absences.
        user_split_labels: The split labels that were read from `--split-column`, or None.
        user_fold_indices: The fold indices that were read from `--fold-column`, or None.
        region_names: The regions that were read from `--region-column`, or None.
    """

    variables: list[Variable]
    species: list[Species]
    points: Points
    values: NDArray[np.float32]
    presences: NDArray[np.bool_]
    is_background: NDArray[np.bool_]
    background: str | None = None
    user_split_labels: NDArray[np.uint8] | None = None
    user_fold_indices: NDArray[np.intp] | None = None
    region_names: NDArray[np.str_] | None = None

    def select_rows(self, rows: NDArray[np.intp]) -> "Observations":
        """Return the plots at the indices `rows`."""

        def select(array: NDArray[Any] | None) -> NDArray[Any] | None:
            return None if array is None else array[rows]

        return replace(
            self,
            points=self.points.select_rows(rows),
            values=self.values[rows],
            presences=self.presences[rows],
            is_background=self.is_background[rows],
            user_split_labels=select(self.user_split_labels),
            user_fold_indices=select(self.user_fold_indices),
            region_names=select(self.region_names),
        )

    def select_species(self, species_mask: NDArray[np.bool_]) -> "Observations":
        """Return the same plots with the species for which `species_mask` is true."""
        species = list(compress(self.species, species_mask))
        return replace(self, species=species, presences=self.presences[:, species_mask])

    def to_dataset(self, split_labels: NDArray[np.uint8]) -> SurveyDataset:
        """Return the plots as arrays, with NaN for coordinates that are not valid."""
        points = self.points
        return SurveyDataset(
            values=self.values,
            presences=self.presences,
            split_labels=split_labels,
            coordinates=np.where(points.is_valid, [points.lon, points.lat], np.nan).T,
            is_background=self.is_background,
        )


def read_plots(
    path: Path, options: SurveyOptions, feature_source: FeatureSource, on_message: MessageCallback
) -> Observations:
    """Read the plot table at `path`, join `options.occurrences` to it, and sample its variables."""
    table = read_plot_table(path, split_names(options.id_column), options.plot_columns)
    variables, _, points = read_variables(options, table, feature_source)
    values, reasons = sample_point_features(
        points, variables, feature_source, required_names=[variable.name for variable in variables]
    )
    occurrences = read_occurrences(options, table, on_message)
    is_usable = filter_usable_plots("Plots", reasons, points, feature_source.stack, on_message)
    species, presences = occurrences.build_presence_matrix(
        is_usable, options.min_presences or DEFAULT_MIN_PRESENCES, on_message
    )
    rows, split_column, fold_column = (
        np.flatnonzero(is_usable),
        options.split_column,
        options.fold_column,
    )
    return Observations(
        variables=variables,
        species=species,
        points=points.select_rows(rows),
        values=values[is_usable],
        presences=presences,
        is_background=np.zeros(len(presences), dtype=bool),
        user_split_labels=read_split_labels(table, split_column, rows) if split_column else None,
        user_fold_indices=read_fold_indices(table, fold_column, rows) if fold_column else None,
    )


def filter_usable_plots(
    label: str,
    reasons: NDArray[np.str_],
    points: Points,
    stack: Stack | None,
    on_message: MessageCallback,
) -> NDArray[np.bool_]:
    """Return the mask of usable rows, and report the number of dropped rows for each reason.

    Args:
        label: The name of the rows in messages, such as "Plots".
        reasons: Why each row is unusable, or "" for a usable row, shape (row_count,).
        points: The coordinates of the rows.
        stack: The stack that the rows were sampled from.
        on_message: Receives the counts.

    Raises:
        MaskSDMError: If no row is usable, or most are unusable and the coordinates appear swapped.
    """
    is_usable: NDArray[np.bool_] = reasons == ""
    on_message(f"{label}: {len(is_usable):,} read, {is_usable.sum():,} used.")
    reason_counts = Counter(reasons[~is_usable].tolist())
    for reason, count in reason_counts.most_common():
        on_message(f"  Dropped {count:,}: {reason}.")
    for warning in detect_swapped_coordinates(points, stack):
        if is_usable.mean() < 0.5:
            raise MaskSDMError(f"{label}: {warning} Swap the names of their columns.")
    if not is_usable.any():
        remedy = stack and (
            f" The stack '{stack.name}' covers {stack.grid.bbox}. Check the coordinates and --crs."
        )
        raise MaskSDMError(
            f"{label}: none can be used ({format_name_list(reason_counts)}).{remedy or ''}"
        )
    return is_usable
