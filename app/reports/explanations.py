"""The importance and the response curves that a report shows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from masksdm.app.evaluation.curves import (
    CurvesResult,
    compute_curves,
    compute_single_variable_scores,
)
from masksdm.app.evaluation.datasets import EvaluationDataset
from masksdm.app.evaluation.evaluate import Evaluation
from masksdm.app.evaluation.importance import ImportanceResult, TooFewPlotsError, compute_importance
from masksdm.app.evaluation.requests import CurvesRequest, ImportanceRequest
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.app.inference.scorer import Scorer, find_species_indices
from masksdm.app.progress import ProgressTracker, ignore_progress

DEFAULT_SPECIES_COUNT, CURVES_PER_SPECIES = 6, 4


@dataclass(frozen=True)
class Explanations:
    """The optional sections of a report.

    Attributes:
        importance: None if no species has enough presences and absences.
        curves: By species name.
    """

    importance: ImportanceResult | None = None
    curves: dict[str, CurvesResult] = field(default_factory=dict)


def select_shown_species(dataset: EvaluationDataset, species_names: Sequence[str]) -> Scorer:
    """Return the dataset's species that are in `species_names` or, by default, its most common."""
    scorer = dataset.scorer
    if species_names:
        named = find_species_indices(scorer.model, species_names)
        return replace(scorer, species_indices=[i for i in named if i in scorer.species_indices])
    order = np.argsort(-dataset.plots.presences.sum(axis=0), kind="stable")[:DEFAULT_SPECIES_COUNT]
    return replace(scorer, species_indices=[scorer.species_indices[index] for index in order])


def compute_explanations(
    evaluation: Evaluation,
    species_names: Sequence[str] = (),
    track_progress: ProgressTracker = ignore_progress,
) -> Explanations:
    """Compute each group's importance, and the response curves of `select_shown_species`."""
    importance = None
    if assessment := evaluation.primary:
        scorer = assessment.dataset.scorer
        request = ImportanceRequest.from_options(
            species=scorer.species_names, variables=scorer.variable_names
        )
        # A random sample of the plots may leave every species with too few presences.
        with track_progress("Scoring coalitions") as on_progress, suppress(TooFewPlotsError):
            importance = compute_importance(
                request,
                ResourceRegistry([scorer.model]),
                on_progress=on_progress,
                plots=assessment.dataset.plots,
            )
    shown = select_shown_species(evaluation.dataset, species_names)
    return Explanations(importance, _compute_strongest_curves(shown) if shown.species_names else {})


def _compute_strongest_curves(scorer: Scorer) -> dict[str, CurvesResult]:
    """Return each species' curves along the variables over which its suitability varies most."""
    if not (variables := [variable for variable in scorer.variables if variable.size == 1]):
        return {}
    score_ranges = [np.ptp(compute_single_variable_scores(scorer, v), axis=0) for v in variables]
    strongest = {
        species: [variables[index].name for index in np.argsort(-ranges)[:CURVES_PER_SPECIES]]
        for species, ranges in zip(scorer.species_names, np.transpose(score_ranges), strict=True)
    }
    # One request for all species encodes each variable's rows once.
    request = CurvesRequest.from_options(
        species=scorer.species_names,
        variables=scorer.variable_names,
        along=list({name for names in strongest.values() for name in names}),
    )
    result = compute_curves(request, ResourceRegistry([scorer.model]))
    curves = {(curve.species, curve.variable): curve for curve in result.results}
    return {
        species: result.model_copy(update={"results": [curves[species, name] for name in names]})
        for species, names in strongest.items()
    }
