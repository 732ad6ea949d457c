"""The interface between the engine and a device, and the registry of its implementations."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cache
from typing import Literal, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from masksdm.common import MaskSDMError
from masksdm.model.nn.network import ColumnSelection, Network

Precision = Literal["exact", "fast"]

# Each backend's class, which is imported when it is first used.
BACKENDS = {
    "cpu": "masksdm.model.inference.cpu:CpuBackend",
    "cuda": "masksdm.model.inference.cuda:CudaBackend",
}


class Encoder(Protocol):
    """A `Network`, or a backend's faster implementation of it."""

    def compute_embeddings(self, values: Tensor, selection: ColumnSelection) -> Tensor:
        """See `Network.compute_embeddings`."""


# An encoder for each member of an ensemble, and a phrase that says which they are and why.
EncoderChoice = tuple[Sequence[Encoder], str]


@dataclass(frozen=True)
class Batch:
    """Rows for one ensemble member to encode.

    Attributes:
        features: Raw values of the variables in `selection`, shape (row_count, column_count).
        output: Receives the scores of `head` or, without one, the embeddings.
        head: The weight (species_count, token_size) and the bias of the selected species.
    """

    encoder: Encoder
    selection: ColumnSelection
    precision: Precision
    features: Tensor
    output: Tensor
    head: tuple[Tensor, Tensor] | None


class Backend(ABC):
    """Everything that depends on the device type. All engines on a device share one instance.

    Attributes:
        worker_count: The number of threads in `executor`.
        executor: Runs the batches of all engines.
        gradient_thread_count: The number of threads among which a training batch may be split.
        tile_cost: The rows times tokens that one resumable map tile should hold.
        batch_token_count: The rows times tokens that one batch may hold.
        fast_dtype: The 16-bit type of the precision `fast`, or None if the device has no fast one.
    """

    device: torch.device
    worker_count: int
    executor: Executor
    gradient_thread_count: int
    tile_cost: int
    batch_token_count: int
    fast_dtype: torch.dtype | None

    @abstractmethod
    def upload_batch(self, values: NDArray[np.float32]) -> Tensor:
        """Return a contiguous copy of `values` on the device."""

    @abstractmethod
    def download_batch(self, tensor: Tensor) -> NDArray[np.float32]:
        """Return `tensor` as a float32 array, which may share its memory."""

    def allocate_tensor(self, *shape: int) -> Tensor:
        """Return an uninitialised float32 tensor on the device."""
        return torch.empty(shape, device=self.device)

    def get_batch_size(self, token_count: int) -> int:
        """Return the largest row count of a batch whose rows cost `token_count` tokens each."""
        return max(1, self.batch_token_count // token_count)

    def prepare_network(self, network: Network) -> Network:
        """Move `network` to the device and configure it for training there, in place."""
        return network.to(self.device)

    def prepare_inference(self, network: Network) -> Network:
        """Move `network` to the device and configure it for inference only, in place."""
        return self.prepare_network(network).eval()

    def select_encoders(self, networks: Sequence[Network], precision: Precision) -> EncoderChoice:
        """Return the fastest correct encoders for `networks`. This may take several seconds."""
        return networks, f"plain PyTorch, the only encoder for the device '{self.device}'"

    def deduplicate_rows(self, features: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the rows to encode and, if some were dropped, each input row's index in them."""
        return features, None

    @torch.inference_mode()
    def run_encoder(self, batch: Batch) -> None:
        """Fill `batch.output`, halving the rows per step whenever device memory runs out."""
        dtype = self.fast_dtype if batch.precision == "fast" else None
        start, step_size = 0, len(batch.features)
        while start < len(batch.features):
            rows = slice(start, start + step_size)
            try:
                with torch.autocast(self.device.type, dtype, enabled=dtype is not None):
                    result = batch.encoder.compute_embeddings(batch.features[rows], batch.selection)
                if batch.head:
                    compute_scores(result.float(), *batch.head, batch.output[rows])
                else:
                    batch.output[rows] = result
                start += step_size
            except torch.OutOfMemoryError:
                if step_size == 1:
                    raise
                # Only this batch shrinks, because the memory may soon be released.
                step_size //= 2


def compute_scores(embeddings: Tensor, weight: Tensor, bias: Tensor, output: Tensor) -> None:
    """Write one member's scores (row_count, species_count) to `output`, allocating nothing."""
    torch.addmm(bias, embeddings, weight.T, out=output).sigmoid_()


def get_backend(name: str = "auto") -> Backend:
    """Return the shared backend `name`. "auto" is "cuda" if there is a card, and otherwise "cpu".

    Raises:
        MaskSDMError: `name` is not in `BACKENDS`, or its device is not available.
    """
    if (name := name.lower()) == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name not in BACKENDS:
        raise MaskSDMError(
            f"Unknown device '{name}'. Expected one of: auto, {', '.join(BACKENDS)}."
        )
    return _create_backend(name)


@cache
def _create_backend(name: str) -> Backend:
    backend: Backend = pkgutil.resolve_name(BACKENDS[name])()
    return backend
