import inspect
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rasterio.windows import Window

from helpers import assert_command_succeeds, create_client, create_stack, get_map, write_raster
from masksdm.app.prediction import maps, pipeline
from masksdm.app.prediction.pipeline import run_pipeline
from masksdm.model.inference.backend import get_backend
from masksdm.model.nn.network import Network


def create_windows(count):
    return [Window(column, 0, 1, 1) for column in range(count)]


@given(st.integers(0, 40))
def test_results_keep_the_order_of_their_windows_and_progress_sums_to_one(window_count):
    windows, fractions = create_windows(window_count), []
    results = run_pipeline(windows, lambda w: w.col_off, lambda column: -column, fractions.append)
    assert list(results) == [(window, -window.col_off) for window in windows]
    assert sum(fractions) == pytest.approx(min(window_count, 1))


def test_a_failure_in_a_stage_reaches_the_writer_and_stops_the_readers():
    read_windows = []
    with pytest.raises(ZeroDivisionError):
        list(run_pipeline(create_windows(1000), read_windows.append, lambda _: 1 / 0))
    assert len(read_windows) <= pipeline.READER_COUNT + pipeline.DEVICE_THREAD_COUNT + 2


def test_ten_times_the_area_takes_about_the_same_memory(demo, tmp_path, monkeypatch):
    """It counts NumPy's and Python's allocations, and the tensors that cross the device boundary.

    The benchmarks measure the whole process.
    """
    monkeypatch.setattr(pipeline, "READER_COUNT", 2)
    monkeypatch.setattr(maps, "MAX_TILE_VALUES", 64**2)
    # The writer's read buffer is bounded too, but by default it exceeds both of these maps.
    monkeypatch.setattr("masksdm.rasters.writers.geotiff.VERIFICATION_VALUE_COUNT", 256**2)
    values = np.random.default_rng(0).integers(50, 200, (256, 2560)) / 10
    stack = create_stack(tmp_path / "belt", write_raster(tmp_path / "bio_1.tif", values, size=0.01))
    command = "map", "--model", demo.model, "--stack", stack.path, "--species=Virtualis frigida"
    command += "--variables=bio_1", "--overwrite", "--out", tmp_path / "map.tif"
    assert_command_succeeds(*command, "--bbox=0,9,1,10")  # Imports allocate too.

    backend, live_tensors, live_counts = get_backend(), weakref.WeakValueDictionary(), []
    upload_batch = backend.upload_batch

    def upload_and_count(features):
        tensor = upload_batch(features)
        live_tensors[id(tensor)] = tensor
        live_counts.append(len(live_tensors))
        return tensor

    monkeypatch.setattr(backend, "upload_batch", upload_and_count)
    peaks = []
    for east in 2.56, 25.6:
        tracemalloc.start()
        assert_command_succeeds(*command, f"--bbox=0,7.44,{east},10")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < values.astype(np.float32).nbytes / 2
    assert len(live_counts) == 16 + 160
    assert max(live_counts) <= pipeline.DEVICE_THREAD_COUNT


@pytest.mark.parametrize("cache_mb", [0, 64])
def test_the_network_is_at_most_ten_calls_below_the_map_route(demo, cache_mb, monkeypatch):
    """It follows calls across threads, and counts every frame of the package."""
    inherited, call_chains = threading.local(), []
    submit, compute_embeddings = ThreadPoolExecutor.submit, Network.compute_embeddings

    def get_call_chain():
        frames = reversed(inspect.stack(0))
        names = [f.function for f in frames if f.frame.f_globals["__name__"].startswith("masksdm.")]
        return [*getattr(inherited, "chain", []), *names]

    def submit_with_chain(executor, function, *arguments):
        def run(chain):
            inherited.chain = chain
            try:
                return function(*arguments)
            finally:
                del inherited.chain

        return submit(executor, run, get_call_chain())

    def record_chain(network, *arguments):
        call_chains.append([*get_call_chain(), "compute_embeddings"])
        return compute_embeddings(network, *arguments)

    monkeypatch.setattr(ThreadPoolExecutor, "submit", submit_with_chain)
    monkeypatch.setattr(Network, "compute_embeddings", record_chain)
    get_map(create_client([demo.model], [demo.stack], cache_mb=cache_mb), bbox="-27,-36,-25,-34")
    longest = max((chain for chain in call_chains if chain[0] == "get_map"), key=len)
    assert len(longest[1:]) <= 10, longest
