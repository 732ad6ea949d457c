"""The FT-Transformer encoder (Gorishniy et al., 2021), with one weighted mask token."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from masksdm.model.nn.architecture import Architecture, InputLayout
from masksdm.model.nn.linear import Linear
from masksdm.model.nn.packing import find_distinct_values, split_into_buckets
from masksdm.model.nn.tokenizers import MaskedToken, PeriodicTokenizer, create_uniform_parameter


class Attention(nn.Module):
    """Multi-head self-attention with an additive bias for each key."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.head_count, self.dropout = architecture.head_count, architecture.dropout
        self.query_key_value = Linear(architecture.token_size, 3 * architecture.token_size)
        self.output = Linear(architecture.token_size, architecture.token_size)

    def forward(self, tokens: Tensor, projections: Tensor, key_bias: Tensor) -> Tensor:
        """Return `tokens` plus their attention output. `TransformerBlock` has the shapes."""
        heads = torch.unflatten(projections, -1, (3, self.head_count, -1))
        # Each has the shape (row_count, head_count, token_count, head_size).
        query, key, value = heads.permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(
            query, key, value, key_bias[None], self.dropout if self.training else 0.0
        )
        return self.output.forward(attended.transpose(1, 2).flatten(2), tokens)


class TransformerBlock(nn.Module):
    """A pre-norm block of attention and feed-forward layers."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(architecture.token_size)
        self.attention = Attention(architecture)
        self.feed_forward_norm = nn.LayerNorm(architecture.token_size)
        self.up_projection = Linear(architecture.token_size, architecture.hidden_size)
        self.down_projection = Linear(architecture.hidden_size, architecture.token_size)
        self.dropout = nn.Dropout(architecture.dropout)

    def project_tokens(self, tokens: Tensor) -> Tensor:
        """Return each token's query, key and value, which depend on no other token."""
        return self.attention.query_key_value.forward(self.attention_norm(tokens))

    def forward(
        self,
        tokens: Tensor,
        projections: Tensor,
        key_bias: Tensor,
        pooling_weights: Tensor | None = None,
    ) -> Tensor:
        """Return the output tokens or, with `pooling_weights`, their weighted sum.

        Args:
            tokens: Shape (row_count, token_count, token_size).
            projections: The result of `project_tokens(tokens)`.
            key_bias: Added to each key's attention logit, shape (token_count,).
            pooling_weights: Shape (token_count,).
        """
        tokens = self.attention(tokens, projections, key_bias)
        hidden = self.dropout(self.up_projection(self.feed_forward_norm(tokens)).relu_())
        if pooling_weights is not None:
            # The remaining layer is linear, so pooling first gives the same result for less work.
            weights = pooling_weights.expand(len(tokens), 1, -1)
            tokens, hidden = torch.bmm(weights, tokens)[:, 0], torch.bmm(weights, hidden)[:, 0]
        return self.down_projection.forward(hidden, tokens)


