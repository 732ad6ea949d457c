"""A tile executor for Dask. Its workers must see the same models and stacks at the same paths."""

import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

import distributed
import torch
from distributed.comm.addressing import get_address_host_port
from rasterio.windows import Window

from masksdm.app.config import VERSION
from masksdm.app.jobs.executors import WaitCallback
from masksdm.app.jobs.specification import InputChangedError, JobSpecification, ResourceReference
from masksdm.app.prediction.maps import MapPlan
from masksdm.app.prediction.plan import Prediction
from masksdm.common import MaskSDMError, RetryableError, get_absolute_path
from masksdm.model.checkpoint import Model
from masksdm.model.inference.backend import get_backend
from masksdm.rasters.stack import Stack

# A tile takes a few seconds on one core, and sending its task takes milliseconds.
TILE_COST = 2**18
CONNECT_TIMEOUT_SECONDS = 10
# The directory of each model and stack. It is a tuple, because it is part of a cache key.
ResourcePaths = tuple[tuple[ResourceReference, Path], ...]

_PLANNING_LOCK = threading.Lock()


class DaskExecutor:
    """A `TileExecutor` that sends tiles to the workers of the Dask scheduler at `address`."""

    def __init__(self, address: str) -> None:
        try:
            get_address_host_port(address, strict=False)
        except (ValueError, NotImplementedError) as error:
            raise MaskSDMError(
                f"--scheduler '{address}' is not a scheduler's address, such as "
                "tcp://10.0.0.5:8786."
            ) from error
        self.address = address

    def get_tile_cost(self, map_plan: MapPlan) -> int:
        """Return a fixed tile cost, since the workers' hardware is unknown."""
        return TILE_COST

    def predict_tiles(
        self, map_plan: MapPlan, windows: Sequence[Window], on_wait: WaitCallback
    ) -> Iterator[tuple[Window, Prediction]]:
        """Yield each of `windows` with its prediction, in the order in which they finish.

        Raises:
            RetryableError: If the scheduler is unreachable, or a worker can't load the inputs.
        """
        try:
            with distributed.Client(
                self.address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
            ) as client:
                yield from _run_tasks(client, map_plan, iter(windows), on_wait)
        except (OSError, CancelledError, distributed.client.ClosedClientError) as error:
            raise RetryableError(
                f"The Dask scheduler at {self.address} can't be reached. Check that it is running."
            ) from error
        except distributed.KilledWorker as error:
            raise MaskSDMError(
                "Several Dask workers crashed on the same tile. Give them more memory."
            ) from error


def _run_tasks(
    client: distributed.Client, map_plan: MapPlan, windows: Iterator[Window], on_wait: WaitCallback
) -> Iterator[tuple[Window, Prediction]]:
    resources: list[Model | Stack] = [map_plan.plan.model, *map_plan.plan.stacks]
    paths = tuple(
        (ResourceReference.from_resource(resource), get_absolute_path(resource.path))
        for resource in resources
    )
    # As a separate task, a specification with a large polygon is sent to each worker only once.
    specification = client.submit(
        bytes, JobSpecification.from_map_plan(map_plan).model_dump_json().encode(), pure=False
    )
    pending: dict[distributed.Future[Prediction], Window] = {}
    task_finished = threading.Event()
    while True:
        thread_count = sum(client.nthreads(callback_timeout=CONNECT_TIMEOUT_SECONDS).values())
        for window in islice(windows, max(0, 1 + 2 * thread_count - len(pending))):
            task = client.submit(_predict_tile, VERSION, specification, paths, window, pure=False)
            pending[task] = window
            task.add_done_callback(lambda _: task_finished.set())
        if not pending:
            return
        on_wait(None if thread_count else "The Dask scheduler has no worker. Start one.")
        task_finished.wait(1)
        task_finished.clear()
        for task in [task for task in pending if task.done()]:
            # If a finished task's worker has just crashed, Dask computes the task again.
            with suppress(TimeoutError):
                prediction = task.result(timeout=CONNECT_TIMEOUT_SECONDS)
                yield pending.pop(task), prediction


def _predict_tile(
    version: str, specification_json: bytes, paths: ResourcePaths, window: Window
) -> Prediction:
    """The task that a worker runs."""
    if version != VERSION:
        raise RetryableError(
            f"A Dask worker runs masksdm {VERSION}; expected {version}. Install that version."
        )
    with _PLANNING_LOCK:
        map_plan = _load_map_plan(specification_json, paths)
    return map_plan.predict_tile(window)


@lru_cache(maxsize=8)
def _load_map_plan(specification_json: bytes, paths: ResourcePaths) -> MapPlan:
    # Dask limits PyTorch to one core, regardless of the worker's thread count.
    torch.set_num_threads(distributed.get_worker().state.nthreads)
    try:
        return JobSpecification.model_validate_json(specification_json).create_map_plan(
            lambda reference: _load_model(reference, dict(paths)[reference]),
            lambda reference: _load_stack(reference, dict(paths)[reference]),
        )
    except (MaskSDMError, OSError) as error:
        error_type = MaskSDMError if isinstance(error, InputChangedError) else RetryableError
        raise error_type(f"On the worker {distributed.get_worker().name}: {error}") from error


# These two verify what they load, so that a resource with another fingerprint is never cached.
@lru_cache(maxsize=8)
def _load_model(reference: ResourceReference, path: Path) -> Model:
    backend = get_backend(os.environ.get("MASKSDM_DEVICE") or "auto")
    return reference.verify_resource(Model(path, backend))


@lru_cache(maxsize=32)
def _load_stack(reference: ResourceReference, path: Path) -> Stack:
    return reference.verify_resource(Stack(path))
