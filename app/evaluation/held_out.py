"""The description of how a result's plots were held out from training."""

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from masksdm.app.inference.scorer import Scorer
from masksdm.model.dataset import SurveyDataset, compute_absence_weights


def describe_absences(
    plots: SurveyDataset, absence_weights: NDArray[np.float64], background: str | None
) -> str:
    """Return a phrase for the absences that have weight in a comparison with the presences."""
    if background is None:
        return "surveyed"
    is_other_site = ~plots.is_background & ~plots.presences.all(axis=1)
    fraction = absence_weights[is_other_site].sum() / absence_weights.sum()
    return f"{background}, and the other sites, weighted as in training" if fraction else background


class HeldOutDescription(BaseModel):
    """How the plots of species that were trained or added together were held out."""

    species: list[str]
    plots: int = Field(description="The number of plots and background points that were scored.")
    background: str | None = Field(description="Null if the absences were surveyed.")
    absences: str = Field(description="What the presences are compared with.")
    method: str = Field(description="How the plots were assigned to folds or to the test split.")
    folds: int = Field(description="The number of cross-validation folds, or 0 for test plots.")
    block_size: float | None = Field(
        description="In degrees. Intervals resample these blocks or, if it is null, single plots."
    )

    @classmethod
    def from_scorer(cls, scorer: Scorer, plots: SurveyDataset) -> "HeldOutDescription":
        """Describe the set of the scorer's species."""
        split = scorer.species_set.training["split"]
        return cls(
            species=scorer.species_names,
            plots=len(plots.values),
            absences=describe_absences(
                plots, compute_absence_weights(plots.is_background), scorer.species_set.background
            ),
            background=scorer.species_set.background,
            method=split["method"],
            folds=scorer.species_set.fold_count,
            block_size=split.get("block_size"),
        )
