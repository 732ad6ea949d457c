"""Validation issues, reported together with the recipe tables that would fix them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os.path import abspath, expanduser

import tomli_w

from masksdm.common import MaskSDMError
from masksdm.rasters.sources.recipe import LayerRecipe


@dataclass(frozen=True)
class ValidationIssue:
    """A defect in an input layer.

    Attributes:
        message: The description and the remedy.
        layer: The recipe of the affected file or band.
        fix: The recipe keys that most probably correct it. It is empty if no fix is known.
    """

    message: str
    layer: LayerRecipe
    fix: Mapping[str, object]


class LayerValidationError(MaskSDMError):
    """Input layers are invalid. The message lists every issue, then the fixes as TOML.

    Args:
        issues: The issues to report.
        patterns: The path patterns that a command received instead of a recipe. With them, the
            TOML is a complete recipe.
    """

    def __init__(self, issues: Sequence[ValidationIssue], patterns: Sequence[str] = ()) -> None:
        self.issues, lines = issues, [issue.message for issue in issues]
        if fix_tables := [
            _format_toml_table("fixes", issue.layer.path, band=issue.layer.band, **issue.fix)
            for issue in issues
            if issue.fix
        ]:
            remedy = (
                "save this as recipe.toml, and use --recipe"
                if patterns
                else "add this to the recipe"
            )
            lines += [
                f"\nCheck these fixes against the files' source. If they are right, {remedy}:",
                *(_format_toml_table("layers", pattern) for pattern in patterns),
                *fix_tables,
            ]
        super().__init__("\n".join(lines))


def raise_for_issues(issues: Sequence[ValidationIssue]) -> None:
    """Raise `LayerValidationError` unless `issues` is empty."""
    if issues:
        raise LayerValidationError(issues)


def _format_toml_table(array_name: str, path: str, **keys: object) -> str:
    keys = {"path": abspath(expanduser(path)), **keys}  # noqa: PTH100, PTH111
    body = tomli_w.dumps({key: value for key, value in keys.items() if value is not None})
    # tomli-w would write a short array of tables inline, which cannot be appended to a recipe.
    return f"\n[[{array_name}]]\n{body.rstrip()}"
