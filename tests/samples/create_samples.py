"""Train the sample models that tests load in place of training their own.

Run it after a change to the demo's island.
"""

import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from masksdm.app.demo.build import ensure_demo
from masksdm.app.inference.features import FeatureSource
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.training.train import train_model
from masksdm.model.training.settings import DEFAULT_SETTINGS
from masksdm.rasters.stack import Stack

SAMPLES = Path(__file__).parent


def train_ensemble(demo):
    """Train three small ResNets on the western plots, with one species too rare for a threshold."""
    plots = pd.read_csv(demo.inputs / "plots.csv").query("longitude < -25.5")
    occurrences = pd.read_csv(demo.inputs / "occurrences.csv")
    occurrences = occurrences[occurrences.plot_id.isin(plots.plot_id)]
    rare = pd.DataFrame({"plot_id": plots.plot_id[:8], "species": "Virtualis rara"})
    plots.to_csv(plots_path := demo.inputs / "western-plots.csv", index=False)
    occurrences_path = demo.inputs / "western-occurrences.csv"
    pd.concat([occurrences, rare]).to_csv(occurrences_path, index=False)
    defaults = DEFAULT_SETTINGS["resnet"]
    architecture = replace(defaults.architecture, block_count=1, token_size=32, hidden_size=32)
    train_model(
        SurveyOptions(plots=plots_path, occurrences=occurrences_path, min_presences=5, folds=0),
        FeatureSource(Stack(demo.stack)),
        SAMPLES / "ensemble",
        replace(defaults, architecture=architecture, epochs=40),
        member_count=3,
        overwrite=True,
    )


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        demo = ensure_demo(Path(directory))
        shutil.copytree(demo.model, SAMPLES / demo.model.name, dirs_exist_ok=True)
        train_ensemble(demo)
