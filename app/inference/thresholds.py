"""The suitability at which a species' range ends: a fitted rule, or a number."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from masksdm.app.inference.calibration import load_or_fit_calibration
from masksdm.app.inference.scorer import Scorer
from masksdm.common import MaskSDMError, format_name_list
from masksdm.model.statistics.calibration import MIN_PRESENCES, POOR_AUC

TOO_FEW_PLOTS = f"under {MIN_PRESENCES} presences or absences"
NO_SKILL = "the held-out AUC with these variables is 0.5 or less, which is no better than chance"


@dataclass(frozen=True)
class Thresholds:
    """The thresholds of the selected species.

    Attributes:
        rule: The requested rule, or the requested number as text.
        by_rule: The thresholds of `rule` and, unless it is a number, of the other applicable rules.
            Each has shape (1 + member_count, species_count): the ensemble mean's, then each
            member's. They are NaN for the species in `reasons`.
        by_species: The ensemble mean's thresholds for `rule`, with None for NaN.
        interval: The 95% interval of those thresholds, shape (2, species_count).
        reasons: For each species without a threshold, a clause that says why.
        poor_aucs: The AUC of each species that has a fitted threshold but little skill.
    """

    rule: str
    by_rule: dict[str, Tensor]
    by_species: dict[str, float | None]
    interval: Tensor
    reasons: dict[str, str]
    poor_aucs: dict[str, float]

    def classify(self, scores: Tensor, rule: str | None = None, member: int = 0) -> Tensor:
        """Return 1 where `scores` reach the threshold, 0 elsewhere, and NaN if there is none.

        Args:
            scores: Shape (row_count, species_count).
            rule: By default, the requested one.
            member: 0 for the ensemble mean, or a member's number from 1.
        """
        thresholds = self.by_rule[rule or self.rule][member]
        return (scores >= thresholds).float().masked_fill_(thresholds.isnan(), torch.nan)

    def check_fitted(self, *, is_required: bool) -> list[str]:
        """Return warnings if any species has no threshold or, if `is_required`, raise an error."""
        causes = [
            "No threshold can be fitted for "
            f"{format_name_list([n for n, r in self.reasons.items() if r == reason], limit=5)}: "
            f"{reason}."
            for reason in dict.fromkeys(self.reasons.values())
        ]
        if causes and is_required:
            raise MaskSDMError(
                f"{' '.join(causes)} Give a number as the threshold, or leave them out."
            )
        warnings = [f"{cause} Their results are empty." for cause in causes]
        if self.poor_aucs:
            labels = (f"{name} ({auc:.2f})" for name, auc in self.poor_aucs.items())
            warnings.append(
                f"With these variables, the held-out AUC is under {POOR_AUC} for "
                f"{format_name_list(labels, limit=5)}, where 0.5 is chance. Such a range is "
                "unreliable."
            )
        return warnings


def resolve_thresholds(scorer: Scorer, threshold: str | float) -> Thresholds:
    """Return the thresholds for a validated rule name or number, fitting them if necessary."""
    rule, names, reasons = str(threshold), scorer.species_names, dict[str, str]()
    poor_aucs = {}
    if isinstance(threshold, float):
        shape = 1 + scorer.model.engine.member_count, len(names)
        by_rule = {rule: torch.full(shape, threshold, device=scorer.backend.device)}
        interval = by_rule[rule][:2]
    else:
        # F1 counts false positives, whose number is arbitrary without surveyed absences.
        inapplicable_rule = "max_f1" if scorer.is_presence_only else None
        if threshold == inapplicable_rule:
            raise MaskSDMError(
                f"The threshold '{threshold}' needs surveyed absences, and the model "
                f"'{scorer.model.name}' is presence-only for these species. Give another rule, or "
                "a number."
            )
        fit = load_or_fit_calibration(scorer)
        aucs = dict(zip(names, fit.aucs.tolist(), strict=True))
        # Stored jobs must finish, and those of a format 1 model may include species without skill.
        min_auc = -1 if scorer.model.format_version == 1 else 0.5
        poor_aucs = {name: auc for name, auc in aucs.items() if min_auc < auc < POOR_AUC}
        by_rule = {
            name: values.where(fit.aucs > min_auc, torch.nan)
            for name, values in fit.thresholds.items()
            if name != inapplicable_rule
        }
        interval = fit.threshold_intervals[rule]
        reasons = {
            name: f"the held-out plots have {TOO_FEW_PLOTS}" if math.isnan(auc) else NO_SKILL
            for name, auc in aucs.items()
            if not auc > min_auc
        }
    means = (None if math.isnan(value) else value for value in by_rule[rule][0].tolist())
    return Thresholds(
        rule, by_rule, dict(zip(names, means, strict=True)), interval, reasons, poor_aucs
    )
