"""Conversion of suitability to presence: thresholds and probabilities, fitted on held-out plots."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from masksdm.model.statistics.metrics import sort_scores_by_weight

if TYPE_CHECKING:
    from torch import Tensor

THRESHOLD_RULES = ("max_tss", "p10", "min_presence", "max_f1")
# With fewer presences or fewer absences, neither a threshold nor a skill metric is computed.
MIN_PRESENCES = 5
# Below this AUC, a model is conventionally called poor (Swets, 1988).
POOR_AUC = 0.7
# The bootstrap chooses among this many quantiles of the presences' scores.
MAX_CANDIDATE_COUNT = 101
# Scores are clipped to this range, because 0 and 1 have no finite logit.
SCORE_RANGE = 1e-12, 1 - 1e-7
# Of the Gaussian prior on the calibration's slope and intercept.
PRIOR_STANDARD_DEVIATIONS = 0.5, 1.0
# The narrower prior of a smoothed threshold. On validation plots, it gave the same TSS, and ranges
# that varied far less between seeds.
THRESHOLD_PRIOR_STANDARD_DEVIATIONS = 0.5, 0.3


def find_assessable_species(
    presences: NDArray[np.bool_], absence_weights: NDArray[np.float64] | None = None
) -> NDArray[np.bool_]:
    """Return which species have `MIN_PRESENCES` presences and absences, shape (species_count,).

    `presences` has shape (plot_count, species_count). An absence of weight 0 does not count.
    """
    weighted = presences if absence_weights is None else presences[absence_weights > 0]
    counts = np.minimum(presences.sum(axis=0), len(weighted) - weighted.sum(axis=0))
    return np.asarray(counts >= MIN_PRESENCES)


def has_enough_of_both_classes(is_present: NDArray[np.bool_]) -> bool:
    """Return whether there are at least `MIN_PRESENCES` presences and as many absences."""
    return bool(find_assessable_species(is_present[:, None])[0])


def compute_thresholds(
    scores: NDArray[np.float32],
    is_present: NDArray[np.bool_],
    absence_weights: NDArray[np.float64],
    *,
    is_smoothed: bool = False,
) -> list[float]:
    """Return one threshold for each of `THRESHOLD_RULES`, or NaN if either class is too small.

    A score at or above a threshold counts as a presence. All arrays have shape (plot_count,).

    With few presences, the threshold with the highest TSS jumps from one presence's score to
    another's. With `is_smoothed`, it is instead the score at which a logistic regression finds a
    presence as likely as an absence of equal total weight, which is where the expected TSS peaks.
    """
    if not has_enough_of_both_classes(is_present):
        return [np.nan] * len(THRESHOLD_RULES)
    return _fit_thresholds(scores, is_present, absence_weights, is_smoothed=is_smoothed)


def _fit_thresholds(
    scores: NDArray[np.float32],
    is_present: NDArray[np.bool_],
    absence_weights: NDArray[np.float64],
    *,
    is_smoothed: bool,
) -> list[float]:
    presence_scores = np.sort(scores[is_present])
    # Only a presence's score can be optimal. Descending order resolves ties to the highest one.
    candidates = np.unique(presence_scores)[::-1]
    true_positives = len(presence_scores) - presence_scores.searchsorted(candidates)
    false_positives = np.zeros(len(candidates))
    for weight, absence_scores in sort_scores_by_weight(scores, ~is_present, absence_weights):
        false_positives += weight * (len(absence_scores) - absence_scores.searchsorted(candidates))
    tss = (
        true_positives / len(presence_scores) - false_positives / absence_weights[~is_present].sum()
    )
    f1 = 2 * true_positives / (true_positives + false_positives + len(presence_scores))
    p10 = float(np.percentile(presence_scores, 10))
    max_tss = candidates[tss.argmax()]
    if is_smoothed:
        scale = is_present.sum() / absence_weights[~is_present].sum()
        weights = np.where(is_present, 1, scale * absence_weights)
        slope, intercept = fit_logistic(
            scores, is_present, 0.5, weights, THRESHOLD_PRIOR_STANDARD_DEVIATIONS
        )
        # Without a positive slope, there is no such score.
        max_tss = (1 - np.tanh(intercept / slope / 2)) / 2 if slope else max_tss
    return [max_tss, p10, candidates[-1], candidates[f1.argmax()]]


def compute_threshold_intervals(
    scores: NDArray[np.float32],
    is_present: NDArray[np.bool_],
    absence_weights: NDArray[np.float64],
    block_indices: NDArray[np.intp],
    block_counts: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Return the 95% interval of each rule's threshold by a block bootstrap, shape (2, rule_count).

    Args:
        scores: Shape (plot_count,).
        is_present: Shape (plot_count,). It must have both classes.
        absence_weights: Shape (plot_count,).
        block_indices: Each plot's block, numbered from 0, shape (plot_count,).
        block_counts: How often each replicate draws each block, shape (replicate_count,
            block_count).
    """
    quantiles = np.linspace(0, 1, MAX_CANDIDATE_COUNT)
    candidates = np.unique(np.quantile(scores[is_present], quantiles, method="lower"))
    # Bin i + 1 holds the scores from candidate i up to the next one.
    bin_count, bins = len(candidates) + 1, candidates.searchsorted(scores, side="right")

    def count_at_or_above(weights: NDArray[np.float64]) -> NDArray[np.float64]:
        size = block_counts.shape[1] * bin_count
        counts = np.bincount(block_indices * bin_count + bins, weights, size)
        return (block_counts @ counts.reshape(-1, bin_count))[:, ::-1].cumsum(axis=1)

    positives = np.stack(
        [*map(count_at_or_above, (is_present.astype(float), absence_weights * ~is_present))]
    )
    positives = positives[:, (positives[:, :, -1] > 0).all(axis=0)]
    (true_positives, false_positives), totals = positives[:, :, :-1], positives[:, :, -1:]
    sensitivities = true_positives / totals[0]
    criteria = (
        sensitivities - false_positives / totals[1],
        sensitivities >= 0.9,
        sensitivities >= 1,
        true_positives / (true_positives + false_positives + totals[0]),
    )
    thresholds = [candidates[::-1][criterion.argmax(axis=1)] for criterion in criteria]
    return np.quantile(thresholds, [0.025, 0.975], axis=1)


