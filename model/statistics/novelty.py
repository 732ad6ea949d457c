"""Multivariate environmental similarity, MESS (Elith, Kearney and Phillips, 2010)."""

from collections.abc import Sequence

import torch

from masksdm.model.checkpoint import TrainedVariable


def compute_similarity(variable: TrainedVariable, values: torch.Tensor) -> torch.Tensor:
    """Return the similarity of `values` (row_count,) to the training plots, or NaN where missing.

    It is 100 at the plots' median and 0 at their extremes. Beyond those it is negative, in percent
    of their range. For a categorical or constant variable it is 100 for a value that occurred in
    training, and -100 for any other.
    """
    percentiles = values.new_tensor(variable.percentiles)
    minimum, maximum = percentiles[0], percentiles[-1]
    if variable.classes is not None or variable.percentiles[0] == variable.percentiles[-1]:
        is_known = torch.isin(values, values.new_tensor(variable.classes or variable.percentiles))
        return torch.where(is_known, 100.0, -100.0).masked_fill_(values.isnan(), torch.nan)
    # The percentage of plots strictly below each value, interpolated between two percentiles.
    upper_index = torch.searchsorted(percentiles, values, out_int32=True).clamp_(1, 100)
    widths = percentiles.diff(prepend=percentiles[:1])
    widths.masked_fill_(widths == 0, 1)
    upper, width = percentiles.index_select(0, upper_index), widths.index_select(0, upper_index)
    percent_below = upper_index - (upper - values) / width
    percent_per_unit = torch.div(100, maximum - minimum)
    outside = torch.minimum(values - minimum, maximum - values) * percent_per_unit
    is_inside = (values > minimum) & (values <= maximum)
    return torch.where(is_inside, 2 * torch.minimum(percent_below, 100 - percent_below), outside)


def compute_mess(
    variables: Sequence[TrainedVariable], features: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each row's lowest similarity, and the index of the variable that has it.

    Both are float32 of shape (row_count,), with NaN where every variable is missing. Column i of
    `features` holds `variables[i]`, and any further columns are ignored.
    """
    lowest = features.new_full((len(features),), torch.inf)
    lowest_index = torch.zeros_like(lowest)
    for index, variable in enumerate(variables):
        similarity = compute_similarity(variable, features[:, index].contiguous())
        # The indices increase, so this maximum is a masked assignment, and a faster one.
        lowest_index = lowest_index.maximum((similarity < lowest) * float(index))
        lowest = lowest.minimum(similarity.nan_to_num_(torch.inf))
    is_missing = lowest == torch.inf
    return lowest.masked_fill_(is_missing, torch.nan), lowest_index.masked_fill_(
        is_missing, torch.nan
    )
