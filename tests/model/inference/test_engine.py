"""The engine, on the default backend."""

import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dense import compute_dense_scores
from engine import check_engine
from helpers import ROOT, create_random_network
from masksdm.model.checkpoint import Model
from masksdm.model.inference import engine as engine_module
from masksdm.model.inference.backend import get_backend
from masksdm.model.inference.engine import Engine
from masksdm.model.nn.architecture import InputLayout

SAMPLE_MODEL = ROOT / "tests/samples/invented-species"


@st.composite
def draw_case(draw, encoder="transformer"):
    """Return a network, values of some columns, those columns, and the same rows at full width."""
    classes = draw(st.sampled_from([(), ((1, 5),), ((2, 3, 0), (7,))]))
    vector_sizes = draw(st.sampled_from([(), (4,), (2, 3)]))
    layout = InputLayout(draw(st.integers(1, 61)), classes, vector_sizes)
    seed = draw(st.integers(0, 2**16))
    generator, shape = np.random.default_rng(seed), (draw(st.integers(1, 150)), sum(layout.sizes))
    values = 2 * generator.standard_normal(shape, dtype=np.float32)
    values = values.round(draw(st.sampled_from([0, 1, 6])))  # Makes tokens and rows repeat.
    categorical = slice(layout.numeric_count, layout.numeric_count + len(classes))
    values[:, categorical] = generator.integers(8, size=values[:, categorical].shape)
    values[generator.random(shape) < draw(st.sampled_from([0, 0.1, 0.6, 1]))] = np.nan
    is_selected = generator.random(len(layout.sizes)) < draw(st.floats(0, 1))
    is_selected = np.repeat(is_selected, layout.sizes)
    columns = np.flatnonzero(is_selected).tolist()
    full_values = np.where(is_selected, values, np.nan)
    return create_random_network(layout, encoder, seed), values[:, columns], columns, full_values


@pytest.fixture
def large_case():
    """A network, enough values for several batches, and the dense network's scores."""
    network = create_random_network(InputLayout(9))
    values = np.random.default_rng(0).standard_normal((3000, 9), dtype=np.float32)
    return network, values, compute_dense_scores(network, torch.from_numpy(values)).numpy()


@given(draw_case())
def test_the_engine_equals_the_dense_network_for_any_subset_and_missing_values(case):
    network, values, columns, full_values = case
    expected = compute_dense_scores(network, torch.from_numpy(full_values))
    np.testing.assert_allclose(Engine([network]).predict(values, columns), expected, atol=1e-4)


@given(draw_case())
def test_a_network_prepared_for_training_equals_the_dense_network(case):
    network, values, columns, full_values = case
    expected, backend = compute_dense_scores(network, torch.from_numpy(full_values)), get_backend()
    network = backend.prepare_network(network)
    logits = network(backend.upload_batch(values), network.select_columns(columns))
    np.testing.assert_allclose(backend.download_batch(logits.sigmoid()), expected, atol=1e-4)
    logits.sum().backward()
    assert all(p.grad.isfinite().all() for p in network.parameters() if p.grad is not None)


@given(draw_case("resnet"))
def test_the_resnet_treats_a_missing_value_like_an_unselected_variable(case):
    network, values, columns, full_values = case
    engine = Engine([network])
    expected = engine.predict(full_values, range(full_values.shape[1]))
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(engine.predict(values, columns), expected, atol=1e-4)


@pytest.mark.parametrize("encoder", ["transformer", "resnet"])
def test_a_missing_value_differs_from_the_mean_and_every_class_but_not_an_unknown_one(encoder):
    network = create_random_network(InputLayout(1, ((3, 4),)), encoder)
    mean = network.mean.item()
    values = np.float32([[np.nan, 3], [mean, 3], [mean, 4], [mean, np.nan], [mean, 3.5]])
    *distinct, unknown_class = Engine([network]).predict(values, [0, 1])[:, 0].round(5)
    assert len(set(distinct)) == 4
    assert unknown_class == distinct[-1]


@pytest.mark.parametrize("row_count", [2, 700])
def test_an_ensemble_scores_each_member_for_the_species_in_the_requested_order(row_count):
    networks = [create_random_network(InputLayout(4), seed=seed) for seed in range(3)]
    values = np.random.default_rng(0).standard_normal((row_count, 4), dtype=np.float32)
    expected = np.stack(
        [compute_dense_scores(n, torch.from_numpy(values))[:, [2, 0]] for n in networks]
    )
    engine = Engine(networks)
    features, head = engine.backend.upload_batch(values), engine.select_head([2, 0])
    embeddings = engine.encode(features, range(4))
    assert embeddings.shape == (3, row_count, 16)
    np.testing.assert_allclose(
        engine.encode(features, range(4), head=head).cpu(), expected, atol=1e-4
    )
    scores = engine.apply_head(embeddings[:, 1:], head)
    np.testing.assert_allclose(scores.cpu(), expected[:, 1:], atol=1e-4)
    np.testing.assert_allclose(
        engine.predict(values, range(4), [2, 0]), expected.mean(0), atol=1e-4
    )


@pytest.mark.parametrize("encoder", ["transformer", "resnet"])
@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_zero_rows_columns_and_species_give_results_of_the_right_shape(encoder, precision):
    engine = Engine([create_random_network(InputLayout(2), encoder)] * 2)
    assert engine.predict(np.empty((0, 2), np.float32), [0, 1], None, precision).shape == (0, 3)
    assert engine.predict(np.ones((4, 2), np.float32), [0, 1], [], precision).shape == (4, 0)
    scores = engine.predict(np.empty((900, 0), np.float32), [], None, precision)
    expected = engine.predict(np.full((900, 2), np.nan, np.float32), [0, 1])
    np.testing.assert_allclose(scores, expected, atol=0.03, equal_nan=False)


