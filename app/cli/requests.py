"""Flags that are named after the fields of a request, and their conversion into one.

The flags of product options derive from the product registry, which imports without torch.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from masksdm.app.cli.options import PATH, Command, combine_options, device_option, names_option
from masksdm.app.products.registry import OPTION_FIELDS, PRODUCTS, find_products_with_option

if TYPE_CHECKING:
    from masksdm.app.inference.resources import PathRegistry
    from masksdm.app.prediction.request import SelectionRequest

Request = TypeVar("Request", bound="SelectionRequest")

# "\b" stops click from rewrapping the paragraph.
PRODUCTS_EPILOG = "\b\nProducts:\n" + "\n".join(
    f"  {name:14} {(product.__doc__ or ' ').splitlines()[0]}" for name, product in PRODUCTS.items()
)


def selection_options(species_note: str = "default: all") -> Callable[[Command], Command]:
    """Add the flags of `SelectionRequest`, and `--device`."""
    return combine_options(
        click.option("--model", type=PATH, required=True, help="A directory from masksdm train."),
        device_option(),
        click.option(
            "--species",
            multiple=True,
            metavar="NAME",
            help=f"Repeat it for several species.  [{species_note}]",
        ),
        names_option(
            "--variables", "Variables and groups to use.  [default: all that can be supplied]"
        ),
        names_option("--exclude", "Variables and groups to leave out."),
    )


def product_options(product_help: str) -> Callable[[Command], Command]:
    """Add `--product`, `--precision`, `--extrapolate` and each registered product's options."""
    return combine_options(
        click.option("--product", metavar="NAME", help=product_help),
        click.option(
            "--precision",
            type=click.Choice(["exact", "fast"], case_sensitive=False),
            default="exact",
            help="fast uses 16-bit arithmetic where the hardware gains from it.",
        ),
        click.option(
            "--extrapolate",
            is_flag=True,
            help="Also score locations that are far outside the training conditions.",
        ),
        *(
            _create_field_option(name, field, f" For {', '.join(find_products_with_option(name))}.")
            for name, field in OPTION_FIELDS.items()
        ),
    )


def field_options(fields: Mapping[str, FieldInfo]) -> Callable[[Command], Command]:
    """Add a flag for each of a pydantic model's `model_fields`."""
    return combine_options(*(_create_field_option(name, fields[name]) for name in fields))


def _create_field_option(
    name: str, field: FieldInfo, note: str = ""
) -> Callable[[Command], Command]:
    """The flag defaults to unset and passes numbers as text, for the request to validate."""
    schema = TypeAdapter(field.rebuild_annotation()).json_schema()
    schema = schema.get("anyOf", [schema])[0]
    is_list, item_schema = schema.get("type") == "array", schema.get("items", schema)
    flag, value_type = f"--{name.replace('_', '-')}", item_schema.get("type")
    attributes: dict[str, Any] = {
        "metavar": "N" if value_type in ("integer", "number") else "VALUE"
    }
    if value_type == "boolean" and not is_list:
        flag, attributes = f"{flag}/--no-{flag[2:]}", {"default": None}
    elif "enum" in item_schema:
        attributes = {"type": click.Choice(item_schema["enum"], case_sensitive=False)}
    elif item_schema.get("format") == "stack":
        attributes = {"type": PATH}
    has_default = (
        not field.is_required() and field.default_factory is None and field.default is not None
    )
    return click.option(
        flag,
        multiple=is_list,
        help=f"{field.description}{note}{' Repeat it for several values.' if is_list else ''}"
        + (f"  [default: {field.default}]" if has_default else ""),
        **attributes,
    )


def parse_request(
    request_type: type[Request], *, model: Path, device: str, **options: Any
) -> tuple[Request, "PathRegistry"]:
    """Return the request that a command's flags describe, and a registry that holds its model."""
    from masksdm.app.inference.resources import PathRegistry
    from masksdm.model.checkpoint import Model
    from masksdm.model.inference.backend import get_backend

    # click passes an empty tuple for a repeatable flag that is not given.
    request = request_type.from_options(
        **{name: value for name, value in options.items() if value != ()}
    )
    return request, PathRegistry([Model(model, get_backend(device))])
