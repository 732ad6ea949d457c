"""The command `inspect`."""

import click

from masksdm.app.cli.options import crs_option


@click.command("inspect")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--model", multiple=True, metavar="PATH", help="A model to compare with a stack.")
@click.option(
    "--stack", multiple=True, metavar="PATH", help="A stack to compare with a model or table."
)
@crs_option()
def inspect_paths(
    paths: tuple[str, ...], model: tuple[str, ...], stack: tuple[str, ...], crs: str | None
) -> None:
    """Describe stacks, models, rasters, recipes and tables, as they will be read.

    With a model and a stack, it reports whether they are compatible. With a table and a stack, it
    reports how many rows are on land. It fails if any input would be rejected.
    """
    from masksdm.app.cli.descriptions import describe_paths

    for section in describe_paths(paths, model, stack, crs):
        # Each line is printed at once, because a section may raise after its first lines.
        for line in section:
            click.echo(line.rstrip())
        click.echo()
