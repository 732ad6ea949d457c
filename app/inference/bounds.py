"""Which rows of a request are far outside the training conditions, and how users are told."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from masksdm.common import format_name_list
from masksdm.model.checkpoint import TrainedVariable
from masksdm.model.statistics.extrapolation import compute_bound_ratios, compute_out_of_bounds_mask


@dataclass(frozen=True)
class BoundsCheck:
    """Compares features (row_count, source_count * column_count) with a model's bounds.

    Attributes:
        variables: The selected variables, or none if every row is to be accepted.
        source_names: The stack that each group of columns comes from.
    """

    variables: Sequence[TrainedVariable]
    source_names: Sequence[str]

    def compute_masks(self, features: Tensor) -> Tensor:
        """Return which rows are out of bounds in each source, shape (row_count, source_count)."""
        return compute_out_of_bounds_mask(self.variables, self._split_sources(features))

    def count_by_variable(self, features: Tensor) -> NDArray[np.int64]:
        """Return in how many out-of-bounds rows each variable is the farthest outside."""
        _, variable_indices = self._find_farthest_values(features)
        return np.bincount(variable_indices.cpu(), minlength=len(self.variables))

    def describe_rows(self, features: Tensor) -> list[str]:
        """Return the reason why each out-of-bounds row has no score."""
        reasons, indices = [], (index.tolist() for index in self._find_farthest_values(features))
        rows = self._split_sources(features).cpu().numpy()
        for row, source_index, variable_index in zip(rows, *indices, strict=True):
            variable = self.variables[variable_index]
            source = f" in {self.source_names[source_index]}" if len(row) > 1 else ""
            reasons.append(
                f"{variable.name} is {row[source_index, variable_index]:.5g}{source}, far outside "
                f"its training range of {variable.percentiles[0]:.5g} to "
                f"{variable.percentiles[-1]:.5g}"
            )
        return reasons

    def describe_counts(self, counts: NDArray[np.int64], subject: str) -> str:
        """Return the warning for summed `count_by_variable` and a subject such as "12 cell(s)"."""
        indices = np.argsort(-counts, kind="stable")[: min(3, np.count_nonzero(counts))]
        names = format_name_list(self.variables[index].name for index in indices)
        return (
            f"There is no score for {subject}, where conditions are far outside those of the "
            f"training plots, mainly in {names}. To score there anyway, set extrapolate=true "
            "(--extrapolate)."
        )

    def _split_sources(self, features: Tensor) -> Tensor:
        return torch.unflatten(features, 1, (len(self.source_names), -1))

    def _find_farthest_values(self, features: Tensor) -> tuple[Tensor, ...]:
        """Return the source index and the variable index of each row's farthest value."""
        if not len(features):
            return (torch.zeros(0, dtype=torch.int64),) * 2
        ratios = compute_bound_ratios(self.variables, self._split_sources(features))
        indices, variable_count = ratios.flatten(1).argmax(dim=1), ratios.shape[2]
        return indices // variable_count, indices % variable_count
