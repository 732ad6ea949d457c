"""The plots that are stored with a model, from which thresholds and skill are computed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from masksdm.common import RecordFormat
from masksdm.model.dataset import TEST, TRAIN, VALIDATION, SurveyDataset, is_in_split

MAX_TRAINING_SAMPLE_SIZE = 20_000


@dataclass(frozen=True, kw_only=True)
class HeldOutPlots:
    """The validation and test plots or the plots of all folds, and a summary of the other plots.

    The arrays are those of `SurveyDataset`, except for these.

    Attributes:
        packed_presences: Eight species per byte.
        training_coordinates: The plots that any network trained on, without background points.
        training_sample: The values of up to `MAX_TRAINING_SAMPLE_SIZE` random plots with the label
            `TRAIN`. It is empty in a model that was stored in format 1.
    """

    values: NDArray[np.float32]
    packed_presences: NDArray[np.uint8]
    split_labels: NDArray[np.uint8]
    coordinates: NDArray[np.float64]
    is_background: NDArray[np.bool_]
    training_coordinates: NDArray[np.float64]
    training_sample: NDArray[np.float32]

    @classmethod
    def from_dataset(cls, dataset: SurveyDataset) -> "HeldOutPlots":
        """Extract the held-out plots from a dataset that contains all the plots."""
        is_held_out = dataset.split_labels != TRAIN
        is_trained = ~np.isin(dataset.split_labels, (VALIDATION, TEST))
        sample_rows = np.random.default_rng(0).permutation(np.flatnonzero(~is_held_out))
        return cls(
            values=dataset.values[is_held_out],
            packed_presences=np.packbits(dataset.presences, axis=1)[is_held_out],
            split_labels=dataset.split_labels[is_held_out],
            coordinates=dataset.coordinates[is_held_out],
            is_background=dataset.is_background[is_held_out],
            training_coordinates=dataset.coordinates[is_trained & ~dataset.is_background],
            training_sample=dataset.values[sample_rows[:MAX_TRAINING_SAMPLE_SIZE]],
        )

    def select_plots(self, split_label: int, species_columns: Sequence[int]) -> SurveyDataset:
        """Return the plots that serve as `VALIDATION` or `TEST`, with some species' presences.

        Only the requested species are unpacked, since a model may have over ten thousand.
        """
        row_mask = is_in_split(self.split_labels, split_label)
        byte_indices, bit_indices = np.divmod(np.array(species_columns), 8)
        packed_bytes = self.packed_presences[np.ix_(row_mask, byte_indices)]
        return SurveyDataset(
            values=self.values[row_mask],
            presences=(packed_bytes & (128 >> bit_indices).astype(np.uint8)) > 0,
            split_labels=self.split_labels[row_mask],
            coordinates=self.coordinates[row_mask],
            is_background=self.is_background[row_mask],
        )


HELD_OUT_FORMAT = RecordFormat(
    HeldOutPlots,
    values="values",
    packed_presences="packed_presences",
    parts="split_labels",
    places="coordinates",
    background="is_background",
    training_places="training_coordinates",
    training_sample="training_sample",
)
