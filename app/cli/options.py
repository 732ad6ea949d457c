"""Parameter types and options that several commands share, and the handling of `--out`."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click
from pydantic import BaseModel

from masksdm.common import check_file_target, write_atomically

Command = TypeVar("Command", bound=Callable[..., Any])

PATH = click.Path(path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


class PositiveNumber(click.FloatRange):
    """A number above 0 and at most `maximum`. Unlike `click.FloatRange`, it rejects NaN."""

    def __init__(self, maximum: float) -> None:
        super().__init__(0, maximum, min_open=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return number if number > 0 else self.fail(f"{value} is not a number.", param, ctx)


def combine_options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Return one decorator that adds `options` to a command, in the order given."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def names_option(flag: str, help_text: str) -> Callable[[Command], Command]:
    """Add a repeatable option whose values are comma-separated names. They are not split here."""
    return click.option(flag, multiple=True, metavar="A,B", help=help_text)


def crs_option() -> Callable[[Command], Command]:
    """Add `--crs`, for the coordinates in tables."""
    return click.option("--crs", help="The CRS of the tables' coordinates.  [default: EPSG:4326]")


def survey_column_options() -> Callable[[Command], Command]:
    """Add `--id-column` and `--presence-column`."""
    return combine_options(
        names_option(
            "--id-column", "The column of plot ids, or one for each table.  [default: by name]"
        ),
        click.option(
            "--presence-column",
            metavar="NAME",
            help="The column of the occurrences in which 0 marks an absence, or 'none'.",
        ),
    )


def setting_option(flag: str, *aliases: str, **attributes: Any) -> Callable[[Command], Command]:
    """Add an option that can also be set by the environment variable MASKSDM_<FLAG>."""
    variable_name = f"MASKSDM_{flag.removeprefix('--').replace('-', '_').upper()}"
    return click.option(flag, *aliases, envvar=variable_name, show_envvar=True, **attributes)


def scheduler_option(workload: str) -> Callable[[Command], Command]:
    """Add `--scheduler`. `workload` names what Dask computes, such as "jobs"."""
    return setting_option(
        "--scheduler", metavar="ADDRESS", help=f"A Dask scheduler whose workers compute {workload}."
    )


def device_option() -> Callable[[Command], Command]:
    """Add `--device`, whose value `get_backend` validates."""
    return setting_option(
        "--device",
        default="auto",
        metavar="auto|cpu|cuda",
        help="The device that runs the model. auto selects cuda if a GPU is available.",
    )


def output_options(output_kind: str) -> Callable[[Command], Command]:
    """Add a required `--out`, and `--overwrite`. `output_kind` is a noun such as "stack"."""
    return combine_options(
        click.option("--out", type=PATH, required=True, help=f"The {output_kind} to write."),
        click.option("--overwrite", is_flag=True, help=f"Replace an existing {output_kind}."),
    )


def optional_output_options(file_kind: str) -> Callable[[Command], Command]:
    """Add an optional `--out`, and `--overwrite`. `file_kind` is such as "A .json file"."""
    return combine_options(
        click.option("--out", type=PATH, help=f"{file_kind} to write.  [default: print the JSON]"),
        click.option("--overwrite", is_flag=True, help="Replace an existing file."),
    )


def check_output_path(
    path: Path | None, suffixes: Collection[str], options: Mapping[str, object], *, overwrite: bool
) -> None:
    """Reject an unusable `--out` before the computation, which may take long.

    Args:
        path: The value of `--out`.
        suffixes: The supported extensions. A path without one is accepted too.
        options: The command's other options. `path` must not be in a directory that they name.
        overwrite: Whether `path` may exist.
    """
    if path is None:
        return
    if path.suffix.lower() not in ("", *suffixes):
        raise click.ClickException(
            f"--out '{path}' has the unsupported extension '{path.suffix}'. "
            f"Expected one of: {', '.join(suffixes)}."
        )
    if any(
        isinstance(value, Path) and value.resolve() == path.resolve().parent
        for values in options.values()
        for value in (values if isinstance(values, tuple) else [values])
    ):
        raise click.ClickException(
            f"--out '{path}' is inside the input directory {path.parent}. Choose another path."
        )
    check_file_target(path, overwrite=overwrite)


def write_result(result: BaseModel | bytes, path: Path | None, *, overwrite: bool) -> None:
    """Write a JSON result or an image atomically to `path` or, if it is None, to stdout."""
    data = result if isinstance(result, bytes) else f"{result.model_dump_json(indent=1)}\n".encode()
    if path is None:
        click.echo(data, nl=False)
        return
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_bytes(data)
    click.echo(f"Wrote {path}.")
