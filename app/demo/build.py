"""Building the demo's stack and model with the regular alignment and training workflows."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from masksdm.app.demo import world
from masksdm.app.inference.features import FeatureSource
from masksdm.app.progress import print_message, show_progress
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.training.train import train_model
from masksdm.model.nn.architecture import Architecture
from masksdm.model.training.settings import TrainingSettings
from masksdm.rasters.alignment.align import align_stack
from masksdm.rasters.alignment.summary import describe_alignment
from masksdm.rasters.sources.recipe import read_recipe
from masksdm.rasters.stack import Stack

# The paper's architecture, reduced so that it trains in seconds.
SETTINGS = TrainingSettings(
    architecture=Architecture(
        block_count=2, head_count=4, token_size=48, hidden_size=64, frequency_scale=0.1, dropout=0
    ),
    epochs=15,
    batch_size=128,
)


@dataclass(frozen=True)
class Demo:
    """The directories of the demo's input files, stack and model."""

    inputs: Path
    stack: Path
    model: Path


def ensure_demo(directory: Path) -> Demo:
    """Build the demo in `directory` and print the progress, unless its stack and model exist."""
    demo = Demo(directory / "inputs", directory / "invented-island", directory / "invented-species")
    if not (demo.stack.exists() and demo.model.exists()):
        print_message(f"Generating an invented island in {directory}")
        inputs = world.generate_inputs(demo.inputs)
        with show_progress("Aligning") as on_progress:
            alignment = align_stack(
                read_recipe(inputs.recipe), demo.stack, overwrite=True, on_progress=on_progress
            )
        print_message("\n".join(describe_alignment(alignment, demo.stack)))
        train_model(
            SurveyOptions(plots=inputs.plots, occurrences=inputs.occurrences, folds=0),
            FeatureSource(Stack(demo.stack)),
            demo.model,
            SETTINGS,
            overwrite=True,
            on_message=print_message,
            track_progress=show_progress,
        )
    return demo


def format_welcome_message(demo: Demo, url: str) -> str:
    """Return the start-up message of the demo server at `url`, with example requests."""
    return f"""
{world.DESCRIPTION}
Serving at {url}. Open that URL in a browser, read {url}/docs, or run:

  curl '{url}/v1/species'
  curl '{url}/v1/points' -H 'Content-Type: application/json' \\
    -d '{{"variables": ["worldclim"], "points": [{{"lon": -26, "lat": -35}}]}}'
  curl -o climate.tif '{url}/v1/map?species=Virtualis_exigens&variables=worldclim'
  curl -o soil.tif '{url}/v1/map?species=Virtualis_exigens&variables=soilgrids'
  curl -o everything.tif '{url}/v1/map?species=Virtualis_exigens'

The rasters, recipe and tables are in {shlex.quote(str(demo.inputs))}. Use them as examples.
"""
