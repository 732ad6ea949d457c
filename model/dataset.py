"""Plots as arrays. For presence-only records, a plot is a record site or a background point."""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

SPLIT_NAMES = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
# In cross-validation, a plot of the fold k has the label FIRST_FOLD + k. It trains the networks of
# the other folds, and its out-of-fold score serves both for validation and for testing.
FIRST_FOLD = 3

# The fraction of the total absence weight that background points receive. The sites of other
# species receive the rest, which cancels sampling bias (Zbinden et al., 2024).
BACKGROUND_FRACTION = 0.2
# Fewer sites say little about sampling bias, and receive proportionally less weight.
MIN_TARGET_GROUP_SITES = 100


@dataclass(frozen=True)
class SurveyDataset:
    """The variable values and species presences of a set of plots.

    Attributes:
        values: Raw values with NaN for missing values, shape (plot_count, column_count).
        presences: Observed presences, shape (plot_count, species_count).
        split_labels: `TRAIN`, `VALIDATION`, `TEST` or a fold's label, shape (plot_count,).
        coordinates: Longitude and latitude, or NaN, shape (plot_count, 2).
        is_background: Whether each plot is a background point, shape (plot_count,).
    """

    values: NDArray[np.float32]
    presences: NDArray[np.bool_]
    split_labels: NDArray[np.uint8]
    coordinates: NDArray[np.float64]
    is_background: NDArray[np.bool_]

    @property
    def has_both_classes(self) -> NDArray[np.bool_]:
        """Whether each species has both a presence and an absence, shape (species_count,)."""
        presence_counts: NDArray[np.int64] = self.presences.sum(axis=0)
        return (presence_counts > 0) & (presence_counts < len(self.presences))

    def select_split(self, split_label: int) -> "SurveyDataset":
        """Return a copy of the plots that serve as `TRAIN`, `VALIDATION` or `TEST`."""
        return self.select_rows(is_in_split(self.split_labels, split_label))

    def group_rows_by_fold(self) -> dict[int | None, NDArray[np.intp]]:
        """Return the row indices of each fold that has plots, and under None those of no fold."""
        fold_indices = np.maximum(self.split_labels.astype(int) - FIRST_FOLD, -1)
        return {
            None if index < 0 else index: np.flatnonzero(fold_indices == index)
            for index in np.unique(fold_indices).tolist()
        }

    def select_rows(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> "SurveyDataset":
        """Return a copy of the plots that the mask or index array `rows` selects."""
        return SurveyDataset(*(getattr(self, field.name)[rows] for field in fields(self)))


def is_in_split(split_labels: NDArray[np.uint8], split_label: int) -> NDArray[np.bool_]:
    """Return which plots serve as `TRAIN`, `VALIDATION` or `TEST`. A fold serves as all three."""
    is_selected: NDArray[np.bool_] = (split_labels == split_label) | (split_labels >= FIRST_FOLD)
    return is_selected


def has_target_group(site_presences: NDArray[np.bool_]) -> bool:
    """Return whether every species has enough sites of other species to show the sampling bias.

    That is half of the sites, and at least `MIN_TARGET_GROUP_SITES`. `site_presences` has shape
    (site_count, species_count), without background points.
    """
    max_count = site_presences.sum(axis=0).max()
    return bool(len(site_presences) - max_count >= max(max_count, MIN_TARGET_GROUP_SITES))


def compute_absence_weights(
    is_background: NDArray[np.bool_], background_fraction: float | None = None
) -> NDArray[np.float64]:
    """Return the weight of each plot when it counts as an absence, shape (plot_count,).

    The background points together receive `background_fraction` of the weight. By default that is
    `BACKGROUND_FRACTION`, or more if there are few sites. If all plots or no plots are background
    points, every weight is 1.
    """
    background_count = int(is_background.sum())
    site_count = len(is_background) - background_count
    if not (background_count and site_count):
        return np.ones(len(is_background))
    if background_fraction is None:
        background_fraction = 1 - (1 - BACKGROUND_FRACTION) * min(
            site_count / MIN_TARGET_GROUP_SITES, 1
        )
    return np.where(
        is_background,
        background_fraction / background_count,
        (1 - background_fraction) / site_count,
    )
