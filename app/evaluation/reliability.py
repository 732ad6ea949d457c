"""The calibration of the product `probability`, measured on plots with surveyed absences."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from masksdm.app.evaluation.predictions import PlotPredictions
from masksdm.app.inference.calibration import load_or_fit_calibration
from masksdm.model.statistics.calibration import MIN_PRESENCES, compute_probabilities, fit_logistic

BIN_COUNT = 10


@dataclass(frozen=True)
class Reliability:
    """Probabilities against observations.

    Attributes:
        brier_scores: The mean squared error of the probability, shape (species_count,).
        predicted_prevalences: The mean probability, shape (species_count,).
        observed_prevalences: The fraction of plots with a presence, shape (species_count,).
        curve: The mean probability and the observed frequency in each bin of probability, over all
            species, shape (2, bin_count). A bin that expects and has too few presences is left out.
    """

    brier_scores: NDArray[np.float64]
    predicted_prevalences: NDArray[np.float64]
    observed_prevalences: NDArray[np.float64]
    curve: NDArray[np.float64]

    @property
    def reference_brier_scores(self) -> NDArray[np.float64]:
        """The Brier score of predicting each species' observed prevalence for every plot."""
        return self.observed_prevalences * (1 - self.observed_prevalences)


def compute_reliability(
    predictions: PlotPredictions, species_mask: NDArray[np.bool_]
) -> Reliability:
    """Compare probabilities with presences. Species outside `species_mask` have NaN."""
    probabilities, presences = _predict_probabilities(predictions), predictions.plots.presences
    by_species = [
        np.where(species_mask, values.mean(axis=0, dtype=float), np.nan)
        for values in ((probabilities - presences) ** 2, probabilities, presences)
    ]
    pooled, observed = probabilities[:, species_mask].ravel(), presences[:, species_mask].ravel()
    bins = np.minimum(pooled * BIN_COUNT, BIN_COUNT - 1).astype(np.uint8)
    sums = np.array([np.bincount(bins, values) for values in (pooled, observed)])
    is_shown = sums.max(axis=0) >= MIN_PRESENCES
    brier_scores, predicted_prevalences, observed_prevalences = by_species
    curve = sums[:, is_shown] / np.bincount(bins)[is_shown]
    return Reliability(brier_scores, predicted_prevalences, observed_prevalences, curve)


def _predict_probabilities(predictions: PlotPredictions) -> NDArray[np.float32]:
    """Return shape (plot_count, species_count). A fold is calibrated on the other folds."""
    scores, presences = predictions.scores, predictions.plots.presences
    probabilities = np.empty_like(scores)
    for fold_index, rows in predictions.plots.group_rows_by_fold().items():
        if fold_index is None:
            fit = load_or_fit_calibration(predictions.scorer)
            slopes, intercepts = fit.slopes.cpu(), fit.intercepts.cpu()
        else:
            columns = zip(*(np.delete(a, rows, axis=0).T for a in (scores, presences)), strict=True)
            fits = [fit_logistic(x, y, (y.sum() + 0.5) / (len(y) + 1)) for x, y in columns]
            slopes, intercepts = torch.tensor(np.array(fits), dtype=torch.float32).T
        fold_scores = torch.from_numpy(scores[rows])
        probabilities[rows] = compute_probabilities(fold_scores, slopes, intercepts).numpy()
    return probabilities
