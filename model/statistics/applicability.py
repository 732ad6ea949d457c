"""The dissimilarity index and the area of applicability (Meyer and Pebesma, 2021)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from masksdm.common import Variable, get_column_ranges

# The distances held at once.
MAX_CHUNK_DISTANCES = 2**21
# The mean distance between plots is estimated from this many of them to all the others.
MEAN_DISTANCE_PLOT_COUNT = 500
# With one or two variables, most held-out plots have a training plot at a distance near 0. The
# published rule would then accept little but the training plots' own values.
MIN_THRESHOLD = 0.05
# It keeps the square of any standardised value finite in float32.
MAX_STANDARDISED_VALUE = 1e6


class PlotSpace(NamedTuple):
    """Training plots, in a space where the mean distance between them is 1.

    Its dimensions are the columns of `expand_classes`. A plot's missing value counts as a random
    draw from the other plots, so that a plot with gaps is not close to everything.

    Attributes:
        means: Subtracted from each dimension, shape (dimension_count,).
        scales: Each dimension is then multiplied by these, shape (dimension_count,).
        values: The plots' expected values, shape (plot_count, dimension_count).
        squares: The plots' expected squared values, shape (plot_count, dimension_count).
    """

    means: Tensor
    scales: Tensor
    values: Tensor
    squares: Tensor

    @classmethod
    def from_plots(
        cls, variables: Sequence[Variable], features: Tensor, weights: Tensor
    ) -> "PlotSpace":
        """Standardise each variable, and multiply it by its entry in `weights` (variable_count,).

        `features` has shape (plot_count, column_count), with the plots in random order.
        """
        blocks = expand_classes(variables, features)
        values = torch.hstack(blocks)
        means = values.nanmean(dim=0).nan_to_num_()
        values -= means
        variances = values.square().nanmean(dim=0).nan_to_num_()
        # The dimensions of a vector, or of a variable's classes, together count as one variable.
        block_variances = torch.split(variances, [block.shape[1] for block in blocks])
        scales = torch.cat(
            [
                (weight / variance.sum().sqrt()).nan_to_num(0, 0).expand(len(variance))
                for weight, variance in zip(weights, block_variances, strict=True)
            ]
        )
        squares = torch.where(values.isnan(), variances, values.square())
        space = cls(means, scales, values.nan_to_num_() * scales, squares * scales.square())
        sample = features[:MEAN_DISTANCE_PLOT_COUNT]
        mean_distances = space._reduce_distances(
            variables, sample, lambda offsets, norms: (offsets + norms).relu_().sqrt_().sum(dim=1)
        )
        # A plot's distance of 0 to itself does not count.
        unit = mean_distances.nanmean() / (len(features) - 1)
        return cls(means, scales / unit, space.values / unit, space.squares / unit.square())

    def compute_index(
        self, variables: Sequence[Variable], features: Tensor, plot_mask: Tensor | None = None
    ) -> Tensor:
        """Return each row's distance to the nearest plot, shape (row_count,).

        A row with gaps is compared in the variables that it has, and its distance is scaled up to
        all variables. It is NaN if the row has none that has a weight.

        Args:
            variables: Those of `from_plots`.
            features: Shape (row_count, column_count).
            plot_mask: Which plots to consider, shape (plot_count,). By default, all.
        """
        return self._reduce_distances(
            variables,
            features,
            lambda offsets, norms: (offsets.amin(dim=1) + norms[:, 0]).relu_().sqrt_(),
            slice(None) if plot_mask is None else plot_mask,
        )

    def _reduce_distances(
        self,
        variables: Sequence[Variable],
        features: Tensor,
        reduce_chunk: Callable[[Tensor, Tensor], Tensor],
        plots: Tensor | slice = slice(None),
    ) -> Tensor:
        """`reduce_chunk` gets the squared distances as two terms, of the shapes (chunk_row_count,
        plot_count) and (chunk_row_count, 1). It returns one distance for each row.
        """
        rows = (torch.hstack(expand_classes(variables, features)) - self.means) * self.scales
        is_missing = rows.isnan()
        rows = rows.nan_to_num_().clamp_(-MAX_STANDARDISED_VALUE, MAX_STANDARDISED_VALUE)
        # One matrix product gives the plots' squared norms, minus their part in a row's gaps, minus
        # twice the dot products.
        has_gaps, squares = is_missing.any(dim=0), self.squares[plots]
        left = torch.hstack([torch.ones_like(rows[:, :1]), is_missing[:, has_gaps], rows])
        right = torch.hstack(
            [squares.sum(dim=1, keepdim=True), -squares[:, has_gaps], -2 * self.values[plots]]
        ).T.contiguous()
        chunk_size = max(1, MAX_CHUNK_DISTANCES // len(squares))
        norms = rows.square().sum(dim=1, keepdim=True)
        chunks = zip(torch.split(left, chunk_size), torch.split(norms, chunk_size), strict=True)
        distances = torch.cat([reduce_chunk(chunk @ right, norm) for chunk, norm in chunks])
        variances = self.squares.mean(dim=0)
        fractions = (~is_missing).float() @ variances / variances.sum()
        return torch.where(fractions > 0, distances / fractions.sqrt(), torch.nan)


def expand_classes(variables: Sequence[Variable], features: Tensor) -> list[Tensor]:
    """Return each variable's columns of `features`, with a class as an indicator for each class.

    A last indicator stands for all the classes that did not occur in training. NaN stays NaN.
    """
    blocks, sizes = [], [variable.size for variable in variables]
    for variable, block in zip(variables, torch.split(features, sizes, dim=1), strict=True):
        if variable.classes is None:
            blocks.append(block)
        else:
            is_class = block == block.new_tensor(variable.classes)
            indicators = torch.hstack([is_class, ~is_class.any(dim=1, keepdim=True)])
            blocks.append(indicators.float().masked_fill_(block.isnan(), torch.nan))
    return blocks


def compute_index_threshold(held_out_indices: Tensor) -> Tensor:
    """Return the upper whisker of the held-out plots' indices, and at least `MIN_THRESHOLD`.

    The whisker is the upper quartile plus 1.5 interquartile ranges, or the maximum if that is less.
    """
    lower, upper, maximum = held_out_indices.nanquantile(
        held_out_indices.new_tensor([0.25, 0.75, 1])
    )
    return torch.minimum(upper + 1.5 * (upper - lower), maximum).clamp(min=MIN_THRESHOLD)


def compute_permutation_importance(
    variables: Sequence[Variable], features: Tensor, compute_scores: Callable[[Tensor], Tensor]
) -> Tensor:
    """Return the root mean square change of the scores when each variable alone is permuted.

    The rows of `features` must be in random order. The result has shape (variable_count,).
    """
    scores, changes = compute_scores(features), []
    for columns in get_column_ranges(variables).values():
        permuted = features.clone()
        permuted[:, columns] = features[:, columns].roll(1, dims=0)
        changes.append((compute_scores(permuted) - scores).square_().mean().sqrt_())
    return torch.stack(changes)
