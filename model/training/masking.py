"""Random masking of input values, which trains a network to predict from any subset of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from masksdm.common import Variable, group_variables


@dataclass(frozen=True, kw_only=True)
class Masking:
    """The distribution of training masks. The defaults are the paper's.

    By default, each batch samples a probability p uniformly from 0 to 1, and each value is masked
    with probability p.

    Attributes:
        per_row: Whether p is sampled for each row instead of for each batch.
        group_fraction: The fraction of rows in which entire groups are masked. Users select
            groups, which independent masking rarely produces.
        single_variable_fraction: The fraction of rows that retain exactly one variable, which
            independent masking rarely produces for any particular variable.
    """

    per_row: bool = False
    group_fraction: float = 0
    single_variable_fraction: float = 0

    def create_sampler(
        self, variables: Sequence[Variable], generator: torch.Generator
    ) -> Callable[[int], Tensor]:
        """Return a function that samples a mask for `row_count` rows on the device of `generator`.

        The mask has shape (row_count, column_count) and is true for the values to mask. The
        components of a vector variable are masked together. Sampling copies nothing to or from
        the host.
        """
        device = generator.device
        sample_uniform = partial(torch.rand, generator=generator, device=device)
        groups = list(group_variables(variables))
        group_indices = torch.tensor([groups.index(v.group) for v in variables], device=device)
        variable_indices = torch.arange(len(variables), device=device)
        column_variable_indices = variable_indices.repeat_interleave(
            torch.tensor([variable.size for variable in variables], device=device)
        )

        def sample_mask(row_count: int) -> Tensor:
            retention_probability = sample_uniform(row_count if self.per_row else 1, 1)
            mask = sample_uniform(row_count, len(variables)) >= retention_probability

            # The group with the smallest key is never masked, so that one group remains.
            group_keys = sample_uniform(row_count, len(groups))
            cutoff = sample_uniform(row_count, 1).maximum(group_keys.amin(dim=1, keepdim=True))
            uses_groups = sample_uniform(row_count, 1) < self.group_fraction
            mask = torch.where(uses_groups, group_keys[:, group_indices] > cutoff, mask)

            retained_index = torch.randint(
                len(variables), (row_count, 1), generator=generator, device=device
            )
            uses_single_variable = sample_uniform(row_count, 1) < self.single_variable_fraction
            mask = torch.where(uses_single_variable, variable_indices != retained_index, mask)
            return mask[:, column_variable_indices]

        return sample_mask
