"""Checks that a stack's layers hold the data that a model was trained on.

Matching names and units don't prove that, so the values are compared at the held-out plots.
"""

import threading
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache, cached

from masksdm.app.inference.features import FeatureSource
from masksdm.common import SATCLIP, Variable, get_column_ranges
from masksdm.model.checkpoint import Model, TrainedVariable
from masksdm.rasters.catalogue import describe_difference
from masksdm.rasters.grid import Float32Array
from masksdm.rasters.stack import Layer, Stack, get_base_layer_name

# The number of distinct held-out coordinates at which a layer is compared.
MIN_PLOTS, MAX_PLOTS = 30, 500
# A wrong order of magnitude is detectable with fewer.
MIN_PLOTS_FOR_SCALE = 8
# The layer's root-mean-square error, as a fraction of the plots' standard deviation. At 1, the
# layer predicts the plots' values no better than a constant does.
MAX_RELATIVE_ERROR = 0.9
# The lower bound on that standard deviation, as a fraction of the training standard deviation.
MIN_STD_FRACTION = 0.3
# The factor by which the layer's mean absolute value may differ from the plots'.
MAX_SCALE_RATIO = 3
MIN_MATCHING_CLASS_FRACTION = 0.25
# The SatCLIP encoder's root-mean-square error, as a fraction of the training standard deviation.
MAX_SATCLIP_ERROR = 0.3


@dataclass(frozen=True)
class CompatibilityReport:
    """The result of comparing a stack with a model.

    Attributes:
        rejection_reasons: A message for each variable whose source disagrees with the model.
        unchecked_layers: The layers that cover too few held-out plots to be compared.
    """

    rejection_reasons: dict[str, str]
    unchecked_layers: list[str]


def describe_mismatch(variable: Variable, layer: Layer) -> str | None:
    """Return how the units or depth of `layer` differ from those of `variable`, if they do."""
    difference = describe_difference(variable, layer)
    return difference and (
        f"{variable.name} was trained on {difference[0]}, but the stack has {difference[1]}"
    )


def _get_report_key(model: Model, stack: Stack | None) -> Hashable:
    """A key that held the stack itself would keep its files open."""
    stack_key = stack and (stack.name, stack.fingerprint)
    return model.name, model.fingerprint, model.held_out is None, stack_key


@cached(LRUCache(256), _get_report_key, threading.Lock())
def check_compatibility(model: Model, stack: Stack | None) -> CompatibilityReport:
    """Compare the stack's layers, and the model's SatCLIP encoder, with the held-out plots."""
    report = _check_layers(model, stack) if stack else CompatibilityReport({}, [])
    return CompatibilityReport(
        _check_satclip(model) | report.rejection_reasons, report.unchecked_layers
    )


def explain_unavailability(
    variable: TrainedVariable, model: Model, stack: Stack | None
) -> str | None:
    """Return why a map on `stack` can't use `variable`, or None if it can."""
    if reason := check_compatibility(model, stack).rejection_reasons.get(variable.name):
        return reason
    if variable.name in FeatureSource(stack, model.satclip).coordinate_variables:
        return None
    layer = stack.layers.get(variable.name) if stack else None
    return describe_mismatch(variable, layer) if layer else "The stack has no such layer."


def _check_layers(model: Model, stack: Stack) -> CompatibilityReport:
    is_training_stack = model.card.training.get("stack_fingerprint") == stack.base_fingerprint
    variables = [
        variable
        for variable in model.card.variables
        if variable.name in stack.layers
        if not describe_mismatch(variable, stack.layers[variable.name])
        if not is_training_stack or variable.name in model.card.training["covariates"]
    ]
    if model.held_out is None or not variables:
        return CompatibilityReport({}, [variable.name for variable in variables])
    coordinates = model.held_out.coordinates
    rows = np.unique(coordinates, axis=0, return_index=True)[1]
    rows = rows[stack.grid.locate_cells(*coordinates[rows].T)[0] >= 0]
    rows = np.random.default_rng(0).permutation(rows)[:MAX_PLOTS]
    # A scenario's layers are meant to differ, so those of its base are compared.
    layer_names = [
        get_base_layer_name(v.name) if v.name in stack.replaced_layers else v.name
        for v in variables
    ]
    sample = stack.sample_points(layer_names, *coordinates[rows].T)
    columns, report = get_column_ranges(model.card.variables), CompatibilityReport({}, [])
    for variable, stack_values in zip(variables, sample.values.T, strict=True):
        training_values = model.held_out.values[rows, columns[variable.name].start]
        has_both = ~np.isnan(training_values + stack_values)
        if has_both.sum() >= MIN_PLOTS_FOR_SCALE and (
            cause := _compare_values(variable, training_values[has_both], stack_values[has_both])
        ):
            report.rejection_reasons[variable.name] = (
                f"{variable.name} in the stack '{stack.name}' is not what the model "
                f"'{model.name}' was trained on: at {has_both.sum()} of its plots, {cause}. Align "
                "a layer of the same source, units and resolution. If it is meant to differ, as a "
                "future climate is, align it with --base."
            )
        elif has_both.sum() < MIN_PLOTS:
            report.unchecked_layers.append(variable.name)
    return report


def _compare_values(
    variable: TrainedVariable, training_values: Float32Array, stack_values: Float32Array
) -> str | None:
    """Return how the two disagree, or None if they agree."""
    has_enough_plots = len(training_values) >= MIN_PLOTS
    if variable.categorical:
        matching_fraction = np.mean(training_values == stack_values)
        is_different = has_enough_plots and matching_fraction < MIN_MATCHING_CLASS_FRACTION
        return f"only {matching_fraction:.0%} have the same class" if is_different else None
    errors = np.abs(stack_values.astype(float) - training_values)
    is_inlier = errors <= np.quantile(errors, 0.99)
    rms_error = np.sqrt(np.mean(errors[is_inlier] ** 2))
    std = max(float(training_values[is_inlier].std()), MIN_STD_FRACTION * variable.std)
    smaller, larger = sorted(float(np.abs(v).mean()) for v in (training_values, stack_values))
    is_rescaled = larger > MAX_SCALE_RATIO * smaller and larger - smaller > 0.5 * std
    if not (is_rescaled or (has_enough_plots and rms_error > MAX_RELATIVE_ERROR * std)):
        return None
    return (
        f"it averages {stack_values.mean():.5g} where the model has {training_values.mean():.5g}, "
        f"and typically differs by {rms_error:.5g}"
    )


def _check_satclip(model: Model) -> dict[str, str]:
    if model.satclip is None or model.held_out is None:
        return {}
    expected = model.held_out.values[:MIN_PLOTS, get_column_ranges(model.card.variables)[SATCLIP]]
    errors = np.nan_to_num(model.satclip(*model.held_out.coordinates[:MIN_PLOTS].T) - expected)
    if np.sqrt(np.mean(errors**2)) <= MAX_SATCLIP_ERROR * model.variables[SATCLIP].std:
        return {}
    return {
        SATCLIP: f"The SatCLIP encoder in the model '{model.name}' doesn't give the vectors that "
        "the model was trained on, so satclip is used only if you name it. Import the model again "
        "with the matching encoder."
    }
