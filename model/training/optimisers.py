"""The parameter updates of AdamW, SGD and Muon (Jordan et al., 2024).

Creating any `torch.optim.Optimizer` imports the compiler, which takes longer than training a small
network. And `torch.optim.Muon` always orthogonalises in bfloat16, which on a CPU without such
instructions costs more than the rest of a step.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw

MOMENTUM = 0.95
# The coefficients of an odd polynomial. Five iterations move every singular value towards 1.
LINEAR, CUBIC, QUINTIC = 3.4445, -4.775, 2.0315

# Updates its parameters in place from their `grad`, given the learning rate and the weight decay.
Optimiser = Callable[[float, float], None]


def create_adamw(parameters: Sequence[Tensor]) -> Optimiser:
    """Return PyTorch's AdamW with its default coefficients."""
    means, squares = ([*map(torch.zeros_like, parameters)] for _ in range(2))
    step_counts = [parameter.new_zeros(()) for parameter in parameters]

    @torch.no_grad()
    def update(learning_rate: float, weight_decay: float) -> None:
        gradients = [*map(_get_gradient, parameters)]
        adamw(
            [*parameters],
            gradients,
            means,
            squares,
            [],
            step_counts,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=learning_rate,
            weight_decay=weight_decay,
            eps=1e-8,
            maximize=False,
        )

    return update


def create_sgd(parameters: Sequence[Tensor]) -> Optimiser:
    """Return stochastic gradient descent without momentum."""

    @torch.no_grad()
    def update(learning_rate: float, weight_decay: float) -> None:
        for parameter in parameters:
            gradient = _get_gradient(parameter).add(parameter, alpha=weight_decay)
            parameter.sub_(gradient, alpha=learning_rate)

    return update


def create_muon(matrices: Sequence[Tensor]) -> Optimiser:
    """Return Nesterov momentum, with the update of each matrix approximately orthogonalised."""
    momenta = [*map(torch.zeros_like, matrices)]

    @torch.no_grad()
    def update(learning_rate: float, weight_decay: float) -> None:
        for matrix, momentum in zip(matrices, momenta, strict=True):
            gradient = _get_gradient(matrix)
            momentum.lerp_(gradient, 1 - MOMENTUM)
            direction = _orthogonalise_matrix(gradient.lerp(momentum, MOMENTUM))
            step_size = learning_rate * max(1, len(matrix) / matrix.shape[1]) ** 0.5
            matrix.mul_(1 - learning_rate * weight_decay).sub_(direction, alpha=step_size)

    return update


def _get_gradient(parameter: Tensor) -> Tensor:
    assert parameter.grad is not None
    return parameter.grad


def _orthogonalise_matrix(matrix: Tensor) -> Tensor:
    """Apply the Newton-Schulz iteration, in the orientation with the smaller Gram matrix."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise_matrix(matrix.T).T
    matrix = matrix / (matrix.square().sum().sqrt() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=CUBIC, alpha=QUINTIC)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=LINEAR)
    return matrix
