"""Point predictions: a plan executed on points, or on the rows of a table."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from masksdm.app.config import ignore_limits
from masksdm.app.inference.compatibility import check_compatibility
from masksdm.app.inference.features import FeatureSource, sample_point_features
from masksdm.app.inference.resolution import RequestInputs
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.app.inference.scorer import find_species_indices
from masksdm.app.inputs.points import (
    Points,
    SuppliedValues,
    detect_swapped_coordinates,
    read_coordinates,
)
from masksdm.app.inputs.tables.table import LATITUDE, LONGITUDE, Table
from masksdm.app.prediction.plan import FeatureBatch, Plan, create_plan, resolve_stacks
from masksdm.app.prediction.request import PointRequest, TableRequest
from masksdm.app.products.registry import DEFAULT_PRODUCT, PRODUCTS
from masksdm.common import LOCATION, MaskSDMError, suggest_names
from masksdm.model.checkpoint import Model
from masksdm.model.inference.engine import Rows
from masksdm.rasters.stack import Stack

# The values held at once, however many points and species there are.
MAX_BATCH_VALUES = 2**20


class PointResult(NamedTuple):
    """The prediction for one point."""

    band_names: Sequence[str]  # all the product's bands or, with `top`, the point's best species
    scores: list[float | None]
    missing_variables: list[str]
    reason: str | None  # why the point has no scores


@dataclass(frozen=True)
class PointPlan:
    """A plan with the points to predict.

    Attributes:
        top_count: The number of best species to return for each point, or 0 for all bands.
    """

    plan: Plan
    points: Points
    top_count: int = 0

    def sample_features(self) -> tuple[Rows, NDArray[np.str_]]:
        """Return the points' features, and for each the reason why it lacks values, or "".

        The result does not depend on the bounds, so it can be cached for all products.
        """
        plan = self.plan
        # In the default selection, a covariate that only other points supply is not required.
        is_default = plan.stacks and plan.selection.is_default
        required_names = plan.sources[0].layers if is_default else plan.selection.names
        samples = [
            sample_point_features(self.points, plan.selection.variables, source, required_names)
            for source in plan.sources
        ]
        features, reasons = np.hstack([features for features, _ in samples]), samples[-1][1]
        is_valid = plan.compute_valid_mask(torch.from_numpy(features)).numpy()
        return features, np.where(
            (reasons == "") & ~is_valid,
            "no value in the scenario, or none in its baseline",
            reasons,
        )

    def iterate_results(self) -> Iterator[PointResult]:
        """Return an iterator of one result for each point, in order.

        If any point is out of bounds, the plan gains a warning before this call returns.
        """
        features, reasons = self.sample_features()
        return self._predict_rows(
            features, self._add_out_of_bounds_reasons(torch.from_numpy(features), reasons)
        )

    def _predict_rows(self, features: Rows, reasons: NDArray[np.object_]) -> Iterator[PointResult]:
        plan, variable_names = self.plan, self.plan.selection.names
        missing_mask = plan.compute_missing_masks(torch.from_numpy(features)).numpy().max(axis=0)
        batch_size = max(1, MAX_BATCH_VALUES // plan.values_per_row)
        for start in range(0, len(features), batch_size):
            rows = slice(start, start + batch_size)
            indices = np.flatnonzero(reasons[rows] == "")
            prediction = plan.predict(FeatureBatch(indices, features[rows][indices]))
            band_names, bands = self._rank_bands(prediction.to_dense(len(reasons[rows])))
            scores = np.where(np.isnan(bands), None, bands) if np.isnan(bands).any() else bands  # type: ignore[call-overload]
            for names, row_scores, is_missing, reason in zip(
                band_names,
                scores.tolist(),
                missing_mask[rows].tolist(),
                reasons[rows].tolist(),
                strict=False,
            ):
                if reason and self.top_count:
                    names, row_scores = [], []
                yield PointResult(
                    names, row_scores, list(compress(variable_names, is_missing)), reason or None
                )

    def _add_out_of_bounds_reasons(
        self, features: Tensor, reasons: NDArray[np.str_]
    ) -> NDArray[np.object_]:
        check, all_reasons = self.plan.bounds_check, reasons.astype(object)
        rows = np.flatnonzero(check.compute_masks(features).any(dim=1).numpy() & (reasons == ""))
        all_reasons[rows] = check.describe_rows(features[rows])
        counts = check.count_by_variable(features[rows])
        self.plan.report_out_of_bounds(counts, f"{len(rows):,} point(s)")
        return all_reasons

    def _rank_bands(self, bands: Rows) -> tuple[Iterable[Sequence[str]], Rows]:
        """Return each row's band names and values: all of them, or the `top_count` highest."""
        names = self.plan.bands.names
        if not self.top_count:
            return repeat(names), bands
        values, indices = torch.from_numpy(bands).topk(self.top_count)
        return ([names[index] for index in row] for row in indices.tolist()), values.numpy()


