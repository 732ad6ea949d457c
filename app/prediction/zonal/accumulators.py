"""For each product that has a summary: the sums over a tile, and the result that they give."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple, cast

import torch
from torch import Tensor

from masksdm.app.prediction.plan import Plan
from masksdm.app.prediction.zonal.schemas import (
    ChangeAreas,
    RunAreas,
    SpeciesChange,
    SpeciesRange,
    SuitableArea,
)
from masksdm.app.products.change import CHANGE, GAINED, KEPT, LOST, Change
from masksdm.app.products.ranges import Range
from masksdm.model.statistics.novelty import compute_mess

# Areas in square kilometres, as float64. The last dimension is the species.
AreaSums = Mapping[str, Tensor]
# With more of the present range out of bounds in a scenario, the net change is not reported.
MAX_OUT_OF_BOUNDS_FRACTION = 0.2


class Cells(NamedTuple):
    """Some cells of a tile."""

    features: Tensor
    areas: Tensor  # float64 square kilometres inside the zone
    is_far: Tensor  # For each species set, 1 if its plots are all far away, 0 if not, or NaN

    def select_rows(self, row_mask: Tensor) -> "Cells":
        """Return the cells for which `row_mask` is true."""
        return Cells(*(tensor[row_mask] for tensor in self))


class AreaAccumulator(ABC):
    """Turns the cells of a plan's product into areas.

    Attributes:
        biased_names: The species for which `build_result` has left out the net change.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan, self.scorer = plan, plan.scorer
        self.biased_names: list[str] = []

    @abstractmethod
    def sum_valid_cells(self, cells: Cells) -> AreaSums:
        """Return the sums over cells that can be scored."""

    def sum_invalid_cells(self, cells: Cells) -> AreaSums:
        """Return the sums over cells that are nodata on the map."""
        return {}

    @abstractmethod
    def build_result(self, species: str, sums: AreaSums) -> SpeciesRange | SpeciesChange:
        """Return the result for one species, from that species' sums over all tiles."""

    def _compute_flagged_areas(self, cells: Cells, features_by_stack: Sequence[Tensor]) -> Tensor:
        """Return shape (3 + set_count, cell_count): each cell's area, then its area if it is novel,
        if it has gaps, and if it is far from each set's plots. An undetermined flag gives NaN.
        """
        is_novel = torch.full_like(cells.areas, torch.nan)
        if scalars := [variable for variable in self.scorer.variables if variable.size == 1]:
            mess = torch.stack([compute_mess(scalars, f)[0] for f in features_by_stack])
            is_novel = (mess < 0).any(dim=0)
        has_gaps = self.scorer.compute_missing_mask(features_by_stack[0]).any(dim=1)
        flags = [torch.ones_like(has_gaps), is_novel, has_gaps, *cells.is_far.T]
        return torch.stack([cells.areas * flag for flag in flags])

    def _sum_areas(self, flagged_areas: Tensor, in_range: Tensor) -> Tensor:
        """Return shape (4, species_count): the area of each range, then the parts that are novel,
        far from the species' plots, and have gaps.
        """
        sums = flagged_areas @ in_range.double()
        model, indices = self.scorer.model, self.scorer.species_indices
        set_indices = [model.species_sets.index(model.get_species_set(i)) for i in indices]
        return torch.stack([*sums[:2], sums[3:][set_indices, range(len(indices))], sums[2]])


class RangeAccumulator(AreaAccumulator):
    """The area of each species' range."""

    def sum_valid_cells(self, cells: Cells) -> AreaSums:
        thresholds = cast(Range, self.plan.product).thresholds

        def classify_runs(scores: Tensor) -> Tensor:
            mean_scores = scores.mean(dim=0, keepdim=True)
            limits = thresholds.by_rule[thresholds.rule][:, None]
            runs = [mean_scores >= limits[:1], mean_scores >= thresholds.interval[:, None]]
            return torch.cat(runs + [scores >= limits[1:]] * (len(scores) > 1))

        runs = self.scorer.compute_scores(cells.features, classify_runs)
        return {
            "suitable": self._sum_areas(
                self._compute_flagged_areas(cells, [cells.features]), runs[0]
            ),
            "runs": torch.stack([cells.areas @ run.double() for run in runs]),
        }

    def build_result(self, species: str, sums: AreaSums) -> SpeciesRange:
        return SpeciesRange(
            species=species,
            suitable=_build_suitable_area(sums["suitable"]),
            interval_km2=(float(sums["runs"].min()), float(sums["runs"].max())),
        )


