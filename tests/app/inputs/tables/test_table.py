"""The parsing of delimited text and of its numbers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from masksdm.app.inputs.tables.reader import parse_table
from masksdm.app.inputs.tables.table import LATITUDE, LONGITUDE
from masksdm.common import MaskSDMError


def parse_text(text):
    data = text if isinstance(text, bytes) else text.encode()
    return parse_table(data, "t.csv", (*LONGITUDE, *LATITUDE, "area"))


@pytest.mark.parametrize(
    "text",
    [
        "id,lon,lat,area\n007,6.5,46.25,1.125\nb,-7,47,\n",
        "\ufeffID;Longitude;LATITUDE;Area\r\n007;6,5;46,25;1,125\r\nb;-7;47;NA\r\n",
        '"id"\t"lon"\t"lat"\t"area"\n"007"\t6.5\t46.25\t1.125\n"b"\t-7\t47\tNA',
        "Plots, lon and lat\n\nid,lon,lat,area,,\n,,,,,\n007,6.5,46.25,1.125,,\n\nb,-7,47,,,\n",
        'sep=,\rid , lon,lat , area\r007 , "6,5", "46,25", "1,125"\rb , \N{MINUS SIGN}7 , 47 , \r',
        '"id"\t"lon"\t"lat"\t"area"\t"a"\n"1"\t007\t6.5\t46.25\t1.125\t\n"2"\tb\t-7\t47\t\t',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text):
    table = parse_text(text)
    assert table.read_text(table.require_column(["id"])).tolist() == ["007", "b"]
    np.testing.assert_array_equal(
        [*map(table.read_numbers, table.find_coordinate_columns())], [[6.5, -7], [46.25, 47]]
    )
    np.testing.assert_array_equal(
        table.read_numbers(table.require_column(["area"])), [1.125, np.nan]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('lon,lat,area\n6.5,46,"1,250"\n', "line 2: area is '1,250', but .* thousands"),
        ("lon;lat;area\n6,5;46;1.250\n", "line 2: area is '1.250', but .* thousands"),
        ("lon;lat;area\n6;46;1.5\n7;46;2,5\n", "line 3: .* both commas and points"),
        ("Title\nlon,lat,area\n\n6,46,large\n", "line 4: area is 'large'"),
        ("lon,lat,area\n6,46,inf\n", "not a usable number"),
        ("lon,lat,area\n6,5,46,2,100\n", r"line 2 has 5 cell\(s\), but the header has 3"),
        ('lon,lat,area\n6,46,"1\n7,47,2\n', "quotation mark"),
        ("lon,lat,area,Area\n6,46,1,2\n", "two columns called area"),
        ("lon,lat\n6,46\n", "no column called area"),
        ("lon,lat,area\n", "no rows"),
        ("", "it is empty"),
        ("lon,lat,area,site\n6,46,1,Genève\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_ambiguous_text_is_rejected_with_its_cause(text, message):
    with pytest.raises(MaskSDMError, match=message):
        table = parse_text(text)
        table.read_numbers(table.require_column(["area"]))


@given(st.lists(st.floats(-1e9, 1e9), min_size=1), st.sampled_from([",.", ";,", "\t.", "\t,"]))
def test_numbers_survive_any_separator_and_decimal_mark(numbers, marks):
    delimiter, decimal_mark = marks
    rows = [f"6.5|46.5|{number!r}".replace(".", decimal_mark) for number in numbers]
    table = parse_text("\n".join(["lon|lat|area", *rows]).replace("|", delimiter))
    np.testing.assert_allclose(table.read_numbers(2), numbers, rtol=1e-12, atol=1e-12)
