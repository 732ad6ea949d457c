"""The training workflow: from survey tables and a stack to a model directory."""

import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import torch

from masksdm.app.inference.features import FeatureSource
from masksdm.app.progress import MessageCallback, ProgressTracker, ignore_message, ignore_progress
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.training.prepare import TrainingData, prepare_training_data
from masksdm.app.training.summary import compute_held_out_summary
from masksdm.common import SATCLIP, MaskSDMError, get_absolute_path
from masksdm.model.checkpoint import MODEL_FORMAT, save_model
from masksdm.model.dataset import FIRST_FOLD, TRAIN, VALIDATION
from masksdm.model.inference.backend import Backend, get_backend
from masksdm.model.inference.engine import Engine
from masksdm.model.inference.folds import PlotPredictor
from masksdm.model.nn.network import Network
from masksdm.model.nn.satclip import SatCLIP
from masksdm.model.training.settings import TrainingSettings, encode_settings
from masksdm.model.training.sizing import NetworkOptions, select_members_per_fold
from masksdm.model.training.trainer import create_network, train_network, train_without_validation

# A trained network, and its entry in `training["members"]` by stored key.
Member = tuple[Network, dict[str, Any]]


def train_model(
    options: SurveyOptions,
    feature_source: FeatureSource,
    output_directory: Path,
    settings: NetworkOptions | TrainingSettings,
    *,
    member_count: int | None = None,
    overwrite: bool = False,
    backend: Backend | None = None,
    on_message: MessageCallback = ignore_message,
    track_progress: ProgressTracker = ignore_progress,
) -> None:
    """Train an ensemble, evaluate it on held-out plots, and write it to `output_directory`.

    With validation plots, each new best epoch is saved at once as the model
    `<output_directory>-best-epoch`, so that it survives even if the process is killed. That model
    is deleted when training completes.

    Args:
        options: The survey tables, and how to read and split them.
        feature_source: The stack and location encoder that provide variable values.
        output_directory: The model directory to create.
        settings: The hyperparameters, or the options that select them for the data. Member i,
            counting from 0, uses the seed `settings.seed + i`.
        member_count: The number of networks to train. In cross-validation, it is rounded up to a
            multiple of the number of folds. None selects the default.
        overwrite: Whether to replace an existing model at `output_directory`.
        backend: The backend to train on. None selects the default backend.
        on_message: Receives the data summary, a line for each epoch, and the held-out AUCs.
        track_progress: Tracks the training.

    Raises:
        MaskSDMError: If the surveys or `output_directory` are invalid, or training diverges.
    """
    MODEL_FORMAT.check_target(output_directory, overwrite=overwrite)
    if isinstance(settings, NetworkOptions) and settings.preset == "paper":
        folds = options.folds or (None if options.fold_column else 0)
        options = replace(options, folds=folds, location=options.location is not False)
    data = prepare_training_data(options, feature_source, seed=settings.seed, on_message=on_message)
    uses_satclip = any(variable.name == SATCLIP for variable in data.variables)
    run = _TrainingRun(
        data=data,
        settings=(
            settings.select_settings(data.dataset, data.fold_count)
            if isinstance(settings, NetworkOptions)
            else settings
        ),
        satclip=feature_source.satclip if uses_satclip else None,
        backend=backend or get_backend(),
        on_message=on_message,
        track_progress=track_progress,
    )
    with _manage_recovery_directory(output_directory, on_message) as recovery_directory:
        members = (
            run.train_fold_members(member_count)
            if data.fold_count
            else run.train_validated_members(member_count or 1, recovery_directory)
        )
        engine = Engine([network for network, _ in members], run.backend)
        summary = compute_held_out_summary(
            PlotPredictor.from_ensemble(engine, data.fold_count),
            data.dataset,
            data.variables,
            {species.name: index for index, species in enumerate(data.species)},
            data.background,
        )
        run.save_ensemble(output_directory, members, summary.mean_aucs, overwrite=overwrite)

    if data.fold_count:
        on_message(f"Wrote {output_directory}, the ensemble of the folds' {len(members)} networks.")
    else:
        epoch_numbers = ", ".join(str(metadata["best_epoch"]) for _, metadata in members)
        on_message(f"Wrote {output_directory}, from epoch {epoch_numbers}.")
    for message in summary.iterate_messages():
        on_message(message)


