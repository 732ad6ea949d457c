"""The MaskSDM-* response headers, for formats such as CSV that can't hold metadata."""

from urllib.parse import quote, unquote

from masksdm.app.prediction.metadata import build_provenance_tags
from masksdm.app.prediction.plan import Plan

MAX_WARNINGS_LENGTH = 1000


def build_result_headers(plan: Plan) -> dict[str, str]:
    """Return percent-encoded headers with the variables, groups, warnings and legend of `plan`."""
    tags = build_provenance_tags(plan)
    return {
        f"MaskSDM-{key.title()}": _encode_value(key, tags[key])
        for key in ("variables", "groups", "warnings", "legend")
        if key in tags
    }


def prepend_warning(headers: dict[str, str], warning: str) -> dict[str, str]:
    """Return the result of `build_result_headers` with `warning` before its other warnings."""
    warnings = f"{warning} {unquote(headers.get('MaskSDM-Warnings', ''))}"
    return headers | {"MaskSDM-Warnings": _encode_value("warnings", warnings)}


def _encode_value(key: str, text: str) -> str:
    max_length = MAX_WARNINGS_LENGTH if key == "warnings" else None
    return quote(text[:max_length].strip(), safe=", /:'\"{}")
