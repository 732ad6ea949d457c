"""A masked tabular ResNet (Gorishniy et al., 2021), whose cost barely depends on the variables."""

import torch
from torch import Tensor, nn

from masksdm.model.nn.architecture import Architecture, InputLayout
from masksdm.model.nn.linear import Linear
from masksdm.model.nn.tokenizers import (
    MaskedToken,
    compute_periodic_features,
    create_uniform_parameter,
)


class ResidualBlock(nn.Module):
    """A pre-norm feed-forward block."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(architecture.token_size)
        self.up_projection = Linear(architecture.token_size, architecture.hidden_size)
        self.dropout = nn.Dropout(architecture.dropout)
        self.down_projection = Linear(architecture.hidden_size, architecture.token_size)

    def forward(self, rows: Tensor) -> Tensor:
        """Return `rows` (row_count, token_size) plus the feed-forward layers' output."""
        hidden = self.dropout(self.up_projection(self.norm(rows)).relu_())
        return self.down_projection.forward(hidden, rows)


class ResNet(nn.Module):
    """An encoder that sums one contribution per variable, then applies residual blocks.

    A numeric variable contributes its value, a presence flag, periodic features and optionally
    its square. A missing value contributes zero.
    """

    def __init__(self, input_layout: InputLayout, architecture: Architecture) -> None:
        super().__init__()
        numeric_count, token_size = input_layout.numeric_count, architecture.token_size
        self.has_squares = architecture.has_squares
        feature_size = 2 + self.has_squares + 2 * architecture.frequency_count
        fan_in = max(numeric_count, 1) * feature_size
        self.frequencies = nn.Parameter(
            architecture.frequency_scale * torch.randn(numeric_count, architecture.frequency_count)
        )
        self.weight = create_uniform_parameter(
            numeric_count, feature_size, token_size, fan_in=fan_in
        )
        self.bias = create_uniform_parameter(token_size, fan_in=fan_in)
        self.blocks = nn.Sequential(
            *(ResidualBlock(architecture) for _ in range(architecture.block_count))
        )

    def forward(
        self, numeric_features: Tensor, columns: Tensor, non_numeric_tokens: list[MaskedToken]
    ) -> Tensor:
        """Return one vector per row (row_count, token_size). `Network` describes the arguments."""
        is_present, values = ~numeric_features.isnan()[:, :, None], numeric_features.nan_to_num()
        periodic_features = (
            compute_periodic_features(values, self.frequencies[columns])
            if self.frequencies.shape[1]
            else []
        )
        values = values[:, :, None]
        squares = [0.5 * values * values] if self.has_squares else []
        features = torch.cat([values, is_present, *squares, *periodic_features], -1) * is_present
        rows = torch.addmm(self.bias, features.flatten(1), self.weight[columns].flatten(0, 1))
        for token, is_missing in non_numeric_tokens:
            rows = rows + token * ~is_missing[:, None]
        encoded: Tensor = self.blocks(rows)
        return encoded
