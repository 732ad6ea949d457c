"""Training hyperparameters and their stored form. The defaults were chosen on validation plots."""

from dataclasses import dataclass
from typing import Any, Literal

from masksdm.common import RecordFormat
from masksdm.model.checkpoint import ARCHITECTURE_FORMAT
from masksdm.model.nn.architecture import Architecture, EncoderName
from masksdm.model.training.masking import Masking

DEFAULT_MASKING = Masking(per_row=True, group_fraction=0.6, single_variable_fraction=0.15)


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """The hyperparameters of a training run.

    Attributes:
        architecture: The network to create.
        masking: How input values are masked at random, or None to mask nothing.
        importance_sampling: Whether plots are sampled in proportion to their loss weights, instead
            of once per epoch each.
        input_noise: The Gaussian noise that is added to each numeric value, in standard deviations
            of its variable. It smooths the responses that are learned from few records.
        optimiser: "muon" trains the blocks' matrices with Muon and other parameters with AdamW.
        learning_rate: The learning rate of AdamW or SGD.
        weight_decay: The weight decay of every optimiser.
        muon_learning_rate: The learning rate of Muon.
        warm_up_steps: The number of steps over which the learning rates rise linearly.
        batch_size: The maximum number of plots in a step.
        averaging_fraction: The validated and saved weights are a moving average over about this
            final fraction of the steps so far. 0 disables averaging.
        validate_groups: Whether half of the validation AUC is the mean AUC of each group alone.
            The remainder is the AUC with all variables.
        epochs: The maximum number of epochs.
        step_count: In cross-validation, where nothing stops early, the maximum number of steps.
        early_stopping_epochs: Training stops once the best validation AUC has improved by less
            than `min_auc_gain` over this many epochs, subject to limits on the number of steps.
        min_auc_gain: See `early_stopping_epochs`.
        seed: The seed of the split and of the first ensemble member's random generator.
    """

    architecture: Architecture
    masking: Masking | None = DEFAULT_MASKING
    importance_sampling: bool = True
    input_noise: float = 0
    optimiser: Literal["muon", "adamw", "sgd"] = "muon"
    learning_rate: float = 3e-3
    weight_decay: float = 0.01
    muon_learning_rate: float = 0.01
    warm_up_steps: int = 50
    batch_size: int = 512
    averaging_fraction: float = 0.25
    validate_groups: bool = True
    epochs: int = 100
    step_count: int | None = None
    early_stopping_epochs: int = 10
    min_auc_gain: float = 0.001
    seed: int = 0


FULL_SIZE_SETTINGS: dict[EncoderName, TrainingSettings] = {
    "transformer": TrainingSettings(architecture=Architecture(frequency_scale=0.07, dropout=0)),
    "resnet": TrainingSettings(
        architecture=Architecture(
            encoder="resnet", frequency_count=4, frequency_scale=0.1, token_size=256
        )
    ),
}
DEFAULT_SETTINGS: dict[EncoderName, TrainingSettings] = {
    "transformer": TrainingSettings(
        architecture=Architecture(
            block_count=2,
            head_count=4,
            frequency_count=16,
            frequency_scale=0.07,
            token_size=64,
            hidden_size=96,
            dropout=0,
        )
    ),
    "resnet": FULL_SIZE_SETTINGS["resnet"],
}

PAPER_SETTINGS = TrainingSettings(
    architecture=Architecture(),
    masking=Masking(),
    importance_sampling=False,
    optimiser="sgd",
    learning_rate=0.01,
    weight_decay=0,
    warm_up_steps=1,
    batch_size=256,
    averaging_fraction=0,
    validate_groups=False,
    epochs=300,
    early_stopping_epochs=300,
)

MASKING_FORMAT = RecordFormat(
    Masking,
    per_row="per_row",
    group_share="group_fraction",
    single_share="single_variable_fraction",
)


def encode_settings(settings: TrainingSettings) -> dict[str, Any]:
    """Return `settings` by stored key, as `training.settings` in a model's manifest holds them."""
    return {
        "architecture": ARCHITECTURE_FORMAT.encode(settings.architecture),
        "masking": MASKING_FORMAT.encode(settings.masking) if settings.masking else None,
        "weighted_draws": settings.importance_sampling,
        "presence_only_noise": settings.input_noise,
        "optimiser": settings.optimiser,
        "learning_rate": settings.learning_rate,
        "weight_decay": settings.weight_decay,
        "muon_rate": settings.muon_learning_rate,
        "warm_up_steps": settings.warm_up_steps,
        "batch_size": settings.batch_size,
        "averaged_share": settings.averaging_fraction,
        "validate_groups": settings.validate_groups,
        "epochs": settings.epochs,
        "steps": settings.step_count,
        "patience": settings.early_stopping_epochs,
        "min_gain": settings.min_auc_gain,
        "seed": settings.seed,
    }