@dataclass(frozen=True, kw_only=True)
class _TrainingRun:
    data: TrainingData
    settings: TrainingSettings
    satclip: SatCLIP | None
    backend: Backend
    on_message: MessageCallback
    track_progress: ProgressTracker

    def train_fold_members(self, member_count: int | None) -> list[Member]:
        """Train member i on all the plots except those of the fold i % `fold_count`."""
        data, members = self.data, list[Member]()
        member_count = member_count or data.fold_count * select_members_per_fold(self.settings)
        member_count = data.fold_count * math.ceil(member_count / data.fold_count)
        with self.track_progress(f"Training {member_count} networks") as on_progress:
            for index in range(member_count):
                generator, fold_index = self._create_generator(index), index % data.fold_count
                network = train_without_validation(
                    # Standardisation uses no presences, and a fold may hold all of a variable.
                    create_network(
                        data.dataset, data.variables, self.settings.architecture, generator
                    ),
                    data.dataset.select_rows(data.dataset.split_labels != FIRST_FOLD + fold_index),
                    variables=data.variables,
                    settings=self.settings,
                    generator=generator,
                    backend=self.backend,
                    on_progress=lambda fraction: on_progress(fraction / member_count),
                )
                if not all(weights.isfinite().all() for weights in network.parameters()):
                    raise MaskSDMError("Training diverged. Check the variables for extreme values.")
                members.append((network, {"fold": fold_index}))
        return members

    def train_validated_members(self, member_count: int, recovery_directory: Path) -> list[Member]:
        """Train each member on the training split, and keep its best epoch."""
        data, settings, members = self.data, self.settings, dict[int, Member]()
        training, validation = map(data.dataset.select_split, (TRAIN, VALIDATION))
        for index in range(member_count):
            if member_count > 1:
                self.on_message(f"Member {index + 1} of {member_count}")
            generator = self._create_generator(index)
            with self.track_progress(f"Training, at most {settings.epochs} epochs") as on_progress:
                for epoch in train_network(
                    create_network(training, data.variables, settings.architecture, generator),
                    training,
                    validation,
                    variables=data.variables,
                    validation_species=data.scorable_species,
                    settings=settings,
                    generator=generator,
                    backend=self.backend,
                    on_progress=on_progress,
                ):
                    if epoch.is_best:
                        metadata = {
                            "best_epoch": epoch.number,
                            "validation_auc": epoch.validation_auc,
                        }
                        members[index] = epoch.network, metadata
                        self.save_ensemble(
                            recovery_directory, [*members.values()], None, overwrite=True
                        )
                    self.on_message(
                        f"Epoch {epoch.number:>3}: loss {epoch.loss:.4f}, validation AUC "
                        f"{100 * epoch.validation_auc:.2f}{' (best)' if epoch.is_best else ''}"
                    )
            if index not in members:
                raise MaskSDMError(
                    "The validation AUC was NaN in every epoch. Check the variables for extreme "
                    "values."
                )
        return [*members.values()]

    def save_ensemble(
        self, directory: Path, members: Sequence[Member], test_auc: object, *, overwrite: bool
    ) -> None:
        provenance = self.data.training | {
            "settings": encode_settings(self.settings),
            "members": [metadata for _, metadata in members],
            "test_auc": test_auc,
        }
        save_model(
            directory,
            [network for network, _ in members],
            replace(self.data, training=provenance),
            self.data.held_out,
            self.satclip,
            overwrite=overwrite,
        )

    def _create_generator(self, member_index: int) -> torch.Generator:
        return torch.Generator(self.backend.device).manual_seed(self.settings.seed + member_index)


@contextmanager
def _manage_recovery_directory(
    output_directory: Path, on_message: MessageCallback
) -> Iterator[Path]:
    """Yield the first unused sibling path among `NAME-best-epoch`, `NAME-best-epoch-2`, ...

    A model at that path is deleted if the block succeeds, and reported if it fails.
    """
    output_directory = get_absolute_path(output_directory)
    suffixes = (f"-best-epoch-{number}" if number > 1 else "-best-epoch" for number in count(1))
    paths = (output_directory.with_name(output_directory.name + suffix) for suffix in suffixes)
    directory = next(path for path in paths if not path.exists())
    try:
        yield directory
    except BaseException:
        if directory.exists():
            on_message(f"Training did not finish. Its best epoch is saved as {directory}")
        raise
    shutil.rmtree(directory, ignore_errors=True)
