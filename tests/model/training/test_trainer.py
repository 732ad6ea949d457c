"""The trainer, on the default backend unless a test requires the CPU."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

from helpers import TINY_ARCHITECTURE
from masksdm.common import Variable
from masksdm.model.dataset import TRAIN, VALIDATION, SurveyDataset
from masksdm.model.inference.backend import get_backend
from masksdm.model.training import trainer
from masksdm.model.training.settings import TrainingSettings
from masksdm.model.training.splits import create_random_split
from masksdm.model.training.trainer import create_network, train_network

VARIABLES = [Variable(name=name, group="one") for name in "abc"]
# Dropout and noise are enabled, so that every source of randomness is used.
SETTINGS = TrainingSettings(architecture=TINY_ARCHITECTURE, epochs=2)
SGD_OPTIONS = {"optimiser": "sgd", "learning_rate": 0.5, "warm_up_steps": 1}


@pytest.fixture(scope="module")
def dataset():
    rng = np.random.default_rng(0)
    values = rng.normal(5, 3, (300, 3)).astype(np.float32)
    presences = values[:, :2] + rng.normal(0, 2, (300, 2)) > 6
    values[::7, 1] = np.nan
    is_background = ~presences.any(axis=1)
    labels = create_random_split(300, seed=0)
    return SurveyDataset(values, presences, labels, np.zeros((300, 2)), is_background)


def start_training(dataset, seed=0, device="auto", on_progress=lambda fraction: None, **changes):
    """Return the network under training, and the iterator of its epochs."""
    backend, settings = get_backend(device), replace(SETTINGS, **changes)
    generator = torch.Generator(backend.device).manual_seed(seed)
    training = dataset.select_split(TRAIN)
    network = create_network(training, VARIABLES, settings.architecture, generator)
    return network, train_network(
        network,
        training,
        dataset.select_split(VALIDATION),
        variables=VARIABLES,
        validation_species=[0, 1],
        settings=settings,
        generator=generator,
        backend=backend,
        on_progress=on_progress,
    )


def run_training(dataset, **options):
    return list(start_training(dataset, **options)[1])


def flatten_weights(network):
    return parameters_to_vector(tensor.detach().contiguous() for tensor in network.parameters())


def test_the_generator_determines_the_weights_regardless_of_the_global_seed(dataset):
    def train_weights(seed, global_seed):
        torch.manual_seed(global_seed)
        return flatten_weights(run_training(dataset, seed=seed, device="cpu")[-1].network)

    weights = train_weights(seed=1, global_seed=0)
    assert torch.equal(weights, train_weights(seed=1, global_seed=5))
    assert not torch.equal(weights, train_weights(seed=2, global_seed=0))


def test_training_does_not_change_the_global_random_state(dataset):
    state = torch.get_rng_state()
    run_training(dataset)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_sharded_batch_produces_the_same_step_as_an_unsharded_batch(dataset, monkeypatch):
    monkeypatch.setattr(trainer, "MIN_SHARD_SIZE", 1)
    architecture = replace(TINY_ARCHITECTURE, dropout=0)

    def train_with_threads(thread_count):
        monkeypatch.setattr(get_backend("cpu"), "gradient_thread_count", thread_count)
        network, epochs = start_training(
            dataset, device="cpu", architecture=architecture, epochs=1, **SGD_OPTIONS
        )
        shard_sizes = []
        network.register_forward_pre_hook(lambda _, inputs: shard_sizes.append(len(inputs[0])))
        (epoch,) = epochs
        return shard_sizes, (epoch.loss, flatten_weights(epoch.network))

    shard_sizes, sharded = train_with_threads(3)
    batch_sizes, unsharded = train_with_threads(1)
    assert (shard_sizes, batch_sizes) == ([70, 70, 70], [210])
    torch.testing.assert_close(sharded, unsharded)


@pytest.mark.parametrize(("averaging_fraction", "step_weights"), [(0, [0, 0, 1]), (1, [1 / 3] * 3)])
def test_an_epochs_network_is_the_average_over_steps(dataset, averaging_fraction, step_weights):
    network, epochs = start_training(
        dataset, epochs=3, averaging_fraction=averaging_fraction, **SGD_OPTIONS
    )
    # Each epoch is a single step.
    steps = [(flatten_weights(network), flatten_weights(epoch.network)) for epoch in epochs]
    expected = sum(weight * step[0] for weight, step in zip(step_weights, steps, strict=True))
    torch.testing.assert_close(steps[-1][1], expected)


def test_standardisation_uses_only_training_plots_and_ignores_missing_values(dataset):
    network = run_training(dataset, epochs=1)[0].network
    column = dataset.values[dataset.split_labels == TRAIN, 1]
    column = column[~np.isnan(column)]
    assert network.mean[1].item() == pytest.approx(column.mean())
    assert network.std[1].item() == pytest.approx(column.std())


def test_training_stops_when_the_validation_auc_stops_improving(dataset, monkeypatch):
    monkeypatch.setattr(trainer, "EARLY_STOPPING_STEP_RANGE", (0, 1000))
    epochs = run_training(
        dataset, epochs=500, early_stopping_epochs=3, min_auc_gain=1e-9, learning_rate=0.03
    )
    best_epoch = max(epochs, key=lambda epoch: epoch.validation_auc)
    assert len(epochs) == best_epoch.number + 3
    assert [epoch for epoch in epochs if epoch.is_best][-1] is best_epoch


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")
def test_training_steps_do_not_synchronise_with_a_cuda_device(dataset):
    with warnings.catch_warnings(record=True) as synchronisations:
        warnings.simplefilter("always")
        counts_by_step = []
        torch.cuda.set_sync_debug_mode("warn")
        try:
            run_training(
                dataset,
                device="cuda",
                epochs=1,
                batch_size=30,
                on_progress=lambda fraction: counts_by_step.append(len(synchronisations)),
            )
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert counts_by_step == counts_by_step[:1] * 7
