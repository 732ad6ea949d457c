"""The package version, and the server's limits. Each limit is an option of `masksdm serve`."""

from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from masksdm.common import TooLargeError

VERSION = version("masksdm")
SPLIT_REQUEST_REMEDY = "Split the request, or use the `masksdm` command."


def _declare_limit(default: float, unit: str) -> Any:
    return field(default=default, metadata={"unit": unit})


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The largest requests and job queue that a server accepts."""

    max_body_mb: float = _declare_limit(32, "MiB in a request's body")
    max_nesting: int = _declare_limit(32, "levels of nesting in JSON")
    max_points: int = _declare_limit(1_000_000, "points")
    max_vertices: int = _declare_limit(500_000, "vertices in a polygon")
    max_scores: int = _declare_limit(20_000_000, "scores (points x bands)")
    max_species: int = _declare_limit(1000, "species for skill, importance or curves")
    max_bands: int = _declare_limit(500, "bands in a synchronous map")
    max_values: int = _declare_limit(300_000_000, "values (cells x bands) in a synchronous map")
    max_work: int = _declare_limit(
        50_000_000, "units of work (rows x tokens x passes) in a synchronous request"
    )
    max_requests: int = _declare_limit(256, "concurrent requests")
    max_jobs: int = _declare_limit(100, "unfinished jobs")
    max_queued_work: int = _declare_limit(10**11, "units of work in unfinished jobs")
    max_results_gb: float = _declare_limit(100, "GB of disk for jobs")
    keep_days: float = _declare_limit(7, "days for which a finished job is retained")

    def check(self, limit_name: str, amount: float, remedy: str) -> None:
        """Raise `TooLargeError`, ending in `remedy`, if `amount` exceeds the named limit."""
        if amount > (limit := getattr(self, limit_name)):
            unit = self.__dataclass_fields__[limit_name].metadata["unit"]
            raise TooLargeError(
                f"The request takes {round(amount, 3):,} {unit}, and the limit is {limit:,.12g} "
                f"(--{limit_name.replace('_', '-')}). {remedy}"
            )


def ignore_limits(*arguments: object) -> None:
    """Accept any request. This is the limit check of commands and of the Python API."""
