"""One table in every format, through the command and the server."""

import gzip
import io
import json
import socket
import zipfile

import openpyxl
import pandas as pd
import pyarrow.parquet
import pyogrio
import pyproj
import pytest
import shapely

from helpers import (
    AT_SEA,
    INLAND,
    NO_SOIL,
    SPECIES,
    assert_command_succeeds,
    create_client,
    get_point_scores,
    get_problem_detail,
    read_csv,
)
from masksdm.app.config import Limits
from masksdm.app.inputs.tables import archive, geojson, geopackage, parquet
from masksdm.app.inputs.tables.reader import parse_table
from masksdm.common import MaskSDMError

POINTS = [INLAND, NO_SOIL, AT_SEA]
SITES = pd.DataFrame(POINTS).assign(site=["007", "012", "100"], note=["=1+1", None, "é"])
PROPERTIES = SITES[["site", "note"]]
CSV = SITES.to_csv(index=False).encode()
UTM_TRANSFORMER = pyproj.Transformer.from_crs(4326, 32726, always_xy=True)
UTM_POSITIONS = [UTM_TRANSFORMER.transform(point["lon"], point["lat"]) for point in POINTS]


def parse_upload(data):
    return parse_table(data, "t", ["lon", "lat", "longitude"], Limits())


def create_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as zip_file:
        for name, content in members.items():
            zip_file.writestr(name, content)
    return buffer.getvalue()


def create_xlsx():
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("Sites")
    for row in ["Sites of 2026"], [], list(SITES):
        sheet.append(row)
    for lon, lat, site, note in SITES.itertuples(index=False):
        sheet.append([lon, lat, int(site), None if pd.isna(note) else note])
        sheet.cell(sheet.max_row, 3).number_format = "000"
        sheet.cell(sheet.max_row, 4).data_type = "s"
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def create_geojson():
    records = json.loads(PROPERTIES.to_json(orient="records"))
    features = [
        {"type": "Feature", "geometry": {"type": "Point", "coordinates": xy}, "properties": record}
        for xy, record in zip(UTM_POSITIONS, records, strict=True)
    ]
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32726"}}
    return json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}).encode()


def create_geopackage(create_geometry=shapely.Point):
    wkb = [create_geometry(position).wkb for position in UTM_POSITIONS]
    pyogrio.write_arrow(
        pyarrow.Table.from_pandas(PROPERTIES.assign(geometry=wkb)),
        buffer := io.BytesIO(),
        layer="my sites",
        driver="GPKG",
        geometry_name="geometry",
        geometry_type="Unknown",
        crs="EPSG:32726",
    )
    return buffer.getvalue()


def create_geoparquet(encoding="WKB", crs=None):
    cells = [
        shapely.Point(x, y).wkb if encoding == "WKB" else {"x": x, "y": y} for x, y in UTM_POSITIONS
    ]
    table = pyarrow.Table.from_pandas(PROPERTIES.assign(shape=cells))
    columns = {"shape": {"encoding": encoding, "crs": crs or pyproj.CRS(32726).to_json_dict()}}
    metadata = {"geo": json.dumps({"primary_column": "shape", "columns": columns})}
    pyarrow.parquet.write_table(table.replace_schema_metadata(metadata), buffer := io.BytesIO())
    return buffer.getvalue()


def create_r_table(delimiter):
    rows = SITES.set_axis(["1", "2", "3"]).fillna("NA")
    return rows.to_csv(sep=delimiter, quoting=2, index_label=False).encode()


FILE_FACTORIES = {
    "geoparquet": create_geoparquet,
    "geoarrow": lambda: create_geoparquet("point"),
    "unquoted spaces": lambda: SITES.to_csv(sep=" ", index=False, na_rep="NA").encode(),
    "units in names": lambda: CSV.replace(b"lon,lat", "Longitude (°E),Latitude (°N)".encode()),
    "gzip": lambda: gzip.compress(CSV),
    "zip": lambda: create_zip({"readme.txt": "About", "sites.csv": CSV}),
    "xlsx": create_xlsx,
    "parquet": SITES.to_parquet,
    "geojson": create_geojson,
    "geopackage": create_geopackage,
    "write.table": lambda: create_r_table(" ").replace("é".encode(), rb"a \"b\" c"),
    "write.table with commas": lambda: create_r_table(","),
    "maxent": lambda: CSV.replace(b"lon,lat", b"dd long,dd lat"),
}


