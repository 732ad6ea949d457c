"""A model's AUC for each species and each subset of variables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from masksdm.app.evaluation.datasets import EvaluationDataset
from masksdm.app.inference.cache import CacheBudget
from masksdm.app.inference.variable_selection import get_available_members, select_variables
from masksdm.app.progress import ProgressTracker, ignore_progress
from masksdm.common import ALL_VARIABLES, SATCLIP, group_variables, split_names
from masksdm.model.dataset import SurveyDataset, compute_absence_weights
from masksdm.model.statistics.calibration import find_assessable_species
from masksdm.model.statistics.metrics import compute_species_aucs

# The columns of the paper's Table 1: three single inputs, then each group added to those before it.
TABLE_1_SINGLE_INPUTS = ("bio_1", "location", SATCLIP)
TABLE_1_CUMULATIVE_GROUPS = (
    "worldclim",
    "soilgrids",
    "topography",
    "location",
    "human_footprint",
    "metadata",
    SATCLIP,
)


@dataclass(frozen=True)
class SubsetAucs:
    """The AUCs of a dataset's species.

    Attributes:
        subsets: Each subset's variables, by its label.
        table_1: The subsets that are columns of the paper's Table 1, with the groups in each.
        aucs: By absence type and then by subset, each of shape (species_count,). A species with too
            few presences or absences has NaN.
    """

    subsets: dict[str, list[str]]
    table_1: dict[str, list[str]]
    aucs: dict[str, dict[str, NDArray[np.float64]]]

    @property
    def listed_subsets(self) -> list[str]:
        """The subsets other than the cumulative ones, which appear only in the paper's table."""
        return [label for label in self.subsets if len(self.table_1.get(label, ())) < 2]

    def count_species(self, absence_type: str) -> int:
        """Return the number of species that have an AUC."""
        return int(np.isfinite(self.aucs[absence_type][ALL_VARIABLES]).sum())

    def compute_mean_auc(self, absence_type: str, subset: str) -> float:
        """Return the mean over the species that have an AUC, or NaN if none has."""
        aucs = self.aucs[absence_type][subset]
        return float(np.nanmean(aucs)) if self.count_species(absence_type) else np.nan


def get_absence_comparisons(
    plots: SurveyDataset, background: str | None, species_indices: Sequence[int]
) -> dict[str, float]:
    """Return each absence type to report AUC against, with its `background_fraction`.

    Args:
        plots: The plots to score.
        background: A description of the background points, or None for surveyed absences.
        species_indices: The species to score.
    """
    if background is None:
        return {"surveyed absences": 0}
    fractions = {}
    if plots.is_background.any():
        fractions[f"the background ({background})"] = 1.0
    if not plots.presences[~plots.is_background][:, species_indices].all():
        fractions["other species' sites"] = 0.0
    return fractions


def evaluate_subsets(
    dataset: EvaluationDataset,
    species_mask: NDArray[np.bool_],
    extra_subsets: Sequence[str] = (),
    track_progress: ProgressTracker = ignore_progress,
) -> SubsetAucs:
    """Compute AUCs for each group, all variables, the paper's Table 1 and `extra_subsets`.

    Each of `extra_subsets` is a comma-separated list of variables and groups. Only the species in
    `species_mask` are scored. Every plot counts, even if it has none of a subset's variables.
    """
    dataset = dataset.select_species(species_mask)
    scorer, plots = dataset.scorer, dataset.plots
    variables, supplied_names = scorer.model.card.variables, [*scorer.variable_names]
    members = get_available_members(variables, supplied_names)
    groups = {group: members[group] for group in group_variables(variables) if group in members}
    cumulative = [group for group in TABLE_1_CUMULATIVE_GROUPS if group in groups]
    table_columns = [[name] for name in TABLE_1_SINGLE_INPUTS if name in members]
    table_columns += [cumulative[: index + 1] for index in range(len(cumulative))]
    table_1 = {" + ".join(names): names for names in table_columns}
    subsets = groups | {ALL_VARIABLES: supplied_names}
    for label, names in table_1.items():
        subsets[label] = [member for name in names for member in members[name]]
    for names in (split_names([subset]) for subset in extra_subsets):
        subsets[" + ".join(names)] = select_variables(variables, supplied_names, names, ()).names

    comparisons = get_absence_comparisons(plots, dataset.background, range(species_mask.sum()))
    weights = {
        absence_type: compute_absence_weights(plots.is_background, fraction)
        for absence_type, fraction in comparisons.items()
    }
    masks = {name: find_assessable_species(plots.presences, w) for name, w in weights.items()}

    @cache  # Several subsets may have the same variables.
    def compute_aucs(*names: str) -> dict[str, NDArray[np.float64]]:
        aucs = {absence_type: np.full(len(species_mask), np.nan) for absence_type in comparisons}
        if species_mask.any():
            budget = scorer.cache if len(names) == len(supplied_names) else CacheBudget()
            scores = replace(scorer, variable_names=names, cache=budget).predict_plots(plots)
            for absence_type, mask in masks.items():
                species_aucs = compute_species_aucs(scores, plots.presences, weights[absence_type])
                aucs[absence_type][species_mask] = np.where(mask, species_aucs, np.nan)
        return aucs

    # The first comparison is always listed, so that a species without an AUC has a row.
    aucs: dict[str, dict[str, NDArray[np.float64]]] = {
        name: {} for index, name in enumerate(comparisons) if masks[name].any() or not index
    }
    with track_progress("Evaluating") as on_progress:
        for label, names in subsets.items():
            by_absence_type = compute_aucs(*(name for name in supplied_names if name in names))
            for absence_type, by_subset in aucs.items():
                by_subset[label] = by_absence_type[absence_type]
            on_progress(1 / len(subsets))
    return SubsetAucs(subsets, table_1, aucs)
