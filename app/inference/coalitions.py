"""The selected groups or variables as the players of a Shapley game whose payoff is the score."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, compress

import torch
from torch import Tensor

from masksdm.app.inference.scorer import MAX_CHUNK_SCORES, Scorer
from masksdm.common import get_column_indices, group_variables
from masksdm.model.statistics.shapley import ShapleyGame

# With fewer rows, the coalitions are scored in one batch, because a call for each coalition would
# cost more than its arithmetic.
MIN_ROWS_PER_CALL = 256
# The coalitions' scores held at once.
MAX_PAYOFF_COUNT = 2**24


class Coalitions:
    """The coalitions of the scorer's groups or, if `by` is "variable", of its variables.

    Attributes:
        players: Each player's variables.
        metadata: The values of `by` and `permutations` that a result reports.
    """

    def __init__(self, scorer: Scorer, by: str, permutation_count: int) -> None:
        self._scorer = scorer
        self.players = (
            {name: [name] for name in scorer.variable_names}
            if by == "variable"
            else group_variables(scorer.variables)
        )
        self.game = ShapleyGame.from_player_count(len(self.players), permutation_count)
        self.metadata = {
            "by": by,
            "permutations": None if self.game.is_exact else permutation_count,
        }

    def __len__(self) -> int:
        return len(self.game.coalitions)

    @cached_property
    def all_masked_scores(self) -> Tensor:
        """The scores of the empty coalition, shape (species_count,)."""
        no_features = torch.empty(1, 0, device=self._scorer.backend.device)
        return replace(self._scorer, variable_names=[]).compute_scores(no_features)[0]

    def iterate_scores(self, features: Tensor) -> Iterator[Tensor]:
        """Yield each coalition's scores (row_count, species_count), in the game's order."""
        scorer, coalitions = self._scorer, self.game.coalitions[1:]
        yield self.all_masked_scores.expand(len(features), -1)
        if len(features) >= MIN_ROWS_PER_CALL:
            for coalition in coalitions:
                members = {*chain(*compress(self.players.values(), coalition))}
                names = [name for name in scorer.variable_names if name in members]
                columns = get_column_indices(scorer.variables, names)
                yield replace(scorer, variable_names=names).compute_scores(features[:, columns])
            return
        player_indices = {n: i for i, names in enumerate(self.players.values()) for n in names}
        column_players = [player_indices[v.name] for v in scorer.variables for _ in range(v.size)]
        is_visible = torch.tensor(coalitions[:, None, column_players], device=features.device)
        values_per_coalition = len(features) * max(features.shape[1], len(scorer.species_indices))
        for chunk in torch.split(is_visible, max(1, MAX_CHUNK_SCORES // values_per_coalition)):
            masked_features = features.where(chunk, torch.nan).flatten(0, 1)
            yield from scorer.compute_scores(masked_features).tensor_split(len(chunk))

    def compute_shapley_values(self, features: Tensor) -> Tensor:
        """Return each row's Shapley values and then any standard errors, by player and species."""
        chunk_size = max(1, MAX_PAYOFF_COUNT // (len(self) * len(self._scorer.species_indices)))
        results = [
            torch.cat(self.game.compute_values(torch.stack([*self.iterate_scores(chunk)])))
            for chunk in torch.split(features, chunk_size)
        ]
        return torch.cat(results, dim=1).transpose(0, 1).flatten(1)
