"""The accuracy baselines: networks with mean imputation, and a random forest.

Each returns a predictor: a function from column indices to scores on the test plots, of shape
(plot_count, species_count).
"""

from dataclasses import replace

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from torch import nn

from epochs import iterate_epochs
from masksdm.model.dataset import TEST, TRAIN
from masksdm.model.inference.engine import Engine
from masksdm.model.nn.architecture import Architecture
from masksdm.model.nn.network import ENCODERS
from masksdm.model.nn.resnet import ResNet
from masksdm.model.training.settings import DEFAULT_SETTINGS, FULL_SIZE_SETTINGS


class MLP(ResNet):
    """The ResNet's input layer, followed by linear layers without residual connections."""

    def __init__(self, input_layout, architecture):
        super().__init__(input_layout, architecture)
        width, self.blocks = architecture.token_size, nn.Sequential()
        for _ in range(architecture.block_count):
            self.blocks.extend(
                [nn.ReLU(), nn.Dropout(architecture.dropout), nn.Linear(width, width)]
            )


ENCODERS["mlp"] = MLP

# Each baseline has the training settings of the corresponding masked model, except for masking.
_PLAIN_RESNET = Architecture(encoder="resnet", frequency_count=0, token_size=256)
IMPUTATION_SETTINGS = {
    "mlp": replace(DEFAULT_SETTINGS["resnet"], architecture=replace(_PLAIN_RESNET, encoder="mlp")),
    "resnet": replace(DEFAULT_SETTINGS["resnet"], architecture=_PLAIN_RESNET),
    "ft-transformer": replace(FULL_SIZE_SETTINGS["transformer"], early_stopping_epochs=4),
}


def _impute_means(dataset):
    """Return `dataset` with missing values replaced by the training means, and those means."""
    means = np.nanmean(dataset.select_split(TRAIN).values, axis=0)
    return replace(dataset, values=np.where(np.isnan(dataset.values), means, dataset.values)), means


def train_imputation_predictor(network_name, data, seed):
    """Train one network. Missing values and unselected variables take the training mean."""
    dataset, means = _impute_means(data.dataset)
    settings = replace(
        IMPUTATION_SETTINGS[network_name], masking=None, validate_groups=False, seed=seed
    )
    *_, best = (e.network for e in iterate_epochs(dataset, data.variables, settings) if e.is_best)
    engine, test_values = Engine([best]), dataset.select_split(TEST).values
    all_columns = range(len(means))
    return lambda columns: engine.predict(
        np.where(np.isin(all_columns, columns), test_values, means), all_columns
    )


def create_forest_predictor(data, seed):
    """Return a predictor that fits a new random forest over all species for each subset."""
    dataset, _ = _impute_means(data.dataset)
    training, test = dataset.select_split(TRAIN), dataset.select_split(TEST)

    def predict(columns):
        forest = RandomForestRegressor(
            100, min_samples_leaf=5, max_features="sqrt", random_state=seed
        )
        forest.fit(training.values[:, columns], training.presences)
        return forest.predict(test.values[:, columns]).reshape(test.presences.shape)

    return predict
