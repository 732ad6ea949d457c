"""The life cycle of jobs, through an in-process server."""

import resource
import sqlite3
import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest
import rasterio.shutil
import xarray

from helpers import (
    INLAND,
    SPECIES,
    create_stack,
    get_job_result,
    get_map,
    get_point_scores,
    get_problem_detail,
    open_map,
    submit_job,
    wait_for_job,
    wait_until,
)
from masksdm.app.config import Limits
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.app.jobs import manager, priority
from masksdm.app.jobs.executors import create_executor
from masksdm.app.jobs.manager import JobManager, JobProgress
from masksdm.app.jobs.repository import JobRepository
from masksdm.app.jobs.tile_store import TileStore
from masksdm.app.prediction.maps import plan_map
from masksdm.app.prediction.points import PointPlan
from masksdm.app.prediction.request import AreaRequest
from masksdm.app.products.ranges import Range
from masksdm.common import BusyError, MaskSDMError, StorageError
from masksdm.model.checkpoint import Model
from masksdm.rasters.stack import Stack

SMALL_AREA = {"bbox": "-26.5,-35.5,-25.5,-34.5"}
CLIMATE = {"variables": "worldclim"}


def submit_interrupted_job(server, tile_gate):
    """Return the URL of a job that `server` left partly complete when it stopped."""
    tile_gate.first_blocked_row = 96
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(manager, "STOP_TIMEOUT_SECONDS", 0)
        existing_threads = {*threading.enumerate()}
        with server:
            job_url = submit_job(server, **CLIMATE)
            wait_until(lambda: server.get(job_url).json()["progress"] > 5)
            status = server.get(job_url).json()
            assert (status["status"], status["result"]) == ("running", None)
            assert status["seconds_left"] is not None
            assert "is running" in get_problem_detail(server.get(f"{job_url}/result"), 409)
    # The worker notices the stop after its next tile, and then releases the tile store.
    tile_gate.opened.set()
    for thread in {*threading.enumerate()} - existing_threads:
        if thread.name.startswith("masksdm-job"):
            thread.join(60)
    return job_url


@contextmanager
def limit_file_size(byte_count):
    """Simulate a full disk. Python ignores SIGXFSZ, so a larger write fails with an error."""
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def test_job_result_equals_synchronous_map(create_server, client):
    ring = [[-26.5, -35.5], [-24.5, -35.5], [-26.5, -34.5], [-26.5, -35.5]]
    body = {"species": [SPECIES], "product": "range", "threshold": "p10", "exclude": "soilgrids"}
    body["polygon"] = {"type": "Polygon", "coordinates": [ring]}
    with create_server() as server:
        job_url = submit_job(server, **body)
        assert "phh2o" not in wait_for_job(server, job_url)["variables"]
        response = server.get(f"{job_url}/result")
    expected_response = client.post("/v1/map", json=body)
    with open_map(response) as actual, open_map(expected_response) as expected:
        assert (actual.profile, actual.tags()) == (expected.profile, expected.tags())
        np.testing.assert_array_equal(actual.read(), expected.read())
    for header in "masksdm-cells", "masksdm-variables", "content-disposition":
        assert response.headers[header] == expected_response.headers[header]


def test_job_writes_netcdf(create_server, client):
    with create_server() as server:
        status = wait_for_job(server, submit_job(server, format="netcdf", **SMALL_AREA))
        dataset = xarray.load_dataset(server.get(status["result"]).content, engine="netcdf4")
    np.testing.assert_allclose(dataset.suitability[0], get_map(client, **SMALL_AREA), atol=1e-5)


def test_job_resumes_after_restart_without_recomputing_stored_tiles(
    create_server, client, tile_gate
):
    expected = get_map(client, **CLIMATE)
    job_url = submit_interrupted_job(create_server(), tile_gate)
    stored_windows = {*tile_gate.saved_windows}
    tile_gate.saved_windows.clear()
    with create_server() as server:
        np.testing.assert_allclose(get_job_result(server, job_url), expected, atol=1e-5)
    assert stored_windows
    assert tile_gate.saved_windows
    assert stored_windows.isdisjoint(tile_gate.saved_windows)
    with create_server() as server:
        np.testing.assert_allclose(get_job_result(server, job_url), expected, atol=1e-5)


