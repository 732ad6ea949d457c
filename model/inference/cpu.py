"""The CPU backend: one batch per core, row and token deduplication, and tuned linear layers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from masksdm.model.inference.backend import Backend
from masksdm.model.nn.linear import Linear
from masksdm.model.nn.network import Network
from masksdm.model.nn.transformer import Transformer

# With fewer tokens in a batch, packing them costs more than it saves.
PACKING_THRESHOLD = 160
# Fewer rows do not amortise the kernel that oneDNN generates for each shape.
MIN_ONEDNN_ROW_COUNT = 256


class CpuBackend(Backend):
    """Runs one batch on each core, which is faster than parallelising each matrix product."""

    device = torch.device("cpu")
    # A larger batch has more tokens in common, but makes other requests wait longer.
    batch_token_count = 10_240

    def __init__(self) -> None:
        self.worker_count = self.gradient_thread_count = torch.get_num_threads()
        self.executor = ThreadPoolExecutor(
            self.worker_count, "masksdm-engine", initializer=torch.set_num_threads, initargs=(1,)
        )
        self.tile_cost = 6 * self.worker_count * self.batch_token_count  # About one second.
        capabilities = torch.cpu.get_capabilities()
        has_bfloat16 = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
        self.fast_dtype = torch.bfloat16 if has_bfloat16 else None
        # PyTorch runs float32 products in MKL, which does not use AVX-512 on AMD's processors.
        # oneDNN uses it on all of them, but is slightly slower where there is only AVX2.
        self.uses_onednn = bool(capabilities.get("avx512_f")) and is_onednn_usable()

    def upload_batch(self, values: NDArray[np.float32]) -> Tensor:
        """Return a contiguous copy of `values` as a tensor."""
        return torch.from_numpy(np.array(values, dtype=np.float32, order="C"))

    def download_batch(self, tensor: Tensor) -> NDArray[np.float32]:
        """Return `tensor` as a float32 array, which may share its memory."""
        return tensor.float().numpy(force=True)

    def allocate_tensor(self, *shape: int) -> Tensor:
        """Allocate through NumPy, which requests huge pages and so avoids most page faults."""
        return torch.from_numpy(np.empty(shape, dtype=np.float32))

    def prepare_network(self, network: Network) -> Network:
        """Move `network` to the CPU and enable token packing, in place."""
        if isinstance(network.encoder, Transformer):
            network.encoder.packing_threshold = PACKING_THRESHOLD
        return network.cpu()

    def prepare_inference(self, network: Network) -> Network:
        """Also select the linear layers' kernel, and the weight layout that suits it."""
        for layer in super().prepare_inference(network).modules():
            if isinstance(layer, Linear):
                layer.inference_kernel = _run_onednn_linear if self.uses_onednn else _run_addmm
                if not self.uses_onednn:
                    # MKL is a few percent faster with column-major weights.
                    layer.weight.data = layer.weight.data.T.contiguous().T
        return network

    def deduplicate_rows(self, features: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the distinct rows in their order and, if any repeat, each row's index in them."""
        if len(features) < 2 or not features.numel():
            return features, None
        values = features.contiguous().numpy()
        row_bytes = values.view(f"V{values[0].nbytes}").ravel()
        _, first_indices, inverse = np.unique(row_bytes, return_index=True, return_inverse=True)
        if len(first_indices) == len(values):
            return features, None
        distinct_indices = np.sort(first_indices)
        row_indices = np.searchsorted(distinct_indices, first_indices)[inverse]
        return torch.from_numpy(values[distinct_indices]), torch.from_numpy(row_indices)


def is_onednn_usable() -> bool:
    """Return whether this build of PyTorch has oneDNN's linear operator, which is not public."""
    try:
        output = torch.ops.mkldnn._linear_pointwise(
            torch.eye(2), torch.eye(2), None, "none", [], ""
        )
    except (AttributeError, RuntimeError):
        return False
    return torch.equal(output, torch.eye(2))


def _run_onednn_linear(layer: nn.Linear, inputs: Tensor, residual: Tensor | None) -> Tensor | None:
    is_small = inputs.numel() < MIN_ONEDNN_ROW_COUNT * layer.in_features
    if is_small or torch.is_autocast_enabled("cpu"):
        return _run_addmm(layer, inputs, residual)
    output: Tensor = torch.ops.mkldnn._linear_pointwise(
        inputs, layer.weight, layer.bias, "none", [], ""
    )
    return output if residual is None else residual + output


def _run_addmm(layer: nn.Linear, inputs: Tensor, residual: Tensor | None) -> Tensor | None:
    """Accumulate the product onto `residual`, which saves a pass over the output."""
    if residual is None or torch.is_autocast_enabled("cpu"):
        return None
    total = (residual + layer.bias).flatten(0, -2)
    return total.addmm_(inputs.flatten(0, -2), layer.weight.T).view_as(residual)