@pytest.mark.parametrize("format_name", FILE_FACTORIES)
def test_every_format_gives_the_same_scores_and_keeps_ids_and_text(
    demo, client, tmp_path, format_name
):
    (tmp_path / "sites").write_bytes(data := FILE_FACTORIES[format_name]())
    options = "--model", demo.model, "--stack", demo.stack, "--species", SPECIES
    assert_command_succeeds("points", tmp_path / "sites", *options, "--out", tmp_path / "out.csv")
    headers = {"content-type": "application/octet-stream"}
    response = client.post(f"/v1/points?species={SPECIES}", content=data, headers=headers)
    rows = read_csv((tmp_path / "out.csv").read_text())
    assert read_csv(response.text) == rows
    assert ([row["site"] for row in rows], rows[0]["note"]) == (["007", "012", "100"], "'=1+1")
    assert [float(row[SPECIES]) for row in rows[:2]] == pytest.approx(
        get_point_scores(client, POINTS[:2]), abs=1e-5
    )


@pytest.mark.parametrize("format_name", ["gzip", "zip", "xlsx", "parquet", "geojson", "geopackage"])
def test_a_truncated_file_is_rejected(format_name):
    data = FILE_FACTORIES[format_name]()
    with pytest.raises(MaskSDMError, match="truncated"):
        parse_upload(data[: len(data) * 3 // 4])


@pytest.mark.parametrize(
    ("format_name", "module", "function_name"),
    [
        ("xlsx", archive, "format_cell"),
        ("parquet", parquet, "format_cell"),
        ("geojson", geojson, "create_geometry_sheet"),
        ("geopackage", geopackage, "create_geometry_sheet"),
    ],
)
def test_a_defect_in_a_reader_is_not_reported_as_a_damaged_file(
    monkeypatch, format_name, module, function_name
):
    monkeypatch.setattr(module, function_name, None)
    with pytest.raises(TypeError, match="not callable"):
        parse_upload(FILE_FACTORIES[format_name]())


@pytest.mark.parametrize(
    ("create_file", "message"),
    [
        (
            lambda: create_zip({"a.csv": CSV, "b.csv": CSV}),
            r"several tables .* t \(a.csv\), t \(b.csv\)",
        ),
        (lambda: create_geopackage(lambda xy: shapely.Point(xy).buffer(1)), "centroids"),
        (lambda: create_geoparquet("polygon"), "centroids"),
        (lambda: create_geoparquet(crs={"name": "+nadgrids=./grid.gsb"}), "refers to a file"),
        (lambda: create_geoparquet(crs='LOCAL_CS["site",UNIT["metre",1]]'), "can't be converted"),
        (lambda: b'{"features": [1]}', "not a GeoJSON FeatureCollection"),
        (lambda: b'{"geometry": {"type": "Point", "coordinates": 1}}', "damaged"),
        (lambda: b"\xd0\xcf\x11\xe0", "as xlsx"),
        (lambda: create_zip({"a.shp": b"", "a.dbf": b""}), "shapefile"),
        (lambda: b"lon lat\n1 6.5 46\n", "row.names = FALSE"),
        (lambda: b"X,lat,where\n1,46,6\n", "no pair of columns"),
    ],
)
def test_an_ambiguous_or_unsupported_file_is_rejected(create_file, message):
    with pytest.raises(MaskSDMError, match=message):
        parse_upload(create_file()).find_coordinate_columns()


def test_a_vrt_upload_does_not_open_its_source(tmp_path):
    (tmp_path / "sites.csv").write_bytes(CSV)
    layer = f'<OGRVRTLayer name="sites"><SrcDataSource>{tmp_path}/sites.csv</SrcDataSource>'
    vrt = f"<OGRVRTDataSource>{layer}</OGRVRTLayer></OGRVRTDataSource>".encode()
    for data in vrt, geopackage.SIGNATURE + vrt:
        with pytest.raises(MaskSDMError):
            parse_upload(data)


def test_a_crs_link_in_geojson_is_not_fetched():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        link = {"href": f"http://127.0.0.1:{listener.getsockname()[1]}/crs"}
        document = json.loads(create_geojson()) | {"crs": {"type": "link", "properties": link}}
        assert not parse_upload(json.dumps(document).encode()).is_in_degrees
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("compress", [gzip.compress, lambda data: create_zip({"a.csv": data})])
def test_the_size_limit_applies_to_the_decompressed_upload(demo, compress):
    client = create_client([demo.model], [demo.stack], limits={"max_body_mb": 0.1})
    response = client.post(
        "/v1/points", content=compress(CSV + b" " * 10**6), headers={"content-type": "text/csv"}
    )
    assert "once unpacked" in get_problem_detail(response, 413)


def test_a_geojson_request_is_converted_from_its_declared_crs(client):
    headers = {"content-type": "application/geo+json"}
    response = client.post(
        f"/v1/points?species={SPECIES}", content=create_geojson(), headers=headers
    )
    coordinates = response.json()["features"][0]["geometry"]["coordinates"]
    assert coordinates == pytest.approx([INLAND["lon"], INLAND["lat"]])
