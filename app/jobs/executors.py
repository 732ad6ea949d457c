"""The interface for computing a resumable map's tiles, and its implementation in this process."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Protocol

from rasterio.windows import Window

from masksdm.app.prediction.maps import MapPlan
from masksdm.app.prediction.pipeline import run_pipeline
from masksdm.app.prediction.plan import FeatureBatch, Prediction
from masksdm.common import MaskSDMError

# Receives the reason why no tile can be computed, or None once one can. It may raise to cancel.
WaitCallback = Callable[[str | None], object]


class TileExecutor(Protocol):
    """Computes tiles, in this process or on other machines."""

    def get_tile_cost(self, map_plan: MapPlan) -> int:
        """Return the largest cost of one tile, in rows times tokens times passes."""

    def predict_tiles(
        self, map_plan: MapPlan, windows: Sequence[Window], on_wait: WaitCallback
    ) -> Iterator[tuple[Window, Prediction]]:
        """Yield each of `windows` with its prediction, in any order."""


@dataclass(frozen=True)
class LocalExecutor:
    """A `TileExecutor` that runs the tile pipeline in this process.

    Attributes:
        wait_for_priority_requests: Called before each tile is predicted. It may block.
    """

    wait_for_priority_requests: Callable[[], object]

    def get_tile_cost(self, map_plan: MapPlan) -> int:
        """Return the tile cost that suits the model's backend."""
        return map_plan.plan.scorer.backend.tile_cost

    def predict_tiles(
        self, map_plan: MapPlan, windows: Sequence[Window], on_wait: WaitCallback
    ) -> Iterator[tuple[Window, Prediction]]:
        """Yield each of `windows` with its prediction, in order."""

        def predict_batch(batch: FeatureBatch) -> Prediction:
            self.wait_for_priority_requests()
            return map_plan.plan.predict(batch)

        return run_pipeline(windows, map_plan.read_tile, predict_batch)


def create_executor(
    scheduler: str | None, wait_for_priority_requests: Callable[[], object] = lambda: None
) -> TileExecutor:
    """Return an executor for the Dask scheduler at the address `scheduler`, or else a local one."""
    if not scheduler:
        return LocalExecutor(wait_for_priority_requests)
    if not find_spec("distributed"):
        raise MaskSDMError("--scheduler needs Dask. In a clone, run: pip install '.[dask]'")
    from masksdm.app.jobs.dask_executor import DaskExecutor

    return DaskExecutor(scheduler)
