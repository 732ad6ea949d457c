"""The commands `masksdm serve` and `masksdm demo`."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from itertools import product
from pathlib import Path
from typing import Any

import click

from masksdm.app.cli.options import (
    PATH,
    PositiveNumber,
    combine_options,
    device_option,
    scheduler_option,
    setting_option,
)
from masksdm.app.config import Limits

_server_options = combine_options(
    setting_option("--host", default="127.0.0.1", help="The address to listen on."),
    setting_option(
        "--port", type=click.IntRange(0, 65535), default=8000, help="0 selects a free port."
    ),
    setting_option("--api-key", metavar="KEY", help="Requests must send it as X-API-Key."),
    setting_option("--no-auth", is_flag=True, help="Listen beyond loopback without an API key."),
    setting_option(
        "--allow-host",
        multiple=True,
        metavar="NAME",
        help="A domain name of the server, which is needed only without an API key.",
    ),
    setting_option(
        "--cors-origin",
        multiple=True,
        metavar="URL",
        help="The origin of a site whose pages may send requests.",
    ),
    setting_option(
        "--cache-mb",
        type=click.IntRange(0),
        default=1024,
        metavar="MIB",
        help="The size of the cache that speeds up maps of further species. A cell takes about "
        "1 KiB.",
    ),
    setting_option(
        "--basemap",
        metavar="URL",
        help="Tiles for the viewer to draw under its maps, with {z}/{x}/{y}.",
    ),
    setting_option(
        "--basemap-credit",
        default="",
        metavar="TEXT",
        help="The attribution that the provider of those tiles requires.",
    ),
    device_option(),
    scheduler_option("jobs"),
    *(
        setting_option(
            f"--{limit.name.replace('_', '-')}",
            type=PositiveNumber(10**6) if limit.type is float else click.IntRange(1),
            default=limit.default,
            metavar="N",
            help=f"The maximum number of {limit.metadata['unit']}.",
        )
        for limit in fields(Limits)
    ),
)


@click.command()
@setting_option(
    "--model", "model_paths", type=PATH, multiple=True, required=True, help="Repeat for several."
)
@setting_option("--stack", "stack_paths", type=PATH, multiple=True, help="Repeat for several.")
@setting_option(
    "--state",
    type=PATH,
    help="The directory for jobs.  [default: in the user's state directory, by port]",
)
@_server_options
def serve(model_paths: tuple[Path, ...], stack_paths: tuple[Path, ...], **options: Any) -> None:
    """Serve a viewer, point scores, maps and jobs over HTTP.

    Requests refer to a model or stack by its directory's name. The first of each is the default.
    """
    _start_server(
        lambda url: (
            model_paths,
            stack_paths,
            f"Serving at {url}, with its API reference at /docs",
        ),
        options,
    )


@click.command()
@setting_option(
    "--state", type=PATH, help="The directory for the demo.  [default: the user's cache directory]"
)
@_server_options
def demo(**options: Any) -> None:
    """Serve an invented island, with no data and no network.

    The first start generates the island, then aligns and trains. Later starts reuse the result.
    """
    from platformdirs import user_cache_path

    from masksdm.app.demo.build import ensure_demo, format_welcome_message

    def prepare_demo(url: str) -> tuple[list[Path], list[Path], str]:
        paths = ensure_demo((options["state"] or user_cache_path("masksdm")) / "demo")
        return [paths.model], [paths.stack], format_welcome_message(paths, url)

    _start_server(prepare_demo, options)


def _start_server(
    prepare_resources: Callable[[str], tuple[Sequence[Path], Sequence[Path], str]],
    options: dict[str, Any],
) -> None:
    """Validate `options` and bind the port, and only then do the slow loading.

    Args:
        prepare_resources: Receives the server's URL, and returns the model paths, the stack paths
            and the start-up message.
        options: The values of `_server_options` and of `--state`.
    """
    from platformdirs import user_state_path

    from masksdm.app.api.middleware.access import Access
    from masksdm.app.api.routes.viewer import BaseMap
    from masksdm.app.api.server import ServerSettings, bind_socket, get_server_url, run_server
    from masksdm.app.inference.cache import Cache
    from masksdm.app.inference.compatibility import check_compatibility
    from masksdm.app.inference.resources import ResourceRegistry
    from masksdm.model.checkpoint import Model
    from masksdm.model.inference.backend import get_backend
    from masksdm.rasters.stack import Stack

    port, basemap_url, backend = options["port"], options["basemap"], get_backend(options["device"])
    # A job's URL includes the port, so a restart on the same port must find the same jobs.
    default_state_directory = user_state_path("masksdm") / f"port-{port}" if port else None
    settings = ServerSettings(
        access=Access(options["api_key"], options["cors_origin"], options["allow_host"]),
        basemap=BaseMap(basemap_url, options["basemap_credit"]) if basemap_url else None,
        scheduler=options["scheduler"],
        limits=Limits(**{limit.name: options[limit.name] for limit in fields(Limits)}),
        state_directory=options["state"] or default_state_directory,
    )
    allow_remote_clients = bool(options["api_key"] or options["no_auth"])
    with bind_socket(options["host"], port, allow_remote_clients=allow_remote_clients) as listener:
        model_paths, stack_paths, startup_message = prepare_resources(get_server_url(listener))
        registry = ResourceRegistry(
            [Model(path, backend) for path in model_paths],
            map(Stack, stack_paths),
            Cache(options["cache_mb"] * 2**20) if options["cache_mb"] else None,
        )
        for model, stack in product(registry.models.values(), registry.stacks.values()):
            for reason in check_compatibility(model, stack).rejection_reasons.values():
                click.echo(f"Warning: {reason}", err=True)
        run_server(registry, settings, listener, startup_message)
