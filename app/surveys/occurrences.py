"""Reading which species occur in which plots. A species that is not listed for a plot is absent."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array

from masksdm.app.inputs.tables.reader import read_table
from masksdm.app.inputs.tables.table import PLOT_ID, SPECIES, Table
from masksdm.app.progress import MessageCallback
from masksdm.app.surveys.joining import resolve_join_key, validate_id_spelling
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.surveys.status import read_presence_mask
from masksdm.app.surveys.wide import read_wide_presences
from masksdm.common import (
    MaskSDMError,
    format_name_list,
    normalize_species_name,
    normalize_variable_name,
    split_names,
)
from masksdm.model.checkpoint import Species
from masksdm.model.statistics.calibration import MIN_PRESENCES

# Captures the first word of a name, after an optional hybrid marker.
GENUS_PATTERN = "^(?:[x\N{MULTIPLICATION SIGN}][ _])?([^ _.]*).*$"


@dataclass(frozen=True)
class Occurrences:
    """A sparse presence matrix, with one entry for each distinct pair of plot and species.

    Attributes:
        plot_indices: The row of each entry in the plot table, shape (entry_count,).
        species_indices: The index of each entry in `species_names`, shape (entry_count,).
        species_names: The distinct species, sorted by normalised name.
    """

    plot_indices: NDArray[np.intp]
    species_indices: NDArray[np.intp]
    species_names: list[str]

    @classmethod
    def from_rows(cls, plot_indices: NDArray[np.intp], names: "pd.Series[str]") -> "Occurrences":
        """Deduplicate pairs of plot and name. Each species takes its most frequent spelling."""
        spellings = names.value_counts().index
        keys = {spelling: normalize_species_name(spelling) for spelling in spellings}
        names_by_key = {keys[spelling]: " ".join(spelling.split()) for spelling in spellings[::-1]}
        species_indices, sorted_keys = pd.factorize(names.map(keys), sort=True)
        pairs = np.unique(plot_indices * len(sorted_keys) + species_indices)
        return cls(*np.divmod(pairs, len(sorted_keys)), [names_by_key[key] for key in sorted_keys])

    def build_presence_matrix(
        self, plot_mask: NDArray[np.bool_], min_presences: int, on_message: MessageCallback
    ) -> tuple[list[Species], NDArray[np.bool_]]:
        """Return the species with at least `min_presences` in the plots that `plot_mask` selects.

        Returns:
            The species, and their presences with shape (selected_plot_count, species_count).

        Raises:
            MaskSDMError: If no species has enough presences.
        """
        presences = csr_array(
            (
                np.ones(len(self.plot_indices), dtype=bool),
                (self.plot_indices, self.species_indices),
            ),
            shape=(len(plot_mask), len(self.species_names)),
        )[plot_mask]
        counts = presences.sum(axis=0)
        species_mask = counts >= min_presences
        if not species_mask.any():
            maximum = counts.max(initial=0)
            raise MaskSDMError(
                f"No species has {min_presences} presences; the maximum is {maximum}. "
                + (
                    "Lower --min-presences, or add presences."
                    if maximum >= MIN_PRESENCES
                    else f"A range and its skill need at least {MIN_PRESENCES}, in distinct plots "
                    "or cells. If records share cells, use a stack with smaller ones."
                )
            )
        on_message(
            f"Species: {len(counts):,} read, {species_mask.sum():,} with {min_presences} or more "
            "presences."
        )
        species = [
            Species(self.species_names[index], int(counts[index]))
            for index in np.flatnonzero(species_mask)
        ]
        return species, presences[:, species_mask].toarray()


def read_taxa(table: Table, rank: str) -> "pd.Series[str]":
    """Return each row's taxon name at `rank`, which is "species" or "genus".

    If the table has a genus column and its species column holds epithets, the two are combined.
    """
    names = table.read_text(table.require_column(SPECIES))
    if (genus_column := table.find_column(["genus"])) is None:
        return _truncate_to_rank(names, rank)
    genera = table.read_text(genus_column)
    if rank == "genus":
        return genera
    first_words = _truncate_to_rank(names, "genus")
    # For the genus Pica, "Pica pica" and "Pica" include the genus, but the epithet "pica" does not.
    includes_genus = (first_words.str.casefold() == genera.str.casefold()) & (
        (first_words != names) | (first_words == genera)
    )
    is_epithet = (names != "") & (genera != "") & ~includes_genus
    spans_genera = genera[is_epithet].groupby(names).nunique() > 1
    holds_epithets = spans_genera.any() or first_words[is_epithet].str.islower().all()
    if holds_epithets and is_epithet.sum() > includes_genus.sum():
        return names.mask(is_epithet, genera + " " + names)
    return names


def _truncate_to_rank(names: "pd.Series[str]", rank: str) -> "pd.Series[str]":
    return names.str.replace(GENUS_PATTERN, r"\1", regex=True) if rank == "genus" else names


def read_occurrences(
    options: SurveyOptions, plots: Table, on_message: MessageCallback
) -> Occurrences:
    """Read the long or wide table `options.occurrences`, and join it to the rows of `plots`.

    Raises:
        MaskSDMError: If the table is invalid, or none of its presences matches a plot.
    """
    id_names = split_names(options.id_column)
    table = read_table(
        options.occurrences, (*id_names, *PLOT_ID, *SPECIES), deprioritised_sheet_name=plots.name
    )
    non_species_names = [*options.plot_columns, *id_names]
    is_wide = table.find_column(SPECIES) is None
    if is_wide and (table.header, table.rows) == (plots.header, plots.rows):
        rows, names = read_wide_presences(table, non_species_names, on_message)
        return Occurrences.from_rows(rows, _truncate_to_rank(names, options.rank))

    id_column, plot_ids = resolve_join_key(table, plots, id_names, on_message)
    row_ids = table.read_text(id_column)
    if is_wide:
        if (is_duplicate := row_ids.duplicated()).any():
            raise table.create_cell_error(
                is_duplicate,
                id_column,
                "it is listed twice, and no column is called species. If this is a long table, "
                "rename its column of names to species",
            )
        rows, names = read_wide_presences(
            table, [*non_species_names, *map(normalize_variable_name, plots.header)], on_message
        )
        names = _truncate_to_rank(names, options.rank)
    else:
        rows, names = _read_long_presences(table, id_column, options, on_message)
    if (lacks_id := (row_ids == "") & row_ids.index.isin(rows)).any():
        raise table.create_cell_error(
            lacks_id, id_column, "every presence needs a plot id. Repeat the id on every row"
        )

    presence_ids = row_ids.iloc[rows]
    plot_indices = pd.Index(plot_ids).get_indexer(pd.Index(presence_ids))
    if (is_unmatched := plot_indices < 0).any():
        validate_id_spelling(presence_ids[is_unmatched], plot_ids, table, plots)
        on_message(
            f"Dropped {is_unmatched.sum():,} occurrences: their plot is not in {plots.name} "
            f"({format_name_list(presence_ids[is_unmatched].unique(), limit=3)})."
        )
    if is_unmatched.all():
        raise MaskSDMError(
            f"{table.name} has no presence in any plot of {plots.name}. Their first plot ids are "
            f"{format_name_list(row_ids[:3])} and {format_name_list(plot_ids[:3])}; the ids must "
            "match as text."
        )
    if unlisted_count := (~plot_ids.isin(row_ids)).sum():
        on_message(
            f"{unlisted_count:,} of {len(plot_ids):,} plots have no row in {table.name}. They "
            "count as absences of every species."
        )
    return Occurrences.from_rows(plot_indices[~is_unmatched], names[~is_unmatched])


def _read_long_presences(
    table: Table, id_column: int, options: SurveyOptions, on_message: MessageCallback
) -> tuple[NDArray[np.intp], "pd.Series[str]"]:
    """Return the row index and the taxon name of each presence in a long table."""
    names = read_taxa(table, options.rank)
    is_present = read_presence_mask(table, options.presence_column, {id_column}, on_message)
    has_name = names != ""
    for reason, mask in (
        ("no species name", ~has_name),
        ("marked as absent", has_name & ~is_present),
    ):
        if mask.any():
            on_message(f"Dropped {mask.sum():,} occurrences: {reason}.")
    rows = np.flatnonzero(has_name & is_present)
    return rows, names.iloc[rows]
