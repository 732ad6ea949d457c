"""The duration of a training epoch, compared with the dense network's."""

from dataclasses import replace
from functools import partial

import torch

from dense import compute_dense_logits, compute_dense_scores
from epochs import iterate_epochs
from masksdm.model.dataset import TRAIN, VALIDATION
from masksdm.model.training.loss import WeightedLoss
from masksdm.model.training.settings import FULL_SIZE_SETTINGS, PAPER_SETTINGS
from masksdm.model.training.trainer import create_network
from measurement import measure_seconds, print_table_header, print_table_row

EPOCH_COUNT = 2


def measure_training(workload, plot_count=8000):
    """Print the seconds per epoch, including validation, for each preset."""
    dataset, variables = workload.generate_dataset(plot_count), workload.variables
    print_table_header(
        f"An epoch over {plot_count:,} plots, with its validation",
        *("Settings", "Seconds", "Speedup over dense"),
    )
    dense_duration = measure_seconds(partial(_train_dense_epoch, dataset, variables), EPOCH_COUNT)
    print_table_row("Dense, with the paper's settings", f"{dense_duration:.1f}", "1")
    for label, settings in {
        "--size paper": FULL_SIZE_SETTINGS["transformer"],
        "--encoder resnet": FULL_SIZE_SETTINGS["resnet"],
        "--preset paper": PAPER_SETTINGS,
    }.items():
        epochs = iterate_epochs(dataset, variables, replace(settings, epochs=EPOCH_COUNT))
        duration = measure_seconds(partial(list, epochs)) / EPOCH_COUNT
        print_table_row(label, f"{duration:.1f}", f"{dense_duration / duration:.1f}")


def _train_dense_epoch(dataset, variables):
    settings, generator = PAPER_SETTINGS, torch.Generator().manual_seed(0)
    training = dataset.select_split(TRAIN)
    network = create_network(training, variables, settings.architecture, generator)
    optimiser = torch.optim.SGD(network.parameters(), settings.learning_rate)
    values = torch.from_numpy(training.values)
    loss = WeightedLoss(training, values.device, importance_sampling=False)
    sample_mask = settings.masking.create_sampler(variables, generator)
    for rows in loss.sample_epoch(generator).split(settings.batch_size):
        batch = values[rows].masked_fill(sample_mask(len(rows)), torch.nan)
        optimiser.zero_grad()
        loss(compute_dense_logits(network, batch, settings.architecture.dropout), rows).backward()
        optimiser.step()
    for batch in torch.from_numpy(dataset.select_split(VALIDATION).values).split(64):
        compute_dense_scores(network, batch)
