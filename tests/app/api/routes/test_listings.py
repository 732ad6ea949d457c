import logging

import pytest
from pydantic import Field

from masksdm.app.products.product import ProductOptions, StackName
from masksdm.app.products.registry import PRODUCTS
from masksdm.model.inference.engine import Engine


def get_products(client):
    return {product["name"]: product for product in client.get("/v1/products").json()["products"]}


def test_listings_describe_the_loaded_model_and_stack(client):
    [model], [stack] = (client.get(f"/v1/{kind}").json()[kind] for kind in ("models", "stacks"))
    assert (model["name"], model["n_species"], model["members"]) == ("invented-species", 6, 1)
    assert model["groups"]["soilgrids"] == ["phh2o", "soc"]
    assert "INVENTED" in model["description"]
    assert stack["bbox"] == pytest.approx([-30, -38, -22, -32])
    first = client.get("/v1/variables").json()["variables"][0]
    assert (first["name"], first["units"], first["available"]) == ("bio_1", "degrees C", True)


def test_encoder_is_logged_at_startup_and_reported_by_health(
    create_demo_client, caplog, monkeypatch
):
    caplog.set_level(logging.INFO, "masksdm")
    monkeypatch.setattr(Engine, "select_encoder", lambda engine: "The encoder is a stub.")
    client = create_demo_client()
    assert "Model 'invented-species': The encoder is a stub." in caplog.text
    health = client.get("/health").json()
    assert (health["status"], health["encoder"]) == ("ok", "The encoder is a stub.")


def test_species_search_is_paged(client):
    page = client.get("/v1/species?q=IS_&limit=2&offset=1").json()
    names = [species["name"] for species in page["species"]]
    assert (page["total"], names) == (6, ["Virtualis exigens", "Virtualis frigida"])
    assert client.get("/v1/species?q=urb").json()["total"] == 1


def test_products_are_listed_with_their_options(client):
    products = get_products(client)
    assert next(iter(products)) == "suitability"
    assert products["suitability"]["options"] == {}
    threshold = products["range"]["options"]["threshold"]
    assert threshold["default"] == "max_tss"
    assert "p10" in threshold["examples"]
    assert products["shapley"]["options"]["by"]["enum"] == ["group", "variable"]
    assert products["change"]["options"]["baseline"]["format"] == "stack"


def test_registered_product_is_listed_with_its_nullable_option_flattened(client, monkeypatch):
    class Difference(PRODUCTS["suitability"]):
        """The first line.

        The second paragraph.
        """

        class Options(ProductOptions):
            reference: StackName | None = Field(None, description="A second stack.")

    monkeypatch.setitem(PRODUCTS, "difference", Difference)
    product = get_products(client)["difference"]
    assert product["description"] == "The first line."
    assert product["options"]["reference"] == {
        "type": "string",
        "format": "stack",
        "default": None,
        "description": "A second stack.",
        "title": "Reference",
    }
