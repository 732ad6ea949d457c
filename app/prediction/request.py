"""The requests that REST, the command line, the Python API and jobs all parse into."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING, Annotated, Any, Self

import shapely
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    create_model,
)

from masksdm.app.inputs.polygons import PolygonField
from masksdm.app.products.product import Product, StackName
from masksdm.app.products.registry import OPTION_FIELDS, PRODUCTS, find_products_with_option
from masksdm.common import ALL_VARIABLES, MaskSDMError, format_name_list, split_names
from masksdm.model.inference.backend import Precision
from masksdm.rasters.grid import BBox

MAX_NAME_COUNT = 100_000

_LIST_LIMIT = Field(max_length=MAX_NAME_COUNT, fail_fast=True)
_WRAP_SINGLE_NAME = BeforeValidator(
    lambda value: [value] if isinstance(value, str | os.PathLike) else value
)
Names = Annotated[list[str], _LIST_LIMIT, _WRAP_SINGLE_NAME]
# Each item may hold several names with commas between them. All are split and normalised.
VariableNames = Annotated[Names, AfterValidator(split_names)]

_BBoxInput = Annotated[list[float], Field(max_length=4, fail_fast=True)] | str
_BBOX_INPUT: TypeAdapter[list[float] | str] = TypeAdapter(_BBoxInput)
BBoxField = Annotated[
    BBox,
    PlainValidator(
        lambda value: BBox.parse(_BBOX_INPUT.validate_python(value)),
        json_schema_input_type=_BBoxInput,
    ),
    PlainSerializer(astuple),
]


def describe_validation_errors(errors: Sequence[Mapping[str, Any]]) -> str:
    """Return a sentence for each of the first three errors of a pydantic `ValidationError`."""
    sentences = []
    for error in errors[:3]:
        # pydantic's locations also name the alternatives of a union, such as constrained-float.
        keys = [
            str(key) for key in error["loc"] if key != "query" and "constrained-" not in str(key)
        ]
        field, value = ".".join(keys) or "The request", error.get("input")
        shown_value = f" is {repr(value)[:80]}" if isinstance(value, str | int | float) else ""
        sentences.append(
            f"'{field}' is not an option here."
            if error["type"] == "extra_forbidden"
            else f"{field}{shown_value}: {error['msg'].removeprefix('Value error, ')}."
        )
    return " ".join(sentences)


class StrictModel(BaseModel):
    """A request with an unknown option is rejected, since ignoring it would change the result."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    @classmethod
    def from_options(cls, **options: Any) -> Self:
        """Validate `options`, in which None selects the default, or raise `MaskSDMError`."""
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            message = describe_validation_errors(error.errors())
            if options.keys() - cls.model_fields.keys():
                message += f" The options are: {format_name_list(cls.model_fields)}."
            raise MaskSDMError(message) from None


class SelectionRequest(StrictModel):
    """A model, with the species and variables to use."""

    model: str | None = Field(None, description="A name from /v1/models. By default, the first.")
    species: Names | None = Field(None, description="Names from /v1/species. By default, all.")
    variables: Annotated[
        VariableNames | None,
        AfterValidator(lambda names: None if names == [ALL_VARIABLES] else names),
    ] = Field(None, description="Variables and groups. By default, all that can be supplied.")
    exclude: VariableNames = Field([], description="Variables and groups to leave out.")


def _declare_product_option(name: str) -> Any:
    """Each option defaults to None here, so that one that the product doesn't take is detected."""
    field = OPTION_FIELDS[name]
    default = "" if field.default is None or field.is_required() else f" Default: {field.default}."
    products = ", ".join(find_products_with_option(name))
    annotation: Any = field.rebuild_annotation()
    return annotation | None, Field(
        None, description=f"{field.description} For {products}.{default}"
    )


if TYPE_CHECKING:
    _ProductOptionFields = StrictModel
else:
    _ProductOptionFields = create_model(
        "ProductOptionFields",
        __base__=StrictModel,
        **{name: _declare_product_option(name) for name in OPTION_FIELDS},
    )


class PredictionRequest(SelectionRequest, _ProductOptionFields):
    """What to predict. It also has a field for each option of each registered product."""

    stack: Annotated[list[StackName], _LIST_LIMIT, _WRAP_SINGLE_NAME] | None = Field(
        None,
        description="A name from /v1/stacks. By default, the first. Repeat it to compare several "
        "scenarios with a baseline.",
    )
    product: Annotated[str, AfterValidator(str.lower)] | None = Field(
        None, description="By default, suitability.", json_schema_extra={"enum": [*PRODUCTS]}
    )
    precision: Precision = Field(
        "exact", description="`fast` uses 16-bit arithmetic where the hardware gains from it."
    )
    extrapolate: bool = Field(
        False, description="Also score locations that are far outside the training conditions."
    )

    @property
    def product_options(self) -> dict[str, Any]:
        """The product options that the request sets."""
        return {name: value for name in OPTION_FIELDS if (value := getattr(self, name)) is not None}

    def create_product(self, name: str) -> Product:
        """Return the product called `name`, with this request's options.

        An option that the product would ignore is an error, since the user expects it to apply.
        """
        if name not in PRODUCTS:
            raise MaskSDMError(
                f"There is no product '{name}'. Choose: {format_name_list(PRODUCTS)}."
            )
        for option_name in self.product_options:
            if name not in (products := find_products_with_option(option_name)):
                raise MaskSDMError(
                    f"The product {name} doesn't take '{option_name}'. Leave it out, or ask for "
                    f"{' or '.join(products)}."
                )
        try:
            return PRODUCTS[name](PRODUCTS[name].Options(**self.product_options))
        except ValidationError as error:
            raise MaskSDMError(describe_validation_errors(error.errors())) from None


class AreaRequest(PredictionRequest):
    """A prediction for the cells of an area: a map, a web tile layer or a summary."""

    species: Names | None = Field(
        None,
        description="Names from /v1/species. Required if the product has a band for each, and "
        "the model has several.",
    )
    bbox: BBoxField | None = Field(
        None, description="W,S,E,N in degrees. It may cross 180. By default, the whole stack."
    )
    polygon: PolygonField | None = Field(None, description="The area to keep.")

    def compute_zone(self) -> shapely.Geometry | None:
        """Return the intersection of `bbox` and `polygon`, or None if the request has neither."""
        if (bbox := self.bbox) is None:
            return self.polygon
        # The part of a bbox that lies east of 180 degrees reappears 360 degrees further west.
        boxes = [
            shapely.box(bbox.west - shift, bbox.south, bbox.east - shift, bbox.north)
            for shift in (0, 360)
        ]
        polygon = shapely.box(-180, -90, 180, 90) if self.polygon is None else self.polygon
        return shapely.intersection(shapely.union_all(boxes), polygon)


class PointRequest(PredictionRequest):
    """A prediction for points."""

    top: int | None = Field(
        None, ge=1, description="Only each point's best species, by default ranked by probability."
    )


class TableRequest(PointRequest):
    """A prediction for the rows of a table."""

    covariates: VariableNames = Field([], description="Columns that replace the stack's layers.")
    # In Python, an EPSG number or a CRS object is accepted as its text.
    crs: Annotated[str, BeforeValidator(str)] | None = Field(
        None, description="The CRS of the table's coordinates."
    )
