"""The check that a fused encoder must pass, on the loaded model and the card in use."""

import timeit
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from masksdm.model.inference.backend import Backend, Batch, Encoder, EncoderChoice, Precision
from masksdm.model.nn.network import ColumnSelection, Network

# The limits on a score's error: for 99% of the scores, and for all of them.
TOLERANCES = {"exact": (1e-4, 1e-4), "fast": (0.003, 0.03)}
CHECK_ROW_COUNT, TIMING_ROW_COUNT = 256, 16_384
# As many as the bioclimatic variables.
TYPICAL_VARIABLE_COUNT = 19


def select_fused_encoders(
    backend: Backend, networks: Sequence[Network], precision: Precision
) -> EncoderChoice:
    """Return fused encoders if they agree with `networks` and are faster, or else `networks`."""
    try:
        # Triton is optional, and slow to import.
        from masksdm.model.inference.fused import MAX_VARIABLE_COUNT, FusedEncoder

        encoders = [FusedEncoder(network, precision) for network in networks]
        for encoder, network in zip(encoders, networks, strict=True):
            for variable_count in (MAX_VARIABLE_COUNT, TYPICAL_VARIABLE_COUNT):
                _validate_scores(backend, encoder, network, precision, variable_count)
        speedup = _measure_speedup(backend, encoders[0], networks[0], precision)
    # Triton raises many types, for a missing C compiler, an old card or too little shared memory.
    except Exception as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300].rstrip('.')}"
        return networks, f"plain PyTorch, because the fused Triton encoder is unusable ({cause})"
    if speedup <= 1:
        return (
            networks,
            f"plain PyTorch, because the fused Triton encoder is slower ({speedup:.2f}x)",
        )
    return (
        encoders,
        f"the fused Triton encoder, which matches plain PyTorch at {speedup:.1f}x its speed",
    )


def _validate_scores(
    backend: Backend, encoder: Encoder, network: Network, precision: Precision, variable_count: int
) -> None:
    features, selection = _generate_rows(backend, network, CHECK_ROW_COUNT, variable_count)
    actual, expected = features.new_empty(2, len(features), network.head.out_features)
    head = network.head.weight, network.head.bias
    backend.run_encoder(Batch(encoder, selection, precision, features, actual, head))
    backend.run_encoder(Batch(network, selection, "exact", features, expected, head))
    errors, (typical_limit, limit) = (actual - expected).abs(), TOLERANCES[precision]
    if not (errors.max() <= limit and (errors > typical_limit).float().mean() <= 0.01):
        raise ValueError(f"its scores differ from plain PyTorch's by up to {errors.max():.1e}")


def _measure_speedup(
    backend: Backend, encoder: Encoder, network: Network, precision: Precision
) -> float:
    row_count = min(TIMING_ROW_COUNT, backend.get_batch_size(TYPICAL_VARIABLE_COUNT + 1))
    features, selection = _generate_rows(backend, network, row_count, TYPICAL_VARIABLE_COUNT)
    output = features.new_empty(row_count, network.architecture.token_size)

    def run_batch(candidate: Encoder) -> None:
        backend.run_encoder(Batch(candidate, selection, precision, features, output, None))
        backend.download_batch(output[:1])  # Waits for the device.

    plain_seconds = min(timeit.repeat(lambda: run_batch(network), number=1, repeat=3))
    return plain_seconds / min(timeit.repeat(lambda: run_batch(encoder), number=1, repeat=3))


def _generate_rows(
    backend: Backend, network: Network, row_count: int, variable_count: int
) -> tuple[Tensor, ColumnSelection]:
    """Return random values of the last `variable_count` variables, with 10% missing."""
    layout, generator = network.input_layout, np.random.default_rng(0)
    values = generator.standard_normal((row_count, sum(layout.sizes)), dtype=np.float32)
    mean, std = backend.download_batch(network.mean), backend.download_batch(network.std)
    values[:, : layout.numeric_count] = mean + std * values[:, : layout.numeric_count]
    for column, codes in enumerate(layout.classes, layout.numeric_count):
        values[:, column] = generator.choice(codes, row_count)
    values[(generator.random((row_count, len(layout.sizes))) < 0.1).repeat(layout.sizes, 1)] = (
        np.nan
    )
    columns = range(sum(layout.sizes[:-variable_count]), values.shape[1])
    return backend.upload_batch(values[:, columns.start :]), network.select_columns(columns)
