"""The registry of products, from which flags, request fields and viewer controls derive.

The command line imports it for `--help`, so no product module imports torch at the top level.
"""

from collections.abc import Iterable
from pkgutil import resolve_name

from pydantic.fields import FieldInfo

from masksdm.app.products.product import Product

PRODUCTS: dict[str, type[Product]] = {
    name: resolve_name(f"{__package__}.{class_path}")
    for name, class_path in {
        "suitability": "suitability:Suitability",
        "range": "ranges:Range",
        "probability": "probability:Probability",
        "richness": "probability:Richness",
        "novelty": "novelty:Novelty",
        "applicability": "applicability:Applicability",
        "coverage": "coverage:Coverage",
        "values": "values:Values",
        "shapley": "shapley:Shapley",
        "spread": "spread:Spread",
        "change": "change:Change",
    }.items()
}
DEFAULT_PRODUCT = "suitability"


def collect_option_fields(products: Iterable[type[Product]]) -> dict[str, FieldInfo]:
    """Return the options of all `products` by name. Options of one name share one flag.

    Raises:
        TypeError: If two products declare an option of the same name differently.
    """
    fields: dict[str, FieldInfo] = {}
    for product in products:
        for name, field in product.Options.model_fields.items():
            if fields.setdefault(name, field).asdict() != field.asdict():
                raise TypeError(
                    f"{product.__name__} redeclares the option '{name}' of another product. "
                    "Rename it, or inherit that product's Options."
                )
    return fields


OPTION_FIELDS = collect_option_fields(PRODUCTS.values())


def find_products_with_option(option_name: str) -> list[str]:
    """Return the names of the products that take the option `option_name`."""
    return [name for name, cls in PRODUCTS.items() if option_name in cls.Options.model_fields]
