"""A model's scores and ranges at plots that it did not train on."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from masksdm.app.inference.scorer import Scorer
from masksdm.app.inference.thresholds import resolve_thresholds
from masksdm.model.dataset import SurveyDataset, compute_absence_weights
from masksdm.model.statistics.calibration import classify_out_of_fold


@dataclass(frozen=True, kw_only=True)
class PlotPredictions:
    """The predictions for the scorer's species, which belong to one set.

    Attributes:
        plots: The plots, with one presence column for each of those species.
        absence_weights: Each plot's weight as an absence, shape (plot_count,).
        scores: Suitability, shape (plot_count, species_count).
        is_predicted: Whether each score reaches its threshold, in the same shape.
        thresholds: By species, the threshold that maps use, or None.
        reasons: For each species without a threshold, a clause that says why.
    """

    scorer: Scorer
    plots: SurveyDataset
    absence_weights: NDArray[np.float64]
    scores: NDArray[np.float32]
    is_predicted: NDArray[np.bool_]
    thresholds: dict[str, float | None]
    reasons: dict[str, str]

    def select_rows(self, row_mask: NDArray[np.bool_]) -> "PlotPredictions":
        """Return the predictions for some of the plots."""
        return replace(
            self,
            plots=self.plots.select_rows(row_mask),
            absence_weights=self.absence_weights[row_mask],
            scores=self.scores[row_mask],
            is_predicted=self.is_predicted[row_mask],
        )


def compute_plot_predictions(
    scorer: Scorer,
    plots: SurveyDataset,
    threshold: str | float,
    background_fraction: float | None = None,
) -> PlotPredictions:
    """Score and classify `plots`. A fold's weights and thresholds come from the other folds.

    Args:
        scorer: Selects the variables, and species of one set.
        plots: Held-out or independent plots, with one presence column for each of those species.
        threshold: A validated rule or number.
        background_fraction: Sets `absence_weights`, as in `compute_absence_weights`. It does not
            affect the thresholds.
    """
    names, scores = scorer.species_names, scorer.predict_plots(plots)
    thresholds: dict[str, float | None] = dict.fromkeys(names)
    reasons = dict.fromkeys(names, "the model's held-out plots were removed")
    if isinstance(threshold, float) or scorer.species_set.held_out:
        resolved = resolve_thresholds(scorer, threshold)
        thresholds, reasons = resolved.by_species, resolved.reasons
    values = np.array([*thresholds.values()], dtype=np.float32)
    is_predicted, fold_rows = scores >= values, plots.group_rows_by_fold()
    if isinstance(threshold, str) and None not in fold_rows:
        weights = compute_absence_weights(plots.is_background)
        for index in np.flatnonzero(~np.isnan(values)):
            is_predicted[:, index] = classify_out_of_fold(
                scores[:, index], plots.presences[:, index], weights, fold_rows.values(), threshold
            )
    return PlotPredictions(
        scorer=scorer,
        plots=plots,
        absence_weights=compute_absence_weights(plots.is_background, background_fraction),
        scores=scores,
        is_predicted=is_predicted,
        thresholds=thresholds,
        reasons=reasons,
    )
