"""A transformer encoder that runs each block as two Triton kernels, from `kernels.py`."""

import math

import torch
import triton  # type: ignore[import-untyped, import-not-found, unused-ignore]
from torch import Tensor, nn
from torch.nn import functional

from masksdm.model.inference import kernels
from masksdm.model.inference.backend import Precision
from masksdm.model.nn.network import ColumnSelection, Network
from masksdm.model.nn.tokenizers import PeriodicTokenizer
from masksdm.model.nn.transformer import Transformer, TransformerBlock

# A row's variables and its mask token must fit in one tile of the attention kernel.
MAX_VARIABLE_COUNT = 63
LAUNCH_OPTIONS = {
    "exact": (
        {"TILE": 64, "num_warps": 4, "num_stages": 1},
        {"TILE": 128, "num_warps": 8, "num_stages": 2, "STEP": 32},
    ),
    "fast": (
        {"TILE": 64, "num_warps": 4, "num_stages": 2},
        {"TILE": 64, "num_warps": 4, "num_stages": 2, "STEP": 32},
    ),
}


class FusedEncoder:
    """Computes `Network.compute_embeddings` from a copy of the weights, laid out for the kernels.

    No input can overflow `exact`: its residual stream is float32, and `_fold_norm` bounds all
    other activations. The residual stream of `fast` is float16, and a row that overflows is NaN.

    Raises:
        ValueError: The kernels do not support the architecture or the weights of `network`.
    """

    @torch.no_grad()
    def __init__(self, network: Network, precision: Precision) -> None:
        encoder, token_size = network.encoder, network.architecture.token_size
        is_aligned = token_size % 32 == network.architecture.hidden_size % 32 == 0
        if not (isinstance(encoder, Transformer) and is_aligned and token_size <= 256):
            raise ValueError(
                "it needs a transformer whose token_size is at most 256, and whose token_size "
                "and hidden_size are multiples of 32"
            )
        self.network, self.transformer, self.precision = network, encoder, precision
        self.constants = {
            "TOKEN_SIZE": token_size,
            "CHUNK": math.gcd(token_size, 64),
            "EXACT": precision == "exact",
        }
        self.tokenizer_weights = _convert_tokenizer(encoder.numeric_tokenizer)
        self.block_weights = [_convert_block(block) for block in encoder.blocks]

    def compute_embeddings(self, values: Tensor, selection: ColumnSelection) -> Tensor:
        """See `Network.compute_embeddings`, which is used above `MAX_VARIABLE_COUNT` variables."""
        if selection.variable_count > MAX_VARIABLE_COUNT:
            return self.network.compute_embeddings(values, selection)
        tokens = self._tokenize_values(values, selection)
        multiplicities = self.transformer.compute_multiplicities(tokens.shape[1])
        self._apply_blocks(tokens, multiplicities.log2())
        total = tokens[:, :-1].sum(dim=1, dtype=torch.float32) + tokens[:, -1] * multiplicities[-1:]
        return functional.relu_(self.network.head_norm(total / self.transformer.variable_count))

    def _tokenize_values(self, values: Tensor, selection: ColumnSelection) -> Tensor:
        """Return tokens (row_count, token_count, token_size), each row ending in the mask token."""
        features, columns, non_numeric_tokens = self.network.prepare_inputs(values, selection)
        mask_token, token_count = self.transformer.mask_token, selection.variable_count + 1
        dtype = torch.float32 if self.precision == "exact" else torch.float16
        tokens = values.new_empty(len(values), token_count, len(mask_token), dtype=dtype)
        kernels.tokenize_numeric[triton.cdiv(len(values), 64), len(columns)](
            tokens, features.contiguous(), columns, *self.tokenizer_weights, mask_token,
            len(values), token_count, self.tokenizer_weights[0].shape[1], TILE=64, **self.constants,
        )  # fmt: skip
        for position, (token, is_missing) in enumerate(non_numeric_tokens, len(columns)):
            tokens[:, position] = torch.where(is_missing[:, None], mask_token, token)
        tokens[:, -1] = mask_token
        return tokens

    def _apply_blocks(self, tokens: Tensor, key_bias: Tensor) -> None:
        """Pass `tokens` through all blocks, in place."""
        row_count, token_count, token_size = tokens.shape
        total_count = row_count * token_count
        attended = tokens.new_empty(total_count, 2 * token_size, dtype=torch.float16)
        attention_options, block_options = LAUNCH_OPTIONS[self.precision]
        attention_grid = (triton.cdiv(row_count, attention_options["TILE"] // token_count),)
        for (weight, bias), block_weights in self.block_weights:
            kernels.compute_attention[attention_grid](
                tokens, attended, weight, bias, key_bias, total_count, token_count,
                HEAD_COUNT=bias.shape[0], PADDED_SIZE=bias.shape[2],
                **self.constants, **attention_options,
            )  # fmt: skip
            kernels.finish_block[(triton.cdiv(total_count, block_options["TILE"]),)](
                tokens, attended, *block_weights, total_count,
                self.network.architecture.hidden_size, **self.constants, **block_options,
            )  # fmt: skip


def _convert_tokenizer(tokenizer: PeriodicTokenizer) -> list[Tensor]:
    """Return the weights of `tokenize_numeric`, with the frequencies padded to a multiple of 16."""
    padding = 0, -tokenizer.frequencies.shape[1] % 16
    weight = torch.cat(
        [functional.pad(half, padding) for half in tokenizer.weight.mT.chunk(2, 2)], 2
    )
    frequencies = functional.pad(2 * math.pi * tokenizer.frequencies, padding)
    return [frequencies, _split_weight(weight), tokenizer.bias]


def _convert_block(block: TransformerBlock) -> tuple[list[Tensor], list[Tensor]]:
    """Return the weights of `compute_attention` and of `finish_block`."""
    attention, output, down = block.attention, block.attention.output, block.down_projection
    weight, bias = _fold_norm(block.attention_norm, attention.query_key_value)
    # A key's bias cancels in the softmax, and a value's bias passes through it unchanged.
    output_bias = output.bias + output.weight @ bias.chunk(3)[2]
    head_size = output.in_features // attention.head_count
    heads = torch.column_stack([weight, bias]).view(3, attention.head_count, head_size, -1)
    heads[0] *= math.log2(math.e) / math.sqrt(head_size)
    # The shape is (head_count, 3, padded_head_size, token_size + 1).
    padding = max(16, triton.next_power_of_2(head_size)) - head_size
    heads = functional.pad(heads, (0, 0, 0, padding)).transpose(0, 1)
    up_weight, up_bias = _fold_norm(block.feed_forward_norm, block.up_projection)
    return [_split_weight(heads[..., :-1]), heads[..., -1].contiguous()], [
        *(_split_weight(output.weight), output_bias),
        *(_split_weight(up_weight), up_bias),
        *(_split_weight(down.weight), down.bias),
    ]


def _fold_norm(norm: nn.LayerNorm, layer: nn.Linear) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of `layer`, with the affine part of `norm` folded in."""
    weight, bias = layer.weight * norm.weight, layer.bias + layer.weight @ norm.bias
    # A normalised token has a length of at most sqrt(token_size), so this holds for any input.
    bound = (weight.norm(dim=1) * math.sqrt(layer.in_features) + bias.abs()).max()
    if not bound < torch.finfo(torch.float16).max:
        raise ValueError(f"activations of up to {bound:.1e} would overflow float16")
    return weight, bias


def _split_weight(weight: Tensor) -> Tensor:
    """Return `weight` (..., input_size) in the memory layout of an operand."""
    return torch.cat([weight.half(), (weight - weight.half()).half()], dim=-1).contiguous()
