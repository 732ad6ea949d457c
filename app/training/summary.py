"""The held-out AUCs that a new model stores and reports."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from masksdm.app.evaluation.auc import get_absence_comparisons
from masksdm.common import ALL_VARIABLES, Variable, format_name_list
from masksdm.model.dataset import TEST, SurveyDataset, compute_absence_weights
from masksdm.model.inference.folds import PlotPredictor
from masksdm.model.statistics.calibration import MIN_PRESENCES, POOR_AUC, find_assessable_species
from masksdm.model.statistics.metrics import compute_species_aucs
from masksdm.model.statistics.skill import get_group_columns


@dataclass(frozen=True)
class HeldOutSummary:
    """The skill of some species on their test plots or out of fold.

    Attributes:
        mean_aucs: By absence type and then by variable group: the value of `training["test_auc"]`.
        species_aucs: With all variables, for each species that has enough presences and absences.
        species_count: The number of species, including those without an AUC.
        is_out_of_fold: Whether the plots are those of folds, rather than test plots.
    """

    mean_aucs: dict[str, dict[str, float]]
    species_aucs: dict[str, float]
    species_count: int
    is_out_of_fold: bool

    def iterate_messages(self) -> Iterator[str]:
        """Yield the lines to show to the user."""
        kind = "out-of-fold" if self.is_out_of_fold else "test"
        criterion = f"{MIN_PRESENCES} or more {kind} presences and absences"
        if not self.species_aucs:
            yield f"There is no AUC, because no species has {criterion}."
        aucs = self.species_aucs.items()
        if names := [name for name, auc in aucs if auc <= 0.5]:
            yield (
                f"Warning: predicted no better than by chance ({kind} AUC of 0.5 or less), and so "
                "by default without a range: "
                f"{format_name_list(names, limit=10)}."
            )
        if names := [name for name, auc in aucs if 0.5 < auc < POOR_AUC]:
            yield (
                f"Warning: predicted poorly ({kind} AUC under "
                f"{POOR_AUC}): {format_name_list(names, limit=10)}."
            )
        for absence_type, group_aucs in self.mean_aucs.items():
            yield (
                f"Mean {kind} AUC x 100 against {absence_type}, over the {len(aucs):,} of "
                f"{self.species_count:,} species with {criterion}:"
            )
            yield from (f"  {group:<18}{100 * auc:5.1f}" for group, auc in group_aucs.items())


def compute_held_out_summary(
    predictor: PlotPredictor,
    dataset: SurveyDataset,
    variables: Sequence[Variable],
    species_indices: dict[str, int],
    background: str | None,
) -> HeldOutSummary:
    """Score the test plots or the folds of `dataset`, with each group and with all variables.

    Args:
        predictor: The networks, and those of each fold.
        dataset: The split plots, with all the networks' columns.
        variables: The networks' variables. A group that no plot has a value for is left out.
        species_indices: The network output of each presence column of `dataset`, by name.
        background: A description of the background points, or None for surveyed absences.
    """
    plots = dataset.select_split(TEST)
    has_auc = find_assessable_species(plots.presences)
    names = [name for name, ok in zip(species_indices, has_auc, strict=True) if ok]
    summary = HeldOutSummary({}, {}, len(has_auc), bool(predictor.fold_engines))
    if not names:
        return summary
    presences, outputs = plots.presences[:, has_auc], [species_indices[name] for name in names]
    comparisons = get_absence_comparisons(plots, background, np.flatnonzero(has_auc).tolist())
    for group, columns in get_group_columns(variables).items():
        if np.isnan(plots.values[:, columns]).all():
            continue
        scores = predictor.predict(plots, columns, outputs)
        for absence_type, fraction in comparisons.items():
            weights = compute_absence_weights(plots.is_background, fraction)
            # A comparison with a few sites of other species would be noise.
            if ((weights[:, None] > 0) & ~presences).sum(axis=0).max() >= MIN_PRESENCES:
                mean_auc = np.nanmean(compute_species_aucs(scores, presences, weights))
                summary.mean_aucs.setdefault(absence_type, {})[group] = float(mean_auc)
        if group == ALL_VARIABLES:
            weights = compute_absence_weights(plots.is_background)
            aucs = compute_species_aucs(scores, presences, weights)
            summary.species_aucs.update(zip(names, aucs.tolist(), strict=True))
    return summary
