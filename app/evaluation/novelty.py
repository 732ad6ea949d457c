"""Which independent plots lie outside the training conditions."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from masksdm.app.evaluation.datasets import EvaluationDataset
from masksdm.model.statistics.extrapolation import compute_out_of_bounds_mask
from masksdm.model.statistics.novelty import compute_mess


@dataclass(frozen=True)
class PlotNovelty:
    """The masks have shape (plot_count,), and are False for background points.

    Attributes:
        is_novel: Whether MESS is negative.
        is_out_of_bounds: Whether a map leaves the plot's cell empty by default.
        variable_names: The least similar variables of the novel plots, the most frequent first.
    """

    is_novel: NDArray[np.bool_]
    is_out_of_bounds: NDArray[np.bool_]
    variable_names: list[str]


def compute_plot_novelty(dataset: EvaluationDataset) -> PlotNovelty:
    """Compare the dataset's values of the selected variables with the training plots."""
    scorer, is_site = dataset.scorer, ~dataset.plots.is_background
    features = torch.from_numpy(dataset.plots.values[:, scorer.columns])
    scalars = [variable for variable in scorer.variables if variable.size == 1]
    mess, indices = (values.numpy() for values in compute_mess(scalars, features))
    is_novel = (mess < 0) & is_site
    counts = Counter(indices[is_novel].astype(int).tolist())
    return PlotNovelty(
        is_novel,
        compute_out_of_bounds_mask(scorer.variables, features).numpy() & is_site,
        [scalars[index].name for index, _ in counts.most_common()],
    )
