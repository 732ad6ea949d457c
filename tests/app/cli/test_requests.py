"""The flags that derive from the fields of a product's options."""

from pathlib import Path
from typing import Literal

import click
import pytest
from pydantic import Field

from masksdm.app.cli.requests import field_options
from masksdm.app.products.product import ProductOptions, StackName


class ExampleOptions(ProductOptions):
    label: str = Field(description="Some text.")
    dispersal_km: float | None = Field(None, gt=0, description="A number.")
    extrapolate: bool = Field(True, description="A flag.")
    method: Literal["mean", "median"] = Field("mean", description="A choice.")
    quantiles: list[float] = Field([0.5], description="A list.")
    sides: list[Literal["left", "right"]] | None = Field(None, description="A list of choices.")
    reference: StackName | None = Field(None, description="A stack.")


@click.command()
@field_options(ExampleOptions.model_fields)
def example_command(**options):
    return {name: value for name, value in options.items() if value not in (None, ())}


def parse_flags(*arguments):
    return example_command.main(list(arguments), standalone_mode=False)


def test_omitted_flags_are_unset():
    assert parse_flags() == {}


def test_flags_of_each_type_give_valid_options():
    options = parse_flags(
        *("--label=12", "--dispersal-km=2.5", "--no-extrapolate", "--method=MEDIAN"),
        *("--quantiles=0.1", "--quantiles=0.9", "--sides=right", "--reference=stacks/europe"),
    )
    assert options["reference"] == Path("stacks/europe")
    assert ExampleOptions(**options).model_dump() == {
        "label": "12",
        "dispersal_km": 2.5,
        "extrapolate": False,
        "method": "median",
        "quantiles": [0.1, 0.9],
        "sides": ["right"],
        "reference": "stacks/europe",
    }
    assert parse_flags("--extrapolate") == {"extrapolate": True}


def test_unknown_choice_is_rejected():
    with pytest.raises(click.BadParameter, match="'mode' is not one of 'mean', 'median'"):
        parse_flags("--method=mode")


def test_help_has_each_fields_description_and_default():
    help_text = " ".join(example_command.get_help(click.Context(example_command)).split())
    assert "--method [mean|median] A choice. [default: mean]" in help_text
    assert "--dispersal-km N A number. --extrapolate" in help_text
    assert "--label VALUE Some text. --dispersal-km" in help_text