def classify_out_of_fold(
    scores: NDArray[np.float32],
    is_present: NDArray[np.bool_],
    absence_weights: NDArray[np.float64],
    fold_rows: Iterable[NDArray[np.intp]],
    rule: str,
) -> NDArray[np.bool_]:
    """Return whether each plot reaches the threshold that `rule` fits on the other folds' plots.

    Skill at a threshold that was fitted on the same plots would be overestimated.

    Args:
        scores: Out-of-fold suitability, shape (plot_count,).
        is_present: Observed presence, shape (plot_count,). It must have both classes.
        absence_weights: Shape (plot_count,).
        fold_rows: The row indices of each fold: `SurveyDataset.group_rows_by_fold().values()`.
        rule: One of `THRESHOLD_RULES`.
    """
    is_predicted = np.zeros(len(scores), dtype=bool)
    for rows in fold_rows:
        others = np.delete(np.arange(len(scores)), rows)
        if is_present[others].all() or not is_present[others].any():
            others = np.arange(len(scores))
        thresholds = _fit_thresholds(
            scores[others], is_present[others], absence_weights[others], is_smoothed=True
        )
        is_predicted[rows] = scores[rows] >= thresholds[THRESHOLD_RULES.index(rule)]
    return is_predicted


def fit_logistic(
    scores: NDArray[np.float32],
    is_present: NDArray[np.bool_],
    prevalence: float,
    weights: NDArray[np.float64] | float = 1,
    prior_standard_deviations: tuple[float, float] = PRIOR_STANDARD_DEVIATIONS,
) -> NDArray[np.float64]:
    """Return the slope and intercept from a score's logit to a probability's (Platt, 1999).

    Training weights presences as much as absences, so in theory the slope is 1 and the intercept
    is the logit of `prevalence`, the fraction of training plots with the species. Those values are
    the prior's mean, which dominates the fit for a species with few validation presences.
    """
    from scipy.optimize import minimize
    from scipy.special import expit, logit

    score_logits = logit(scores.astype(float).clip(*SCORE_RANGE))
    prior_mean = np.array([1, logit(prevalence)])

    def compute_loss_and_gradient(
        coefficients: NDArray[np.float64],
    ) -> tuple[float, NDArray[np.float64]]:
        logits = coefficients[0] * score_logits + coefficients[1]
        prior_z_scores = (coefficients - prior_mean) / prior_standard_deviations
        residuals = weights * (expit(logits) - is_present)
        loss = (weights * (np.logaddexp(0, logits) - logits * is_present)).sum()
        gradient = np.array([(residuals * score_logits).sum(), residuals.sum()])
        return (
            loss + prior_z_scores @ prior_z_scores / 2,
            gradient + prior_z_scores / prior_standard_deviations,
        )

    return minimize(
        compute_loss_and_gradient, prior_mean, jac=True, bounds=[(0, None), (None, None)]
    ).x


def compute_probabilities(scores: "Tensor", slopes: "Tensor", intercepts: "Tensor") -> "Tensor":
    """Apply each species' `fit_logistic` coefficients to `scores` (row_count, species_count)."""
    return scores.clamp(*SCORE_RANGE).logit_().mul_(slopes).add_(intercepts).sigmoid_()
