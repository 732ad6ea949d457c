"""The command `download`."""

import shlex
from pathlib import Path

import click

from masksdm.app.cli.options import PATH, names_option, setting_option
from masksdm.app.inputs.downloads.sources import MANUAL_SOURCES, SOURCES


@click.command("download")
@click.argument(
    "source_name",
    type=click.Choice([*SOURCES, *MANUAL_SOURCES], case_sensitive=False),
    metavar="SOURCE",
)
@click.option(
    "--out", type=PATH, help="The output directory.  [default: downloads; for cmip6, future]"
)
@click.option(
    "--resolution", help="10m, 5m, 2.5m or 30s; for soil, in km.  [default: the coarsest]"
)
@names_option("--variables", "Download only these files, such as bio or phh2o,soc.")
@click.option("--depth", help="For soil: such as 15-30 or, for 2017, sl3.  [default: the top]")
@click.option("--gcm", help="For cmip6: the climate model, such as ACCESS-CM2.")
@click.option("--ssp", help="For cmip6: 126, 245, 370 or 585.  [default: 245]")
@click.option("--period", help="For cmip6: 2021-2040 to 2081-2100.  [default: 2041-2060]")
@setting_option(
    "--base-url", metavar="URL", help="A mirror to use instead of the publisher's host."
)
def download_source(
    source_name: str,
    out: Path | None,
    variables: tuple[str, ...],
    base_url: str | None,
    **options: str | None,
) -> None:
    """Download public rasters: worldclim, soilgrids, soilgrids2017, footprint or cmip6.

    For footprint-components, splotopen, gbif and masksdm-weights, it prints instructions.
    """
    if source_name in MANUAL_SOURCES:
        click.echo(f"{source_name} has no direct download URL. {MANUAL_SOURCES[source_name]}")
        return

    from masksdm.app.inputs.downloads.fetch import download_file

    source = SOURCES[source_name]
    output_directory = out or Path("future" if source.is_scenario else "downloads")
    remote_paths = source.get_file_paths(
        options, [name.strip() for names in variables for name in names.split(",")]
    )
    click.echo(f"Licence: {source.terms}")
    files = [output_directory / Path(path).name for path in remote_paths]
    for remote_path, file in zip(remote_paths, files, strict=True):
        if file.exists():
            click.echo(f"{file} already exists.")
        else:
            click.echo(f"Downloading {file}")
            download_file(f"{(base_url or source.host).rstrip('/')}/{remote_path}", file)
    if source.is_scenario:
        arguments = [*files, "--base", "stack", "--out", "stack-future"]
    else:
        # The first layer sets the land mask, and the footprint has values at sea.
        climate_files = sorted(output_directory.glob("wc2.1_*_bio.zip"))[:1]
        arguments = [
            *([] if source_name == "worldclim" else climate_files),
            *files,
            "--out",
            "stack",
        ]
        click.echo("Add --bbox W,S,E,N to keep a part, and any other layers after WorldClim's.")
    click.echo(f"Next:\n  {shlex.join(['masksdm', 'align', *map(str, arguments)])}")