class Transformer(nn.Module):
    """An encoder with one token per selected variable, which returns the mean of its tokens.

    Departure from the paper, with the same result: mask tokens are identical and carry no
    position, so one token represents all the variables that a batch does not contain.

    Attributes:
        packing_threshold: Batches with more tokens than this use `_encode_packed`. The backend
            sets it. By default no batch does.
    """

    packing_threshold = float("inf")

    def __init__(self, input_layout: InputLayout, architecture: Architecture) -> None:
        super().__init__()
        token_size = architecture.token_size
        self.variable_count = len(input_layout.sizes)
        self.numeric_tokenizer = PeriodicTokenizer(
            variable_count=input_layout.numeric_count,
            frequency_count=architecture.frequency_count,
            frequency_scale=architecture.frequency_scale,
            token_size=token_size,
        )
        self.mask_token = create_uniform_parameter(token_size, fan_in=token_size)
        blocks = nn.ModuleList(
            TransformerBlock(architecture) for _ in range(architecture.block_count)
        )
        self.blocks = cast(Sequence[TransformerBlock], blocks)

    def forward(
        self, numeric_features: Tensor, columns: Tensor, non_numeric_tokens: list[MaskedToken]
    ) -> Tensor:
        """Return the mean token (row_count, token_size). `Network` describes the arguments."""
        row_count, selected_count = len(numeric_features), len(columns) + len(non_numeric_tokens)
        if selected_count and row_count * (selected_count + 1) > self.packing_threshold:
            return self._encode_packed(numeric_features, columns, non_numeric_tokens)
        # A missing value's token is replaced, but a NaN in it would still reach the gradients.
        numeric_tokens = self.numeric_tokenizer(numeric_features.nan_to_num(), columns)
        tokens = torch.cat([numeric_tokens, *(t[:, None] for t, _ in non_numeric_tokens)], dim=1)
        masks = [numeric_features.isnan(), *(is_missing for _, is_missing in non_numeric_tokens)]
        tokens = torch.where(torch.column_stack(masks)[:, :, None], self.mask_token, tokens)
        tokens = torch.cat([tokens, self.mask_token.expand(row_count, 1, -1)], dim=1)
        return self._apply_blocks(tokens, self.blocks[0].project_tokens(tokens))

    def compute_multiplicities(self, token_count: int) -> Tensor:
        """Return how many variables each token represents, in a row that ends in the mask token."""
        ones = torch.ones(token_count - 1, device=self.mask_token.device)
        return functional.pad(ones, (0, 1), value=self.variable_count - len(ones))

    def _encode_packed(
        self, numeric_features: Tensor, columns: Tensor, non_numeric_tokens: list[MaskedToken]
    ) -> Tensor:
        """Compute `forward` with less arithmetic, in steps whose shapes depend on the values.

        Neighbouring cells share most of their values, so each distinct token and its first
        projection are computed once, in a table. Missing values merge into the mask token.
        """
        distinct_values, used_indices, numeric_indices = find_distinct_values(numeric_features)
        tokens = self.numeric_tokenizer(distinct_values, columns).transpose(0, 1).flatten(0, 1)
        table_parts, token_indices = [tokens.index_select(0, used_indices)], [numeric_indices]
        for token, is_missing in non_numeric_tokens:
            indices = sum(map(len, table_parts)) + (~is_missing).cumsum(dim=0)
            token_indices.append(indices.masked_fill(is_missing, 0))
            table_parts.append(token[~is_missing])
        table = torch.cat([self.mask_token[None], *table_parts])
        projections = self.blocks[0].project_tokens(table)
        buckets, order = split_into_buckets(torch.column_stack(token_indices))
        inputs = _gather_buckets(table, buckets), _gather_buckets(projections, buckets)
        return torch.cat(list(map(self._apply_blocks, *inputs))).index_select(0, order.argsort())

    def _apply_blocks(self, tokens: Tensor, projections: Tensor) -> Tensor:
        """Return the mean output token of rows that end in the mask token."""
        multiplicities = self.compute_multiplicities(tokens.shape[1])
        # m identical keys weigh the same as one key whose logit is raised by log(m).
        key_bias = multiplicities.log()
        for block, next_block in pairwise(self.blocks):
            tokens = block(tokens, projections, key_bias)
            projections = next_block.project_tokens(tokens)
        pooling_weights = multiplicities / self.variable_count
        return self.blocks[-1].forward(tokens, projections, key_bias, pooling_weights)


def _gather_buckets(table: Tensor, buckets: list[Tensor]) -> Iterator[Tensor]:
    """Yield the rows of `table` at each bucket's indices, as (row_count, token_count, width)."""
    if not table.requires_grad:
        return (functional.embedding(bucket, table) for bucket in buckets)
    # Each lookup has a gradient as large as the table, so training makes only one.
    rows = table.index_select(0, torch.cat([bucket.flatten() for bucket in buckets]))
    parts = torch.split(rows, [bucket.numel() for bucket in buckets])
    return (part.view(*bucket.shape, -1) for part, bucket in zip(parts, buckets, strict=True))
