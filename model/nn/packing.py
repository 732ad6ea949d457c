"""Rows as indices into a table of distinct tokens. Index 0 is the mask token."""

import torch
from torch import Tensor
from torch.nn import functional

# The tokens of one bucket pass through the blocks together, and should fit the processor's cache.
BUCKET_TOKEN_COUNT = 1280


def find_distinct_values(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Find each column's distinct values in `features` (row_count, column_count), ignoring NaN.

    Returns:
        The distinct values, zero-padded to (max_distinct_count, column_count); the column-major
        indices of the entries that are not padding; and the token index of each element of
        `features`, which is 0 for NaN.
    """
    sorted_values, order = features.T.sort(dim=1)  # NaN sorts last.
    is_missing = sorted_values.isnan()
    is_first = ~is_missing
    is_first[:, 1:] &= sorted_values[:, 1:] != sorted_values[:, :-1]
    counts = is_first.sum(dim=1)
    is_used = torch.arange(max(counts.tolist(), default=0)) < counts[:, None]
    distinct = features.new_zeros(is_used.shape).masked_scatter_(is_used, sorted_values[is_first])
    ranks = is_first.flatten().cumsum(dim=0).view_as(order).masked_fill_(is_missing, 0)
    token_indices = torch.empty_like(order).scatter_(1, order, ranks)
    return distinct.T, is_used.flatten().nonzero()[:, 0], token_indices.T


def split_into_buckets(token_indices: Tensor) -> tuple[list[Tensor], Tensor]:
    """Group the rows of `token_indices` (row_count, variable_count) by their unmasked length.

    A row's mask tokens move to its end, and each bucket is one token wider than its longest row.

    Returns:
        The buckets, and the original index of each of their rows.
    """
    lengths, order = (token_indices > 0).sum(dim=1).sort(descending=True, stable=True)
    packed = functional.pad(token_indices[order].sort(dim=1, descending=True).values, (0, 1))
    buckets, start, widths = [], 0, (lengths + 1).tolist()
    while start < len(packed):
        stop = start + max(1, BUCKET_TOKEN_COUNT // widths[start])
        buckets.append(packed[start:stop, : widths[start]])
        start = stop
    return buckets, order
