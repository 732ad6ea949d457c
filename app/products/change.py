"""The product `change`."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import product

from pydantic import Field

from masksdm.app.inference import scenarios
from masksdm.app.inference.variable_selection import VariableSelection
from masksdm.app.products.product import Scorer, Stack, StackName, Tensor
from masksdm.app.products.ranges import Range, ThresholdOptions
from masksdm.common import format_name_list
from masksdm.rasters.bands import Bands, Quantity

# A code is 1 if the cell is suitable in the baseline, plus 2 if it is suitable in the scenario.
ABSENT, LOST, GAINED, KEPT = range(4)
CHANGE = Quantity(
    "change",
    "change of range",
    legend={ABSENT: "absent", LOST: "lost", GAINED: "gained", KEPT: "kept"},
    is_named_in_tables=True,
    colours={
        ABSENT: (200, 200, 200),
        LOST: (213, 94, 0),
        GAINED: (0, 158, 115),
        KEPT: (0, 114, 178),
    },
)


class ChangeOptions(ThresholdOptions):
    """The options of `Change`."""

    baseline: StackName | None = Field(None, description="The stack to compare the scenarios with.")


class Change(Range):
    """Where a range is lost, kept and gained between a baseline and scenarios.

    The features hold each scenario's columns, followed by the baseline's. The main class is that
    of the mean score over members and scenarios.

    Attributes:
        runs: Each combination of an ensemble member (from 1), a scenario and a threshold rule.
    """

    Options = ChangeOptions

    def select_stacks(self, stacks: list[Stack], get_stack: Callable[[str], Stack]) -> list[Stack]:
        baseline = None if self.options.baseline is None else get_stack(self.options.baseline)
        self._stacks = scenarios.check_comparable(stacks, baseline)
        self.scenario_names = [stack.name for stack in stacks]
        self.pass_count = len(self._stacks)
        return self._stacks

    def restrict_variables(
        self, selection: VariableSelection, request_variable_names: Collection[str]
    ) -> VariableSelection:
        static_names = scenarios.find_static_location_variables(selection.names, self._stacks)
        if selection.is_default and static_names:
            selection = replace(
                selection, variables=[v for v in selection.variables if v.name not in static_names]
            )
            self.warnings.append(
                f"The scenario and the baseline both leave out {format_name_list(static_names)}, "
                "which tie a species to its present location."
            )
        for scenario in self._stacks[:-1]:
            scenarios.check_change_is_visible(selection, scenario, request_variable_names)
        return selection

    def describe_bands(self, scorer: Scorer) -> Bands:
        quantities = [
            CHANGE,
            Quantity(
                "agreement", "percentage of the runs that give the same class", "percent", (0, 100)
            ),
        ]
        if len(self.scenario_names) > 1:
            quantities += [
                replace(CHANGE, name=name, description=f"change of range in {name}")
                for name in self.scenario_names
            ]
            self.warnings.append(
                "The main result is from the mean score over "
                f"{format_name_list(self.scenario_names)}. Each scenario also has a separate "
                "result."
            )
        return Bands(quantities, scorer.species_names, is_bytes=True)

    def count_intermediate_values(self, scorer: Scorer) -> int:
        return self.pass_count * scorer.model.engine.member_count * len(scorer.species_indices)

    def prepare(self, scorer: Scorer) -> None:
        super().prepare(scorer)
        members, baseline = range(1, scorer.model.engine.member_count + 1), self._stacks[-1]
        self.runs = list(product(members, self.scenario_names, self.thresholds.by_rule))
        self.metadata.update(
            runs=len(self.runs), baseline=baseline.name, baseline_fingerprint=baseline.fingerprint
        )

    def compute(self, scorer: Scorer, features: Tensor) -> Tensor:
        import torch

        scores = self.compute_stack_scores(scorer, features)
        classes = self.classify_mean(scores)
        agreeing_counts = torch.zeros_like(classes)
        for run_classes in self.classify_runs(scores):
            agreeing_counts += run_classes == classes
        agreement = (
            (100 * agreeing_counts / len(self.runs))
            .round_()
            .masked_fill_(classes.isnan(), torch.nan)
        )
        by_scenario = self.classify_scenarios(scores) if len(self.scenario_names) > 1 else []
        return torch.hstack([classes, agreement, *by_scenario])

    def compute_stack_scores(self, scorer: Scorer, features: Tensor) -> Tensor:
        """Return scores (stack_count, member_count, row_count, species_count), baseline last."""
        *scenario_features, baseline = features.tensor_split(self.pass_count, dim=1)
        scores = scorer.compute_scores(baseline, _keep_members).repeat(self.pass_count, 1, 1, 1)
        for index, scenario in enumerate(scenario_features):
            # Scoring equal features in another batch could round them across the threshold.
            differs = ~((scenario == baseline) | (scenario.isnan() & baseline.isnan())).all(dim=1)
            scores[index][:, differs] = scorer.compute_scores(scenario[differs], _keep_members)
        return scores

    def classify_mean(self, scores: Tensor) -> Tensor:
        """Return the codes (row_count, species_count) of the mean of `compute_stack_scores`."""
        means = scores.mean(dim=1)
        # A mean of differences is exactly 0 where nothing changes, unlike a difference of means.
        return self._classify(means[-1], means[-1] + (means[:-1] - means[-1]).mean(dim=0))

    def classify_scenarios(self, scores: Tensor) -> list[Tensor]:
        """Return the codes of each scenario alone."""
        return [self.classify_mean(scores[[index, -1]]) for index in range(len(scores) - 1)]

    def classify_runs(self, scores: Tensor) -> Iterator[Tensor]:
        """Yield the codes of each of `runs`."""
        for member, scenario, rule in self.runs:
            future = scores[self.scenario_names.index(scenario), member - 1]
            yield self._classify(scores[-1, member - 1], future, rule, member)

    def _classify(
        self, present: Tensor, future: Tensor, rule: str | None = None, member: int = 0
    ) -> Tensor:
        classify = self.thresholds.classify
        return classify(present, rule, member) + 2 * classify(future, rule, member)


def _keep_members(scores: Tensor) -> Tensor:
    return scores
