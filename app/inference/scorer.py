"""A model restricted to some species and variables, from which every result is computed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from masksdm.app.inference.cache import CacheBudget
from masksdm.app.inference.features import compute_missing_mask
from masksdm.common import (
    MaskSDMError,
    NotFoundError,
    get_column_indices,
    normalize_species_name,
    suggest_names,
)
from masksdm.model.checkpoint import Model, SpeciesSet, TrainedVariable
from masksdm.model.dataset import VALIDATION, SurveyDataset, is_in_split
from masksdm.model.inference.backend import Backend, Precision
from masksdm.model.inference.engine import Engine, Head, Rows

# The scores held at once, where a product reduces many species to a few bands.
MAX_CHUNK_SCORES = 2**22


def find_species_indices(model: Model, names: Sequence[str] | None) -> list[int]:
    """Return the distinct network outputs of the named species, or all if `names` is None."""
    if names is None:
        return list(range(len(model.card.species)))
    if not names:
        raise MaskSDMError("The list of species is empty. Name at least one.")
    for name in names:
        if normalize_species_name(name) not in model.species_indices:
            suggestions = suggest_names(name, (species.name for species in model.card.species))
            raise NotFoundError(
                f"The model '{model.name}' has no species '{name}'. The nearest are: "
                f"{suggestions}. Training leaves out species with too few presences."
            )
    return list(dict.fromkeys(model.species_indices[normalize_species_name(n)] for n in names))


@dataclass(frozen=True)
class Scorer:
    """Scores features on the model's device. It is safe to call from several threads.

    Features have shape (row_count, column_count), with the columns of `variable_names` in order
    and NaN for missing values.

    Attributes:
        species_indices: The network outputs to compute.
        variable_names: The selected variables, in the model's order.
        has_named_species: Whether the request named the species, or the model has only one.
        fold_index: The fold whose plots are scored, by the weights that did not train on them.
            None selects the whole model.
    """

    model: Model
    species_indices: list[int]
    variable_names: Sequence[str]
    precision: Precision = "exact"
    cache: CacheBudget = field(default_factory=CacheBudget)
    has_named_species: bool = True
    fold_index: int | None = None

    @cached_property
    def variables(self) -> list[TrainedVariable]:
        """The selected variables."""
        return [self.model.variables[name] for name in self.variable_names]

    @cached_property
    def columns(self) -> list[int]:
        """The indices of the selected variables' columns among the network's inputs."""
        return get_column_indices(self.model.card.variables, self.variable_names)

    @cached_property
    def species_names(self) -> list[str]:
        """The names of the selected species."""
        return [self.model.card.species[index].name for index in self.species_indices]

    @cached_property
    def species_set(self) -> SpeciesSet:
        """The set of the selected species. `split_by_species_set` ensures that there is one."""
        [species_set] = {*map(self.model.get_species_set, self.species_indices)}
        return species_set

    @property
    def is_presence_only(self) -> bool:
        """Whether any selected species was learned without surveyed absences."""
        return any(scorer.species_set.background for scorer in self.split_by_species_set())

    @property
    def engine(self) -> Engine:
        """The engine that computes the scores."""
        if self.fold_index is None:
            return self.model.engine
        return self.species_set.predictor.get_engine(self.fold_index)

    @property
    def backend(self) -> Backend:
        """The device on which features and scores reside."""
        return self.model.engine.backend

    @property
    def row_cost(self) -> int:
        """The tokens that one row sends through all the ensemble's members."""
        return self.model.engine.estimate_row_cost(len(self.variable_names))

    @property
    def fit_cost(self) -> int:
        """The tokens that fitting thresholds or a calibration sends through all the members."""
        return self.row_cost * sum(
            int(is_in_split(held_out.split_labels, VALIDATION).sum())
            for scorer in self.split_by_species_set()
            if (held_out := scorer.species_set.held_out)
        )

    @cached_property
    def _head(self) -> Head:
        return self.engine.select_head(self.species_indices)

    def split_by_species_set(self) -> list["Scorer"]:
        """Return a scorer for the selected species of each set that has any."""
        selections = (
            [index for index in self.species_indices if index in species_set.indices]
            for species_set in self.model.species_sets
        )
        return [replace(self, species_indices=indices) for indices in selections if indices]

    def split_by_fold(self, plots: SurveyDataset) -> list[tuple["Scorer", NDArray[np.intp]]]:
        """Return the row indices of each fold of `plots`, with the scorer that held them out."""
        groups = plots.group_rows_by_fold()
        return [(replace(self, fold_index=index), rows) for index, rows in groups.items()]

    def compute_missing_mask(self, features: Tensor) -> Tensor:
        """Return which variables are masked in each row, shape (row_count, variable_count)."""
        return compute_missing_mask(self.variables, features)

    def compute_scores(
        self,
        features: Tensor,
        reduce_member_scores: Callable[[Tensor], Tensor] = lambda scores: scores.mean(dim=0),
    ) -> Tensor:
        """Return suitability (row_count, species_count), or another reduction of it.

        Args:
            features: The rows to score.
            reduce_member_scores: Receives a chunk of scores (member_count, chunk_row_count,
                species_count). Its results, of shape (..., chunk_row_count, band_count), are
                concatenated along the rows.
        """
        engine = self.engine
        chunk_size = max(1, MAX_CHUNK_SCORES // (engine.member_count * len(self.species_indices)))
        if self.cache.is_exhausted and len(features) <= chunk_size:
            scores = engine.encode(features, self.columns, self.precision, self._head)
            return reduce_member_scores(scores)
        # The checksum only locates an entry. The entry is used if its features are identical.
        bits = features.view(torch.int32)
        members = tuple(map(self.model.engine.networks.index, engine.networks))
        key = self.model.fingerprint, members, tuple(self.columns), self.precision, int(bits.sum())
        with self.cache.lock_key(key):
            entry = self.cache.get(key)
            if entry is None or not bits.equal(entry[0]):
                embeddings = engine.encode(features, self.columns, self.precision)
                entry = self.cache.put(key, (bits.clone(), embeddings))
        chunks = (engine.apply_head(chunk, self._head) for chunk in entry[1].split(chunk_size, 1))
        return torch.cat([*map(reduce_member_scores, chunks)], dim=-2)

    def predict(self, features: Rows) -> Rows:
        """Return suitability (row_count, species_count) for features in host memory."""
        return self.backend.download_batch(self.compute_scores(self.backend.upload_batch(features)))

    def predict_plots(self, plots: SurveyDataset) -> Rows:
        """Return suitability (plot_count, species_count). A fold's plots are scored out of fold."""
        scores = np.empty((len(plots.values), len(self.species_indices)), dtype=np.float32)
        for scorer, rows in self.split_by_fold(plots):
            scores[rows] = scorer.predict(plots.values[rows][:, self.columns])
        return scores

    def get_held_out_plots(self, split: int) -> SurveyDataset:
        """Return the scorable validation or test plots of the selected species' one set."""
        return self.select_scorable_plots(
            self.model.get_held_out_plots(split, self.species_indices)
        )

    def select_scorable_plots(self, plots: SurveyDataset) -> SurveyDataset:
        """Drop the plots that have none of the selected variables, as a map drops such cells."""
        missing_mask = self.compute_missing_mask(torch.from_numpy(plots.values[:, self.columns]))
        if missing_mask.all():
            raise MaskSDMError(
                f"None of {len(plots.values):,} held-out plots of '{self.model.name}' has a "
                "value for a selected variable. Select more variables."
            )
        return plots.select_rows(~missing_mask.all(dim=1).numpy())
