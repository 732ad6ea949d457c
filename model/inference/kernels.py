"""Triton kernels for the transformer encoder. `fused.py` prepares their weights and launches them.

Matrix products run on tensor cores, with float16 operands and float32 sums. An operand is a pair
`(high, low)` of float16 tensors whose sum has 22 significant bits. With `EXACT`, a product takes
three tensor-core products and is about as accurate as float32. Without it, only `high` is used and
the compiler drops `low`. In memory, each row of an operand holds its high half, then its low half.

Triton's tensors have power-of-two sizes, so a tile of tokens is a tuple of `CHUNK`-wide tensors.
"""

# Triton compiles these functions, and gives type annotations a meaning of its own.
# mypy: ignore-errors

import triton
import triton.language as tl


@triton.jit
def split_operand(values):
    """Return float32 `values` as an operand."""
    high = values.to(tl.float16)
    return high, (values - high).to(tl.float16)


@triton.jit
def load_weight(pointer, outputs, inputs, INPUT_SIZE: tl.constexpr):
    """Load part of a linear layer's weight as an operand of shape (len(inputs), len(outputs))."""
    pointers = pointer + outputs[None, :] * (2 * INPUT_SIZE) + inputs[:, None]
    return tl.load(pointers), tl.load(pointers + INPUT_SIZE)


@triton.jit
def add_product(total, left, right, EXACT: tl.constexpr):
    """Return `total` plus the matrix product of two operands."""
    if EXACT:
        total = tl.dot(left[0], right[1], tl.dot(left[1], right[0], total))
    return tl.dot(left[0], right[0], total)


@triton.jit
def load_tokens(pointers, is_valid, TOKEN_SIZE: tl.constexpr):
    """Load a tile of tokens as float32 chunks. `pointers` address the first chunk."""
    chunks = ()
    for start in tl.static_range(0, TOKEN_SIZE, pointers.shape[1]):
        chunks += (tl.load(pointers + start, is_valid, 0.0).to(tl.float32),)
    return chunks


@triton.jit
def normalize_tokens(chunks, TOKEN_SIZE: tl.constexpr):
    """Return LayerNorm of a tile, without its affine part, as one operand per chunk."""
    total, squares = tl.zeros_like(chunks[0]), tl.zeros_like(chunks[0])
    for index in tl.static_range(len(chunks)):
        total += chunks[index]
    mean = tl.sum(total, 1)[:, None] / TOKEN_SIZE
    for index in tl.static_range(len(chunks)):
        squares += (chunks[index] - mean) * (chunks[index] - mean)
    scale = tl.rsqrt(tl.sum(squares, 1) / TOKEN_SIZE + 1e-5)[:, None]
    # A token that is not finite stays so in the residual stream. It must not enter attention,
    # where a zero weight times NaN would spread it to the other rows of the tile.
    return [split_operand(tl.where(scale > 0, (chunk - mean) * scale, 0.0)) for chunk in chunks]


@triton.jit
def project_tokens(normalized, weight, outputs, TOKEN_SIZE: tl.constexpr, EXACT: tl.constexpr):
    """Return the `outputs` of a linear layer, without its bias, for a normalised tile."""
    CHUNK: tl.constexpr = TOKEN_SIZE // len(normalized)
    total = tl.zeros((normalized[0][0].shape[0], outputs.shape[0]), tl.float32)
    for index in tl.static_range(len(normalized)):
        part = load_weight(weight, outputs, tl.arange(0, CHUNK) + index * CHUNK, TOKEN_SIZE)
        total = add_product(total, normalized[index], part, EXACT)
    return total


@triton.jit
def add_residual(chunks, operand, weight, inputs, INPUT_SIZE: tl.constexpr, EXACT: tl.constexpr):
    """Return a tile plus the contribution of a linear layer's `inputs`, which `operand` holds."""
    CHUNK: tl.constexpr = chunks[0].shape[1]
    totals = ()
    for index in tl.static_range(len(chunks)):
        part = load_weight(weight, tl.arange(0, CHUNK) + index * CHUNK, inputs, INPUT_SIZE)
        totals += (add_product(chunks[index], operand, part, EXACT),)
    return totals


@triton.jit
def add_bias(chunks, bias):
    """Return a tile plus the vector at the pointer `bias`."""
    CHUNK: tl.constexpr = chunks[0].shape[1]
    totals = ()
    for index in tl.static_range(len(chunks)):
        totals += (chunks[index] + tl.load(bias + index * CHUNK + tl.arange(0, CHUNK))[None, :],)
    return totals


