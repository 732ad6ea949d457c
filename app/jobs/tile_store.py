"""The finished tiles of one map, in a SQLite file."""

import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from masksdm.app.prediction.maps import MapPlan
from masksdm.app.prediction.plan import Plan, Prediction
from masksdm.common import MaskSDMError, RetryableError, translate_storage_errors

# Tiles larger than the plan allows would be read into the wrong windows, so they are discarded.
OPEN_SCRIPT = """
PRAGMA locking_mode = EXCLUSIVE;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS map (tile_size INTEGER);
CREATE TABLE IF NOT EXISTS tiles (
    col_off INTEGER, row_off INTEGER, cells BLOB, bands BLOB, PRIMARY KEY (col_off, row_off)
);
CREATE TABLE IF NOT EXISTS out_of_bounds (
    col_off INTEGER, row_off INTEGER, counts BLOB, PRIMARY KEY (col_off, row_off)
);
DELETE FROM out_of_bounds WHERE (SELECT tile_size FROM map) > {max_tile_size:d};
DELETE FROM tiles WHERE (SELECT tile_size FROM map) > {max_tile_size:d};
DELETE FROM map WHERE tile_size > {max_tile_size:d};
INSERT INTO map SELECT {tile_size:d} WHERE NOT EXISTS (SELECT * FROM map);
COMMIT;
"""
# A commit waits for the disk, so tiles that finish within this interval share one.
COMMIT_INTERVAL_SECONDS = 0.25


class TileStore:
    """Predictions by the offsets of their windows, for one thread. See `open_tile_store`.

    Attributes:
        tile_size: The side of the stored tiles, in cells.
    """

    def __init__(self, database: sqlite3.Connection, plan: Plan) -> None:
        self._database, self._plan, self._last_commit_time = database, plan, 0.0
        [(self.tile_size,)] = database.execute("SELECT tile_size FROM map")

    def find_missing_tiles(self, windows: Iterable[Window]) -> list[Window]:
        """Return those of `windows` that have no stored tile."""
        offsets = set(self._database.execute("SELECT col_off, row_off FROM tiles"))
        return [window for window in windows if (window.col_off, window.row_off) not in offsets]

    def save_tile(self, window: Window, prediction: Prediction) -> None:
        """Store a tile. It survives a crash after the next commit."""
        blobs = prediction.indices.astype("<i4").tobytes(), prediction.bands.astype("<f4").tobytes()
        offsets = int(window.col_off), int(window.row_off)
        self._database.execute("INSERT INTO tiles VALUES (?, ?, ?, ?)", (*offsets, *blobs))
        if prediction.out_of_bounds_counts.any():
            counts = prediction.out_of_bounds_counts.astype("<i8").tobytes()
            self._database.execute("INSERT INTO out_of_bounds VALUES (?, ?, ?)", (*offsets, counts))
        if time.monotonic() > self._last_commit_time + COMMIT_INTERVAL_SECONDS:
            self.commit()

    def commit(self) -> None:
        """Write all saved tiles to disk."""
        self._database.commit()
        self._last_commit_time = time.monotonic()

    def load_tile(self, window: Window) -> Prediction:
        """Return the stored tile, or a prediction without cells if there is none."""
        indices, bands, counts = self._database.execute(
            "SELECT cells, bands, counts FROM tiles NATURAL LEFT JOIN out_of_bounds "
            "WHERE col_off = ? AND row_off = ?",
            (int(window.col_off), int(window.row_off)),
        ).fetchone() or (b"", b"", None)
        return Prediction(
            np.frombuffer(indices, "<i4"),
            np.frombuffer(bands, "<f4").reshape(-1, len(self._plan.bands)),
            np.frombuffer(counts or bytes(8 * len(self._plan.bounds_check.variables)), "<i8"),
        )


@contextmanager
def open_tile_store(path: Path, map_plan: MapPlan, tile_size: int) -> Iterator[TileStore]:
    """Open or create the store at `path`, and lock it. `tile_size` applies only to a new store.

    Raises:
        MaskSDMError: If another process has the store open.
        RetryableError: If the store is corrupt. It is then deleted.
        StorageError: If the store can't be written.
    """
    with translate_storage_errors(sqlite3.Error):
        try:
            with closing(sqlite3.connect(path, timeout=0)) as database:
                database.executescript(
                    OPEN_SCRIPT.format(tile_size=tile_size, max_tile_size=map_plan.tile_size)
                )
                yield TileStore(database, map_plan.plan)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise MaskSDMError("Another command is writing this map. Wait for it.") from error
            if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                path.unlink()
                raise RetryableError(
                    f"The tile store '{path.name}' is corrupt ({error.sqlite_errorname}) and was "
                    "deleted. The next attempt recomputes all tiles."
                ) from error
            raise
