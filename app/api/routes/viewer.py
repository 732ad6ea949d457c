"""The viewer at /, with Leaflet from its Python package."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import jinja2
from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from xstatic.pkg import leaflet

from masksdm.app import viewer
from masksdm.common import MaskSDMError

VIEWER_DIRECTORY = Path(viewer.__file__).resolve().parent


@dataclass(frozen=True)
class BaseMap:
    """Tiles from another host, which the viewer draws instead of the stack's land mask.

    Attributes:
        url: A template with {z}, {x} and {y}, and optionally {s} for a subdomain.
        credit: The attribution that the tiles' provider requires.
    """

    url: str
    credit: str = ""

    def __post_init__(self) -> None:
        has_placeholders = all(placeholder in self.url for placeholder in ("{z}", "{x}", "{y}"))
        if urlsplit(self.url).scheme not in ("http", "https") or not has_placeholders:
            raise MaskSDMError(
                f"--basemap '{self.url}' is not a tile URL template. It must start with https:// "
                "or http://, and contain {z}, {x} and {y}."
            )

    @property
    def origin(self) -> str:
        """The tiles' origin, as a source in a Content Security Policy."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.replace('{s}', '*')}"


def install_viewer(app: FastAPI, basemap: BaseMap | None) -> None:
    """Add the viewer's page and static files to `app`."""
    template = (VIEWER_DIRECTORY / "index.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(basemap=basemap)
    # With this policy, the browser blocks other hosts and any script injected through a name.
    policy = (
        "default-src 'self'; frame-ancestors 'none'; "
        f"img-src 'self' data: blob: {basemap.origin if basemap else ''}"
    ).strip()

    @app.get("/", include_in_schema=False)
    async def get_page() -> HTMLResponse:
        return HTMLResponse(page, headers={"Content-Security-Policy": policy})

    app.mount("/viewer", StaticFiles(directory=VIEWER_DIRECTORY))
    app.mount("/leaflet", StaticFiles(directory=leaflet.BASE_DIR))