@triton.jit(do_not_specialize=["row_count", "token_count"])
def tokenize_numeric(
    tokens, features, columns, frequencies, weight, bias, mask_token, row_count, token_count,
    FREQUENCY_COUNT: tl.constexpr, TOKEN_SIZE: tl.constexpr, CHUNK: tl.constexpr,
    TILE: tl.constexpr, EXACT: tl.constexpr,
):  # fmt: skip
    """Write one numeric variable's tokens for `TILE` rows. The grid is (tiles, variables)."""
    rows, position = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None], tl.program_id(1)
    column = tl.load(columns + position).to(tl.int32)
    values = tl.load(features + rows * tl.num_programs(1) + position, rows < row_count, 0.0)
    weight += column * TOKEN_SIZE * 4 * FREQUENCY_COUNT
    chunks = (tl.zeros((TILE, CHUNK), tl.float32),) * (TOKEN_SIZE // CHUNK)
    for start in range(0, FREQUENCY_COUNT, 16):
        inputs = start + tl.arange(0, 16)
        angles = values * tl.load(frequencies + column * FREQUENCY_COUNT + inputs)[None, :]
        cosines, sines = split_operand(tl.cos(angles)), split_operand(tl.sin(angles))
        chunks = add_residual(chunks, cosines, weight, inputs, 2 * FREQUENCY_COUNT, EXACT)
        chunks = add_residual(
            chunks, sines, weight + FREQUENCY_COUNT, inputs, 2 * FREQUENCY_COUNT, EXACT
        )
    chunks = add_bias(chunks, bias + column * TOKEN_SIZE)
    for index in tl.static_range(len(chunks)):
        channels = tl.arange(0, CHUNK)[None, :] + index * CHUNK
        # Unlike `tl.maximum`, this ReLU keeps the NaN that an infinite value produces.
        token = tl.where(chunks[index] < 0, 0.0, chunks[index])
        token = tl.where(values != values, tl.load(mask_token + channels), token)
        pointers = tokens + (rows * token_count + position) * TOKEN_SIZE + channels
        tl.store(pointers, token, rows < row_count)


@triton.jit(do_not_specialize=["total_count", "token_count"])
def compute_attention(
    tokens, attended, weight, bias, key_bias, total_count, token_count,
    HEAD_COUNT: tl.constexpr, PADDED_SIZE: tl.constexpr, TOKEN_SIZE: tl.constexpr,
    CHUNK: tl.constexpr, TILE: tl.constexpr, EXACT: tl.constexpr,
):  # fmt: skip
    """Write the attention heads' outputs, as an operand, for as many whole rows as fit in a tile.

    The queries are prescaled, and `key_bias` is a base-2 logarithm, so the softmax uses `exp2`.
    """
    HEAD_SIZE: tl.constexpr = TOKEN_SIZE // HEAD_COUNT
    used_count, slots = TILE // token_count * token_count, tl.arange(0, TILE)
    indices = tl.program_id(0) * used_count + slots[:, None]
    is_valid = (slots[:, None] < used_count) & (indices < total_count)
    pointers = tokens + indices * TOKEN_SIZE + tl.arange(0, CHUNK)[None, :]
    normalized = normalize_tokens(load_tokens(pointers, is_valid, TOKEN_SIZE), TOKEN_SIZE)
    # A token attends only to the tokens of its own row.
    is_same_row = slots[:, None] // token_count == slots[None, :] // token_count
    logit_bias = tl.where(is_same_row, tl.load(key_bias + slots % token_count)[None, :], -1e30)
    channels = tl.arange(0, PADDED_SIZE)
    for head in range(HEAD_COUNT):
        outputs = head * 3 * PADDED_SIZE + channels
        query = project_tokens(normalized, weight, outputs, TOKEN_SIZE, EXACT)
        query = split_operand(query + tl.load(bias + outputs)[None, :])
        key = project_tokens(normalized, weight, outputs + PADDED_SIZE, TOKEN_SIZE, EXACT)
        value = project_tokens(normalized, weight, outputs + 2 * PADDED_SIZE, TOKEN_SIZE, EXACT)
        key = split_operand(key)
        logits = (
            add_product(tl.zeros_like(logit_bias), query, (key[0].T, key[1].T), EXACT) + logit_bias
        )
        numerators = tl.exp2(logits - tl.max(logits, 1)[:, None])
        result = add_product(
            tl.zeros_like(value), split_operand(numerators), split_operand(value), EXACT
        )
        high, low = split_operand(result * (1 / tl.sum(numerators, 1))[:, None])
        targets = attended + indices * (2 * TOKEN_SIZE) + head * HEAD_SIZE + channels[None, :]
        tl.store(targets, high, is_valid & (channels < HEAD_SIZE)[None, :])
        if EXACT:
            tl.store(targets + TOKEN_SIZE, low, is_valid & (channels < HEAD_SIZE)[None, :])


@triton.jit(do_not_specialize=["total_count"])
def finish_block(
    tokens, attended, output_weight, output_bias, up_weight, up_bias, down_weight, down_bias,
    total_count, HIDDEN_SIZE: tl.constexpr, STEP: tl.constexpr, TOKEN_SIZE: tl.constexpr,
    CHUNK: tl.constexpr, TILE: tl.constexpr, EXACT: tl.constexpr,
):  # fmt: skip
    """Add the attention's output layer and the feed-forward layers to `TILE` tokens, in place."""
    indices = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    pointers = tokens + indices * TOKEN_SIZE + tl.arange(0, CHUNK)[None, :]
    is_valid = indices < total_count
    chunks = add_bias(load_tokens(pointers, is_valid, TOKEN_SIZE), output_bias)
    for start in range(0, TOKEN_SIZE, STEP):
        inputs = start + tl.arange(0, STEP)
        sources = attended + indices * (2 * TOKEN_SIZE) + inputs[None, :]
        operand = tl.load(sources, is_valid, 0.0), tl.load(sources + TOKEN_SIZE, is_valid, 0.0)
        chunks = add_residual(chunks, operand, output_weight, inputs, TOKEN_SIZE, EXACT)
    normalized = normalize_tokens(chunks, TOKEN_SIZE)
    for start in range(0, HIDDEN_SIZE, STEP):
        units = start + tl.arange(0, STEP)
        hidden = project_tokens(normalized, up_weight, units, TOKEN_SIZE, EXACT)
        operand = split_operand(tl.maximum(hidden + tl.load(up_bias + units)[None, :], 0.0))
        chunks = add_residual(chunks, operand, down_weight, units, HIDDEN_SIZE, EXACT)
    chunks = add_bias(chunks, down_bias)
    for index in tl.static_range(len(chunks)):
        tl.store(pointers + index * CHUNK, chunks[index], is_valid)
