"""The CUDA backend."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from masksdm.common import MaskSDMError
from masksdm.model.inference.backend import Backend, EncoderChoice, Precision
from masksdm.model.inference.encoder_selection import select_fused_encoders
from masksdm.model.nn.network import Network

# Twice the size of one token's activations in a block of the paper's size.
TOKEN_BYTES = 16 * 2**10
# PyTorch's attention kernels accept at most 65,535 rows.
MAX_BATCH_ROW_COUNT = 2**15


class CudaBackend(Backend):
    """Queues all work on the default stream, so any thread can use any tensor without waiting.

    Rows are not deduplicated and tokens are not packed: shapes that depend on the values would
    synchronise the host with the device in every batch.
    """

    device = torch.device("cuda")
    worker_count = gradient_thread_count = 1
    tile_cost = 256 * 256 * 64 * 8  # A full tile of 64 tokens for eight members.
    fast_dtype = torch.float16

    def __init__(self) -> None:
        if not torch.cuda.is_available():
            raise MaskSDMError(
                f"The device 'cuda' is not available: PyTorch {torch.__version__} finds no CUDA "
                "card. Install NVIDIA's driver and a CUDA build of PyTorch, or use 'cpu'."
            )
        self.executor = ThreadPoolExecutor(self.worker_count, "masksdm-engine")
        free_bytes, _ = torch.cuda.mem_get_info()
        self.batch_token_count = min(2**20, free_bytes // (2 * TOKEN_BYTES))
        # cuDNN's attention builds a plan for each shape, and the batch sizes vary.
        torch.backends.cuda.enable_cudnn_sdp(False)

    def upload_batch(self, values: NDArray[np.float32]) -> Tensor:
        """Queue a copy of `values` to the device, through pinned memory, and return at once."""
        pinned = torch.empty(values.shape, dtype=torch.float32, pin_memory=True)
        pinned.numpy()[...] = values
        return pinned.to(self.device, non_blocking=True)

    def download_batch(self, tensor: Tensor) -> NDArray[np.float32]:
        """Wait for `tensor`, and return it as a float32 array in pinned memory."""
        pinned = torch.empty(tensor.shape, dtype=torch.float32, pin_memory=True)
        return pinned.copy_(tensor.detach()).numpy()

    def get_batch_size(self, token_count: int) -> int:
        """Return the largest row count of a batch whose rows cost `token_count` tokens each."""
        return min(super().get_batch_size(token_count), MAX_BATCH_ROW_COUNT)

    def select_encoders(self, networks: Sequence[Network], precision: Precision) -> EncoderChoice:
        """Return fused encoders if they are correct and faster on this card, or else `networks`."""
        return select_fused_encoders(self, networks, precision)