def test_job_fails_if_its_stack_has_changed(create_server, demo, tmp_path, tile_gate):
    stack_path, layer_paths = tmp_path / "isle", sorted(demo.stack.glob("bio_*.tif"))
    create_stack(stack_path, *layer_paths)
    job_url = submit_interrupted_job(create_server(stack_path), tile_gate)
    create_stack(stack_path, {"path": layer_paths[0], "offset": 0.1}, *layer_paths[1:])
    with create_server(stack_path) as server:
        assert "The stack 'isle' has changed" in wait_for_job(server, job_url)["detail"]
        assert "is failed" in get_problem_detail(server.get(f"{job_url}/result"), 409)


def test_job_without_its_stack_fails_only_until_the_stack_is_loaded_again(
    create_server, demo, client, tmp_path, tile_gate
):
    job_url = submit_interrupted_job(create_server(), tile_gate)
    with create_server(create_stack(tmp_path / "isle", demo.stack / "bio_1.tif").path) as server:
        assert "stack called 'invented-island'" in wait_for_job(server, job_url)["detail"]
    assert list((tmp_path / "state/jobs").glob("*/*/tiles.sqlite"))
    with create_server() as server:
        actual = get_job_result(server, job_url)
    np.testing.assert_allclose(actual, get_map(client, **CLIMATE), atol=1e-5)


def test_job_recomputes_corrupt_tile_store(create_server, client, tmp_path, tile_gate, monkeypatch):
    job_url = submit_interrupted_job(create_server(), tile_gate)
    [store_path] = (tmp_path / "state/jobs").glob("*/*/tiles.sqlite")
    store_path.write_bytes(store_path.read_bytes()[:10_000])
    monkeypatch.setattr(manager, "RETRY_DELAY_SECONDS", 0)
    with create_server() as server:
        actual = get_job_result(server, job_url)
    np.testing.assert_allclose(actual, get_map(client, **CLIMATE), atol=1e-5)


def test_map_whose_last_write_fails_silently_is_never_served(create_server, client, monkeypatch):
    def copy_and_truncate(source, path, copy=rasterio.shutil.copy, **options):
        copy(source, path, **options)
        path.write_bytes(path.read_bytes()[:-2000])

    monkeypatch.setattr(rasterio.shutil, "copy", copy_and_truncate)
    response = client.get("/v1/map", params={"species": SPECIES, "variables": "bio_1"})
    assert "some blocks of the map were lost" in get_problem_detail(response, 507)
    with create_server() as server:
        assert wait_for_job(server, submit_job(server, variables="bio_1"))["status"] == "failed"


def test_dismissal_stops_a_running_job_and_deletes_a_result(create_server, tmp_path, tile_gate):
    with create_server() as server:
        get_job_result(server, finished_url := submit_job(server, **SMALL_AREA))
        tile_gate.first_blocked_row, tile_gate.read_windows, tile_gate.saved_windows = 0, [], []
        running_url = submit_job(server)
        wait_until(lambda: tile_gate.read_windows)
        for job_url in finished_url, running_url:
            assert server.delete(job_url).json()["status"] == "dismissed"
        tile_gate.opened.set()
    assert [path.name for path in (tmp_path / "state/jobs").iterdir()] == ["jobs.sqlite"]
    assert len(tile_gate.saved_windows) <= 1
    with create_server() as server:
        assert "is dismissed" in get_problem_detail(server.get(f"{running_url}/result"), 409)


def test_ended_job_expires_with_its_result(create_server, tmp_path):
    with create_server() as server:
        get_job_result(server, job_url := submit_job(server, **SMALL_AREA))
    assert list((tmp_path / "state/jobs").glob("*.result"))
    with create_server(keep_days=0.3 / 86400) as server:
        wait_until(lambda: server.get(job_url).status_code == 404)
        wait_until(lambda: not list((tmp_path / "state/jobs").glob("*.result")))


def test_startup_deletes_orphaned_files_and_keeps_results(create_server, tmp_path):
    with create_server() as server:
        get_job_result(server, job_url := submit_job(server, **SMALL_AREA))
    directory, job_id = tmp_path / "state/jobs", job_url.rpartition("/")[2]
    for name in job_id, "0" * 32:
        (directory / f"{name}.tiles").mkdir()
    (directory / f"{'0' * 32}.result").touch()
    with create_server():
        assert {path.name for path in directory.iterdir()} == {"jobs.sqlite", f"{job_id}.result"}


