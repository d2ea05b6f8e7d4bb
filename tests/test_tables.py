"""A user's text stays text."""

from forcetrack import tables


def test_no_cell_becomes_a_formula():
    assert tables.as_csv([["=1+1", " @x", -3, "plain"]]) == b"'=1+1,' @x,-3,plain\n"
    assert tables.as_csv([["a;=1+1", 2]]) == b'"a;=1+1",2\n'


def test_no_cell_becomes_markup():
    page = tables.as_html("<i>", [tables.Table("<i>", ["<i>"], [["<i>"]])])
    assert (page.count("&lt;i&gt;"), page.count("<i>")) == (4, 0)
