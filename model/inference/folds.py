"""Out-of-fold prediction: each plot is scored by the networks that did not train on it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch.nn import functional

from masksdm.model.dataset import SurveyDataset
from masksdm.model.inference.engine import Engine, Head, Rows


@dataclass(frozen=True)
class PlotPredictor:
    """Scores held-out plots.

    Attributes:
        engine: Scores the plots that belong to no fold.
        fold_engines: For each fold, the engine that did not train on its plots.
    """

    engine: Engine
    fold_engines: Sequence[Engine] = ()

    @classmethod
    def from_ensemble(cls, engine: Engine, fold_count: int) -> "PlotPredictor":
        """Return the predictor of an ensemble whose member i held out the fold i % `fold_count`."""
        networks, backend = engine.networks, engine.backend
        return cls(engine, [Engine(networks[k::fold_count], backend) for k in range(fold_count)])

    @classmethod
    def from_fold_heads(
        cls, engine: Engine, fold_heads: Iterable[NDArray[np.float32]], first_index: int
    ) -> "PlotPredictor":
        """Return the predictor of species that were added to the networks of `engine`.

        Args:
            engine: The ensemble.
            fold_heads: For each fold, the heads that were fitted without it, with the bias last,
                shape (member_count, species_count, token_size + 1).
            first_index: The output index of the first of those species.
        """
        backend, fold_engines = engine.backend, []
        for heads in fold_heads:
            rows = functional.pad(backend.upload_batch(heads), (0, 0, first_index, 0))
            head = Head([(member[:, :-1], member[:, -1]) for member in rows], rows.shape[1])
            fold_engines.append(Engine(engine.networks, backend, head))
        return cls(engine, fold_engines)

    def get_engine(self, fold_index: int | None) -> Engine:
        """Return the engine for the plots of a fold or, with None, for any other location."""
        return self.engine if fold_index is None else self.fold_engines[fold_index]

    def predict(self, plots: SurveyDataset, columns: Sequence[int], species: Sequence[int]) -> Rows:
        """Return the scores (plot_count, species_count) of `species`, from `columns` only."""
        scores = np.empty((len(plots.values), len(species)), dtype=np.float32)
        for fold_index, rows in plots.group_rows_by_fold().items():
            values = plots.values[rows][:, columns]
            scores[rows] = self.get_engine(fold_index).predict(values, columns, species)
        return scores
