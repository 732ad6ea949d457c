"""Optimising a network with random masking and the weighted loss."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import reduce
from itertools import chain, count, islice
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from masksdm.common import ALL_VARIABLES, Variable
from masksdm.model.dataset import SurveyDataset
from masksdm.model.inference.backend import Backend
from masksdm.model.inference.engine import Engine
from masksdm.model.inference.folds import PlotPredictor
from masksdm.model.nn.architecture import Architecture, InputLayout
from masksdm.model.nn.network import ColumnSelection, Network
from masksdm.model.statistics.skill import evaluate_mean_auc, get_group_columns
from masksdm.model.training.loss import WeightedLoss
from masksdm.model.training.optimisers import Optimiser, create_adamw, create_muon, create_sgd
from masksdm.model.training.settings import TrainingSettings

# The bounds of the early stopping window in steps. An epoch is only a few steps for a small
# survey, and hundreds of steps for a large one.
EARLY_STOPPING_STEP_RANGE = 100, 1000
# In rows x token_size. A smaller shard of a batch costs more in Python than another core saves.
MIN_SHARD_SIZE = 64 * 192


@dataclass(frozen=True)
class EpochResult:
    """The state of training after one epoch.

    Attributes:
        number: The epoch number, starting at 1.
        loss: The mean training loss of the epoch's steps.
        validation_auc: The validation AUC of `network`.
        is_best: Whether `validation_auc` exceeds that of every earlier epoch.
        network: A snapshot of the averaged weights, which later epochs do not modify.
    """

    number: int
    loss: float
    validation_auc: float
    is_best: bool
    network: Network


class _Step(NamedTuple):
    loss: Tensor
    averaged_network: Network  # Later steps modify it.


def create_network(
    training: SurveyDataset,
    variables: Sequence[Variable],
    architecture: Architecture,
    generator: torch.Generator,
) -> Network:
    """Return a network initialised from `generator` and standardised to the `training` plots."""
    with _use_as_default_generator(generator), generator.device:
        network = Network(
            input_layout=InputLayout.from_variables(variables),
            species_count=training.presences.shape[1],
            architecture=architecture,
        )
    network.fit_standardization(training.values)
    return network


def train_network(
    network: Network,
    training: SurveyDataset,
    validation: SurveyDataset,
    *,
    variables: Sequence[Variable],
    validation_species: Sequence[int],
    settings: TrainingSettings,
    generator: torch.Generator,
    backend: Backend,
    on_progress: Callable[[float], object] = lambda fraction: None,
) -> Iterator[EpochResult]:
    """Train `network` in place, and yield the result of each epoch.

    Args:
        network: The network to optimise, with its standardisation already fitted.
        training: The plots to train on. Every species must have a presence and an absence.
        validation: The plots whose AUC determines the best epoch and early stopping.
        variables: The variables in the columns of both datasets.
        validation_species: The indices of the species that the validation AUC averages over.
        settings: The hyperparameters. `architecture` and `seed` are not used here.
        generator: The source of all randomness, on `backend.device`. PyTorch's global random
            state neither affects the result nor changes.
        backend: The backend to train on.
        on_progress: Called after each step with that step's fraction of the maximum step count.
    """
    steps = _iterate_steps(network, training, variables, settings, generator, backend)
    batch_count = _count_batches(training, settings)
    window = _compute_early_stopping_window(settings, batch_count)

    best_aucs = [-math.inf]  # The best validation AUC up to each epoch.
    for epoch_number in range(1, settings.epochs + 1):
        losses = []
        for step in islice(steps, batch_count):
            losses.append(step.loss)
            on_progress(1 / (batch_count * settings.epochs))

        snapshot = copy.deepcopy(step.averaged_network)
        auc = _compute_validation_auc(
            Engine([snapshot], backend), validation, variables, validation_species, settings
        )
        yield EpochResult(
            number=epoch_number,
            loss=fmean(torch.stack(losses).tolist()),
            validation_auc=auc,
            is_best=auc > best_aucs[-1],
            network=snapshot,
        )
        best_aucs.append(max(best_aucs[-1], auc))
        if epoch_number > window and best_aucs[-1] - best_aucs[-1 - window] < settings.min_auc_gain:
            return


def train_without_validation(
    network: Network,
    training: SurveyDataset,
    *,
    variables: Sequence[Variable],
    settings: TrainingSettings,
    generator: torch.Generator,
    backend: Backend,
    on_progress: Callable[[float], object] = lambda fraction: None,
) -> Network:
    """Return `network` after `settings.epochs` or `settings.step_count`, whichever is shorter.

    No held-out plot decides when to stop, so out-of-fold scores are unbiased. The arguments are
    those of `train_network`.
    """
    step_count = settings.epochs * _count_batches(training, settings)
    step_count = min(step_count, settings.step_count or step_count)
    steps = _iterate_steps(network, training, variables, settings, generator, backend)
    for _ in range(step_count):
        step = next(steps)
        on_progress(1 / step_count)
    return step.averaged_network


def _count_batches(training: SurveyDataset, settings: TrainingSettings) -> int:
    return math.ceil(len(training.values) / settings.batch_size)


def _iterate_steps(
    network: Network,
    training: SurveyDataset,
    variables: Sequence[Variable],
    settings: TrainingSettings,
    generator: torch.Generator,
    backend: Backend,
) -> Iterator[_Step]:
    """Optimise `network` in place by one batch per iteration, without end."""
    network = backend.prepare_network(network).train()
    averaged_network = copy.deepcopy(network).requires_grad_(False)
    parameters = list(network.parameters())
    averaged_parameters = list(averaged_network.parameters())
    optimisers = _create_optimisers(network, settings)
    values = torch.from_numpy(training.values).to(backend.device)
    selection = network.select_columns(range(values.shape[1]))
    loss = WeightedLoss(training, backend.device, importance_sampling=settings.importance_sampling)
    sample_mask = settings.masking and settings.masking.create_sampler(variables, generator)
    batch_count = _count_batches(training, settings)
    has_dropout = bool(network.architecture.dropout)
    epochs = (loss.sample_epoch(generator).tensor_split(batch_count) for _ in count())
    for step_index, rows in enumerate(chain.from_iterable(epochs)):
        batch = values[rows]
        if settings.input_noise:
            numeric = batch[:, : len(network.std)]
            noise = torch.randn_like(numeric, generator=generator)
            numeric += settings.input_noise * network.std * noise
        if sample_mask:
            batch.masked_fill_(sample_mask(len(rows)), torch.nan)
        with _use_as_default_generator(generator) if has_dropout else nullcontext():
            batch_loss = _compute_gradients(network, selection, loss, batch, rows, backend)
        start = 1 / settings.warm_up_steps
        warm_up_factor = min(1, start + (1 - start) * step_index / settings.warm_up_steps)
        for update_parameters, rate in optimisers:
            update_parameters(warm_up_factor * rate, settings.weight_decay)
        # `AveragedModel` is avoided because it copies its step count to the device every step.
        decay = 1 - 1 / (1 + settings.averaging_fraction * step_index)
        update_average = get_ema_multi_avg_fn(decay)  # type: ignore[no-untyped-call]
        update_average(averaged_parameters, parameters, step_index)
        yield _Step(batch_loss, averaged_network)


@contextmanager
def _use_as_default_generator(generator: torch.Generator) -> Iterator[None]:
    """Make layer initialisation and dropout, which accept no generator, consume `generator`."""
    # An accelerator's `random` module has the same functions as `torch.random` has for the CPU.
    random = getattr(torch.get_device_module(generator.device), "random", torch.random)
    original_state = random.get_rng_state()
    random.set_rng_state(generator.get_state())
    try:
        yield
    finally:
        generator.set_state(random.get_rng_state())
        random.set_rng_state(original_state)


def _create_optimisers(
    network: Network, settings: TrainingSettings
) -> list[tuple[Optimiser, float]]:
    """Return each optimiser with its learning rate."""
    parameters, rate = dict(network.named_parameters()), settings.learning_rate
    if settings.optimiser != "muon":
        create_optimiser = create_sgd if settings.optimiser == "sgd" else create_adamw
        return [(create_optimiser([*parameters.values()]), rate)]
    names = [name for name, tensor in parameters.items() if "blocks" in name and tensor.ndim == 2]
    matrices = [parameters.pop(name) for name in names]
    return [
        (create_muon(matrices), settings.muon_learning_rate),
        (create_adamw([*parameters.values()]), rate),
    ]


def _compute_early_stopping_window(settings: TrainingSettings, batch_count: int) -> int:
    """Return the number of epochs over which the validation AUC must improve."""
    if settings.early_stopping_epochs >= settings.epochs:
        return settings.epochs
    min_epochs, max_epochs = (step_count / batch_count for step_count in EARLY_STOPPING_STEP_RANGE)
    return math.ceil(max(min(settings.early_stopping_epochs, max_epochs), min_epochs, 2))


def _compute_gradients(
    network: Network,
    selection: ColumnSelection,
    loss: WeightedLoss,
    batch: Tensor,
    rows: Tensor,
    backend: Backend,
) -> Tensor:
    """Set each parameter's gradient for `batch`, and return the loss as a tensor on the device.

    Each of the backend's gradient threads takes a shard of the batch, which on a CPU is faster
    than parallelising each matrix product. A network with dropout uses a single shard, because
    threads would consume random numbers in a nondeterministic order.
    """
    parameters = list(network.parameters())
    thread_count = 1 if network.architecture.dropout else backend.gradient_thread_count
    shard_count = min(
        thread_count, math.ceil(len(rows) * network.architecture.token_size / MIN_SHARD_SIZE)
    )

    def differentiate_shard(shard: Tensor, shard_rows: Tensor) -> tuple[Tensor, ...]:
        shard_loss = loss(network(shard, selection), shard_rows) * (len(shard_rows) / len(rows))
        gradients = torch.autograd.grad(shard_loss, parameters, materialize_grads=True)
        return *gradients, shard_loss.detach()

    shard_results = (backend.executor.map if shard_count > 1 else map)(
        differentiate_shard, batch.tensor_split(shard_count), rows.tensor_split(shard_count)
    )
    totals: list[Tensor] = [reduce(torch.add, terms) for terms in zip(*shard_results, strict=True)]
    for parameter, gradient in zip(parameters, totals[:-1], strict=True):
        parameter.grad = gradient.contiguous()  # Fused AdamW requires the parameter's layout.
    return totals[-1]


def _compute_validation_auc(
    engine: Engine,
    validation: SurveyDataset,
    variables: Sequence[Variable],
    species_indices: Sequence[int],
    settings: TrainingSettings,
) -> float:
    subset_columns = {
        name: columns
        for name, columns in get_group_columns(variables).items()
        if settings.validate_groups or name == ALL_VARIABLES
    }
    aucs = evaluate_mean_auc(PlotPredictor(engine), validation, subset_columns, species_indices)
    overall_auc = aucs.pop(ALL_VARIABLES)
    return (overall_auc + fmean(aucs.values())) / 2 if aucs else overall_auc
