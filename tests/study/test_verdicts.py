"""An outside filter's verdicts, as people and spreadsheets save them."""

import numpy as np
import pytest

from spamtune.errors import UsageError
from spamtune.study.outside import read_verdicts

NAMES = [
    ("/mail/ham/1", "<one@example.org>"),
    ("/mail/ham/café", "<two/2@example.org>"),
    ("/mail/spam/1", "<three@example.org>"),
    ("/mail/spam/unjudged", ""),
]


def read(tmp_path, content):
    path = tmp_path / "hosted.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_verdicts(path, NAMES)


@pytest.mark.parametrize(
    "content",
    [
        "ham/1,ham\ncafé,spam\nspam/1,spam\n",
        "\ufeffFile;Verdict\r\nham/1;Inbox\r\ncafé;JUNK\r\nspam/1;Junk\r\n;\r\n",
        "sep=;\rham/1;ham\rcafé;spam\rspam/1;spam",
        "Results, March\n\nverdict\tmessage\nno\tham/1\nyes\tcafé\nyes\tspam/1\nTotal\t3\n",
        '"ham/1", "FALSE"\n"café", "TRUE"\n"spam/1" , TRUE \nunjudged,\n',
        "<one@example.org>,0\ntwo/2@example.org,1\n<three@example.org>,1\n<other@example.org>,0\n",
        "C:\\mail\\ham\\1|ham\nC:\\mail\\ham\\café|spam\nC:\\mail\\spam\\1|spam\n",
        "./ham/1,ham\n../mail/ham/café,spam\n/mail/spam/1,spam\n/mail/spam/1,spam\n",
        "n,file,label,verdict\n1,ham/1,ham,ham\n2,café,ham,spam\n3,spam/1,spam,spam\n",
        'ham/1,"Re: a; b\nc",ham\ncafé,x,spam\nspam/1,y,spam\nother/unjudged,z,spam\n',
    ],
)
def test_every_form_gives_the_same_verdicts(tmp_path, content):
    np.testing.assert_array_equal(read(tmp_path, content), [-1, 1, 1, np.nan])


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "names none of this mail"),
        ("ham/1,ham\ncafé,spam\nspam/1,maybe\n", r"csv:3: the verdict is 'maybe'"),
        ("ham/1,ham\ncafé,spam\nham/1,spam\n", r"csv:3: .* another verdict"),
        ("café,spam\n1,ham\n", r"csv:2: several messages are called '1'"),
        ("ham/1,ham,ham\ncafé,ham,spam\n", "several columns"),
        ("ham/1,3.2\ncafé,7.1\n", "no column"),
        ("file,verdict\nham/1,\n", "no verdict"),
        ("ham/1,ham\n".encode("utf-16"), "UTF-16"),
        ("ham/1,ham\ncafé,spam\n".encode("cp1252"), "csv:2: not UTF-8"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(tmp_path, content, complaint):
    with pytest.raises(UsageError, match=complaint):
        read(tmp_path, content)
