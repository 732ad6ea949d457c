"""Fixtures that give a test control over the progress of a resumable map."""

import math
import threading

import pytest

from helpers import create_client
from masksdm.app.jobs import manager, tile_store
from masksdm.app.jobs.executors import LocalExecutor
from masksdm.app.jobs.tile_store import TileStore
from masksdm.app.prediction.maps import MapPlan


class TileGate:
    """Blocks the reading of tiles from `first_blocked_row` on, until `opened` is set."""

    def __init__(self):
        self.first_blocked_row, self.opened = math.inf, threading.Event()
        self.read_windows, self.saved_windows = [], []


@pytest.fixture
def tile_gate(monkeypatch):
    """A `TileGate` for all maps. Resumable maps have small tiles, and commit each one."""
    gate, read_tile, save_tile = TileGate(), MapPlan.read_tile, TileStore.save_tile

    def read_tile_when_open(map_plan, window):
        gate.read_windows.append(window)
        if window.row_off >= gate.first_blocked_row:
            gate.opened.wait(60)
        return read_tile(map_plan, window)

    def save_and_record_tile(store, window, prediction):
        save_tile(store, window, prediction)
        gate.saved_windows.append(window)

    monkeypatch.setattr(MapPlan, "read_tile", read_tile_when_open)
    monkeypatch.setattr(TileStore, "save_tile", save_and_record_tile)
    monkeypatch.setattr(
        LocalExecutor, "get_tile_cost", lambda _, map_plan: 32 * 32 * map_plan.plan.row_cost
    )
    monkeypatch.setattr(tile_store, "COMMIT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(manager, "STOP_TIMEOUT_SECONDS", 60)
    yield gate
    gate.opened.set()


@pytest.fixture
def create_server(demo, tmp_path):
    """A factory of servers that share one state directory. Keywords are limits."""

    def create(stack=demo.stack, **limits):
        return create_client([demo.model], [stack], tmp_path / "state", limits=limits)

    return create
