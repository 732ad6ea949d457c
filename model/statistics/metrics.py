"""Metrics that compare scores with observed presences and absences."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

BOYCE_WINDOW_COUNT = 101
BOYCE_WINDOW_FRACTION = 0.1  # The width of a window, as a fraction of the score range.


def sort_scores_by_weight(
    scores: NDArray[np.float32], row_mask: NDArray[np.bool_], weights: NDArray[np.float64]
) -> Iterator[tuple[float, NDArray[np.float32]]]:
    """Yield each distinct weight with the sorted scores of the rows in `row_mask` that have it.

    There are at most two distinct weights, and one sort for each is many times faster than a
    single argsort. All arguments have shape (plot_count,).
    """
    for weight in np.unique(weights):
        yield weight, np.sort(scores[row_mask & (weights == weight)])


def compute_auc(
    scores: NDArray[np.float32], is_present: NDArray[np.bool_], absence_weights: NDArray[np.float64]
) -> float:
    """Return the area under the ROC curve. All arguments have shape (plot_count,).

    The result is NaN unless there are both a presence and an absence with positive weight.
    """
    is_absent = ~is_present & (absence_weights > 0)
    if not (is_present.any() and is_absent.any()):
        return np.nan
    presence_scores = np.sort(scores[is_present])
    lower_absence_weight = 0.0
    for weight, absence_scores in sort_scores_by_weight(scores, is_absent, absence_weights):
        lower_counts = absence_scores.searchsorted(presence_scores, side="left")
        lower_or_tied_counts = absence_scores.searchsorted(presence_scores, side="right")
        lower_absence_weight += weight * (lower_counts + lower_or_tied_counts).mean() / 2
    return float(lower_absence_weight / absence_weights[is_absent].sum())


def compute_species_aucs(
    scores: NDArray[np.float32], presences: NDArray[np.bool_], absence_weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return each species' AUC. `scores` and `presences` have shape (plot_count, species_count)."""
    columns = zip(np.ascontiguousarray(scores.T), np.ascontiguousarray(presences.T), strict=True)
    return np.array([compute_auc(*species_columns, absence_weights) for species_columns in columns])


def compute_sensitivity_specificity(
    is_predicted: NDArray[np.bool_],
    is_present: NDArray[np.bool_],
    absence_weights: NDArray[np.float64],
) -> tuple[float, float]:
    """Return sensitivity and specificity, whose sum minus 1 is the true skill statistic (TSS)."""
    specificity = np.average(~is_predicted[~is_present], weights=absence_weights[~is_present])
    return float(is_predicted[is_present].mean()), float(specificity)


def compute_boyce_index(
    presence_scores: NDArray[np.float32], background_scores: NDArray[np.float32]
) -> float:
    """Return the continuous Boyce index (Hirzel et al., 2006).

    The index is the rank correlation between the score and the ratio of presences to background
    points, over moving score windows. It is NaN if that ratio is constant.
    """
    scores = np.append(presence_scores, background_scores).astype(float)
    width = BOYCE_WINDOW_FRACTION * np.ptp(scores)
    starts = np.linspace(scores.min(), scores.max() - width, BOYCE_WINDOW_COUNT)
    stops = np.linspace(scores.min() + width, scores.max(), BOYCE_WINDOW_COUNT)
    presence_counts, background_counts = (
        sorted_scores.searchsorted(stops, side="right") - sorted_scores.searchsorted(starts)
        for sorted_scores in map(np.sort, (presence_scores, background_scores))
    )
    ratios = presence_counts[background_counts > 0] / background_counts[background_counts > 0]
    # A run of equal ratios counts once.
    ratios = ratios[np.diff(ratios, append=np.inf) != 0]
    if len(ratios) < 2:
        return np.nan
    # Importing scipy.stats for this correlation would take longer than a hundred species' indices.
    ranks = np.sign(ratios[:, None] - ratios).sum(axis=1)
    return float(np.corrcoef(ranks, np.arange(len(ratios)))[0, 1])
