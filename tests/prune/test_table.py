import json

import numpy as np
import pytest

from spamtune.errors import UsageError
from spamtune.prune.table import read_table

VALUES = [[1200, 0.5], [30, -1.25], [0, 2]]
ARFF = "% A comment\n@RELATION t\n@attribute 'words' NUMERIC\n@attribute ratio real\n"
ARFF += "@attribute class{nonspam, spam}\n\n@DATA\n"
SAME = {
    "plain": "words,ratio,class\n1200,0.5,spam\n30,-1.25,ham\n0,2,spam\n",
    "excel": "\ufeffwords;ratio;Class\r\n1.200;0,5;Spam\r\n30;-1,25;Ham\r\n;;\r\n0;2;Spam\r\n",
    "thousands": 'words,ratio,label\n"1,200",50%,1\n30,\u22121.25,0\n0,2e0,1.0\n',
    "titles": "Hosts\nMade,today\n\nwords\tratio\tclass\ncount\t\tkind\n1200\t.5\tspam\t\n"
    "30\t-1.25\tnormal\nwords\tratio\tclass\n0\t2\tspam\nThe end\n",
    "pandas": ",is_spam,words,ratio\n0,True,1200,0.5\n1,False,30,-1.25\n2,True,0,2\n",
    "webspam": "#hostid,words,ratio,class,assessmentscore\n7,5,5,undecided,0.5\n"
    "8,1200,0.5,spam,1\n9,30,-1.25,nonspam,0\n10,9,9,undecided,0.5\n11,0,2,spam,1\n",
    "arff": ARFF + "1200, 0.5, spam % why\n30,-1.25,'nonspam',{2}\n7,7,?\n0,2,spam\n",
    "sparse arff": ARFF + "{0 1200,1 0.5,2 spam}\n{0 30, 1 -1.25}\n{1 2,2 spam}\n",
}


@pytest.fixture
def read(tmp_path):
    def read(text, label=None, ignored=()):
        (tmp_path / "table").write_bytes(text.encode())
        return read_table(tmp_path / "table", label, ignored, 0)[0]

    return read


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_table(read, form):
    table = read(SAME[form])
    assert table.names == ("words", "ratio")
    assert table.values.tolist() == VALUES
    assert table.is_spam.tolist() == [True, False, True]


@pytest.mark.parametrize("headings", ["", "0,1,label\n"])
def test_no_row_is_lost_to_absent_or_numbered_headings(read, headings):
    assert read(headings + "1200,0.5,1\n30,-1.25,0\n0,2,1\n").values.tolist() == VALUES


@pytest.mark.parametrize("headings", ["", "a,b,c,class\n", "Hosts,2007\na,b,c,spam\n"])
@pytest.mark.parametrize("gap", ["", "?", "NA"])
@pytest.mark.parametrize("first", ["_,8,9", "_,_,9", "7,_,_", "_,_,_"])
def test_a_first_row_with_gaps_is_kept(read, headings, gap, first):
    table = read(f"{headings}{first.replace('_', gap)},spam\n1,2,3,ham\n4,5,6,spam\n")
    expected = [float(cell.replace("_", "nan")) for cell in first.split(",")]
    np.testing.assert_array_equal(table.values, [expected, [1, 2, 3], [4, 5, 6]])
    assert table.is_spam.tolist() == [True, False, True]


@pytest.mark.parametrize("headings", ["", "class,a,b\n"])
def test_a_first_row_may_end_in_a_gap(read, headings):
    table = read(f"{headings}spam,7,\nham,2,3\nspam,4,5\n")
    np.testing.assert_array_equal(table.values, [[7, np.nan], [2, 3], [4, 5]])


def test_arff_takes_quotes_and_dates(read):
    table = read(
        "@relation two words\n@attribute\t'end date' numeric\n@attribute day date yyyy\n"
        "@attribute says {'it\\'s 5%',no}\n@attribute class {ham,spam}\n@data\n"
        "1,2007,'it\\'s 5%',spam % it's\n2,2007,'it\\'s 5%',ham\n3,2007,no,ham\n"
    )
    assert table.names == ("end date", "says=it's 5%", "says=no")
    assert table.values.tolist() == [[1, 1, 0], [2, 1, 0], [3, 0, 1]]


def test_categories_gaps_and_named_columns(read):
    table = read("junk,kind,size,leak,ok\n1,blog,?,5,0\n0,shop,3,6,1\n", "Junk", ["leak"])
    assert table.names == ("kind=blog", "kind=shop", "size", "ok")
    np.testing.assert_array_equal(table.values, [[1, 0, np.nan, 0], [0, 1, 3, 1]])
    assert table.is_spam.tolist() == [True, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of numbers"),
        (ARFF, "no rows below its headings"),
        (SAME["plain"] + "5,1,spm\n", ":5: class is 'spm', but must be spam or ham"),
        (SAME["plain"] + "lots,1,ham\n", ":5: words is 'lots'"),
        (SAME["plain"] + "1e999,1,ham\n", ":5: words is '1e999'"),
        (SAME["plain"] + "5,1\n", ":5: 2 values for 3 columns"),
        (SAME["plain"] + "5,1,5,ham\n", ":5: 4 values for 3 columns"),
        ("a;class\n1,234;spam\n7;ham\n", ":2: a is '1,234', which can be read two ways"),
        ("a,b,c\n1,0,7\n0,1,8\n", "name it with --label"),
        (ARFF + "1,spam\n", ":8: the values do not match"),
        (ARFF + "{3 1}\n", ":8: the values do not match"),
        (ARFF + "1,2,spam\n\n1,2,spm\n", ":10: a value is not in its"),
        (ARFF + "1,x,spam\n", ":8: a numeric attribute"),
        ("a,b,c,class\nlots,1,?,spam\n1,2,3,ham\n4,5,6,spam\n", ":2: a is 'lots'"),
        ("@relation t\n@atribute a real\n", ":2: expected `@attribute"),
        ("1," * 4001 + "spam\n", "has 4,002 columns"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_table_is_refused_with_its_cause(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


def test_the_command_studies_a_table(spamtune, tmp_path):
    rows = [f"{n % 7},{n % 2 * 10 + n % 3},{'spam' if n % 2 else 'ham'}\n" for n in range(60)]
    table = tmp_path / "hosts.csv"
    table.write_text("noise,\x1b[31msign,class\n" + "".join(rows))
    selection = json.loads(spamtune("prune", table, "--json").stdout)["selection"]
    assert (selection["selected"], selection["selected_in_folds"]) == (["\x1b[31msign"], [1] * 5)
    shown = spamtune("prune", table, "--folds", 2).stdout
    assert "selects 1 of 2 features" in shown
    assert "\x1b" not in shown
    assert "without mail" in spamtune("prune", table, "--output", "x.cf", status=2).stderr
