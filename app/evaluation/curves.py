"""Response curves: suitability along one variable, alone and as partial dependence."""

from dataclasses import replace

import numpy as np
from pydantic import BaseModel, Field

from masksdm.app.config import ignore_limits
from masksdm.app.evaluation.context import LimitCheck, create_analysis_context
from masksdm.app.evaluation.requests import CurvesRequest
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.app.inference.scorer import Scorer
from masksdm.app.inference.variable_selection import select_variables
from masksdm.app.prediction.metadata import SelectionMetadata
from masksdm.common import MaskSDMError, format_name_list, get_column_indices, group_variables
from masksdm.model.checkpoint import TrainedVariable
from masksdm.model.dataset import VALIDATION, SurveyDataset
from masksdm.model.inference.engine import Rows

STEP_COUNT = 41
# Partial dependence is the mean over a sample of this many of a species' held-out plots.
SAMPLE_PLOT_COUNT = 64


class ResponseCurve(BaseModel):
    """One species' suitability along one variable."""

    species: str
    variable: str
    units: str | None
    is_categorical: bool
    deciles: list[float] = Field(
        description="The deciles of the training plots, which show where the curve has support."
    )
    values: list[float] = Field(
        description="Equal steps from the 1st to the 99th percentile, or the class codes."
    )
    alone: list[float] = Field(description="Suitability with every other variable masked.")
    partial_dependence: list[float] | None = Field(
        description="Mean suitability over a sample of plots, which keep their values of the "
        "other selected variables. Null for a model without its held-out plots."
    )


class CurvesResult(SelectionMetadata):
    """The requested curves, ordered by species and then by variable."""

    results: list[ResponseCurve]


def compute_curves(
    request: CurvesRequest, registry: ResourceRegistry, check_limits: LimitCheck = ignore_limits
) -> CurvesResult:
    """Compute a curve for each species and each scalar variable in `request.along`.

    Raises:
        MaskSDMError: If `along` names a variable that is not selected, or only vectors.
    """
    scorer, metadata = create_analysis_context(request, registry)
    variables = _select_curve_variables(scorer, request.along)
    step_count = sum(len(_get_steps(variable)) for variable in variables)
    set_scorers = [s for s in scorer.split_by_species_set() if s.species_set.held_out]
    check_limits(scorer, step_count * (1 + len(set_scorers) * SAMPLE_PLOT_COUNT) * scorer.row_cost)
    samples = [(set_scorer, _sample_held_out_plots(set_scorer)) for set_scorer in set_scorers]
    by_variable = [_compute_variable_curves(scorer, variable, samples) for variable in variables]
    by_species = zip(*by_variable, strict=True)
    return CurvesResult(**metadata, results=[curve for curves in by_species for curve in curves])


def compute_single_variable_scores(scorer: Scorer, variable: TrainedVariable) -> Rows:
    """Return suitability (step_count, species_count) with every other variable masked."""
    return replace(scorer, variable_names=[variable.name]).predict(_get_steps(variable)[:, None])


def _select_curve_variables(scorer: Scorer, along: list[str]) -> list[TrainedVariable]:
    selected_names = [*scorer.variable_names, *group_variables(scorer.variables)]
    if unselected_names := [name for name in along if name not in selected_names]:
        raise MaskSDMError(
            f"'along' has {format_name_list(unselected_names)}, which is not among the selected "
            f"variables: {format_name_list(scorer.variable_names)}."
        )
    names = select_variables(scorer.variables, scorer.variable_names, along or None, ()).names
    if not (variables := [v for v in scorer.variables if v.name in names and v.size == 1]):
        raise MaskSDMError(
            f"There is no curve along {format_name_list(names)}, which is a vector. Select a "
            "scalar variable."
        )
    return variables


def _get_steps(variable: TrainedVariable) -> Rows:
    low, high = variable.percentiles[1], variable.percentiles[-2]
    if low == high:
        low, high = variable.percentiles[0], variable.percentiles[-1]
    return np.array(variable.classes or np.linspace(low, high, STEP_COUNT), dtype=np.float32)


def _sample_held_out_plots(scorer: Scorer) -> SurveyDataset:
    plots = scorer.model.get_held_out_plots(VALIDATION, scorer.species_indices[:1])
    rows = np.random.default_rng(0).permutation(len(plots.values))
    return plots.select_rows(rows[:SAMPLE_PLOT_COUNT])


def _compute_partial_dependence(
    scorer: Scorer, variable: TrainedVariable, plots: SurveyDataset
) -> dict[str, list[float]]:
    """Return the curve of each species of one set, as the mean over its held-out `plots`."""
    steps, plot_count = _get_steps(variable), len(plots.values)
    copies = plots.select_rows(np.tile(np.arange(plot_count), len(steps)))
    [column] = get_column_indices(scorer.model.card.variables, [variable.name])
    copies.values[:, column] = steps.repeat(plot_count)
    means = scorer.predict_plots(copies).reshape(len(steps), plot_count, -1).mean(axis=1)
    return dict(zip(scorer.species_names, means.T.tolist(), strict=True))


def _compute_variable_curves(
    scorer: Scorer, variable: TrainedVariable, samples: list[tuple[Scorer, SurveyDataset]]
) -> list[ResponseCurve]:
    scores = compute_single_variable_scores(scorer, variable)
    dependence: dict[str, list[float]] = {}
    for set_scorer, plots in samples:
        dependence |= _compute_partial_dependence(set_scorer, variable, plots)
    return [
        ResponseCurve(
            species=name,
            variable=variable.name,
            units=variable.units,
            is_categorical=variable.categorical,
            deciles=variable.percentiles[10:100:10],
            values=_get_steps(variable).tolist(),
            alone=scores[:, index].tolist(),
            partial_dependence=dependence.get(name),
        )
        for index, name in enumerate(scorer.species_names)
    ]
