import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import sph_harm_y

from masksdm.model.nn.satclip import compute_harmonics
from masksdm.model.published import read_satclip


def test_the_encoder_reproduces_the_vectors_of_satclips_code(satclip_file):
    expected = pd.read_csv(satclip_file.with_name("expected_embeddings.csv")).to_numpy()
    vectors = read_satclip(satclip_file)(*expected[:, :2].T)
    np.testing.assert_allclose(vectors, expected[:, 2:], rtol=0, atol=1e-6)


@settings(max_examples=20)
@given(st.floats(-180, 180), st.floats(-90, 90))
def test_harmonics_of_degree_40_match_scipys_up_to_the_poles(lon, lat):
    degree, order = np.transpose([(d, m) for d in range(40) for m in range(-d, d + 1)])
    signed = sph_harm_y(degree, abs(order), np.radians(lat + 90), np.radians(lon + 180))
    unsigned = signed * (-1.0) ** order
    expected = np.where(order, 2**0.5, np.pi) * np.where(order < 0, unsigned.imag, unsigned.real)
    actual = compute_harmonics(np.array([lon]), np.array([lat]), 40)[0]
    np.testing.assert_allclose(actual, expected, atol=1e-9)
