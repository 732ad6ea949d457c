"""Write a small stack, scenario, model and state directory in the current formats.

When a format's version changes, run `python make_samples.py DIRECTORY` with a new directory beside
the existing samples, and add it to `RELEASES` in test_samples.py. Never regenerate existing ones.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1]))

from helpers import (
    TINY_ARCHITECTURE,
    create_client,
    create_stack,
    get_job_result,
    submit_job,
    wait_until,
)
from masksdm.app.demo import world
from masksdm.app.demo.build import SETTINGS
from masksdm.app.inference.features import FeatureSource
from masksdm.app.jobs.executors import LocalExecutor
from masksdm.app.jobs.tile_store import TileStore
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.training.train import train_model
from masksdm.app.training.transfer import add_species
from masksdm.common import RetryableError
from masksdm.model.checkpoint import Model

RING = [[-27.5, -36], [-24.5, -36], [-26, -34], [-27.5, -36]]
POLYGON_REQUEST = {"variables": "worldclim", "polygon": {"type": "Polygon", "coordinates": [RING]}}
CHANGE_REQUEST = {"stack": "scenario", "baseline": "stack", "product": "change"}


def write_stacks_and_model(output_directory, input_directory):
    inputs = world.generate_inputs(input_directory)
    layers = [next(input_directory.glob(f"bio_{number}_*")) for number in (1, 12)]
    stack = create_stack(
        output_directory / "stack", *layers, bbox="-27.5,-36,-24.5,-34", resolution=0.1
    )
    warmer_layer = {"path": stack.path / "bio_1.tif", "offset": 2}
    create_stack(output_directory / "scenario", warmer_layer, base=stack)
    train_model(
        SurveyOptions(plots=inputs.plots, occurrences=inputs.occurrences, folds=2),
        FeatureSource(stack),
        input_directory / "model",
        replace(SETTINGS, architecture=TINY_ARCHITECTURE, epochs=10),
    )
    plots = pd.read_csv(inputs.plots).query("-27 < longitude < -26 and -35 < latitude < -34")
    records = plots[["longitude", "latitude"]][:20].assign(species="Virtualis addita")
    records.to_csv(records_path := input_directory / "records.csv", index=False)
    options = SurveyOptions(occurrences=records_path, folds=2)
    add_species(Model(input_directory / "model"), options, stack, output_directory / "model")


def write_jobs(directory):
    """Store two finished jobs, one with a single finished tile, and one that has not started."""

    def create_server():
        stacks = [directory / "stack", directory / "scenario"]
        return create_client([directory / "model"], stacks, directory / "state")

    with create_server() as server:
        finished_urls = [submit_job(server, **body) for body in (POLYGON_REQUEST, CHANGE_REQUEST)]
        for job_url in finished_urls:
            get_job_result(server, job_url)

    save_tile = TileStore.save_tile

    def save_first_tile_only(store, window, prediction):
        if window.col_off or window.row_off:
            raise RetryableError("Stopped.")
        save_tile(store, window, prediction)

    with (
        patch.object(LocalExecutor, "get_tile_cost", return_value=1),
        patch.object(TileStore, "save_tile", save_first_tile_only),
        create_server() as server,
    ):
        started_url = submit_job(server, **POLYGON_REQUEST)
        wait_until(lambda: server.get(started_url).json()["detail"])
    # Outside a `with` block, the server runs no jobs.
    queued_url = submit_job(create_server(), **CHANGE_REQUEST)
    (directory / "state/server.lock").unlink(missing_ok=True)
    job_urls = {"finished": finished_urls, "unfinished": [started_url, queued_url]}
    (directory / "jobs.json").write_text(json.dumps(job_urls, indent=1))


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        write_stacks_and_model(Path(sys.argv[1]), Path(temporary_directory))
    write_jobs(Path(sys.argv[1]))
