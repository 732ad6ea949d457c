"""The registry of backends, and the optimisations that each backend chooses."""

import copy

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

from dense import compute_dense_scores
from helpers import create_random_network
from masksdm.common import MaskSDMError
from masksdm.model.inference.backend import get_backend
from masksdm.model.inference.cpu import CpuBackend, is_onednn_usable
from masksdm.model.inference.cuda import CudaBackend
from masksdm.model.inference.engine import Engine
from masksdm.model.nn.architecture import InputLayout


def test_without_a_card_auto_is_the_shared_cpu_backend_and_cuda_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert get_backend() is get_backend("cpu")
    with pytest.raises(MaskSDMError, match="finds no CUDA card"):
        CudaBackend()


def test_an_unknown_device_is_rejected():
    with pytest.raises(MaskSDMError, match=r"'tpu'.*auto, cpu, cuda"):
        get_backend("tpu")


def test_an_upload_copies_a_read_only_array_with_any_strides():
    source = np.arange(12, dtype=np.float32).reshape(3, 4)
    view = source.T[::-1]
    view.flags.writeable = False
    tensor = get_backend().upload_batch(view)
    source[:] = 0
    assert tensor.is_contiguous()
    assert get_backend().download_batch(tensor)[0].tolist() == [3, 7, 11]


def test_the_cpu_encodes_identical_rows_once():
    network, generator = create_random_network(InputLayout(9)), np.random.default_rng(0)
    values = generator.standard_normal((7, 9), dtype=np.float32)[generator.integers(7, size=500)]
    expected, batch_sizes = compute_dense_scores(network, torch.from_numpy(values)), []
    network.encoder.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(inputs[0])))
    scores = Engine([network], get_backend("cpu")).predict(values, range(9))
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    assert sum(batch_sizes) == 7


def test_a_copy_of_a_network_prepared_for_the_cpu_tokenizes_each_distinct_value_once():
    network = create_random_network(InputLayout(9))
    network, shapes = copy.deepcopy(get_backend("cpu").prepare_network(network)), []
    tokenizer = network.encoder.numeric_tokenizer
    tokenizer.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    network(torch.ones(100, 9), network.select_columns(range(9)))
    assert shapes == [(1, 9)]


@pytest.mark.parametrize("uses_onednn", [False, True])
def test_both_linear_kernels_of_the_cpu_equal_the_dense_network(uses_onednn):
    if uses_onednn and not torch.backends.mkldnn.is_available():
        pytest.skip("needs oneDNN")
    network, values, backend = (
        create_random_network(InputLayout(9)),
        torch.randn(300, 9),
        CpuBackend(),
    )
    expected, backend.uses_onednn = compute_dense_scores(network, values), uses_onednn
    network = backend.prepare_inference(network)
    with torch.profiler.profile() as profile, torch.inference_mode():
        scores = network(values, network.select_columns(range(9))).sigmoid()
    operators = {event.key for event in profile.key_averages()}
    assert ("mkldnn::_linear_pointwise" in operators) == uses_onednn
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_onednn_is_used_only_if_its_operator_exists(monkeypatch):
    assert is_onednn_usable() == torch.backends.mkldnn.is_available()
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    assert not CpuBackend().uses_onednn


@pytest.mark.parametrize("encoder", ["transformer", "resnet"])
def test_by_default_tensors_stay_on_the_device_and_no_shape_depends_on_a_value(encoder):
    """Fake tensors reject mixed devices, and any operation that would wait for a value.

    A build without CUDA cannot index fake `cuda` tensors, so this uses the `meta` device.
    """
    network = create_random_network(InputLayout(3, ((1, 5),), (4,)), encoder).to("meta").eval()
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        values, species = torch.empty(500, 7, device="meta"), torch.zeros(2, device="meta").long()
        selection = network.select_columns([0, 2, 3, 4, 5, 6, 7])
        logits = network.compute_logits(network.compute_embeddings(values, selection), species)
        assert (logits.device.type, logits.shape) == ("meta", (500, 2))
        with pytest.raises(RuntimeError, match="device"):
            network.compute_embeddings(torch.empty(500, 7), selection)
