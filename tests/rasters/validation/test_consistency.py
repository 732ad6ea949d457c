import pytest

from helpers import create_stack, write_raster
from masksdm.common import MaskSDMError


def test_wettest_month_above_the_annual_total_is_rejected(output_directory):
    layers = write_raster("bio_12.tif", [[90.0]]), write_raster("bio_13.tif", [[800.0]])
    with pytest.raises(MaskSDMError, match=r"wettest month\) is above bio_12 .* mislabelled"):
        create_stack(output_directory, *layers)
