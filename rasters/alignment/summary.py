"""The text summary of an alignment."""

from pathlib import Path

from masksdm.common import format_table
from masksdm.rasters.alignment.align import AlignmentResult


def describe_alignment(result: AlignmentResult, output_directory: Path) -> list[str]:
    """Return the messages that summarise `result`, a stack written to `output_directory`.

    The first message is a table of the layers. For a scenario, a comparison with its base and any
    warnings follow. The last message describes the grid and the land mask.
    """
    means = result.replaced_means
    rows = [("layer", "group", "units", "resampling", "land covered", "source")] + [
        (
            layer.name,
            layer.group,
            layer.units_label,
            layer.resampling,
            f"{result.coverage[layer.name]:.1%}",
            "inherited" if means and layer.name not in means else layer.source,
        )
        for layer in result.layers
    ]
    return [
        format_table(rows),
        *(_describe_scenario(result) if means else []),
        f"Wrote {output_directory}: {result.grid}. {result.land_cell_count:,} are land, where "
        f"{result.land_description}.",
    ]


def _describe_scenario(result: AlignmentResult) -> list[str]:
    means = result.replaced_means
    lines = [
        f"{name} averages {scenario_mean:.5g}, against {base_mean:.5g} in the base."
        for name, (base_mean, scenario_mean) in means.items()
    ]
    if all(base_mean == scenario_mean for base_mean, scenario_mean in means.values()):
        lines.append("Warning: this scenario averages the same as its base. Check the files.")
    elif "bio_1" in means and means["bio_1"][1] < means["bio_1"][0]:
        lines.append(
            "Warning: this scenario is colder than its base. If it is a future, check the files."
        )
    if (min_coverage := min(result.coverage[name] for name in means)) < 1:
        lines.append(
            f"Up to {1 - min_coverage:.1%} of the land lacks a replaced layer, and won't be "
            "assessed."
        )
    return lines
