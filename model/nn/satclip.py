"""SatCLIP's location encoder (Klemmer et al., 2023), which maps coordinates to a vector."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

FloatArray = NDArray[np.float64]

# Bounds memory: with 40 degrees, each row has 1,600 harmonics in float64.
BATCH_SIZE = 1024


class SatCLIP:
    """Spherical harmonics, sine layers and a final linear layer, all in float64.

    Args:
        weights: The layers' tensors, named `0.weight`, `0.bias`, `1.weight` and so on.

    Attributes:
        size: The component count of an output vector.
    """

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self.weights = {name: tensor.double().contiguous() for name, tensor in weights.items()}
        self._layers = [
            (self.weights[f"{index}.weight"], self.weights[f"{index}.bias"])
            for index in range(len(weights) // 2)
        ]
        self.degree_count = math.isqrt(self._layers[0][0].shape[1])
        self.size = len(self._layers[-1][1])

    def __call__(self, lon: FloatArray, lat: FloatArray) -> FloatArray:
        """Return vectors (row_count, size) for coordinates in degrees, NaN where one is NaN."""
        vectors = np.empty((len(lon), self.size))
        for start in range(0, len(lon), BATCH_SIZE):
            rows = slice(start, start + BATCH_SIZE)
            hidden = torch.from_numpy(compute_harmonics(lon[rows], lat[rows], self.degree_count))
            for index, layer in enumerate(self._layers[:-1]):
                hidden = ((30 if index == 0 else 1) * functional.linear(hidden, *layer)).sin_()
            vectors[rows] = functional.linear(hidden, *self._layers[-1]).numpy()
        return vectors


def compute_harmonics(lon: FloatArray, lat: FloatArray, degree_count: int) -> FloatArray:
    """Return real orthonormal spherical harmonics, shape (row_count, degree_count ** 2).

    They are ordered by degree l, and then by order from -l to l.

    Departure from SatCLIP's code, whose expanded polynomials lose precision towards the poles:
    this uses the stable recurrence of the normalised Legendre functions.
    """
    phi, theta = np.radians(lon + 180), np.radians(lat + 90)
    cos_theta, sin_theta = np.cos(theta), np.sin(theta)
    angles = np.arange(1, degree_count)[:, None] * phi
    cosines, sines = math.sqrt(2) * np.cos(angles), math.sqrt(2) * np.sin(angles)
    harmonics = np.empty((degree_count**2, len(lon)))
    # The Legendre functions (order_count, row_count) of the previous and the current degree.
    previous, current = np.empty((0, len(lon))), np.full((1, len(lon)), (4 * math.pi) ** -0.5)
    for degree in range(degree_count):
        if degree:
            lower_orders = cos_theta * current
            lower_orders[:-1] -= previous / _compute_recurrence_factors(degree - 1)
            lower_orders *= _compute_recurrence_factors(degree)
            highest_order = math.sqrt(1 + 0.5 / degree) * sin_theta * current[-1]
            previous, current = current, np.vstack([lower_orders, highest_order])
        centre = degree * (degree + 1)
        # SatCLIP's analytic form has this factor of pi, and its weights expect it.
        harmonics[centre] = math.pi * current[0]
        harmonics[centre + 1 : centre + degree + 1] = current[1:] * cosines[:degree]
        harmonics[centre - degree : centre] = (current[1:] * sines[:degree])[::-1]
    return harmonics.T


def _compute_recurrence_factors(degree: int) -> FloatArray:
    return np.sqrt((4 * degree**2 - 1) / (degree**2 - np.arange(degree)[:, None] ** 2))
