"""Skill by region: the user's regions, or spatial clusters of the plots."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans, vq

from masksdm.app.evaluation.predictions import PlotPredictions
from masksdm.app.evaluation.skill import SpeciesSkill, compute_species_skills
from masksdm.model.dataset import SurveyDataset
from masksdm.rasters.countries import load_countries, locate_countries
from masksdm.rasters.geodesy import convert_to_cartesian

MAX_CLUSTER_COUNT, MIN_SITES_PER_CLUSTER, MAX_SAMPLE_SIZE = 6, 20, 1000
# A cluster is named after the countries that hold at least this fraction of its plots.
MIN_COUNTRY_FRACTION = 0.2


@dataclass(frozen=True)
class RegionSkill:
    """The skill in one region.

    Attributes:
        is_site: Which plots are in the region and are not background points, shape (plot_count,).
        skills: Of the species that have enough presences and absences there.
    """

    name: str
    is_site: NDArray[np.bool_]
    skills: list[SpeciesSkill]


def compute_region_skills(
    predictions: PlotPredictions, region_names: NDArray[np.str_] | None
) -> list[RegionSkill]:
    """Return the skill in each of `region_names` (plot_count,), or by default in each cluster."""
    plots, regions = predictions.plots, []
    names = _cluster_plots(plots) if region_names is None else region_names
    for name in np.unique(names).tolist():
        skills = compute_species_skills(predictions.select_rows(names == name))
        assessed = [skill for skill in skills if skill.auc is not None]
        regions.append(RegionSkill(name, (names == name) & ~plots.is_background, assessed))
    return (
        sorted(regions, key=lambda region: -region.is_site.sum())
        if region_names is not None
        else regions
    )


def _cluster_plots(plots: SurveyDataset) -> NDArray[np.str_]:
    """Name each plot's k-means cluster, numbered from the north. Too few sites give no names."""
    if np.isnan(plots.coordinates).any():
        return np.array([], dtype=str)
    rng = np.random.default_rng(0)
    sites = np.unique(plots.coordinates[~plots.is_background], axis=0)
    if (count := min(len(sites) // MIN_SITES_PER_CLUSTER, MAX_CLUSTER_COUNT)) < 2:
        return np.array([], dtype=str)
    lon, lat = rng.permutation(sites)[:MAX_SAMPLE_SIZE].T
    sample = convert_to_cartesian(lon, lat)
    centres = kmeans(sample, count, seed=rng)[0]
    centres = centres[np.argsort(-centres[:, 2])]
    countries, clusters, names = locate_countries(lon, lat), vq(sample, centres)[0], []
    for index in range(len(centres)):
        counts = Counter(countries[clusters == index].tolist())
        country_names = [
            load_countries()[0][country]
            for country, plot_count in counts.most_common(3)
            if country >= 0 and plot_count >= MIN_COUNTRY_FRACTION * counts.total()
        ]
        names.append(f"{index + 1}: {', '.join(country_names)}".removesuffix(": "))
    return np.array(names)[vq(convert_to_cartesian(*plots.coordinates.T), centres)[0]]
