"""The fused encoder against the dense network on the CPU, and the check that selects it.

These tests run on a CUDA card, or on the CPU with TRITON_INTERPRET=1, which is how
`test_kernels.py` runs them. They need no fixture, so a GPU machine can use `pytest --noconftest`.
"""

import copy
import os
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from dense import compute_dense_scores
from masksdm.model.inference import encoder_selection
from masksdm.model.inference.backend import get_backend
from masksdm.model.inference.cpu import CpuBackend
from masksdm.model.inference.encoder_selection import select_fused_encoders
from masksdm.model.inference.engine import Engine
from masksdm.model.nn.architecture import Architecture, InputLayout
from masksdm.model.nn.network import Network

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
pytestmark = pytest.mark.skipif(
    not (IS_INTERPRETED or torch.cuda.is_available()),
    reason="needs a CUDA card; test_kernels.py runs these in Triton's interpreter",
)

# The interpreter takes about a second for each block of the paper's size.
PAPER_SIZE = Architecture(block_count=1 if IS_INTERPRETED else 3)
SMALL_SIZE = Architecture(
    block_count=2, head_count=4, frequency_count=16, token_size=64, hidden_size=96
)
ODD_SIZE = Architecture(
    block_count=1, head_count=2, frequency_count=5, token_size=96, hidden_size=32
)
# 60 numeric columns, two categorical columns and a vector in columns 62 to 66.
LAYOUT = InputLayout(60, ((1, 5, 7), (2,)), (5,))
SMALL_LAYOUT = InputLayout(3, ((1, 5, 7),), (2,))
ROW_COUNT = 2 if IS_INTERPRETED else 333
# The limits on the error of 99% of the scores, and of all of them.
ERROR_LIMITS = {"exact": (1e-4, 1e-4), "fast": (0.003, 0.03)}


@pytest.fixture(params=ERROR_LIMITS)
def precision(request):
    return request.param


@pytest.fixture
def backend(monkeypatch):
    if not IS_INTERPRETED:
        return get_backend("cuda")
    monkeypatch.setattr(encoder_selection, "CHECK_ROW_COUNT", 4)
    monkeypatch.setattr(encoder_selection, "TIMING_ROW_COUNT", 4)
    backend = CpuBackend()
    backend.worker_count = 1  # The interpreter is not thread-safe.
    backend.fast_dtype = torch.float16
    return backend


def create_network(layout, architecture, seed=0):
    """Return a network in which every weight, bias and statistic affects the scores."""
    torch.manual_seed(seed)
    architecture = replace(architecture, frequency_scale=0.3)
    network = Network(input_layout=layout, species_count=100, architecture=architecture)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.add_((0.2 if parameter.ndim == 1 else 0.07) * torch.randn_like(parameter))
        network.mean.normal_()
        network.std.uniform_(0.5, 2)
    return network


def generate_values(layout, row_count=ROW_COUNT):
    """Return values of all columns, with missing values and unknown classes."""
    generator = np.random.default_rng(0)
    values = generator.standard_normal((row_count, sum(layout.sizes)), dtype=np.float32)
    for column, codes in enumerate(layout.classes, layout.numeric_count):
        values[:, column] = generator.choice([*codes, 99], row_count)
    values[generator.random(values.shape) < 0.1] = np.nan
    return values


def create_fused_engine(networks, backend, monkeypatch):
    """Return an engine that uses fused encoders without checking or timing them."""
    from masksdm.model.inference.fused import FusedEncoder

    def select_encoders(members, precision):
        return [FusedEncoder(member, precision) for member in members], "the fused encoder"

    monkeypatch.setattr(backend, "select_encoders", select_encoders)
    engine = Engine(copy.deepcopy(networks), backend)
    engine.select_encoder()
    return engine


def assert_matches_dense(engine, networks, values, columns, precision):
    masked = torch.full(values.shape, torch.nan)
    masked[:, columns] = torch.from_numpy(values[:, columns])
    expected = np.mean([compute_dense_scores(network, masked) for network in networks], axis=0)
    errors = np.abs(engine.predict(values[:, columns], columns, None, precision) - expected)
    assert np.quantile(errors, 0.99) <= ERROR_LIMITS[precision][0]
    assert errors.max() <= ERROR_LIMITS[precision][1]


@pytest.mark.parametrize(
    ("architecture", "columns"),
    [
        (PAPER_SIZE, [*range(40, 23, -1), 60, *range(62, 67)]),
        (replace(ODD_SIZE if IS_INTERPRETED else PAPER_SIZE, block_count=7), [3]),
        (SMALL_SIZE, list(range(67))),
        (SMALL_SIZE, [61, *range(62, 67)]),
        (SMALL_SIZE, []),
        (ODD_SIZE, list(range(41))),
    ],
    ids=["paper", "7 blocks", "all 63 variables", "no numeric", "no variable", "odd size"],
)
def test_the_fused_encoder_equals_the_dense_network(
    architecture, columns, precision, backend, monkeypatch
):
    networks = [create_network(LAYOUT, architecture)]
    engine = create_fused_engine(networks, backend, monkeypatch)
    engine.networks[0].encoder.register_forward_pre_hook(lambda *_: pytest.fail("Not fused."))
    assert_matches_dense(engine, networks, generate_values(LAYOUT), columns, precision)


