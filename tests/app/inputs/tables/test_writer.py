import io

from masksdm.app.inputs.tables.writer import write_table


def test_formulas_are_escaped_and_numbers_are_not():
    file = io.StringIO()
    write_table(file, ["=a", "b", "c"], [["@SUM(1)", "-26.5", "-2+3"]])
    assert file.getvalue() == "'=a,b,c\r\n'@SUM(1),-26.5,'-2+3\r\n"
