"""Resumable maps: each finished tile is stored, and the map is written from the tile store."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from rasterio.windows import Window

from masksdm.app.jobs.executors import TileExecutor
from masksdm.app.jobs.specification import JobSpecification
from masksdm.app.jobs.tile_store import open_tile_store
from masksdm.app.prediction.maps import MapPlan, write_map
from masksdm.app.prediction.plan import Prediction
from masksdm.app.progress import MessageCallback, ProgressCallback
from masksdm.common import (
    check_overwrite,
    get_absolute_path,
    sync_file,
    translate_storage_errors,
)
from masksdm.rasters.writers.formats import MapFormat

# The fraction of the progress that predicting the tiles accounts for. The rest is writing the file.
PREDICTION_FRACTION = 0.97


def run_resumable_map(
    map_plan: MapPlan,
    tile_directory: Path,
    file_format: MapFormat,
    executor: TileExecutor,
    on_status: Callable[[float, str | None], object],
) -> tuple[Path, int]:
    """Compute the tiles that `tile_directory` lacks, and write the map to a temporary file in it.

    Args:
        map_plan: The map to compute.
        tile_directory: Must be used only for one `JobSpecification.compute_identity()`.
        file_format: The format of the map.
        executor: Computes the tiles.
        on_status: Called often with the completed fraction, and with the reason for waiting or
            None. The first call reports what earlier runs completed. It may raise to cancel.

    Returns:
        The complete file, for the caller to rename, and its number of cells that have a value.
    """
    with translate_storage_errors():
        tile_directory.mkdir(parents=True, exist_ok=True)
    tile_size = map_plan.limit_tile_size(executor.get_tile_cost(map_plan))
    with open_tile_store(tile_directory / "tiles.sqlite", map_plan, tile_size) as store:
        map_plan = replace(map_plan, max_tile_size=store.tile_size)
        land_counts = {
            window: int(map_plan.stack.read_land_mask(window).sum())
            for window in map_plan.tile_windows
        }
        missing_windows = store.find_missing_tiles(filter(land_counts.get, land_counts))
        fraction_per_cell = PREDICTION_FRACTION / max(1, sum(land_counts.values()))
        missing_cell_count = sum(land_counts[window] for window in missing_windows)
        fraction = fraction_per_cell * (sum(land_counts.values()) - missing_cell_count)
        on_status(fraction, None)
        for window, prediction in executor.predict_tiles(
            map_plan, missing_windows, lambda wait_reason: on_status(fraction, wait_reason)
        ):
            store.save_tile(window, prediction)
            on_status(fraction := fraction + fraction_per_cell * land_counts[window], None)
        store.commit()

        def load_tiles() -> Iterator[tuple[Window, Prediction]]:
            for tile_count, window in enumerate(land_counts, 1):
                yield window, store.load_tile(window)
                on_status(fraction + (1 - fraction) * tile_count / len(land_counts), None)

        # An interrupted writer may have left temporary files beside the map.
        temporary_path = tile_directory / "output" / "map"
        shutil.rmtree(temporary_path.parent, ignore_errors=True)
        temporary_path.parent.mkdir()
        valid_cell_count = write_map(map_plan, load_tiles(), temporary_path, file_format)
        sync_file(temporary_path)
    return temporary_path, valid_cell_count


def write_map_file(
    map_plan: MapPlan,
    output_path: Path,
    file_format: MapFormat,
    executor: TileExecutor,
    *,
    overwrite: bool,
    on_progress: ProgressCallback,
    on_message: MessageCallback,
) -> int:
    """Write the map atomically, and return the number of cells that have a value.

    The finished tiles stay in `<output_path>.masksdm-tiles` until the map is complete, so that a
    call with the same arguments resumes after an interruption.
    """
    root = get_absolute_path(output_path).with_name(f"{output_path.name}.masksdm-tiles")
    tile_directory = root / JobSpecification.from_map_plan(map_plan).compute_identity()
    # It stays None until the tile store is locked. Before that, another process may own the store.
    last_fraction: float | None = None
    send_message_once = cache(on_message)

    def report_status(fraction: float, wait_reason: str | None) -> None:
        nonlocal last_fraction
        if last_fraction is None and fraction:
            on_message(f"Resuming from {fraction:.0%}, with the tiles in {root.name}.")
        if wait_reason:
            send_message_once(wait_reason)
        on_progress(fraction - (last_fraction or 0))
        last_fraction = fraction

    try:
        temporary_path, valid_cell_count = run_resumable_map(
            map_plan, tile_directory, file_format, executor, report_status
        )
    except BaseException:
        if last_fraction:
            on_message(f"{root.name} holds the finished tiles. Run the same command to resume.")
        elif last_fraction == 0:
            shutil.rmtree(tile_directory)
            with suppress(OSError):  # It may hold the tiles of another map.
                root.rmdir()
        raise
    check_overwrite(output_path, overwrite=overwrite)
    temporary_path.replace(output_path)
    shutil.rmtree(root)
    return valid_cell_count
