"""The bounds around the training conditions, beyond which a model gives no score by default."""

import math
from collections.abc import Sequence

import torch

from masksdm.model.checkpoint import TrainedVariable

# The bounds lie this fraction of the central range, from percentile 1 to 99, beyond that range.
# Skill was measured against this distance by benchmarks/extrapolation.py. The minimum and maximum
# are a worse reference, since a few outliers can double the range between them.
CENTRAL_MARGIN = 0.5
# The bounds also lie at least this fraction of the full range beyond it, so they hold every plot.
MIN_MARGIN = 0.05


def compute_bounds(variable: TrainedVariable) -> tuple[float, float]:
    """Return the lowest and the highest value of a numeric variable at which a row is scored."""
    minimum, low, *_, high, maximum = variable.percentiles
    central_margin, min_margin = CENTRAL_MARGIN * (high - low), MIN_MARGIN * (maximum - minimum)
    return (
        min(low - central_margin, minimum - min_margin),
        max(high + central_margin, maximum + min_margin),
    )


def compute_bound_ratios(
    variables: Sequence[TrainedVariable], features: torch.Tensor
) -> torch.Tensor:
    """Return each value's distance from the centre of its bounds, which is above 1 outside them.

    It is 0 for a missing value, and for a class: the network masks a class that it does not know.

    Args:
        variables: In the model's order, in which vectors come last. Vectors have no bounds.
        features: Shape (..., column_count), with the columns of `variables` in order.

    Returns:
        Shape (..., scalar_variable_count).
    """
    intervals = []
    for variable in variables:
        if variable.size == 1:
            low, high = compute_bounds(variable)
            radius = (high - low) / 2 if variable.classes is None else math.inf
            intervals.append(((low + high) / 2, radius))
    centres, radii = features.new_tensor(intervals).reshape(-1, 2).T.contiguous()
    return features[..., : len(intervals)].sub(centres).abs_().div_(radii).nan_to_num_(0)


def compute_out_of_bounds_mask(
    variables: Sequence[TrainedVariable], features: torch.Tensor
) -> torch.Tensor:
    """Return which rows have a value outside its bounds, shape `features.shape[:-1]`.

    The arguments are those of `compute_bound_ratios`.
    """
    ratios = compute_bound_ratios(variables, features)
    # On the CPU, `amax` is several times as fast as `any`, but it needs at least one column.
    return ratios.amax(dim=-1) > 1 if ratios.shape[-1] else ratios.any(dim=-1)
