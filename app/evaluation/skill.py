"""Skill: each species' AUC, TSS, omission and Boyce index, for a subset of variables."""

import numpy as np
from pydantic import BaseModel, Field

from masksdm.app.config import ignore_limits
from masksdm.app.evaluation.context import LimitCheck, create_analysis_context
from masksdm.app.evaluation.held_out import HeldOutDescription
from masksdm.app.evaluation.predictions import PlotPredictions, compute_plot_predictions
from masksdm.app.evaluation.requests import SkillRequest
from masksdm.app.inference.calibration import resample_blocks
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.app.inference.thresholds import TOO_FEW_PLOTS
from masksdm.app.prediction.metadata import SelectionMetadata
from masksdm.model.dataset import TEST
from masksdm.model.statistics.calibration import find_assessable_species
from masksdm.model.statistics.intervals import BlockBootstrap, Interval
from masksdm.model.statistics.metrics import (
    compute_auc,
    compute_boyce_index,
    compute_sensitivity_specificity,
)


class SpeciesSkill(BaseModel):
    """One species' metrics on plots that were held out."""

    species: str
    presences: int
    auc: float | None = None
    tss: float | None = Field(
        default=None, description="At a threshold that is not fitted on the plots it classifies."
    )
    boyce: float | None = None
    threshold: float | None = Field(default=None, description="The threshold that maps use.")
    sensitivity: float | None = None
    omission: float | None = Field(
        default=None, description="The fraction of the presences that the range leaves out."
    )
    specificity: float | None = None
    intervals: dict[str, Interval] = Field(
        default={}, description="The 95% interval of each metric that has a value, except boyce."
    )
    reason: str | None = Field(default=None, description="Why some metrics are null, if any are.")


class SkillResult(SelectionMetadata):
    """The skill of each requested species."""

    plots: int = Field(
        description="The number of held-out plots and background points with a selected variable."
    )
    background: str | None = Field(
        description="For presence-only species, the background points that serve as absences."
    )
    held_out: list[HeldOutDescription] = Field(
        description="One entry for the trained species, and one for each run of add-species."
    )
    threshold: str
    results: list[SpeciesSkill]


def compute_skill(
    request: SkillRequest, registry: ResourceRegistry, check_limits: LimitCheck = ignore_limits
) -> SkillResult:
    """Compute each species' skill on its test plots or, after cross-validation, out of fold.

    Plots that have none of the selected variables are left out, as a map leaves out such cells.
    """
    scorer, metadata = create_analysis_context(request, registry)
    set_scorers, model = scorer.split_by_species_set(), scorer.model
    row_count = sum(len(model.require_held_out(s.species_indices[0]).values) for s in set_scorers)
    check_limits(scorer, row_count * scorer.row_cost)
    skills, held_out = dict[str, SpeciesSkill](), []
    for set_scorer in set_scorers:
        plots = set_scorer.get_held_out_plots(TEST)
        predictions = compute_plot_predictions(set_scorer, plots, request.threshold)
        skills |= {skill.species: skill for skill in compute_species_skills(predictions)}
        held_out.append(HeldOutDescription.from_scorer(set_scorer, plots))
    backgrounds = dict.fromkeys(entry.background for entry in held_out if entry.background)
    return SkillResult(
        **metadata,
        plots=sum(entry.plots for entry in held_out),
        background="; ".join(backgrounds) or None,
        held_out=held_out,
        threshold=str(request.threshold),
        results=[skills[name] for name in scorer.species_names],
    )


def compute_species_skills(predictions: PlotPredictions) -> list[SpeciesSkill]:
    """Return the skill of each species of `predictions`, with null metrics if it is too rare."""
    plots, weights = predictions.plots, predictions.absence_weights
    bootstrap = BlockBootstrap(*resample_blocks(predictions.scorer, plots))
    counts = plots.presences.sum(axis=0).tolist()
    skills = [
        SpeciesSkill(
            species=name,
            presences=count,
            threshold=threshold,
            reason=f"The held-out plots have {TOO_FEW_PLOTS}.",
        )
        for count, (name, threshold) in zip(counts, predictions.thresholds.items(), strict=True)
    ]
    for index in np.flatnonzero(find_assessable_species(plots.presences, weights)).tolist():
        _add_metrics(skills[index], predictions, index, bootstrap)
    return skills


def _add_metrics(
    skill: SpeciesSkill, predictions: PlotPredictions, index: int, bootstrap: BlockBootstrap
) -> None:
    weights, is_background = predictions.absence_weights, predictions.plots.is_background
    scores = predictions.scores[:, index].copy()
    is_present = predictions.plots.presences[:, index].copy()
    skill.auc, skill.reason = compute_auc(scores, is_present, weights), None
    skill.intervals["auc"] = bootstrap.compute_auc_interval(scores, is_present, weights)
    skill.boyce = compute_boyce_index(
        scores[is_present], scores[is_background] if is_background.any() else scores
    )
    if np.isnan(skill.boyce):
        skill.boyce, skill.reason = None, "The scores vary too little for a Boyce index."
    if skill.threshold is None:
        skill.reason = f"There is no threshold: {predictions.reasons[skill.species]}."
        return
    classes = predictions.is_predicted[:, index].copy(), is_present, weights
    skill.sensitivity, skill.specificity = compute_sensitivity_specificity(*classes)
    skill.tss, skill.omission = skill.sensitivity + skill.specificity - 1, 1 - skill.sensitivity
    (low, high), specificity, tss = bootstrap.compute_threshold_skill_intervals(*classes)
    skill.intervals.update(
        tss=tss, sensitivity=(low, high), omission=(1 - high, 1 - low), specificity=specificity
    )
