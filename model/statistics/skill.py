"""The AUC of a model on held-out plots, for subsets of its variables."""

from collections.abc import Mapping, Sequence

import numpy as np

from masksdm.common import ALL_VARIABLES, Variable, get_column_indices, group_variables
from masksdm.model.dataset import (
    TEST,
    TRAIN,
    VALIDATION,
    SurveyDataset,
    compute_absence_weights,
)
from masksdm.model.inference.folds import PlotPredictor
from masksdm.model.statistics.metrics import compute_species_aucs


def get_group_columns(variables: Sequence[Variable]) -> dict[str, list[int]]:
    """Return the column indices of each group, and of all variables under `ALL_VARIABLES`."""
    groups = group_variables(variables) | {ALL_VARIABLES: [variable.name for variable in variables]}
    return {group: get_column_indices(variables, names) for group, names in groups.items()}


def evaluate_mean_auc(
    predictor: PlotPredictor,
    plots: SurveyDataset,
    subset_columns: Mapping[str, Sequence[int]],
    species_indices: Sequence[int],
) -> dict[str, float]:
    """Return the mean AUC of `species_indices`, ignoring NaN, for each named set of columns.

    Every plot counts, including a plot whose values in those columns are all missing.
    """
    presences = plots.presences[:, list(species_indices)]
    weights = compute_absence_weights(plots.is_background)

    def compute_mean_auc(columns: Sequence[int]) -> float:
        scores = predictor.predict(plots, columns, species_indices)
        return float(np.nanmean(compute_species_aucs(scores, presences, weights)))

    return {name: compute_mean_auc(columns) for name, columns in subset_columns.items()}


def find_scorable_species(dataset: SurveyDataset) -> list[int]:
    """Return the indices of the species that have a presence and an absence in all three splits."""
    masks = [dataset.select_split(label).has_both_classes for label in (TRAIN, VALIDATION, TEST)]
    return np.flatnonzero(np.all(masks, axis=0)).tolist()
