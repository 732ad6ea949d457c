"""Maps computed by a real Dask scheduler, with worker processes."""

import os
import shutil
import socket
import subprocess
from contextlib import ExitStack

import distributed
import numpy as np
import pytest
import rasterio

from helpers import (
    MASKSDM,
    SPECIES,
    assert_command_fails,
    assert_command_succeeds,
    create_client,
    create_stack,
    get_job_result,
    get_map,
    submit_job,
    wait_for_job,
    wait_until,
)
from masksdm.app.jobs import dask_executor
from masksdm.app.jobs.tile_store import TileStore
from masksdm.app.prediction.plan import Plan

CLIMATE = {"variables": "worldclim"}


@pytest.fixture(scope="module")
def scheduler_address():
    """The address of a scheduler that runs in this process."""
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", scheduler_port=0, dashboard_address=None
    ) as cluster:
        yield cluster.scheduler_address


@pytest.fixture(scope="module")
def workers(scheduler_address):
    """Two worker processes that are connected to the scheduler."""
    command = [MASKSDM.with_name("dask"), "worker", scheduler_address, "--nthreads=1", "--no-nanny"]
    command += ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    with ExitStack() as cleanup:
        processes = [cleanup.enter_context(subprocess.Popen(command)) for _ in range(2)]
        for process in processes:
            cleanup.callback(process.kill)
        with distributed.Client(scheduler_address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2)
        yield processes


@pytest.mark.usefixtures("workers")
def test_command_computes_the_local_map_on_workers(
    scheduler_address, demo, client, tmp_path, monkeypatch
):
    expected = get_map(client, product="range", **CLIMATE)
    monkeypatch.delattr(Plan, "predict")
    assert_command_succeeds(
        *("map", "--model", demo.model, "--stack", demo.stack, "--species", SPECIES),
        *("--product=range", "--variables=worldclim", "--scheduler", scheduler_address),
        *("--out", tmp_path / "map.tif"),
    )
    with rasterio.open(tmp_path / "map.tif") as raster:
        assert (raster.read(1) != expected).sum() <= 1


@pytest.mark.usefixtures("workers")
def test_worker_rejects_a_stack_that_differs_from_the_servers(scheduler_address, demo, tmp_path):
    stack_path = create_stack(tmp_path / "isle", demo.stack / "bio_1.tif").path
    with create_client([demo.model], [stack_path], scheduler=scheduler_address) as server:
        create_stack(stack_path, {"path": demo.stack / "bio_1.tif", "offset": 0.1})
        detail = wait_for_job(server, submit_job(server))["detail"]
    assert detail.startswith("On the worker")
    assert "The stack 'isle' has changed" in detail


@pytest.mark.usefixtures("workers")
def test_worker_reads_its_device_from_the_environment(scheduler_address, demo, tmp_path):
    # A worker keeps the models that it has loaded, so this one has another name.
    model_path = shutil.copytree(demo.model, tmp_path / "unloaded")
    with distributed.Client(scheduler_address, set_as_default=False) as cluster:
        cluster.run(lambda: os.environ.update(MASKSDM_DEVICE="tpu"))
        try:
            message = assert_command_fails(
                *("map", "--model", model_path, "--stack", demo.stack, "--species", SPECIES),
                *("--scheduler", scheduler_address, "--out", tmp_path / "map.tif"),
            )
        finally:
            cluster.run(lambda: os.environ.pop("MASKSDM_DEVICE"))
    assert "On the worker" in message
    assert "Unknown device 'tpu'" in message


def test_job_completes_although_a_worker_is_killed(
    scheduler_address, workers, demo, client, monkeypatch
):
    save_tile, saved_windows = TileStore.save_tile, []

    def save_tile_and_kill_worker(store, window, prediction):
        save_tile(store, window, prediction)
        saved_windows.append(window)
        if len(saved_windows) == 3:
            workers[0].kill()

    monkeypatch.setattr(dask_executor, "TILE_COST", 64 * 64 * 5)
    monkeypatch.setattr(TileStore, "save_tile", save_tile_and_kill_worker)
    with create_client([demo.model], [demo.stack], scheduler=scheduler_address) as server:
        actual = get_job_result(server, submit_job(server, **CLIMATE))
    assert len(saved_windows) > 10
    np.testing.assert_allclose(actual, get_map(client, **CLIMATE), atol=1e-5)


def test_job_waits_for_an_unreachable_scheduler(demo, monkeypatch):
    monkeypatch.setattr(dask_executor, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))  # It is not listening, so connections are refused.
        address = f"tcp://127.0.0.1:{closed_port.getsockname()[1]}"
        with create_client([demo.model], [demo.stack], scheduler=address) as server:
            job_url = submit_job(server)
            wait_until(lambda: server.get(job_url).json()["detail"])
            status = server.get(job_url).json()
    assert status["status"] == "accepted"
    assert "can't be reached" in status["detail"]


def test_invalid_scheduler_address_is_rejected(demo, tmp_path):
    assert "not a scheduler's address" in assert_command_fails(
        *("map", "--model", demo.model, "--stack", demo.stack, "--species", SPECIES),
        *("--scheduler", "nonsense://", "--out", tmp_path / "map.tif"),
    )
