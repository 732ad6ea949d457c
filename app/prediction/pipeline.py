"""The tile pipeline that maps, jobs and summaries share: reader threads, the device, a writer."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from rasterio.windows import Window

from masksdm.app.progress import ProgressCallback, ignore_message
from masksdm.common import map_with_prefetch

TileInput = TypeVar("TileInput")
TileResult = TypeVar("TileResult")

# Each reader holds one tile's features, so the upper bound limits memory on a large machine.
READER_COUNT = min(os.cpu_count() or 1, 8)
# One thread prepares or finishes a tile while the other's batches occupy the device.
DEVICE_THREAD_COUNT = 2


def run_pipeline(
    windows: Sequence[Window],
    read_tile: Callable[[Window], TileInput],
    compute_tile: Callable[[TileInput], TileResult],
    on_progress: ProgressCallback = ignore_message,
) -> Iterator[tuple[Window, TileResult]]:
    """Yield each window with its result, in order. The caller is the pipeline's writer.

    Only a few tiles are in progress at once, so memory does not grow with their number.

    Args:
        windows: The tiles to process.
        read_tile: Reads a tile's inputs, on one of the reader threads.
        compute_tile: Computes a tile's result, on one of the device threads.
        on_progress: Called after each tile has been consumed.
    """
    # The threads already share the cores, so each runs its tensor operations on one core.
    readers, device_threads = executors = [
        ThreadPoolExecutor(thread_count, name, torch.set_num_threads, (1,))
        for thread_count, name in (
            (READER_COUNT, "masksdm-reader"),
            (DEVICE_THREAD_COUNT, "masksdm-device"),
        )
    ]
    try:
        inputs = map_with_prefetch(readers, read_tile, windows, READER_COUNT + 1)
        results = map_with_prefetch(device_threads, compute_tile, inputs, DEVICE_THREAD_COUNT + 1)
        for tile in zip(windows, results, strict=True):
            yield tile
            on_progress(1 / len(windows))
    finally:
        for executor in executors:
            executor.shutdown(wait=False, cancel_futures=True)
