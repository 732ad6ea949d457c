import numpy as np
import torch

from masksdm.common import Variable
from masksdm.model.training.masking import Masking
from masksdm.model.training.settings import PAPER_SETTINGS


def create_sampler(masking, variables):
    return masking.create_sampler(variables, torch.Generator().manual_seed(0))


def test_the_papers_masked_fraction_is_uniform_over_batches():
    variables = [Variable(name=str(index), group="one") for index in range(20)]
    sample_mask = create_sampler(PAPER_SETTINGS.masking, variables)
    fractions = [sample_mask(50).float().mean() for _ in range(500)]
    np.testing.assert_allclose(np.quantile(fractions, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.06)


def test_group_masking_masks_entire_groups_and_vectors_but_never_all_groups():
    variables = [Variable(name=name, group=name[0]) for name in ("a1", "b1", "a2")]
    variables.append(Variable(name="c", group="c", size=2))
    a1, b1, a2, c0, c1 = create_sampler(Masking(group_fraction=1), variables)(500).T
    assert torch.equal(a1, a2)
    assert torch.equal(c0, c1)
    assert len(torch.stack([a1, b1, c0], dim=1).unique(dim=0)) == 2**3 - 1
    assert not (a1 & b1 & c0).any()


def test_single_variable_masking_retains_exactly_one_variable():
    variables = [Variable(name=name, group="one") for name in "abc"]
    is_retained = ~create_sampler(Masking(single_variable_fraction=1), variables)(99)
    assert is_retained.unique(dim=0).int().tolist() == [[0, 0, 1], [0, 1, 0], [1, 0, 0]]
