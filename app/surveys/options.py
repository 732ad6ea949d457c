"""The options that describe a user's survey tables and how to split them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from masksdm.common import MaskSDMError, split_names

MAX_FOLD_COUNT = 50


@dataclass(frozen=True, kw_only=True)
class SurveyOptions:
    """The survey options of `masksdm train`. Each attribute is named after its flag.

    Each item of a sequence of names may itself be a comma-separated list.

    Attributes:
        occurrences: The table of occurrences, or of presence-only records.
        plots: The table of plots, or None for presence-only records.
        crs: The CRS of the tables' coordinates, or None for longitude and latitude.
        id_column: The name of the plot id column, or one name for each table.
        presence_column: The column that distinguishes presences from absences, or "none".
        min_presences: The minimum number of presences of a modelled species. None selects 20 for
            surveys, and 5 for presence-only records.
        rank: The taxonomic rank to model.
        years: The first and last year of the records to use.
        basis: The bases of record to use. Empty selects all but fossil and living specimens.
        max_uncertainty: The maximum coordinate uncertainty in metres, or None for the cell size.
        covariates: The table columns to use as variables.
        categorical: The table columns to use as categorical variables.
        units: The units of covariates, by name.
        exclude: The variables and groups to exclude.
        location: Whether longitude and latitude are variables. None includes them unless there are
            few records.
        background: A polygon or a table of background points, or None to buffer the records.
        buffer: The buffer distance in km, or None to derive it from the records' extent.
        split: The split method. None selects blocks, unless `split_column` is set.
        split_column: The column of `plots` that holds each plot's split.
        block_size: The block size in degrees, or None to derive it from the plots' extent.
        folds: The number of folds, or 0 for validation and test plots. None selects it by the data.
        fold_column: The column of `plots`, or of the records, that holds each row's fold.
        region_column: Likewise for each row's region, by which `masksdm evaluate` reports skill.

    Raises:
        MaskSDMError: If mutually exclusive options are combined.
    """

    occurrences: Path
    plots: Path | None = None
    crs: str | None = None
    id_column: Sequence[str] = ()
    presence_column: str | None = None
    min_presences: int | None = None
    rank: Literal["species", "genus"] = "species"

    years: tuple[float, float] | None = None
    basis: Sequence[str] = ()
    max_uncertainty: float | None = None

    covariates: Sequence[str] = ()
    categorical: Sequence[str] = ()
    units: Mapping[str, str] = field(default_factory=dict)
    exclude: Sequence[str] = ()
    location: bool | None = None

    background: Path | None = None
    buffer: float | None = None

    split: Literal["blocks", "random"] | None = None
    split_column: str | None = None
    block_size: float | None = None
    folds: int | None = None
    fold_column: str | None = None
    region_column: str | None = None

    @property
    def plot_columns(self) -> list[str]:
        """The normalised names of the plot table's columns that options select, except the id."""
        label_columns = self.split_column or "", self.fold_column or "", self.region_column or ""
        return split_names([*self.covariates, *self.categorical, *label_columns])

    def __post_init__(self) -> None:
        uses_blocks = self.split == "blocks" or self.block_size
        methods = self.split_column, self.fold_column, self.split == "random", uses_blocks
        if sum(map(bool, methods)) > 1:
            raise MaskSDMError(
                "Choose one of --split-column, --fold-column, --split random and --block-size."
            )
        if self.folds not in (None, 0, *range(2, MAX_FOLD_COUNT + 1)):
            raise MaskSDMError(
                f"--folds is {self.folds}. Cross-validation needs from 2 to {MAX_FOLD_COUNT} "
                "folds, and 0 holds out validation and test plots instead."
            )
        if (self.folds and self.split_column) or (self.folds is not None and self.fold_column):
            raise MaskSDMError("Choose one of --folds, --fold-column and --split-column.")
        if sum(map(bool, (self.plots, self.background, self.buffer))) > 1:
            raise MaskSDMError(
                "Absences come from one of --plots, --background and --buffer. Choose one."
            )
        if self.plots and (self.years or self.basis or self.max_uncertainty):
            raise MaskSDMError(
                "--years, --basis and --max-uncertainty apply only to presence-only records. With "
                "--plots, a dropped occurrence would become an absence."
            )
        if self.split_column and not self.plots:
            raise MaskSDMError(
                "--split-column requires --plots. For presence-only records, use --split or "
                "--fold-column."
            )