def test_results_are_ordinary_tensors_that_can_be_modified_in_place(large_case):
    network, values, _ = large_case
    engine = Engine([network])
    embeddings = engine.encode(engine.backend.upload_batch(values), range(9))
    for result in embeddings, engine.apply_head(embeddings, engine.select_head(None)):
        assert not result.requires_grad
        assert not result.zero_().any()


def test_a_new_engine_uses_weights_that_were_updated_in_place(large_case):
    network, values, _ = large_case
    Engine([network]).predict(values, range(9))
    updated = create_random_network(InputLayout(9), seed=1)
    network.load_weights(updated.export_weights())
    expected = compute_dense_scores(updated, torch.from_numpy(values))
    np.testing.assert_allclose(Engine([network]).predict(values, range(9)), expected, atol=1e-4)


def test_concurrent_calls_return_their_own_rows(large_case):
    network, values, expected = large_case
    engine, slices = Engine([network]), [slice(n, 2 * n + 1) for n in (0, 1400, 5, 700, 30, 300)]
    with ThreadPoolExecutor(len(slices)) as pool:
        results = pool.map(lambda rows: engine.predict(values[rows], range(9)), slices)
    for rows, scores in zip(slices, results, strict=True):
        np.testing.assert_allclose(scores, expected[rows], atol=1e-4)


def test_only_small_calls_run_in_the_callers_thread(large_case):
    network, values, _ = large_case
    engine, threads = Engine([network]), []
    network.encoder.register_forward_pre_hook(lambda *_: threads.append(threading.current_thread()))
    engine.predict(values[:3], range(9))
    assert threads.pop() is threading.current_thread()
    engine.predict(values, range(9))
    assert threads
    assert threading.current_thread() not in threads


def test_running_out_of_memory_shrinks_the_batches_of_that_call_only(large_case):
    network, values, expected = large_case
    engine, batch_sizes = Engine([network]), []

    def limit_memory(_, arguments):
        batch_sizes.append(len(arguments[0]))
        if len(arguments[0]) > row_limit:
            raise torch.OutOfMemoryError

    network.encoder.register_forward_pre_hook(limit_memory)
    row_limit = 100
    np.testing.assert_allclose(engine.predict(values, range(9)), expected, atol=1e-4)
    initial_size, row_limit = batch_sizes[0], len(values)
    batch_sizes.clear()
    engine.predict(values, range(9))
    assert batch_sizes[0] == initial_size > 100
    row_limit = 0
    with pytest.raises(torch.OutOfMemoryError):
        engine.predict(values[:3], range(9))


def test_rows_that_overflow_float16_are_recomputed_exactly(monkeypatch):
    engine = Engine([create_random_network(InputLayout(2), "resnet")])
    monkeypatch.setattr(engine.backend, "fast_dtype", torch.float16)
    values = np.float32([[1, 2], [1e9, 2]])
    exact, fast = (engine.predict(values, [0, 1], None, name) for name in ("exact", "fast"))
    np.testing.assert_allclose(fast, exact, atol=0.03, equal_nan=False)
    assert not np.array_equal(fast[0], exact[0])


def test_results_are_freed_without_the_garbage_collector(large_case):
    network, values, _ = large_case
    engine = Engine([network])
    gc.disable()
    try:
        result = weakref.ref(engine.encode(engine.backend.upload_batch(values[:9]), range(9)))
        assert result() is None
    finally:
        gc.enable()


def test_encoders_are_selected_once_and_only_after_enough_work(large_case, monkeypatch):
    network, values, expected = large_case
    substitute = create_random_network(InputLayout(9), seed=1)
    engine, precisions = Engine([network]), []

    def select_encoders(_, precision):
        precisions.append(precision)
        return [engine.backend.prepare_inference(substitute)], f"the {precision} substitute"

    monkeypatch.setattr(engine.backend, "select_encoders", select_encoders)
    monkeypatch.setattr(engine_module, "SELECTION_THRESHOLD", 1.5 * len(values) * 10 * 16)
    np.testing.assert_allclose(engine.predict(values, range(9)), expected, atol=1e-4)
    assert precisions == []
    assert np.abs(engine.predict(values, range(9)) - expected).max() > 0.01
    assert precisions == ["exact"]
    assert engine.select_encoder() == (
        "The precision 'exact' uses the exact substitute; 'fast' uses the fast substitute."
    )
    assert precisions == ["exact", "fast"]


def test_the_benchmarks_check_passes_on_a_trained_model_and_fails_on_wrong_scores(monkeypatch):
    model = Model(SAMPLE_MODEL)
    arguments = model.name, model.engine, model.held_out.values[:200], [[0], [0, 1, 2]]
    assert check_engine(*arguments)
    predict = Engine.predict
    monkeypatch.setattr(Engine, "predict", lambda *args, **kwargs: predict(*args, **kwargs) + 2e-4)
    assert not check_engine(*arguments)


def test_inference_imports_only_torch_numpy_and_safetensors():
    script = f"""
import sys, pathlib, numpy, safetensors.torch, torch
preloaded = set(sys.modules)
from masksdm.model.checkpoint import Model
Model(pathlib.Path({str(SAMPLE_MODEL)!r})).engine.predict(numpy.float32([[9]]), [0])
packages = {{name.split(".")[0] for name in set(sys.modules) - preloaded}}
print(*packages - sys.stdlib_module_names)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "masksdm" in result.stdout, result.stderr
    assert set(result.stdout.split()) <= {"masksdm", "numpy", "safetensors", "torch"}
