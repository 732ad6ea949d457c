import numpy as np
import pytest
import torch

from masksdm.model.training.optimisers import create_adamw, create_muon, create_sgd


@pytest.mark.parametrize("shape", [(12, 5), (5, 12)])
@pytest.mark.parametrize(
    ("create_optimiser", "reference", "tolerance"),
    [
        (create_muon, torch.optim.Muon, 0.01),  # The reference rounds to bfloat16.
        (create_adamw, torch.optim.AdamW, 1e-6),
        (create_sgd, torch.optim.SGD, 1e-6),
    ],
)
def test_updates_match_those_of_pytorch(shape, create_optimiser, reference, tolerance):
    generator = torch.Generator().manual_seed(0)
    actual, expected = torch.nn.Parameter(torch.ones(shape)), torch.nn.Parameter(torch.ones(shape))
    update, optimiser = create_optimiser([actual]), reference([expected], lr=0.1, weight_decay=0.5)
    for _ in range(3):
        actual.grad = torch.randn(shape, generator=generator)
        expected.grad = actual.grad.clone()
        update(0.1, 0.5)
        optimiser.step()
    np.testing.assert_allclose(actual.detach(), expected.detach(), atol=tolerance)
