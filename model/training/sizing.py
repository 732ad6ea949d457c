"""Default hyperparameters that depend on the amount of data, chosen on validation plots."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from masksdm.model.dataset import SurveyDataset
from masksdm.model.nn.architecture import Architecture, EncoderName
from masksdm.model.training.settings import (
    DEFAULT_SETTINGS,
    FULL_SIZE_SETTINGS,
    PAPER_SETTINGS,
    TrainingSettings,
)

# A survey with fewer plots is treated like presence-only records.
MIN_SURVEY_PLOT_COUNT = 500
# The small ResNet gains a block above each of these numbers of presences, over all species.
BLOCK_PRESENCE_COUNTS = 5000, 50_000, 500_000


def has_few_records(is_background: NDArray[np.bool_]) -> bool:
    """Return whether the defaults are a small ResNet, input noise, and no coordinates."""
    return bool(is_background.any()) or len(is_background) < MIN_SURVEY_PLOT_COUNT


def select_members_per_fold(settings: TrainingSettings) -> int:
    """Return 2 for the smallest ResNets, whose ranges otherwise vary too much with the seed."""
    return 1 if settings.architecture.block_count else 2


@dataclass(frozen=True, kw_only=True)
class NetworkOptions:
    """The options of `masksdm train` that select the hyperparameters. None selects a default."""

    encoder: EncoderName | None = None
    size: Literal["auto", "paper"] = "auto"
    preset: Literal["default", "paper"] = "default"
    epochs: int | None = None
    seed: int = 0

    def select_settings(self, dataset: SurveyDataset, fold_count: int) -> TrainingSettings:
        """Return the hyperparameters for `dataset`. `fold_count` is 0 without cross-validation."""
        if self.preset == "paper":
            return replace(
                PAPER_SETTINGS, epochs=self.epochs or PAPER_SETTINGS.epochs, seed=self.seed
            )
        site_count = int((~dataset.is_background).sum())
        is_few = has_few_records(dataset.is_background)
        encoder = self.encoder or ("resnet" if is_few and self.size == "auto" else "transformer")
        settings = (FULL_SIZE_SETTINGS if self.size == "paper" else DEFAULT_SETTINGS)[encoder]
        step_count = round(10 * math.sqrt(site_count))
        if is_few:
            small = _select_small_resnet_settings(dataset.presences.sum(axis=0))
            if encoder == "resnet" and self.size == "auto":
                settings = small
            settings = replace(settings, input_noise=small.input_noise, batch_size=small.batch_size)
            step_count = small.step_count or step_count
        if fold_count:
            settings = replace(settings, step_count=step_count, epochs=step_count)
        else:
            settings = replace(settings, step_count=None)
        return replace(settings, epochs=self.epochs or settings.epochs, seed=self.seed)


def _select_small_resnet_settings(presence_counts: NDArray[np.int64]) -> TrainingSettings:
    """Return settings that grow from one hidden layer of 32 units to the default ResNet's size."""
    width = 32 * int(np.clip(round(math.sqrt(len(presence_counts)) / 1.7), 1, 8))
    block_count = int(np.searchsorted(BLOCK_PRESENCE_COUNTS, presence_counts.sum()))
    is_group, median_count = len(presence_counts) > 1, float(np.median(presence_counts))
    return TrainingSettings(
        architecture=Architecture(
            encoder="resnet",
            block_count=block_count,
            frequency_count=0,
            has_squares=True,
            token_size=width,
            hidden_size=width,
            dropout=0,
        ),
        input_noise=round(np.clip(0.9 * median_count**-0.25, 0.2, 0.5), 2),
        optimiser="adamw",
        learning_rate=0.01,
        # A group's wider network would overfit its rare species.
        weight_decay=round(np.clip(100 / median_count, 0.01, 1), 2) if is_group else 0.01,
        warm_up_steps=10,
        batch_size=512 if block_count > 1 else 256 if is_group else 128,
        step_count=int(np.clip(3 * math.sqrt(presence_counts.sum()), 200, 5000)),
    )
