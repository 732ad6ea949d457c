"""The evaluation of a model on its held-out plots, and on any independent data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from masksdm.app.evaluation.auc import SubsetAucs, evaluate_subsets
from masksdm.app.evaluation.datasets import EvaluationDataset, load_held_out_dataset
from masksdm.app.evaluation.novelty import PlotNovelty, compute_plot_novelty
from masksdm.app.evaluation.predictions import PlotPredictions, compute_plot_predictions
from masksdm.app.evaluation.regions import RegionSkill, compute_region_skills
from masksdm.app.evaluation.reliability import Reliability, compute_reliability
from masksdm.app.evaluation.skill import SpeciesSkill, compute_species_skills
from masksdm.app.inference.cache import Cache, CacheBudget
from masksdm.app.inference.calibration import EMBEDDING_CACHE_BYTES
from masksdm.app.progress import ProgressTracker, ignore_progress
from masksdm.model.checkpoint import Model
from masksdm.model.statistics.calibration import THRESHOLD_RULES, find_assessable_species

INTERNAL, INDEPENDENT = "internal", "independent"


@dataclass(frozen=True)
class Assessment:
    """The skill of some species on one dataset.

    Attributes:
        reliability: None unless both the model and the dataset have surveyed absences.
    """

    dataset: EvaluationDataset
    predictions: PlotPredictions
    skills: list[SpeciesSkill]
    reliability: Reliability | None


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The results for one species set.

    Attributes:
        dataset: The independent data if there is any, and otherwise the held-out plots.
        is_assessed: Which species of `dataset` have enough presences and absences for a figure.
        threshold: The rule or the number.
        subset_aucs: On `dataset`.
        assessments: Of the assessed species, under `INTERNAL` and then `INDEPENDENT`, where each
            exists. It is empty if no species is assessed.
        regions: On `dataset`.
        novelty: Of the independent data.
    """

    dataset: EvaluationDataset
    is_assessed: NDArray[np.bool_]
    threshold: str | float
    subset_aucs: SubsetAucs
    assessments: dict[str, Assessment]
    regions: list[RegionSkill]
    novelty: PlotNovelty | None

    @property
    def title(self) -> str:
        """The name of the species set."""
        scorer = self.dataset.scorer
        number = scorer.model.species_sets.index(scorer.species_set)
        return f"Added species {number}" if number else "Trained species"

    @property
    def primary(self) -> Assessment | None:
        """The assessment on `dataset`."""
        return next(reversed(self.assessments.values()), None)


def evaluate_model(
    model: Model,
    independent_datasets: Sequence[EvaluationDataset] = (),
    extra_subsets: Sequence[str] = (),
    threshold: str | float = THRESHOLD_RULES[0],
    track_progress: ProgressTracker = ignore_progress,
) -> list[Evaluation]:
    """Evaluate each species set of `model`.

    Args:
        model: The model to evaluate.
        independent_datasets: The result of `read_independent_datasets`, if there is such data.
        extra_subsets: Comma-separated lists of variables and groups to compute AUCs for.
        threshold: A validated rule or number.
        track_progress: Receives the progress of the subsets.
    """
    # A set without any plot is left out, unless all are, which is an error.
    species_sets = [entry for entry in model.species_sets if entry.held_out] or model.species_sets
    datasets = [entry for entry in independent_datasets if entry.plots.presences.any()] or [
        load_held_out_dataset(model, entry) for entry in species_sets
    ]
    return [
        _evaluate_dataset(
            dataset,
            extra_subsets,
            threshold,
            track_progress,
            is_independent=bool(independent_datasets),
        )
        for dataset in datasets
    ]


def _evaluate_dataset(
    dataset: EvaluationDataset,
    extra_subsets: Sequence[str],
    threshold: str | float,
    track_progress: ProgressTracker,
    *,
    is_independent: bool,
) -> Evaluation:
    scorer = replace(dataset.scorer, cache=CacheBudget(Cache(EMBEDDING_CACHE_BYTES)))
    is_assessed = find_assessable_species(dataset.plots.presences)
    dataset, assessments, regions = replace(dataset, scorer=scorer), {}, []
    if is_assessed.any():
        # Independent records are compared with the background alone, and so are the model's own.
        fraction = 1.0 if is_independent and dataset.background else None
        assessed = dataset.select_species(is_assessed)
        if is_independent and scorer.species_set.held_out:
            held_out = load_held_out_dataset(scorer.model, scorer.species_set)
            held_out = replace(held_out.select_species(is_assessed), scorer=assessed.scorer)
            assessments[INTERNAL] = _assess(held_out, threshold, fraction)
        primary = _assess(assessed, threshold, fraction)
        assessments[INDEPENDENT if is_independent else INTERNAL] = primary
        regions = compute_region_skills(primary.predictions, dataset.region_names)
    return Evaluation(
        dataset=dataset,
        is_assessed=is_assessed,
        threshold=threshold,
        subset_aucs=evaluate_subsets(dataset, is_assessed, extra_subsets, track_progress),
        assessments=assessments,
        regions=regions,
        novelty=compute_plot_novelty(dataset) if is_independent else None,
    )


def _assess(
    dataset: EvaluationDataset, threshold: str | float, background_fraction: float | None
) -> Assessment:
    scorer, species_set = dataset.scorer, dataset.scorer.species_set
    predictions = compute_plot_predictions(scorer, dataset.plots, threshold, background_fraction)
    species_mask = find_assessable_species(dataset.plots.presences)
    has_probabilities = species_set.held_out and not (species_set.background or dataset.background)
    return Assessment(
        dataset,
        predictions,
        compute_species_skills(predictions),
        compute_reliability(predictions, species_mask)
        if has_probabilities and species_mask.any()
        else None,
    )
