"""The plan: a request resolved against a model and its stacks. Points and maps both execute one."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from masksdm.app.inference.added_species import iterate_unfitted_variable_warnings
from masksdm.app.inference.bounds import BoundsCheck
from masksdm.app.inference.cache import CacheBudget
from masksdm.app.inference.features import FeatureSource
from masksdm.app.inference.resolution import NO_REQUEST_INPUTS, RequestInputs, resolve_variables
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.app.inference.scenarios import iterate_scenario_warnings
from masksdm.app.inference.scorer import Scorer, find_species_indices
from masksdm.app.inference.variable_selection import VariableSelection
from masksdm.app.prediction.request import PredictionRequest
from masksdm.app.products.product import Product
from masksdm.app.products.registry import DEFAULT_PRODUCT
from masksdm.model.checkpoint import Model
from masksdm.model.inference.engine import Rows
from masksdm.rasters.bands import Bands
from masksdm.rasters.grid import Indices
from masksdm.rasters.stack import Stack


class FeatureBatch(NamedTuple):
    """The features of some rows of a table, or of some cells of a tile in row-major order."""

    indices: Indices
    features: Rows  # (len(indices), column_count), with each source's columns side by side


class Prediction(NamedTuple):
    """The bands of a `FeatureBatch`. Tiles are stored and sent between machines in this form."""

    indices: Indices
    bands: Rows  # (len(indices), band_count)
    # The `BoundsCheck.count_by_variable` of the rows that are NaN because they are out of bounds.
    out_of_bounds_counts: NDArray[np.int64]

    def to_dense(self, row_count: int) -> Rows:
        """Return bands (row_count, band_count), with NaN in the rows that are not in `indices`."""
        dense = np.full((row_count, self.bands.shape[1]), np.nan, dtype=np.float32)
        dense[self.indices] = self.bands
        return dense


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A validated request with its resolved variables, bands and cost.

    Attributes:
        stacks: The stacks that the product selected.
        sources: One for each of `stacks`, or one without a stack.
        input_warnings: The warnings about the variables and points.
        unchecked_layers: The layers that could not be compared with the model's training data.
        out_of_bounds_warnings: At most one, which is known only once the rows have been read.
    """

    request: PredictionRequest
    product_name: str
    product: Product
    scorer: Scorer
    selection: VariableSelection
    stacks: list[Stack]
    sources: list[FeatureSource]
    bands: Bands
    input_warnings: list[str]
    unchecked_layers: list[str]
    out_of_bounds_warnings: list[str] = field(default_factory=list)

    @property
    def model(self) -> Model:
        """The model that the request names."""
        return self.scorer.model

    @property
    def warnings(self) -> list[str]:
        """All the warnings for the user. A response header truncates the last ones."""
        return [*self.out_of_bounds_warnings, *self.input_warnings, *self.product.warnings]

    @cached_property
    def bounds_check(self) -> BoundsCheck:
        """It accepts every row if the request extrapolates, or if the product is not bounded."""
        is_bounded = self.product.is_bounded and not self.request.extrapolate
        stack_names = [stack.name for stack in self.stacks]
        return BoundsCheck(self.scorer.variables if is_bounded else [], stack_names or [""])

    @property
    def row_cost(self) -> int:
        """The units of work for one row: tokens times passes through a network, and at least 1."""
        return max(1, self.product.estimate_cost(self.scorer))

    @property
    def values_per_row(self) -> int:
        """The size of the largest array held for one row, which bounds the rows in a batch."""
        return max(
            len(self.sources) * len(self.scorer.columns),
            len(self.bands),
            self.product.count_intermediate_values(self.scorer),
        )

    def estimate_cost(self, row_count: int) -> int:
        """Return the units of work for `row_count` rows, including the product's preparation."""
        return row_count * self.row_cost + self.product.estimate_preparation_cost(self.scorer)

    def split_features_by_stack(self, features: Tensor) -> tuple[Tensor, ...]:
        """Return each source's columns of `features`."""
        return features.tensor_split(len(self.sources), dim=1)

    def compute_missing_masks(self, features: Tensor) -> Tensor:
        """Return which variables are masked, shape (source_count, row_count, variable_count)."""
        return torch.stack(
            [*map(self.scorer.compute_missing_mask, self.split_features_by_stack(features))]
        )

    def compute_valid_mask(self, features: Tensor) -> Tensor:
        """Return which rows have the values that a score needs, shape (row_count,).

        A row needs a value for at least one variable, and for every layer that a scenario replaces:
        masking such a layer would present today's conditions as the future's. All stacks must lack
        the same variables, since masking a variable in one alone would appear as change.
        """
        first, *others = self.compute_missing_masks(features)
        # On the CPU, a sum along a short dimension is several times as fast as `all`.
        is_invalid: Tensor = first.sum(dim=1, dtype=torch.int16) == first.shape[1]
        for other in others:
            is_invalid |= (other != first).any(dim=1)
        if replaced := {name for stack in self.stacks for name in stack.replaced_layers}:
            is_invalid |= first[:, [name in replaced for name in self.selection.names]].any(dim=1)
        return ~is_invalid

    def classify_rows(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return which rows are scored, and which others would be if they were within the bounds.

        Both masks have shape (row_count,).
        """
        is_valid = self.compute_valid_mask(features)
        is_out_of_bounds = is_valid & self.bounds_check.compute_masks(features).any(dim=1)
        return is_valid ^ is_out_of_bounds, is_out_of_bounds

    def report_out_of_bounds(self, counts: NDArray[np.int64], subject: str) -> None:
        """Add the warning of `BoundsCheck.describe_counts`, unless all `counts` are 0."""
        if counts.any():
            self.out_of_bounds_warnings[:] = [self.bounds_check.describe_counts(counts, subject)]

    def predict(self, batch: FeatureBatch) -> Prediction:
        """Return the product's bands for `batch`, with NaN in the rows that can't be scored.

        The features are uploaded once, and only the complete bands are downloaded.
        """
        backend, shape = self.scorer.backend, (len(batch.indices), len(self.bands))
        if not len(batch.indices):
            counts = np.zeros(len(self.bounds_check.variables), dtype=np.int64)
            return Prediction(batch.indices, np.empty(shape, dtype=np.float32), counts)
        features = backend.upload_batch(batch.features)
        is_scored, is_out_of_bounds = self.classify_rows(features)
        if is_scored.all():
            bands = self.product.compute(self.scorer, features)
        else:
            bands = features.new_full(shape, torch.nan)
            if is_scored.any():
                bands[is_scored] = self.product.compute(self.scorer, features[is_scored])
        counts = self.bounds_check.count_by_variable(features[is_out_of_bounds])
        return Prediction(batch.indices, backend.download_batch(bands), counts)


def resolve_stacks(request: PredictionRequest, registry: ResourceRegistry) -> list[Stack]:
    """Return the stacks that `request` names, or else the registry's default one, if it has one."""
    if request.stack:
        return [registry.get_stack(name) for name in request.stack]
    return [*filter(None, [registry.get_optional_stack()])]


def create_plan(
    request: PredictionRequest,
    registry: ResourceRegistry,
    stacks: list[Stack],
    *,
    default_product: str = DEFAULT_PRODUCT,
    inputs: RequestInputs = NO_REQUEST_INPUTS,
    use_cache: bool = False,
) -> Plan:
    """Resolve `request` without fitting or scoring anything.

    The caller checks its limits, and then calls `plan.product.prepare`.

    Args:
        request: What to predict.
        registry: Resolves the model and any stack that a product option names.
        stacks: The result of `resolve_stacks`.
        default_product: The product to use if the request names none.
        inputs: What the request's points supply.
        use_cache: Whether to keep features and embeddings in the registry's cache.
    """
    model, product_name = registry.get_model(request.model), request.product or default_product
    product = request.create_product(product_name)
    species_indices = (
        product.select_default_species(model)
        if request.species is None
        else find_species_indices(model, request.species)
    )
    stacks = product.select_stacks(stacks, registry.get_stack)
    selection, source, warnings, unchecked_layers = resolve_variables(
        model, next(iter(stacks), None), request.variables, request.exclude, inputs
    )
    selection = product.restrict_variables(selection, inputs.variable_names)
    for stack in stacks:
        warnings += iterate_scenario_warnings(selection, stack)
    scorer = Scorer(
        model,
        species_indices,
        selection.names,
        request.precision,
        CacheBudget(registry.cache if use_cache else None),
        has_named_species=request.species is not None or len(model.card.species) == 1,
    )
    warnings += iterate_unfitted_variable_warnings(scorer)
    return Plan(
        request=request,
        product_name=product_name,
        product=product,
        scorer=scorer,
        selection=selection,
        stacks=stacks,
        sources=[source, *(replace(source, stack=stack) for stack in stacks[1:])],
        bands=product.describe_bands(scorer),
        input_warnings=list(dict.fromkeys(warnings)),
        unchecked_layers=[name for name in unchecked_layers if name in selection.names],
    )
