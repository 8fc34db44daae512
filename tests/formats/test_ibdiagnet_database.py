import pytest

from netmon.base.errors import InputError
from netmon.base.text import read_text
from netmon.formats.ibdiagnet.database import Database
from netmon.formats.ibdiagnet.folder import find_file
from tests.needs import sample

TEXT = """# a comment
START_PORTS
NodeGuid,PortNumber, LID,Name
0xA1,0x02,N/A,"one, two"
END_PORTS
"""


def test_every_table_of_a_real_run_has_the_rows_that_its_index_states():
    database = Database(read_text(find_file(sample("ibdiagnet/ndr-9sw-full"), "db_csv")))
    stated = {row.text("Name"): row.number("Rows") for row in database.rows("INDEX_TABLE")}
    assert stated["LINKS"] == 271
    assert {name: len(list(database.rows(name))) for name in stated} == stated


def test_a_column_is_found_under_any_of_its_spellings():
    database = Database(TEXT)
    [row] = database.rows("PORTS")
    assert (row.line, row.guid(), row.port(), row.text("name")) == (4, "0x00000000000000a1", 2, "one, two")
    assert (row.number("LID"), row.number("Absent")) == (None, None)
    assert "LINKS" not in database and not list(database.rows("LINKS"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hello", "line 1: expected ibdiagnet's db_csv"),
        (TEXT.replace("END_PORTS", ""), "line 2: the table PORTS has no end"),
        (TEXT.replace(",N/A", ""), "line 4: a row of PORTS has 3 of its 4 columns"),
        (TEXT.replace("0xA1", "0xswitch"), "line 4: NodeGUID in PORTS: '0xswitch' is not a GUID"),
        (TEXT.replace("0x02", "two"), "line 4: PortNum in PORTS is not a number: two"),
        (TEXT.replace("0x02", "256"), "line 4: PortNum in PORTS is not a port number"),
        (2 * TEXT.replace("PORTS", "NODES"), "line 7: the table NODES comes twice"),
    ],
)
def test_damage_is_named_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        [(row.guid(), row.port()) for row in Database(text).rows("PORTS")]


def test_a_folder_gives_the_one_file_with_an_extension(tmp_path):
    for name in ("a.net_dump_ext", "a.lst", "a.lst.gz", "._a.lst", "a.db_csv.gz", "a.pm", "b.pm"):
        (tmp_path / name).touch()
    assert [find_file(tmp_path, ending) for ending in ("lst", "db_csv", "net_dump")] == [
        tmp_path / "a.lst",
        tmp_path / "a.db_csv.gz",
        None,
    ]
    with pytest.raises(InputError, match="several runs"):
        find_file(tmp_path, "pm")