def plan_points(
    request: PointRequest,
    registry: ResourceRegistry,
    points: Points,
    check_limits: Callable[[PointPlan], object] = ignore_limits,
) -> PointPlan:
    """Plan a prediction for `points`.

    `check_limits` is called before anything is fitted, and may raise to reject the request.
    """
    complete_names = [name for name, values in points.supplied.items() if values.is_supplied.all()]
    inputs = RequestInputs(points.supplied, complete_names, points.has_coordinates)
    plan = _create_point_plan(request, registry, resolve_stacks(request, registry), inputs)
    return _attach_points(plan, points, request.top, check_limits)


def plan_table(
    request: TableRequest,
    registry: ResourceRegistry,
    table: Table,
    check_limits: Callable[[PointPlan], object] = ignore_limits,
) -> PointPlan:
    """Plan a prediction for the rows of `table`, like `plan_points`.

    A column supplies a variable if the stack has no such layer, or `request.covariates` names it.
    """
    model, stacks = registry.get_model(request.model), resolve_stacks(request, registry)
    for name in request.covariates:
        check_variable_name(model, name)
    stack = next(iter(stacks), None)
    layers = FeatureSource(stack, None, check_compatibility(model, stack).rejection_reasons).layers
    column_names = [
        name
        for name in model.variables
        if name not in LOCATION
        if name in request.covariates or (name not in layers and table.find_variable_columns(name))
    ]
    has_coordinates = stack is not None or table.has_coordinates
    lon, lat = read_coordinates(table, request.crs, required=has_coordinates)
    inputs = RequestInputs(column_names, column_names, has_coordinates)
    plan = _create_point_plan(request, registry, stacks, inputs)
    supplied = {
        variable.name: SuppliedValues.from_values(table.read_variable(variable))
        for variable in plan.selection.variables
        if variable.name in column_names
    }
    return _attach_points(plan, Points(lon, lat, supplied), request.top, check_limits)


def get_expected_columns(model: Model) -> list[str]:
    """Return the column names by which the header of a table of points is recognised."""
    vector_columns = [f"{v.name}_0" for v in model.card.variables if v.size > 1]
    return list(dict.fromkeys([*LONGITUDE, *LATITUDE, *model.variables, *vector_columns]))


def check_variable_name(model: Model, name: str) -> None:
    """Raise unless `model` has a variable with the normalised name `name`."""
    if name not in model.variables:
        raise MaskSDMError(
            f"The model '{model.name}' has no variable '{name}'. "
            f"The nearest are: {suggest_names(name, model.variables)}."
        )


def _create_point_plan(
    request: PointRequest, registry: ResourceRegistry, stacks: list[Stack], inputs: RequestInputs
) -> Plan:
    # Suitability favours rare species, so `top` ranks by probability if the named species have one.
    model = registry.get_model(request.model)
    species_sets = {*map(model.get_species_set, find_species_indices(model, request.species))}
    has_probability = (all if request.species else any)(s.has_probability for s in species_sets)
    default_product = "probability" if request.top and has_probability else DEFAULT_PRODUCT
    rankable_names = [name for name, product in PRODUCTS.items() if product.is_rankable]
    if request.top and request.product and request.product not in rankable_names:
        raise MaskSDMError(
            f"'top' ranks species by {' or '.join(rankable_names)}, and not by {request.product}."
        )
    return create_plan(request, registry, stacks, default_product=default_product, inputs=inputs)


def _attach_points(
    plan: Plan, points: Points, top: int | None, check_limits: Callable[[PointPlan], object]
) -> PointPlan:
    point_plan = PointPlan(plan, points, min(top or 0, len(plan.bands)))
    check_limits(point_plan)
    plan.product.prepare(plan.scorer)
    plan.input_warnings.extend(detect_swapped_coordinates(points, plan.sources[0].stack))
    return point_plan
