"""The linear layer of the encoder blocks, where inference spends nearly all of its time."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


class Linear(nn.Linear):
    """A linear layer with an optional residual connection.

    Attributes:
        inference_kernel: A backend's faster implementation of `forward`, used when gradients are
            disabled. It returns None for inputs that PyTorch's default should handle.
    """

    inference_kernel: Callable[[nn.Linear, Tensor, Tensor | None], Tensor | None] | None = None

    def forward(self, inputs: Tensor, residual: Tensor | None = None) -> Tensor:
        """Return the layer's output for `inputs`, plus `residual` if there is one."""
        kernel = None if torch.is_grad_enabled() else self.inference_kernel
        if kernel and (output := kernel(self, inputs, residual)) is not None:
            return output
        output = super().forward(inputs)
        return output if residual is None else residual + output