class ChangeAccumulator(AreaAccumulator):
    """The areas that each species loses, keeps and gains."""

    @property
    def _change(self) -> Change:
        return cast(Change, self.plan.product)

    def sum_valid_cells(self, cells: Cells) -> AreaSums:
        *scenario_features, baseline_features = self.plan.split_features_by_stack(cells.features)
        scores = self._change.compute_stack_scores(self.scorer, cells.features)
        codes = self._change.classify_mean(scores)
        is_kept = codes == KEPT
        present_areas = self._compute_flagged_areas(cells, [baseline_features])
        future_areas = self._compute_flagged_areas(cells, scenario_features)

        def sum_by_class(codes: Tensor) -> Tensor:
            return torch.stack([cells.areas @ (codes == code).double() for code in CHANGE.legend])

        return {
            "present": self._sum_areas(present_areas, is_kept | (codes == LOST)),
            "with_dispersal": self._sum_areas(future_areas, is_kept | (codes == GAINED)),
            "without_dispersal": self._sum_areas(future_areas, is_kept),
            "classes": sum_by_class(codes),
            "scenarios": torch.stack([*map(sum_by_class, self._change.classify_scenarios(scores))]),
            "runs": torch.stack([*map(sum_by_class, self._change.classify_runs(scores))]),
        }

    def sum_invalid_cells(self, cells: Cells) -> AreaSums:
        baseline_features = self.plan.split_features_by_stack(cells.features)[-1]
        has_value = ~self.scorer.compute_missing_mask(baseline_features).all(dim=1)
        has_value &= ~self.plan.bounds_check.compute_masks(cells.features)[:, -1]
        scores = self.scorer.compute_scores(baseline_features[has_value])
        is_suitable = self._change.thresholds.classify(scores) == 1
        areas, features = cells.areas[has_value], cells.features[has_value]
        _, is_out_of_bounds = self.plan.classify_rows(features)
        return {
            "present_not_assessed": areas @ is_suitable.double(),
            "present_out_of_bounds": (areas * is_out_of_bounds) @ is_suitable.double(),
        }

    def build_result(self, species: str, sums: AreaSums) -> SpeciesChange:
        # The cells that change most leave the bounds first, so the others are no fair sample.
        missing_area = float(sums.get("present_out_of_bounds", 0))
        is_biased = missing_area > MAX_OUT_OF_BOUNDS_FRACTION * (missing_area + sums["present"][0])
        if is_biased:
            self.biased_names.append(species)
        build_areas = partial(_build_change_areas, has_percentages=not is_biased)
        runs = [build_areas(run).model_dump() for run in sums["runs"]]
        values = {key: [run[key] for run in runs if run[key] is not None] for key in runs[0]}
        lowest, highest = (
            ChangeAreas.model_validate({key: extreme(values[key], default=None) for key in values})
            for extreme in (min, max)
        )
        scenario_areas = map(build_areas, sums["scenarios"])
        return SpeciesChange(
            species=species,
            **build_areas(sums["classes"]).model_dump(),
            present=_build_suitable_area(sums["present"]),
            present_not_assessed_km2=float(sums.get("present_not_assessed", 0)),
            future_with_dispersal=_build_suitable_area(sums["with_dispersal"]),
            future_without_dispersal=_build_suitable_area(sums["without_dispersal"]),
            by_scenario=dict(zip(self._change.scenario_names, scenario_areas, strict=True)),
            lowest=lowest,
            highest=highest,
            runs=[
                RunAreas(member=member, scenario=scenario, threshold=rule, **areas)
                for (member, scenario, rule), areas in zip(self._change.runs, runs, strict=True)
            ],
        )


ACCUMULATORS: dict[str, type[AreaAccumulator]] = {
    "range": RangeAccumulator,
    "change": ChangeAccumulator,
}


def _build_suitable_area(flagged_areas: Tensor) -> SuitableArea:
    fractions = flagged_areas[1:] / flagged_areas[0]
    novel, far, gaps = (None if fraction.isnan() else float(fraction) for fraction in fractions)
    return SuitableArea(
        km2=float(flagged_areas[0]), novel=novel, far_from_plots=far, with_gaps=gaps
    )


def _build_change_areas(class_areas: Tensor, *, has_percentages: bool) -> ChangeAreas:
    absent, lost, gained, kept = class_areas.tolist()
    present = lost + kept if has_percentages else 0
    return ChangeAreas(
        lost_km2=lost,
        kept_km2=kept,
        gained_km2=gained,
        absent_km2=absent,
        percent_with_dispersal=100 * (gained - lost) / present if present else None,
        # Negating `lost` would give -0.0 where nothing is lost.
        percent_without_dispersal=100 * (0 - lost) / present if present else None,
    )
