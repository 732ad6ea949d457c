"""Internal and independent skill side by side, and the findings that a reader must not miss."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from masksdm.app.evaluation.evaluate import INDEPENDENT, INTERNAL, Evaluation
from masksdm.app.evaluation.skill import SpeciesSkill
from masksdm.app.inference.thresholds import NO_SKILL
from masksdm.common import format_name_list
from masksdm.model.statistics.intervals import Interval

METRIC_LABELS = {
    "auc": "AUC",
    "tss": "TSS",
    "omission": "Omission",
    "specificity": "Specificity",
    "boyce": "Boyce index",
}
# From internal to independent skill, a change of this size and sign is reported as a failure.
FAILURE_MARGINS = {"auc": -0.05, "tss": -0.1, "omission": 0.15}


class MetricMeans(NamedTuple):
    """A metric's mean in each assessment, over the species that have it in all of them.

    Attributes:
        intervals: By assessment, if there is only one such species.
    """

    species_count: int
    means: dict[str, float]
    intervals: dict[str, Interval]


def compute_mean(skills: Sequence[SpeciesSkill], metric: str) -> float | None:
    """Return the mean of `metric` over the species that have it, or None if none has."""
    values = [value for skill in skills if (value := getattr(skill, metric)) is not None]
    return fmean(values) if values else None


def compare_metrics(evaluation: Evaluation) -> dict[str, MetricMeans]:
    """Return the means of each metric that has a value, in the assessments in which it has one."""
    comparisons = {}
    for metric in METRIC_LABELS:
        skills = {
            name: assessment.skills
            for name, assessment in evaluation.assessments.items()
            if compute_mean(assessment.skills, metric) is not None
        }
        rows = [
            dict(zip(skills, row, strict=True))
            for row in zip(*skills.values(), strict=True)
            if all(getattr(skill, metric) is not None for skill in row)
        ]
        if rows:
            means = {name: fmean(getattr(row[name], metric) for row in rows) for name in skills}
            only = rows[0] if len(rows) == 1 else {}
            intervals = {n: s.intervals[metric] for n, s in only.items() if metric in s.intervals}
            comparisons[metric] = MetricMeans(len(rows), means, intervals)
    return comparisons


def has_different_absences(evaluation: Evaluation) -> bool:
    """Return whether one assessment has surveyed absences and the other a background."""
    return len({entry.dataset.background is None for entry in evaluation.assessments.values()}) > 1


def iterate_warnings(evaluation: Evaluation) -> Iterator[str]:
    """Yield a sentence for each sign that the model fails, and then the dataset's warnings."""
    if {INTERNAL, INDEPENDENT} <= evaluation.assessments.keys():
        yield from _iterate_skill_warnings(evaluation)
    reasons = evaluation.primary.predictions.reasons if evaluation.primary else {}
    if names := [name for name, reason in reasons.items() if reason == NO_SKILL]:
        yield f"There is no range for {format_name_list(names, limit=10)}: {NO_SKILL}."
    yield from evaluation.dataset.warnings


def describe_novelty(evaluation: Evaluation) -> str | None:
    """Return how many independent plots are outside the training conditions, if there are any."""
    if (novelty := evaluation.novelty) is None:
        return None
    noun = "sites" if evaluation.dataset.background else "plots"
    count = int((~evaluation.dataset.plots.is_background).sum())
    if not novelty.is_novel.any():
        return (
            f"None of the {count:,} independent {noun} is novel (MESS below 0), so the product "
            "novelty would not warn of any errors there."
        )
    return (
        f"Of the {count:,} independent {noun}, {novelty.is_novel.sum():,} are novel (MESS below "
        f"0), most often in {format_name_list(novelty.variable_names[:3])}. Maps leave "
        f"{novelty.is_out_of_bounds.sum():,} of them empty, as far outside the training "
        "conditions. All are scored here."
    )


def _iterate_skill_warnings(evaluation: Evaluation) -> Iterator[str]:
    # Only omission does not depend on what serves as an absence.
    metrics = ["omission"] if has_different_absences(evaluation) else [*FAILURE_MARGINS]
    changes = [
        f"{METRIC_LABELS[metric].replace('Omission', 'omission')} is {means[INDEPENDENT]:.2f} "
        f"against {means[INTERNAL]:.2f}"
        for metric, (_, means, _) in compare_metrics(evaluation).items()
        if metric in metrics and len(means) > 1
        if (means[INDEPENDENT] - means[INTERNAL]) / FAILURE_MARGINS[metric] >= 1
    ]
    if changes:
        yield (
            f"Independent skill is well below internal skill: {', '.join(changes)}. The internal "
            "figures overstate the model's accuracy for data like these."
        )
    pairs = [*zip(*(entry.skills for entry in evaluation.assessments.values()), strict=True)]
    names = [a.species for a, b in pairs if any(_has_failed(a, b, metric) for metric in metrics)]
    if names and len(pairs) > 1:
        yield (
            f"{len(names):,} species are predicted worse on the independent data, by more than "
            f"their 95% intervals allow: {format_name_list(names, limit=10)}."
        )


def _has_failed(internal: SpeciesSkill, independent: SpeciesSkill, metric: str) -> bool:
    if metric not in internal.intervals or metric not in independent.intervals:
        return False
    lows, highs = zip(internal.intervals[metric], independent.intervals[metric], strict=True)
    change = getattr(independent, metric) - getattr(internal, metric)
    return bool(change / FAILURE_MARGINS[metric] >= 1 and max(lows) > min(highs))
