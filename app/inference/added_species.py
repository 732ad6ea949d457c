"""Variables that an added species' head was not fitted with, and the warning about them."""

from collections.abc import Collection, Iterator, Mapping

from masksdm.app.inference.scorer import Scorer
from masksdm.common import format_name_list

# The key of an addition's `training` that holds the names of those variables, by species name.
UNFITTED_VARIABLES_KEY = "unfitted_variables"


def describe_unfitted_variables(names_by_species: Mapping[str, Collection[str]]) -> Iterator[str]:
    """Yield a warning for each distinct, non-empty collection of variable names."""
    species_by_names: dict[tuple[str, ...], list[str]] = {}
    for species, names in names_by_species.items():
        if names:
            species_by_names.setdefault(tuple(names), []).append(species)
    for names, species_names in species_by_names.items():
        yield (
            f"The plots of {format_name_list(species_names, limit=5)} had too few values of "
            f"{format_name_list(names, limit=10)}. With those variables, scores and thresholds "
            "are not validated: exclude them, or add the species from data that has them."
        )


def iterate_unfitted_variable_warnings(scorer: Scorer) -> Iterator[str]:
    """Yield the warnings that apply to the selected species and variables."""
    return describe_unfitted_variables(
        {
            species: [name for name in names if name in scorer.variable_names]
            for addition in scorer.model.card.additions
            for species, names in addition.training.get(UNFITTED_VARIABLES_KEY, {}).items()
            if species in scorer.species_names
        }
    )
