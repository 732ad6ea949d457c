"""The stored model format: its schema, and saving and loading a model directory."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
from numpy.typing import NDArray

from masksdm.common import (
    VARIABLE_KEYS,
    ArtifactDirectory,
    ArtifactFormat,
    MaskSDMError,
    RecordFormat,
    Variable,
    get_column_ranges,
    normalize_species_name,
)
from masksdm.model.dataset import TRAIN, SurveyDataset, is_in_split
from masksdm.model.held_out import HELD_OUT_FORMAT, HeldOutPlots
from masksdm.model.inference.backend import Backend
from masksdm.model.inference.engine import Engine
from masksdm.model.inference.folds import PlotPredictor
from masksdm.model.nn.architecture import Architecture, InputLayout
from masksdm.model.nn.network import Network
from masksdm.model.nn.satclip import SatCLIP

MODEL_FORMAT = ArtifactFormat("model", version=2)
SATCLIP_FILE = "satclip.safetensors"
HELD_OUT_FILE = "held-out.safetensors"
FOLD_HEADS_KEY = "fold_heads"


@dataclass(frozen=True, kw_only=True)
class TrainedVariable(Variable):
    """A variable with its statistics over the training plots, ignoring missing values.

    The statistics of a vector variable pool its components.
    """

    mean: float
    std: float
    percentiles: list[float]  # The percentiles 0, 1, ..., 100.


@dataclass(frozen=True)
class Species:
    """A species and its number of presences over all splits."""

    name: str
    presences: int


@dataclass(frozen=True, kw_only=True)
class Addition:
    """Consecutive species that were added to a trained model from their own plots.

    `background` and `training` are as in `ModelCard`.
    """

    species_count: int
    background: str | None
    training: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    """The metadata of a model.

    Attributes:
        variables: The input variables, in the network's column order.
        species: The species, in the network's output order.
        training: The training provenance, as JSON values by stored key.
        background: A description of the background points, or None for surveyed absences.
        description: The description of the stack that the model was trained on.
        fold_count: The number of folds, or 0 if there are validation and test plots instead.
            Member i was trained without the fold i % `fold_count`.
        additions: The species at the end of `species` that were added after training, in order.
            `training`, `background` and `fold_count` do not apply to them.
    """

    variables: list[TrainedVariable]
    species: list[Species]
    training: dict[str, Any]
    background: str | None = None
    description: str | None = None
    fold_count: int = 0
    additions: list[Addition] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class AddedSpeciesData:
    """What the thresholds and skill of one `Addition` are computed from.

    Attributes:
        held_out: Its plots, with one presence column for each of its species.
        fold_heads: The heads that were fitted without each fold, shape (fold_count, member_count,
            species_count, token_size + 1). The last component is the bias.
    """

    held_out: HeldOutPlots
    fold_heads: NDArray[np.float32]


@dataclass(frozen=True, kw_only=True, eq=False)
class SpeciesSet:
    """Species that were learned from the same plots: those of `train`, or of one `Addition`.

    Attributes:
        indices: Their network outputs.
        background: A description of the background points, or None for surveyed absences.
        training: The provenance, as in `ModelCard`.
        held_out: The plots, or None if their file was removed to share the model.
        predictor: Scores those plots with the weights that did not train on them.
    """

    indices: range
    background: str | None
    training: dict[str, Any]
    held_out: HeldOutPlots | None
    predictor: PlotPredictor

    @property
    def has_probability(self) -> bool:
        """Whether there are plots with surveyed absences to calibrate a probability on."""
        return self.background is None and self.held_out is not None

    @property
    def fold_count(self) -> int:
        """The number of folds, or 0 if there are validation and test plots instead."""
        return len(self.predictor.fold_engines)


ARCHITECTURE_FORMAT = RecordFormat(
    Architecture,
    encoder="encoder",
    n_blocks="block_count",
    n_heads="head_count",
    n_frequencies="frequency_count",
    frequency_scale="frequency_scale",
    squares="has_squares",
    d_token="token_size",
    d_hidden="hidden_size",
    dropout="dropout",
)
VARIABLE_FORMAT = RecordFormat(
    TrainedVariable,
    **VARIABLE_KEYS,
    mean="mean",
    std="std",
    percentiles="percentiles",
)
SPECIES_FORMAT = RecordFormat(Species, name="name", presences="presences")
ADDITION_FORMAT = RecordFormat(
    Addition, species_count="species_count", background="background", training="training"
)


def compute_variable_statistics(
    variables: list[Variable], dataset: SurveyDataset
) -> list[TrainedVariable]:
    """Return `variables` with their statistics over the training split of `dataset`."""
    training_values = dataset.values[is_in_split(dataset.split_labels, TRAIN)]
    column_ranges = get_column_ranges(variables)

    def add_statistics(variable: Variable) -> TrainedVariable:
        values = training_values[:, column_ranges[variable.name]]
        valid_values = values[~np.isnan(values)].astype(float)
        return TrainedVariable(
            name=variable.name,
            group=variable.group,
            units=variable.units,
            depth=variable.depth,
            size=variable.size,
            categorical=variable.categorical,
            classes=variable.classes,
            mean=float(valid_values.mean()),
            std=float(valid_values.std()),
            percentiles=np.percentile(valid_values, range(101)).tolist(),
        )

    return [add_statistics(variable) for variable in variables]


def save_model(
    output_directory: Path,
    networks: Sequence[Network],
    card: ModelCard,
    held_out: HeldOutPlots | None,
    satclip: SatCLIP | None = None,
    *,
    added_data: Sequence[AddedSpeciesData | None] = (),
    overwrite: bool = False,
) -> None:
    """Write a model directory atomically.

    Args:
        output_directory: The model directory to create.
        networks: The ensemble members, which must have the same architecture.
        card: The model's metadata.
        held_out: The plots from which thresholds and skill are computed.
        satclip: The location encoder, if the model computes the `satclip` variable.
        added_data: The data of each of `card.additions`, or None where it was removed.
        overwrite: Whether to replace an existing model at `output_directory`.
    """
    content = {
        "architecture": ARCHITECTURE_FORMAT.encode(networks[0].architecture),
        "variables": [VARIABLE_FORMAT.encode(variable) for variable in card.variables],
        "species": [SPECIES_FORMAT.encode(species) for species in card.species],
        "training": card.training,
        "background": card.background,
        "description": card.description,
        "fold_count": card.fold_count,
        "additions": [ADDITION_FORMAT.encode(addition) for addition in card.additions],
    }
    # All plots are in one file, so that removing it removes every location.
    arrays = HELD_OUT_FORMAT.encode(held_out) if held_out else {}
    for number, data in enumerate(added_data, 1):
        if data:
            added = HELD_OUT_FORMAT.encode(data.held_out) | {FOLD_HEADS_KEY: data.fold_heads}
            arrays |= {f"{number}/{key}": array for key, array in added.items()}
    arrays = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
    with MODEL_FORMAT.write_directory(output_directory, content, overwrite=overwrite) as directory:
        for index, network in enumerate(networks):
            weights = {key: tensor.contiguous() for key, tensor in network.export_weights().items()}
            (directory / _get_weights_file_name(index)).write_bytes(safetensors.torch.save(weights))
        (directory / HELD_OUT_FILE).write_bytes(safetensors.numpy.save(arrays))
        if satclip:
            (directory / SATCLIP_FILE).write_bytes(safetensors.torch.save(satclip.weights))


def _get_weights_file_name(member_index: int) -> str:
    return f"weights-{member_index + 1}.safetensors" if member_index else "weights.safetensors"


class Model:
    """A stored model, loaded fully into memory so that replacing its directory cannot affect it.

    Args:
        path: The model directory.
        backend: The backend that runs the networks. None selects the default backend.

    Attributes:
        card: The model's metadata.
        variables: The input variables by name.
        species_indices: Each species' output index, by its `normalize_species_name`.
        engine: The inference engine of the ensemble.
        satclip: The location encoder, or None if the model has none.
        held_out: The held-out plots of the species that the networks were trained on, or None if
            their file was removed to share the model.
        added_data: The data of each of `card.additions`, or None if that file was removed.
        species_sets: The trained species, and then those of each addition.

    Raises:
        MaskSDMError: If `path` is not a model directory, or one of its files is corrupt.
    """

    def __init__(self, path: Path, backend: Backend | None = None) -> None:
        directory = MODEL_FORMAT.open(path)
        content, arrays = _read_current_format(directory)
        self.name = directory.name
        self.path = directory.path
        self.fingerprint = directory.fingerprint
        self.format_version = directory.version
        self.card = ModelCard(
            variables=[VARIABLE_FORMAT.decode(variable) for variable in content["variables"]],
            species=[SPECIES_FORMAT.decode(species) for species in content["species"]],
            training=content["training"],
            background=content["background"],
            description=content["description"],
            fold_count=content["fold_count"],
            additions=[ADDITION_FORMAT.decode(addition) for addition in content["additions"]],
        )
        self.variables = {variable.name: variable for variable in self.card.variables}
        self.species_indices = {
            normalize_species_name(species.name): index
            for index, species in enumerate(self.card.species)
        }
        networks: list[Network] = []
        while (file_name := _get_weights_file_name(len(networks))) in directory.files:
            network = Network(
                input_layout=InputLayout.from_variables(self.card.variables),
                species_count=len(self.card.species),
                architecture=ARCHITECTURE_FORMAT.decode(content["architecture"]),
            )
            network.load_weights(safetensors.torch.load(directory.read_bytes(file_name)))
            networks.append(network)
        self.engine = Engine(networks, backend)
        self.satclip = (
            SatCLIP(safetensors.torch.load(directory.read_bytes(SATCLIP_FILE)))
            if SATCLIP_FILE in directory.files
            else None
        )
        self.held_out = HELD_OUT_FORMAT.decode(arrays[""]) if "" in arrays else None
        self.added_data = [
            _decode_added_data(arrays.get(str(number)))
            for number, _ in enumerate(self.card.additions, 1)
        ]
        self.species_sets = self._create_species_sets()

    def get_species_set(self, species_index: int) -> SpeciesSet:
        """Return the set that contains the network output `species_index`."""
        return next(entry for entry in self.species_sets if species_index in entry.indices)

    def require_held_out(self, species_index: int = 0) -> HeldOutPlots:
        """Return a species' held-out plots, or raise `MaskSDMError` if their file was removed."""
        if (held_out := self.get_species_set(species_index).held_out) is None:
            raise MaskSDMError(
                f"This operation needs the held-out plots of the model '{self.name}', but its "
                f"{HELD_OUT_FILE} was removed. Restore that file."
            )
        return held_out

    def get_held_out_plots(self, split_label: int, species_indices: Sequence[int]) -> SurveyDataset:
        """Return the `VALIDATION` or `TEST` plots of some species of one `SpeciesSet`.

        After cross-validation, both are the plots of all folds.
        """
        indices = self.get_species_set(species_indices[0]).indices
        return self.require_held_out(indices.start).select_plots(
            split_label, [*map(indices.index, species_indices)]
        )

    def _create_species_sets(self) -> list[SpeciesSet]:
        card = self.card
        trained_count = len(card.species) - sum(entry.species_count for entry in card.additions)
        species_sets = [
            SpeciesSet(
                indices=range(trained_count),
                background=card.background,
                training=card.training,
                held_out=self.held_out,
                predictor=PlotPredictor.from_ensemble(self.engine, card.fold_count),
            )
        ]
        for addition, data in zip(card.additions, self.added_data, strict=True):
            start = species_sets[-1].indices.stop
            fold_heads = data.fold_heads if data else ()
            species_sets.append(
                SpeciesSet(
                    indices=range(start, start + addition.species_count),
                    background=addition.background,
                    training=addition.training,
                    held_out=data.held_out if data else None,
                    predictor=PlotPredictor.from_fold_heads(self.engine, fold_heads, start),
                )
            )
        return species_sets


def _read_current_format(
    directory: ArtifactDirectory,
) -> tuple[dict[str, Any], dict[str, dict[str, NDArray[Any]]]]:
    """Return the manifest's content and the held-out arrays, migrated to the current version.

    The arrays are grouped by their addition's number, or under "" for the trained species.
    """
    content, arrays = directory.content, dict[str, dict[str, NDArray[Any]]]()
    if (directory.path / HELD_OUT_FILE).exists():
        for path, array in safetensors.numpy.load(directory.read_bytes(HELD_OUT_FILE)).items():
            number, _, key = path.rpartition("/")
            arrays.setdefault(number, {})[key] = array
    if directory.version == 1:
        architecture = content["architecture"] | {"squares": False}
        content = content | {"architecture": architecture, "fold_count": 0, "additions": []}
        for held_out in arrays.values():
            held_out["training_sample"] = held_out["values"][:0]
    return content, arrays


def _decode_added_data(arrays: dict[str, NDArray[Any]] | None) -> AddedSpeciesData | None:
    if arrays is None:
        return None
    fold_heads = arrays.pop(FOLD_HEADS_KEY)
    return AddedSpeciesData(held_out=HELD_OUT_FORMAT.decode(arrays), fold_heads=fold_heads)
