"""The plots on which a model is evaluated, and its held-out plots in that form."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from masksdm.app.inference.scorer import Scorer
from masksdm.model.checkpoint import Model, SpeciesSet
from masksdm.model.dataset import SPLIT_NAMES, TEST, TRAIN, VALIDATION, SurveyDataset


@dataclass(frozen=True, kw_only=True)
class EvaluationDataset:
    """Plots on which to score some species of one set.

    Attributes:
        description: The number and origin of the plots.
        scorer: Selects the species, and the variables that the plots supply.
        plots: Their values of all the model's columns, and presences of those species.
        coordinates: Longitudes and latitudes by split or fold, each of shape (plot_count, 2).
        background: A description of the background points, or None for surveyed absences.
        region_names: The user's region of each plot, shape (plot_count,), or None.
        warnings: Messages for the report's reader.
    """

    description: str
    scorer: Scorer
    plots: SurveyDataset
    coordinates: dict[str, NDArray[np.float64]]
    background: str | None = None
    region_names: NDArray[np.str_] | None = None
    warnings: list[str] = field(default_factory=list)

    def select_species(self, species_mask: NDArray[np.bool_]) -> "EvaluationDataset":
        """Return the same plots for some of the species. The mask has shape (species_count,)."""
        indices = np.array(self.scorer.species_indices)[species_mask].tolist()
        return replace(
            self,
            scorer=replace(self.scorer, species_indices=indices),
            plots=replace(self.plots, presences=self.plots.presences[:, species_mask]),
        )


def load_held_out_dataset(model: Model, species_set: SpeciesSet) -> EvaluationDataset:
    """Return the test plots of `species_set` or, after cross-validation, the plots of all folds."""
    plots = model.get_held_out_plots(TEST, species_set.indices)
    held_out = model.require_held_out(species_set.indices.start)
    scorer = Scorer(model, [*species_set.indices], [*model.variables])
    # Species may have been added from plots that lack some of the model's variables.
    missing_mask = scorer.compute_missing_mask(scorer.backend.upload_batch(held_out.values))
    is_supplied = (~missing_mask).any(dim=0).tolist()
    names = [name for name, ok in zip(model.variables, is_supplied, strict=True) if ok]

    sites = plots.select_rows(~plots.is_background)
    noun = "sites" if species_set.background else "plots"
    if species_set.fold_count:
        kind = f"{noun}, cross-validated in {species_set.fold_count} folds"
        folds = sites.group_rows_by_fold().items()
        coordinates = {f"fold {(k or 0) + 1}": sites.coordinates[rows] for k, rows in folds}
    else:
        kind = f"test {noun}, held out"
        is_validation = (held_out.split_labels == VALIDATION) & ~held_out.is_background
        coordinates = {
            SPLIT_NAMES[TRAIN]: held_out.training_coordinates,
            SPLIT_NAMES[VALIDATION]: held_out.coordinates[is_validation],
            SPLIT_NAMES[TEST]: sites.coordinates,
        }
    return EvaluationDataset(
        description=f"{len(sites.values):,} {kind} by {species_set.training['split']['method']}",
        scorer=replace(scorer, variable_names=names),
        plots=plots,
        coordinates=coordinates,
        background=species_set.background,
    )
