"""Tokenizers, each of which converts one kind of variable to tokens of the network's width."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

# One variable's token in each row (row_count, token_size), and where it is missing (row_count,).
MaskedToken = tuple[Tensor, Tensor]


def create_uniform_parameter(*shape: int, fan_in: int) -> nn.Parameter:
    """Return a parameter that is initialised like a linear layer with `fan_in` inputs."""
    return nn.Parameter(torch.empty(shape).uniform_(-1, 1) * fan_in**-0.5)


def compute_periodic_features(values: Tensor, frequencies: Tensor) -> list[Tensor]:
    """Return the cosines and the sines of `values` at `frequencies`, along a new last dimension.

    See Gorishniy, Rubachev and Babenko (2022), On embeddings for numerical features.
    """
    angles = values[..., None] * (2 * math.pi * frequencies)
    return [angles.cos(), angles.sin()]


class PeriodicTokenizer(nn.Module):
    """Tokenizes numeric variables: periodic features, a linear layer per variable, and ReLU."""

    def __init__(
        self, *, variable_count: int, frequency_count: int, frequency_scale: float, token_size: int
    ) -> None:
        super().__init__()
        fan_in = 2 * frequency_count
        self.frequencies = nn.Parameter(
            frequency_scale * torch.randn(variable_count, frequency_count)
        )
        self.weight = create_uniform_parameter(variable_count, fan_in, token_size, fan_in=fan_in)
        self.bias = create_uniform_parameter(variable_count, token_size, fan_in=fan_in)

    def forward(self, values: Tensor, columns: Tensor) -> Tensor:
        """Return tokens (row_count, column_count, token_size).

        Args:
            values: Standardised values without NaN, shape (row_count, column_count).
            columns: The variable index of each column, shape (column_count,).
        """
        features = compute_periodic_features(values.T, self.frequencies[columns, None])
        weight = self.weight.index_select(0, columns)
        tokens = torch.baddbmm(self.bias[columns, None], torch.cat(features, dim=-1), weight)
        return tokens.relu_().transpose(0, 1)


class CategoricalTokenizer(nn.Module):
    """A learned token for each class of one variable. Any other code is a missing value."""

    codes: Tensor

    def __init__(self, codes: Sequence[float], token_size: int) -> None:
        super().__init__()
        self.register_buffer("codes", torch.tensor(codes, dtype=torch.float32), persistent=False)
        self.weight = create_uniform_parameter(len(codes), token_size, fan_in=token_size)

    def forward(self, values: Tensor) -> MaskedToken:
        """Tokenize the class codes in `values` (row_count, 1)."""
        is_known, class_indices = (values == self.codes).max(dim=1)
        return self.weight.index_select(0, class_indices), ~is_known


class VectorTokenizer(nn.Linear):
    """A linear layer on one unstandardised vector. NaN in any component masks the variable."""

    def forward(self, values: Tensor) -> MaskedToken:  # type: ignore[override]
        """Tokenize the vectors in `values` (row_count, vector_size)."""
        return super().forward(values.nan_to_num()), values.isnan().any(dim=1)