@pytest.mark.parametrize(
    "limit", [{"max_jobs": 1}, {"max_queued_work": 700_000}, {"max_results_gb": 0.002}]
)
def test_full_queue_responds_429_before_fitting_anything(create_server, limit, monkeypatch):
    server = create_server(**limit)
    job_url = submit_job(server)
    monkeypatch.setattr(Range, "prepare", lambda *_: pytest.fail("Thresholds were fitted."))
    body = {"species": [SPECIES, "Virtualis urbana"], "product": "range"}
    response = server.post("/v1/jobs", json=body)
    assert "again later" in get_problem_detail(response, 429)
    assert int(response.headers["retry-after"]) > 0
    server.delete(job_url)
    assert submit_job(server) != job_url


def test_submit_checks_the_queue_again(demo, tmp_path):
    registry = ResourceRegistry([Model(demo.model)], [Stack(demo.stack)])
    job_manager = JobManager(tmp_path, registry, create_executor(None), Limits(max_jobs=1))
    request = AreaRequest.from_options(species=SPECIES)
    first, second = (plan_map(request, registry, job_manager.check_limits) for _ in range(2))
    job_manager.submit_job(first, "geotiff", None)
    with pytest.raises(BusyError, match="queue is full"):
        job_manager.submit_job(second, "geotiff", None)


def test_remaining_time_is_extrapolated_from_the_rate_since_resuming(monkeypatch):
    progress = JobProgress()
    with monkeypatch.context() as patch:
        for timestamp, fraction in (100, 0.5), (110, 0.6):
            patch.setattr(manager.time, "monotonic", lambda timestamp=timestamp: timestamp)
            progress.update_fraction(fraction)
    assert progress.seconds_left == pytest.approx(40)


def test_job_waits_while_points_are_scored(create_server, tile_gate, monkeypatch):
    request_started, request_released = threading.Event(), threading.Event()
    sample_features = PointPlan.sample_features

    def sample_features_when_released(point_plan):
        request_started.set()
        request_released.wait(60)
        return sample_features(point_plan)

    monkeypatch.setattr(priority, "MAX_WAIT_SECONDS", 60)
    monkeypatch.setattr(PointPlan, "sample_features", sample_features_when_released)
    with create_server() as server:
        threading.Thread(target=get_point_scores, args=(server, [INLAND])).start()
        assert request_started.wait(60)
        job_url = submit_job(server, **SMALL_AREA)
        wait_until(lambda: tile_gate.read_windows)
        request_released.wait(0.5)  # Without the priority gate, this suffices for several tiles.
        saved_tile_count = len(tile_gate.saved_windows)
        request_released.set()
        assert (saved_tile_count, wait_for_job(server, job_url)["status"]) == (0, "successful")


@pytest.mark.parametrize("byte_count", [100_000, 420_000], ids=["saving tiles", "writing the map"])
def test_full_disk_fails_only_the_job_that_does_not_fit(create_server, capfd, byte_count):
    with create_server() as server, capfd.disabled(), limit_file_size(byte_count):
        large = wait_for_job(server, submit_job(server, variables="bio_1"))
        small = wait_for_job(
            server, submit_job(server, product="range", threshold=0.5, **SMALL_AREA)
        )
    assert (large["status"], small["status"]) == ("failed", "successful")
    assert "can't be written" in large["detail"]


def test_failure_is_reported_even_if_it_cannot_be_saved(create_server, monkeypatch):
    def raise_storage_error(*arguments):
        raise StorageError("The disk is full.")

    monkeypatch.setattr(JobRepository, "save_ended_job", raise_storage_error)
    monkeypatch.setattr(TileStore, "save_tile", raise_storage_error)
    with create_server() as server:
        status = wait_for_job(server, submit_job(server, **SMALL_AREA))
    assert status["detail"] == "The disk is full."


def test_state_directory_rejects_a_second_server_and_a_newer_format(create_server, tmp_path):
    with create_server(), pytest.raises(MaskSDMError, match="Another server"):
        create_server()
    with closing(sqlite3.connect(tmp_path / "state/jobs/jobs.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(MaskSDMError, match="Upgrade masksdm"):
        create_server()
