"""The text of an evaluation that the terminal and the page share."""

from collections.abc import Iterator

from masksdm.app.evaluation.comparison import (
    METRIC_LABELS,
    compare_metrics,
    describe_novelty,
    has_different_absences,
    iterate_warnings,
)
from masksdm.app.evaluation.evaluate import Assessment, Evaluation
from masksdm.app.evaluation.held_out import describe_absences
from masksdm.common import format_table
from masksdm.model.statistics.calibration import MIN_PRESENCES
from masksdm.model.statistics.intervals import Interval

CRITERION = f"{MIN_PRESENCES} or more presences and absences"


def format_estimate(value: float | None, interval: Interval | None = None) -> str:
    """Return a metric with two decimals and its interval, or "" for None."""
    if value is None:
        return ""
    return f"{value:z.2f}" + (f" ({interval[0]:z.2f} to {interval[1]:z.2f})" if interval else "")


def build_skill_table(evaluation: Evaluation) -> list[list[str]]:
    """Return a header, and a row for each metric with its mean in each assessment."""
    names = [*evaluation.assessments]
    return [["Mean", *map(str.capitalize, names), "Species"]] + [
        [
            METRIC_LABELS[metric],
            *(format_estimate(means.get(name), intervals.get(name)) for name in names),
            f"{species_count:,}",
        ]
        for metric, (species_count, means, intervals) in compare_metrics(evaluation).items()
    ]


def iterate_skill_notes(evaluation: Evaluation) -> Iterator[str]:
    """Yield the sentences that say what each column of the skill table was measured on."""
    for name, assessment in evaluation.assessments.items():
        description = assessment.dataset.description
        yield f"{name.capitalize()}: {description}. Absences are {_describe_absences(assessment)}."
    if has_different_absences(evaluation):
        yield "The two have different kinds of absence, so only their omission is comparable."
    if evaluation.dataset.scorer.species_set.held_out is None:
        yield "The model's held-out plots were removed, so it has no internal skill or thresholds."


def iterate_summary_lines(evaluation: Evaluation) -> Iterator[str]:
    """Yield the lines to show in a terminal."""
    yield from (f"Warning: {warning}" for warning in iterate_warnings(evaluation))
    if not evaluation.assessments:
        yield f"No species has {CRITERION} in {evaluation.dataset.description}."
        return
    yield from filter(None, [describe_novelty(evaluation)])
    yield from iterate_skill_notes(evaluation)
    yield format_table(build_skill_table(evaluation))
    subset_aucs = evaluation.subset_aucs
    for absence_type in subset_aucs.aucs:
        count = subset_aucs.count_species(absence_type)
        yield f"Mean AUC x 100 against {absence_type}, over {count:,} species with {CRITERION}:"
        for subset in subset_aucs.subsets:
            yield f"  {100 * subset_aucs.compute_mean_auc(absence_type, subset):5.1f}  {subset}"


def _describe_absences(assessment: Assessment) -> str:
    predictions, background = assessment.predictions, assessment.dataset.background
    return describe_absences(predictions.plots, predictions.absence_weights, background)
