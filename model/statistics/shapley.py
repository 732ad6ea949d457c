"""Exact and sampled Shapley values of a cooperative game."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

# Up to this many players, every coalition is evaluated.
MAX_EXACT_PLAYERS = 10


@dataclass(frozen=True)
class ShapleyGame:
    """The coalitions to evaluate, and the rule that turns their payoffs into Shapley values.

    Attributes:
        coalitions: Membership, shape (coalition_count, player_count). The first coalition is empty
            and the last has every player.
        marginal_indices: For a sampled game, the indices of the coalitions before and after each
            player joins, shape (2, pair_count, 2, player_count). None for an exact game.
    """

    coalitions: NDArray[np.bool_]
    marginal_indices: NDArray[np.intp] | None = None

    @classmethod
    def from_player_count(cls, player_count: int, permutation_count: int) -> "ShapleyGame":
        """Create an exact game for up to `MAX_EXACT_PLAYERS` players, and otherwise a sampled one.

        Each random permutation is paired with its reverse, which cancels the sampling error from
        interactions of two players. The permutations are the same on every call.
        """
        if player_count <= MAX_EXACT_PLAYERS:
            return cls(np.arange(2**player_count)[:, None] >> np.arange(player_count) & 1 > 0)
        generator, pair_count = np.random.default_rng(0), math.ceil(permutation_count / 2)
        ranks = np.array([generator.permutation(player_count) for _ in range(pair_count)])
        ranks = np.stack([ranks, player_count - 1 - ranks], axis=1)
        prefixes = ranks[:, :, None] < np.arange(player_count + 1)[:, None]
        coalitions, indices = np.unique(
            prefixes.reshape(-1, player_count), axis=0, return_inverse=True
        )
        indices = indices.reshape(prefixes.shape[:-1])
        return cls(
            coalitions, np.array([np.take_along_axis(indices, ranks + step, 2) for step in (0, 1)])
        )

    @property
    def is_exact(self) -> bool:
        """Whether every coalition is evaluated."""
        return self.marginal_indices is None

    def compute_values(self, payoffs: torch.Tensor) -> list[torch.Tensor]:
        """Return the Shapley values and, for a sampled game, their standard errors.

        `payoffs` has shape (coalition_count, ...), and each result has shape (player_count, ...).
        The values sum to the last coalition's payoff minus the first's.
        """
        if self.marginal_indices is not None:
            pairs = torch.tensor(self.marginal_indices, device=payoffs.device).transpose(0, 1)
            gains = torch.stack(
                [(payoffs[after] - payoffs[before]).mean(dim=0) for before, after in pairs]
            )
            return [gains.mean(dim=0), gains.std(dim=0) / math.sqrt(len(gains))]
        player_count = self.coalitions.shape[1]
        weight_by_size = np.array(
            [1 / player_count / math.comb(player_count - 1, size) for size in range(player_count)]
        )
        other_player_counts = self.coalitions.sum(axis=1, keepdims=True) - self.coalitions
        weights = np.where(self.coalitions, 1, -1) * weight_by_size[other_player_counts]
        return [torch.einsum("cp,c...->p...", payoffs.new_tensor(weights), payoffs)]
