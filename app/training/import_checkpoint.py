"""Converting the MaskSDM authors' release, a state dict and a data directory, to a model."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import verde
from numpy.typing import NDArray
from scipy.sparse import csr_array

from masksdm.app.progress import MessageCallback, ignore_message
from masksdm.common import (
    LOCATION,
    SATCLIP,
    MaskSDMError,
    Variable,
    normalize_species_name,
    normalize_variable_name,
)
from masksdm.model.checkpoint import (
    MODEL_FORMAT,
    ModelCard,
    Species,
    compute_variable_statistics,
    save_model,
)
from masksdm.model.dataset import TEST, TRAIN, VALIDATION, SurveyDataset
from masksdm.model.held_out import HeldOutPlots
from masksdm.model.nn.satclip import SatCLIP
from masksdm.model.published import read_network
from masksdm.rasters.catalogue import CATALOGUE

# The variable group of each of the authors' tables, in the order of the network's inputs.
TABLE_GROUPS = {
    "worldclim_data.csv": "worldclim",
    "soilgrid_data.csv": "soilgrids",
    "location_data.csv": "location",
    "topographic_data.csv": "topography",
    "metadata_data.csv": "metadata",
    "cover_data.csv": "metadata",
    "height_data.csv": "metadata",
    "human_data.csv": "human_footprint",
}
OCCURRENCES_FILE = "species_occurrences.npy"
SPECIES_FILE = "species_names.csv"
EMBEDDINGS_FILE = "satclip_embeddings.npy"
PLOT_ID_COLUMN = "PlotObservationID"
# The network has an output for each species with more presences than this.
PRESENCE_THRESHOLD = 20
# The fraction of the remaining plots that each split takes, in order: 15% of all plots each.
HELD_OUT_FRACTIONS = {TEST: 0.15, VALIDATION: 0.15 / (1 - 0.15)}
# The occurrences file is 4 GB, so it is read in chunks of this size.
CHUNK_BYTES = 2**26


def import_checkpoint(
    checkpoint_path: Path,
    data_directory: Path,
    output_directory: Path,
    *,
    satclip: SatCLIP | None = None,
    block_size: float = 1,
    overwrite: bool = False,
    on_message: MessageCallback = ignore_message,
) -> None:
    """Write a model directory from the authors' published weights and data.

    The checkpoint holds no standardisation statistics, so they are recomputed from the authors'
    training split.

    Args:
        checkpoint_path: The published state dict.
        data_directory: The published data that the checkpoint was trained on.
        output_directory: The model directory to create.
        satclip: The location encoder to store with the model.
        block_size: The block size, in degrees, of the split that the checkpoint was trained on.
        overwrite: Whether to replace an existing model at `output_directory`.
        on_message: Receives a summary of the model.

    Raises:
        MaskSDMError: If a file is missing or invalid, or the inputs do not match each other.
    """
    MODEL_FORMAT.check_target(output_directory, overwrite=overwrite)
    for file_name in (*TABLE_GROUPS, OCCURRENCES_FILE, SPECIES_FILE, EMBEDDINGS_FILE):
        if not (data_directory / file_name).is_file():
            raise MaskSDMError(
                f"--data '{data_directory}' has no {file_name}. Expected the authors' data "
                "directory."
            )
    network = read_network(checkpoint_path)
    try:
        variables, values = _read_values(data_directory)
        names = [variable.name for variable in variables]
        coordinates = values[:, [names.index(name) for name in LOCATION]]
        split_labels = _reproduce_split(coordinates, block_size)
        species, held_out_presences = _read_species(data_directory, split_labels != TRAIN)
    except (ValueError, KeyError, EOFError) as error:
        raise MaskSDMError(
            f"--data '{data_directory}' cannot be read and split as the authors' data directory: "
            f"{str(error).rstrip('.')}."
        ) from error

    embedding_size = variables[-1].size
    for quantity, actual, expected in (
        ("variables", len(variables) - 1, network.input_layout.numeric_count),
        (
            f"species with over {PRESENCE_THRESHOLD} presences",
            len(species),
            network.head.out_features,
        ),
        ("components in a SatCLIP vector", embedding_size, network.input_layout.vector_sizes[0]),
    ):
        if actual != expected:
            raise MaskSDMError(
                f"{data_directory} has {actual:,} {quantity}, but {checkpoint_path.name} has "
                f"{expected:,}. Use a checkpoint and data from the same release."
            )
    if satclip and satclip.size != embedding_size:
        raise MaskSDMError(
            f"The SatCLIP encoder outputs {satclip.size} components, but {checkpoint_path.name} "
            f"expects {embedding_size}. Choose another --satclip."
        )

    network.fit_standardization(values[split_labels == TRAIN])
    # The dataset has no species: a dense matrix of all plots' presences would take over 1 GB.
    dataset = SurveyDataset(
        values=values,
        presences=np.zeros((len(values), 0), dtype=bool),
        split_labels=split_labels,
        coordinates=coordinates.astype(float),
        is_background=np.zeros(len(values), dtype=bool),
    )
    held_out = replace(
        HeldOutPlots.from_dataset(dataset), packed_presences=np.packbits(held_out_presences, axis=1)
    )
    split_method = f"the authors' blocks of {block_size:g} degrees"
    card = ModelCard(
        variables=compute_variable_statistics(variables, dataset),
        species=species,
        training={
            "imported_from": checkpoint_path.name,
            "plots": len(values),
            "split": {"method": split_method, "block_size": block_size},
        },
    )
    save_model(output_directory, [network], card, held_out, satclip, overwrite=overwrite)
    on_message(
        f"Wrote {output_directory}: {len(species):,} species, {len(variables) - 1} variables and "
        f"satclip, {network.architecture.block_count} blocks. {len(held_out_presences):,} of "
        f"{len(values):,} plots are held out by {split_method}."
    )


def _read_values(data_directory: Path) -> tuple[list[Variable], NDArray[np.float32]]:
    """Return the variables, ending with `satclip`, and values (plot_count, column_count)."""
    tables = {name: pd.read_csv(data_directory / name, index_col=0) for name in TABLE_GROUPS}
    plot_ids = tables["location_data.csv"][PLOT_ID_COLUMN].to_numpy()
    for file_name, table in tables.items():
        if not np.array_equal(table.pop(PLOT_ID_COLUMN), plot_ids):
            raise ValueError(f"{file_name} and location_data.csv list different plots")
    variables = [
        Variable(name=name, group=group, units=CATALOGUE[name].units if name in CATALOGUE else None)
        for file_name, group in TABLE_GROUPS.items()
        for name in map(normalize_variable_name, tables[file_name].columns)
    ]
    embeddings = np.load(data_directory / EMBEDDINGS_FILE)
    if embeddings.ndim != 2 or len(embeddings) != len(plot_ids):
        raise ValueError(
            f"{EMBEDDINGS_FILE} has shape {embeddings.shape}; expected one vector for each of "
            f"the {len(plot_ids):,} plots"
        )
    variables.append(Variable(name=SATCLIP, group=SATCLIP, size=embeddings.shape[1]))
    columns = [table.to_numpy(np.float32) for table in tables.values()]
    return variables, np.hstack([*columns, embeddings.astype(np.float32)])


def _reproduce_split(coordinates: NDArray[np.float32], block_size: float) -> NDArray[np.uint8]:
    """Repeat the authors' split, which determines the statistics that their weights expect."""
    split_labels = np.full(len(coordinates), TRAIN, dtype=np.uint8)
    rows = np.arange(len(coordinates))
    for split_label, fraction in HELD_OUT_FRACTIONS.items():
        # verde returns (coordinates, data arrays, weights) for each side of the split.
        (_, [rows], _), (_, [held_out_rows], _) = verde.train_test_split(
            tuple(coordinates[rows].T),
            rows,
            spacing=block_size,
            test_size=fraction,
            random_state=42,
        )
        split_labels[held_out_rows] = split_label
    return split_labels


