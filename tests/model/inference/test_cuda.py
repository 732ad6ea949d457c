"""The CUDA backend on a card. No fixture is needed, so a GPU machine can use `--noconftest`."""

import copy
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from dense import compute_dense_scores
from masksdm.model.inference.backend import get_backend
from masksdm.model.inference.engine import Engine
from masksdm.model.nn.architecture import Architecture
from measurement import INPUT_LAYOUT, create_paper_network

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")

COLUMN_COUNT = sum(INPUT_LAYOUT.sizes)


def generate_values(row_count, column_count=19):
    return np.random.default_rng(0).standard_normal((row_count, column_count), dtype=np.float32)


@pytest.fixture(scope="module", params=["plain", "fused"])
def engine(request):
    engine = Engine([create_paper_network()], get_backend("cuda"))
    if request.param == "fused":
        assert "plain PyTorch, because" not in engine.select_encoder()
    return engine


def test_a_small_call_on_a_new_engine_equals_the_dense_network(engine):
    values = generate_values(64, COLUMN_COUNT)
    expected = compute_dense_scores(create_paper_network(), torch.from_numpy(values))
    np.testing.assert_allclose(engine.predict(values, range(COLUMN_COUNT)), expected, atol=1e-4)


def test_uploading_encoding_and_applying_the_head_never_wait_for_the_card(engine):
    values = generate_values(40_000)
    torch.cuda.set_sync_debug_mode("error")
    try:
        embeddings = engine.encode(engine.backend.upload_batch(values), range(19))
        scores = engine.apply_head(embeddings, engine.select_head([3, 1]))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert (scores.device.type, scores.shape) == ("cuda", (1, 40_000, 2))


def test_tensors_pass_between_threads_without_synchronisation(engine):
    parts, backend = np.split(generate_values(32_000), 8), engine.backend
    expected, head = engine.predict(np.concatenate(parts), range(19), [0]), engine.select_head([0])
    with ThreadPoolExecutor(4) as first_pool, ThreadPoolExecutor(4) as second_pool:
        features = first_pool.map(backend.upload_batch, parts)
        embeddings = second_pool.map(lambda tensor: engine.encode(tensor, range(19)), features)
        scores = first_pool.map(lambda tensor: engine.apply_head(tensor, head)[0], embeddings)
        actual = np.concatenate(list(second_pool.map(backend.download_batch, scores)))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_running_out_of_device_memory_shrinks_the_batch(engine):
    values = generate_values(20_000)
    expected, total_bytes = engine.predict(values, range(19), [0]), torch.cuda.mem_get_info()[1]
    torch.cuda.empty_cache()
    failure_count = torch.cuda.memory_stats()["num_ooms"]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**27) / total_bytes)
    try:
        np.testing.assert_allclose(engine.predict(values, range(19), [0]), expected, atol=1e-5)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failure_count


@pytest.mark.parametrize("encoder", ["transformer", "resnet"])
def test_optimiser_steps_on_the_card_follow_those_on_the_cpu(encoder):
    network, losses = create_paper_network(Architecture(encoder=encoder, dropout=0)), {}
    values = generate_values(64, COLUMN_COUNT)
    values[::3, :40] = np.nan
    for name in ("cpu", "cuda"):
        backend, losses[name] = get_backend(name), []
        prepared = backend.prepare_network(copy.deepcopy(network))
        optimizer = torch.optim.SGD(prepared.parameters(), 1.0)
        for _ in range(5):
            optimizer.zero_grad()
            selection = prepared.select_columns(range(COLUMN_COUNT))
            loss = prepared(backend.upload_batch(values), selection).sigmoid().mean()
            loss.backward()
            optimizer.step()
            losses[name].append(loss.item())
    assert losses["cuda"][-1] < losses["cuda"][0] - 0.01
    np.testing.assert_allclose(losses["cuda"], losses["cpu"], atol=1e-3)


def test_a_small_job_does_not_import_triton_and_a_missing_c_compiler_is_reported(tmp_path):
    script = """
import sys, numpy
from masksdm.model.inference.engine import Engine
from measurement import create_paper_network
engine = Engine([create_paper_network()])
engine.predict(numpy.ones((10_000, 19), "float32"), range(19))
assert "masksdm.model.inference.fused" not in sys.modules
print(engine.select_encoder())
"""
    environment = {name: value for name, value in os.environ.items() if name != "CC"} | {
        "PATH": str(tmp_path),
        "TRITON_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.startswith("Both precisions use plain PyTorch, because")
    assert "C compiler" in output
