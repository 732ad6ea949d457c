"""The CSV files of a report."""

import math
from collections.abc import Iterator, Sequence

from masksdm.app.evaluation.auc import SubsetAucs
from masksdm.app.evaluation.evaluate import Evaluation
from masksdm.app.evaluation.skill import SpeciesSkill
from masksdm.app.reports.explanations import Explanations

Row = dict[str, str]
INTERVAL_METRICS = "auc", "tss", "omission", "specificity"


def build_tables(
    evaluations: Sequence[Evaluation], explanations: Sequence[Explanations]
) -> dict[str, list[list[str]]]:
    """Return the header and rows of each file, for all the species sets, by file name."""
    tables = {
        "subsets.csv": [row for entry in evaluations for row in _iterate_subset_rows(entry)],
        "species.csv": [row for entry in evaluations for row in _iterate_species_rows(entry)],
        "importance.csv": [
            {"species": result.species} | _format_numbers({"auc": result.auc, **result.values})
            for entry in explanations
            for result in (entry.importance.results if entry.importance else ())
        ],
        "skill.csv": [row for entry in evaluations for row in _iterate_skill_rows(entry)],
        "regions.csv": [
            {"region": region.name, "plots": str(region.is_site.sum()), "species": skill.species}
            | _format_skill(skill)
            for entry in evaluations
            for region in entry.regions
            for skill in region.skills
        ],
    }
    headers = {
        name: [*{column: None for row in rows for column in row}] for name, rows in tables.items()
    }
    return {
        name: [headers[name], *([row.get(column, "") for column in headers[name]] for row in rows)]
        for name, rows in tables.items()
        if rows
    }


def _format_numbers(values: dict[str, float | None]) -> Row:
    return {
        name: "" if value is None or math.isnan(value) else f"{value:.6f}"
        for name, value in values.items()
    }


def _format_skill(skill: SpeciesSkill) -> Row:
    values: dict[str, float | None] = {}
    for metric in INTERVAL_METRICS:
        low, high = skill.intervals.get(metric, (None, None))
        values |= {metric: getattr(skill, metric), f"{metric}_low": low, f"{metric}_high": high}
    return {"presences": str(skill.presences)} | _format_numbers(values | {"boyce": skill.boyce})


def _iterate_subset_rows(evaluation: Evaluation) -> Iterator[Row]:
    aucs: SubsetAucs = evaluation.subset_aucs
    for absence_type in aucs.aucs:
        for subset, names in aucs.subsets.items():
            yield {
                "against": absence_type,
                "subset": subset,
                **_format_numbers({"mean_auc": aucs.compute_mean_auc(absence_type, subset)}),
                "variables": " ".join(names),
                "species_set": evaluation.title,
            }


def _iterate_species_rows(evaluation: Evaluation) -> Iterator[Row]:
    scorer, counts = evaluation.dataset.scorer, evaluation.dataset.plots.presences.sum(axis=0)
    for absence_type, aucs in evaluation.subset_aucs.aucs.items():
        for index, output in enumerate(scorer.species_indices):
            species = scorer.model.card.species[output]
            yield {
                "species": species.name,
                "against": absence_type,
                "presences": str(species.presences),
                "test_presences": str(counts[index]),
                "in_mean": str(evaluation.is_assessed[index]),
            } | _format_numbers({subset: values[index] for subset, values in aucs.items()})


def _iterate_skill_rows(evaluation: Evaluation) -> Iterator[Row]:
    for index, skill in enumerate(evaluation.primary.skills if evaluation.primary else ()):
        row = {"species": skill.species} | _format_numbers({"threshold": skill.threshold})
        for name, assessment in evaluation.assessments.items():
            cells = _format_skill(assessment.skills[index])
            if reliability := assessment.reliability:
                cells |= _format_numbers(
                    {
                        "brier": reliability.brier_scores[index],
                        "predicted_prevalence": reliability.predicted_prevalences[index],
                        "observed_prevalence": reliability.observed_prevalences[index],
                    }
                )
            row |= {f"{name}_{column}": cell for column, cell in cells.items()}
        yield row | {"reason": skill.reason or ""}
