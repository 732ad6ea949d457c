"""Batched inference for an ensemble, on any backend."""

import math
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from masksdm.common import map_with_prefetch
from masksdm.model.inference.backend import (
    Backend,
    Batch,
    EncoderChoice,
    Precision,
    compute_scores,
    get_backend,
)
from masksdm.model.nn.network import Network

Rows = NDArray[np.float32]

# A call with at most this many tokens runs in the caller's thread, and never queues behind a map.
INLINE_TOKEN_COUNT = 640
# Inline calls are mostly Python, so they finish sooner in sequence than competing for the GIL.
_INLINE_LOCK = threading.Lock()
# The batch capacity, in tokens, that one row uses in the ResNet and in the head.
RESNET_TOKEN_COUNT, HEAD_TOKEN_COUNT = 8, 4
# Selecting an encoder can take seconds, so an engine runs its networks as they are until it has
# been given this many tokens times `token_size`: about half a second of work for a large GPU.
SELECTION_THRESHOLD = 2**31


@dataclass(frozen=True)
class Head:
    """The output layer for some species.

    Attributes:
        layers: Each member's weight (species_count, token_size) and bias (species_count,).
    """

    layers: list[tuple[Tensor, Tensor]]
    species_count: int


class Engine:
    """Runs the members of an ensemble. A model with one network is an ensemble of one.

    All methods are thread-safe. Tensors are float32 and stay on `backend.device`; a result belongs
    to the caller, and any thread may use it. After changing a network's weights, create a new
    engine.

    Args:
        networks: The members, which share an architecture. They are moved to the device and
            configured for inference in place.
        backend: By default, `get_backend()`.
        head: The output layer for all species, on the device. By default, the networks' own.
    """

    def __init__(
        self, networks: Iterable[Network], backend: Backend | None = None, head: Head | None = None
    ) -> None:
        self.backend = backend or get_backend()
        self.networks = [self.backend.prepare_inference(network) for network in networks]
        self.architecture = self.networks[0].architecture
        self.member_count = len(self.networks)
        self._head = head
        self._choices: dict[Precision, EncoderChoice] = {}
        self._selection_lock = threading.Lock()
        self._total_cost = 0

    def select_encoder(self) -> str:
        """Select the encoders now, if that is not done, and say in one sentence which and why."""
        exact, fast = self._choose_encoders("exact")[1], self._choose_encoders("fast")[1]
        if exact == fast:
            return f"Both precisions use {exact}."
        return f"The precision 'exact' uses {exact}; 'fast' uses {fast}."

    def estimate_row_cost(self, variable_count: int) -> int:
        """Return the tokens per row over all members. A ResNet costs about as much as one token."""
        is_transformer = self.architecture.encoder == "transformer"
        return (variable_count + 1 if is_transformer else 1) * self.member_count

    def select_head(self, species: Sequence[int] | None) -> Head:
        """Return the head for the `species` indices, in that order, or for all species if None."""
        layers = [(network.head.weight.data, network.head.bias.data) for network in self.networks]
        layers = self._head.layers if self._head else layers
        if species is not None:
            indices = torch.tensor(species).long().to(self.backend.device, non_blocking=True)
            layers = [(weight[indices], bias[indices]) for weight, bias in layers]
        return Head(layers, len(layers[0][0]))

    def encode(
        self,
        features: Tensor,
        columns: Sequence[int],
        precision: Precision = "exact",
        head: Head | None = None,
    ) -> Tensor:
        """Run the encoder, which is the costly part of inference and the same for all species.

        Args:
            features: Raw values, shape (row_count, len(columns)). NaN values are masked.
            columns: The network's column index of each column. All other variables are masked.
            precision: "fast" uses a 16-bit type where the backend has one.
            head: If given, it is applied to each batch, so the embeddings are never all held.

        Returns:
            Embeddings (member_count, row_count, token_size) or, with `head`, scores
            (member_count, row_count, species_count).
        """
        backend, token_size = self.backend, self.architecture.token_size
        selections = [network.select_columns(columns) for network in self.networks]
        variable_count = selections[0].variable_count
        features, row_indices = backend.deduplicate_rows(features)
        width = head.species_count if head else token_size
        results = backend.allocate_tensor(self.member_count, len(features), width)
        self._total_cost += len(features) * self.estimate_row_cost(variable_count) * token_size
        is_selected = precision in self._choices or self._total_cost > SELECTION_THRESHOLD
        encoders = self._choose_encoders(precision)[0] if is_selected else self.networks
        is_transformer = self.architecture.encoder == "transformer"
        token_count = variable_count + 1 if is_transformer else RESNET_TOKEN_COUNT
        for member, (encoder, selection) in enumerate(zip(encoders, selections, strict=True)):
            layer = head.layers[member] if head else None
            batches = [
                Batch(encoder, selection, precision, features[rows], results[member, rows], layer)
                for rows in self._split_rows(len(features), token_count)
            ]
            if len(features) * token_count <= INLINE_TOKEN_COUNT:
                with _INLINE_LOCK:
                    backend.run_encoder(batches[0])
            else:
                prefetch_count = 2 * backend.worker_count
                list(
                    map_with_prefetch(
                        backend.executor, backend.run_encoder, batches, prefetch_count
                    )
                )
        if precision == "fast" and backend.fast_dtype:
            # float16 ends at 65,504, and an overflow must not be mistaken for nodata.
            overflowed = results[:, :, :1].isnan().any(dim=0).nonzero()[:, 0]
            if len(overflowed):
                results[:, overflowed] = self.encode(features[overflowed], columns, "exact", head)
        if row_indices is None:
            return results
        all_results = backend.allocate_tensor(self.member_count, len(row_indices), width)
        return torch.index_select(results, 1, row_indices, out=all_results)

    def apply_head(self, embeddings: Tensor, head: Head) -> Tensor:
        """Return scores (member_count, row_count, species_count) for rows of `encode`'s result."""
        backend, row_count = self.backend, embeddings.shape[1]
        scores = backend.allocate_tensor(self.member_count, row_count, head.species_count)

        @torch.inference_mode()
        def score_rows(rows: slice) -> None:
            for member, layer in enumerate(head.layers):
                compute_scores(embeddings[member, rows], *layer, scores[member, rows])

        slices = self._split_rows(row_count, HEAD_TOKEN_COUNT)
        if row_count * HEAD_TOKEN_COUNT <= INLINE_TOKEN_COUNT:
            score_rows(slices[0])
        else:
            list(map_with_prefetch(backend.executor, score_rows, slices, 2 * backend.worker_count))
        return scores

    def predict(
        self,
        values: Rows,
        columns: Sequence[int],
        species: Sequence[int] | None = None,
        precision: Precision = "exact",
    ) -> Rows:
        """Return the members' mean score (row_count, species_count). See `encode`."""
        features = self.backend.upload_batch(values)
        scores = self.encode(features, columns, precision, self.select_head(species))
        return self.backend.download_batch(scores.mean(dim=0) if len(scores) > 1 else scores[0])

    def _choose_encoders(self, precision: Precision) -> EncoderChoice:
        with self._selection_lock:
            if precision not in self._choices:
                self._choices[precision] = self.backend.select_encoders(self.networks, precision)
            return self._choices[precision]

    def _split_rows(self, row_count: int, token_count: int) -> list[slice]:
        """Return equal batches, as many for each worker, or a single batch for an inline call."""
        if row_count * token_count <= INLINE_TOKEN_COUNT:
            return [slice(None)]
        worker_count, batch_size = (
            self.backend.worker_count,
            self.backend.get_batch_size(token_count),
        )
        batch_count = worker_count * math.ceil(row_count / (batch_size * worker_count))
        boundaries = (row_count * index // batch_count for index in range(batch_count + 1))
        return [slice(start, stop) for start, stop in pairwise(boundaries)]