def _read_species(
    data_directory: Path, is_held_out: NDArray[np.bool_]
) -> tuple[list[Species], NDArray[np.bool_]]:
    """Return the network's species, and presences of shape (held_out_count, species_count)."""
    table = pd.read_csv(data_directory / SPECIES_FILE).sort_values("Index")
    presences = _read_presences(data_directory / OCCURRENCES_FILE, (len(is_held_out), len(table)))
    presence_counts = presences.sum(axis=0)
    is_modelled = presence_counts > PRESENCE_THRESHOLD
    names = table["Species Name"].fillna("Unnamed").astype(str)[is_modelled]
    # Every output needs a unique name.
    is_duplicate = names.map(normalize_species_name).duplicated()
    names = names.mask(is_duplicate, names + " " + table["Index"][is_modelled].astype(str))
    species = list(map(Species, names, presence_counts[is_modelled].tolist()))
    return species, presences[is_held_out][:, is_modelled].toarray()


def _read_presences(path: Path, shape: tuple[int, int]) -> "csr_array[np.bool_]":
    """Read a dense `.npy` matrix of the expected `shape` into a sparse one, chunk by chunk."""
    try:
        # The mapping only provides the header: reading through it would make the file resident.
        header = np.load(path, mmap_mode="r")
    except ValueError as error:
        raise ValueError(f"{path.name} is truncated or is not a numeric array ({error})") from error
    if header.shape != shape:
        raise ValueError(
            f"{path.name} has shape {header.shape}; expected {shape[0]:,} plots by {shape[1]:,} "
            "species"
        )
    chunk_size = CHUNK_BYTES // header.itemsize
    chunk_indices = []
    for start in range(0, header.size, chunk_size):
        chunk = np.fromfile(
            path,
            header.dtype,
            count=min(chunk_size, header.size - start),
            offset=header.offset + start * header.itemsize,
        )
        chunk_indices.append(start + np.flatnonzero(chunk > 0))
    rows, columns = np.unravel_index(
        np.concatenate(chunk_indices), shape, order="F" if np.isfortran(header) else "C"
    )
    return csr_array((np.ones(len(rows), dtype=bool), (rows, columns)), shape=shape)