def test_each_member_of_an_ensemble_uses_its_own_weights_over_several_tiles(backend, monkeypatch):
    networks = [create_network(SMALL_LAYOUT, SMALL_SIZE, seed) for seed in range(2)]
    engine = create_fused_engine(networks, backend, monkeypatch)
    values = generate_values(SMALL_LAYOUT, 70 + ROW_COUNT)
    assert_matches_dense(engine, networks, values, list(range(6)), "exact")


def test_more_variables_than_a_tile_holds_use_plain_pytorch(backend, monkeypatch):
    networks = [create_network(InputLayout(64), SMALL_SIZE)]
    engine = create_fused_engine(networks, backend, monkeypatch)
    assert_matches_dense(engine, networks, generate_values(InputLayout(64)), range(64), "exact")


def test_large_angles_and_vectors_beyond_float16_are_accurate(precision, backend, monkeypatch):
    networks = [create_network(SMALL_LAYOUT, SMALL_SIZE)]
    values = generate_values(SMALL_LAYOUT, 9)
    values[:5, 0] = 1e3, 7e4, -1e9, 1e20, 1e-30
    values[5:8, 4:] = [[1e3, 1], [1e6, -1e6], [1e12, 0]]
    engine = create_fused_engine(networks, backend, monkeypatch)
    assert_matches_dense(engine, networks, values, list(range(6)), precision)


def test_an_infinite_value_does_not_reach_the_other_rows_of_its_tile(
    precision, backend, monkeypatch
):
    engine = create_fused_engine([create_network(SMALL_LAYOUT, SMALL_SIZE)], backend, monkeypatch)
    values = generate_values(SMALL_LAYOUT, 5)
    expected = engine.predict(values, range(6), None, precision)
    values[1, 0], values[3, 4:] = np.inf, -np.inf
    scores = engine.predict(values, range(6), None, precision)
    np.testing.assert_allclose(scores[::2], expected[::2], atol=1e-6, equal_nan=False)
    assert np.isnan(scores[1]).all()


def select_for_small_network(backend, precision="exact", architecture=SMALL_SIZE, network=None):
    """Return whether the fused encoder is selected, and the reason."""
    network = backend.prepare_inference(network or create_network(SMALL_LAYOUT, architecture))
    (encoder,), reason = select_fused_encoders(backend, [network], precision)
    return encoder is not network, reason


def test_a_correct_and_faster_encoder_is_selected(precision, backend, monkeypatch):
    monkeypatch.setattr(encoder_selection, "_measure_speedup", lambda *_: 3.0)
    assert select_for_small_network(backend, precision) == (
        True,
        "the fused Triton encoder, which matches plain PyTorch at 3.0x its speed",
    )


def test_the_timing_selects_the_fused_encoder_on_a_card_but_not_in_the_interpreter(backend):
    is_selected, reason = select_for_small_network(backend)
    assert is_selected != IS_INTERPRETED, reason
    assert ("is slower" in reason) == IS_INTERPRETED


@pytest.mark.parametrize("error", [0.01, np.nan])
def test_an_inaccurate_encoder_is_rejected(error, backend, monkeypatch):
    monkeypatch.setattr(
        "masksdm.model.inference.fused.FusedEncoder.compute_embeddings",
        lambda self, *arguments: self.network.compute_embeddings(*arguments) + error,
    )
    is_selected, reason = select_for_small_network(backend)
    assert not is_selected
    assert "its scores differ" in reason


@pytest.mark.parametrize("change", [{"encoder": "resnet"}, {"token_size": 40}, {"token_size": 512}])
def test_an_unsupported_architecture_uses_plain_pytorch(change, backend):
    is_selected, reason = select_for_small_network(backend, "exact", replace(SMALL_SIZE, **change))
    assert not is_selected
    assert "needs a transformer" in reason


def test_weights_whose_activations_could_overflow_float16_use_plain_pytorch(backend):
    network = create_network(SMALL_LAYOUT, SMALL_SIZE)
    network.encoder.blocks[1].up_projection.weight.data[0] = 2000
    is_selected, reason = select_for_small_network(backend, network=network)
    assert not is_selected
    assert "overflow float16" in reason


def test_without_triton_the_reason_names_it(backend, monkeypatch):
    monkeypatch.delitem(sys.modules, "masksdm.model.inference.fused", raising=False)
    monkeypatch.setitem(sys.modules, "triton", None)
    is_selected, reason = select_for_small_network(backend)
    assert not is_selected
    assert "ModuleNotFoundError: import of triton" in reason
