import pytest

from masksdm.rasters.catalogue import recognise_variable


@pytest.mark.parametrize(
    ("label", "name", "group", "depth"),
    [
        ("wc2.1_10m_bio_1", "bio_1", "worldclim", None),
        ("wc2.1_2.5m_bio_10", "bio_10", "worldclim", None),
        ("BIO07", "bio_7", "worldclim", None),
        ("wc2.1_30s_elev", "elevation", "topography", None),
        ("PHIHOX_M_sl3_1km_ll", "phihox", "soilgrids", "15 cm"),
        ("BDTICM_M_250m", "bdticm", "soilgrids", None),
        ("phh2o_5-15cm_mean_5000", "phh2o", "soilgrids", "5-15 cm"),
        ("Built2009_WGS84", "built2009", "human_footprint", None),
        ("NavWater2009", "navwater2009", "human_footprint", None),
        ("wildareas-v3-2009-human-footprint_geo", "hfp2009", "human_footprint", None),
    ],
)
def test_published_names_are_recognised(label, name, group, depth):
    entry = recognise_variable(label)
    assert (entry.name, entry.group, entry.depth) == (name, group, depth)


@pytest.mark.parametrize(
    "label",
    ["bio_20", "biomass", "sandstone", "roads_distance", "phh2o_0-5cm_uncertainty", "Built1993"],
)
def test_similar_names_are_not_recognised(label):
    assert recognise_variable(label) is None


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("wc2.0_bio_10m_01", "bio_1"),
        ("CHELSA_bio10_12", "bio_12"),
        ("CHELSA_bio10_1981-2010_V.2.1", "bio_10"),
        ("Roads_WGS84_cropped", "roads"),
        ("elevation_ft", None),
        ("slope_rad", None),
        ("roads_km", None),
        ("soc_stock", None),
        ("bio_1_trend", None),
        ("bio_12_log10", None),
        ("bio12_cm", None),
        ("bio12_mm", "bio_12"),
        ("bio1_standardized", None),
    ],
)
def test_suffix_that_changes_the_quantity_prevents_recognition(label, name):
    assert getattr(recognise_variable(label), "name", None) == name
