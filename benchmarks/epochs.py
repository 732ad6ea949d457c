"""Training of one network in memory, without writing a model directory."""

import torch

from masksdm.model.dataset import TRAIN, VALIDATION
from masksdm.model.inference.backend import get_backend
from masksdm.model.statistics.skill import find_scorable_species
from masksdm.model.training.trainer import create_network, train_network


def iterate_epochs(dataset, variables, settings):
    """Train a new network on `dataset`, which has all three splits, and yield each epoch."""
    backend, training = get_backend(), dataset.select_split(TRAIN)
    generator = torch.Generator(backend.device).manual_seed(settings.seed)
    yield from train_network(
        create_network(training, variables, settings.architecture, generator),
        training,
        dataset.select_split(VALIDATION),
        variables=variables,
        validation_species=find_scorable_species(dataset),
        settings=settings,
        generator=generator,
        backend=backend,
    )
