"""95% intervals of skill metrics, for plots that are correlated within spatial blocks.

A block bootstrap gives a metric's variance, and so its effective sample size. The interval is
Wilson's for that size. Unlike a percentile interval, it has a width when every plot is correct.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from masksdm.model.statistics.metrics import sort_scores_by_weight

Interval = tuple[float, float]
Z_SCORE, UPPER_QUANTILE = 1.959964, 0.975
# An AUC of 0.5 from n presences has the variance of a proportion from 3n plots, and an AUC near 1
# that of one from about 2n.
AUC_SIZE_FACTOR = 2


class _ResampledMean(NamedTuple):
    value: float
    deviations: NDArray[np.float64]  # Each replicate's difference from `value`, or NaN.
    plot_count: float  # The number of equally weighted plots that would be as informative.
    block_count: float  # Likewise for blocks.


class BlockBootstrap(NamedTuple):
    """Replicates of a set of plots. The arguments of its methods have shape (plot_count,).

    Attributes:
        block_indices: Each plot's block, numbered from 0, shape (plot_count,).
        block_counts: How often each replicate draws each block, shape (replicate_count,
            block_count).
    """

    block_indices: NDArray[np.intp]
    block_counts: NDArray[np.float64]

    def compute_auc_interval(
        self,
        scores: NDArray[np.float32],
        is_present: NDArray[np.bool_],
        absence_weights: NDArray[np.float64],
    ) -> Interval:
        """Return the interval of the AUC.

        To first order, a replicate changes the AUC by the changes in the mean rank of the presences
        among the absences, and of the absences among the presences. So no replicate is sorted.
        """
        presence_scores, absence_ranks = scores[is_present], np.zeros(is_present.sum())
        for weight, absence_scores in sort_scores_by_weight(scores, ~is_present, absence_weights):
            absence_ranks += weight * _count_lower(absence_scores, presence_scores)
        weights = absence_weights[~is_present]
        presences = self._resample_mean(is_present, absence_ranks / weights.sum())
        presence_ranks = _count_lower(np.sort(presence_scores), scores[~is_present])
        absences = self._resample_mean(
            ~is_present, 1 - presence_ranks / len(presence_scores), weights
        )
        return _compute_wilson_interval(
            _ResampledMean(
                presences.value,
                presences.deviations + absences.deviations,
                min(presences.plot_count, absences.plot_count),
                min(presences.block_count, absences.block_count),
            ),
            AUC_SIZE_FACTOR,
        )

    def compute_threshold_skill_intervals(
        self,
        is_predicted: NDArray[np.bool_],
        is_present: NDArray[np.bool_],
        absence_weights: NDArray[np.float64],
    ) -> tuple[Interval, Interval, Interval]:
        """Return the intervals of sensitivity, specificity and TSS, at a fixed threshold."""
        rates = (
            self._resample_mean(is_present, is_predicted[is_present]),
            self._resample_mean(
                ~is_present, ~is_predicted[~is_present], absence_weights[~is_present]
            ),
        )
        intervals = [*map(_compute_wilson_interval, rates)]
        # The two rates' margins on each side add like correlated standard errors.
        first, second = np.nan_to_num([rate.deviations for rate in rates])
        correlation = first @ second / max(np.sqrt((first @ first) * (second @ second)), 1e-12)
        margins = np.abs(np.array(intervals) - [[rate.value] for rate in rates])
        squares = (margins**2).sum(axis=0) + 2 * correlation * margins.prod(axis=0)
        below, above = np.sqrt(squares.clip(0)).tolist()
        tss = rates[0].value + rates[1].value - 1
        return intervals[0], intervals[1], (tss - below, tss + above)

    def _resample_mean(
        self,
        row_mask: NDArray[np.bool_],
        values: NDArray[np.float64] | NDArray[np.bool_],
        weights: NDArray[np.float64] | None = None,
    ) -> _ResampledMean:
        """Resample the mean of `values`, which like `weights` belong to the rows in `row_mask`."""
        weights = np.ones(len(values)) if weights is None else weights
        blocks, block_count = self.block_indices[row_mask], self.block_counts.shape[1]
        sums, totals = (np.bincount(blocks, w, block_count) for w in (weights * values, weights))
        value = float(sums.sum() / totals.sum())
        with np.errstate(invalid="ignore"):  # A replicate may draw none of the rows.
            deviations = (self.block_counts @ sums) / (self.block_counts @ totals) - value
        plot_count = float(totals.sum() ** 2 / (weights @ weights))
        equal_block_count = float(totals.sum() ** 2 / (totals @ totals))
        return _ResampledMean(value, deviations, plot_count, equal_block_count)


def _count_lower(
    sorted_scores: NDArray[np.float32], scores: NDArray[np.float32]
) -> NDArray[np.float64]:
    """Count the `sorted_scores` below each of `scores`. A tie counts as a half."""
    return (sorted_scores.searchsorted(scores) + sorted_scores.searchsorted(scores, "right")) / 2


def _compute_wilson_interval(mean: _ResampledMean, size_factor: float = 1) -> Interval:
    """Return the interval of a mean in [0, 1], whose size is at most `size_factor` x its plots."""
    value, variance = min(max(mean.value, 0), 1), np.nanvar(mean.deviations)
    if variance < 1e-12:  # The replicates say nothing, so each block counts as one plot.
        size = size_factor * min(mean.block_count, mean.plot_count)
    else:
        # A variance from few blocks is itself uncertain.
        degrees_of_freedom = np.maximum([mean.plot_count - 1, mean.block_count - 1], 1)
        plot_quantile, block_quantile = stdtrit(degrees_of_freedom, UPPER_QUANTILE)
        size = min(value * (1 - value) / variance, size_factor * mean.plot_count)
        size = max(size * min(plot_quantile / block_quantile, 1) ** 2, min(size, mean.block_count))
    ratio = Z_SCORE**2 / size
    centre, margin = value + ratio / 2, np.sqrt(ratio * value * (1 - value) + ratio**2 / 4)
    low, high = (centre - margin) / (1 + ratio), (centre + margin) / (1 + ratio)
    return float(np.clip(low, 0, value)), float(np.clip(high, value, 1))
