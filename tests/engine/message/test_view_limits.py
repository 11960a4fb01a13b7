"""Mail made to stall a parser, and what the view refuses to guess."""

import contextlib
import tracemalloc

import pytest

from spamtune.engine.message import Message
from spamtune.engine.message.tokens import bayes_tokens
from spamtune.engine.settings import Settings
from spamtune.errors import Unknown
from tests.support.tables import with_tables

pytestmark = pytest.mark.needs("spamassassin")

SIZE = 300_000
HTML = b"Content-Type: text/html\n\n"
PART = b"Content-Type: multipart/mixed; boundary=b\n\n--b\n"


def configured(directives=(), plugins=()):
    basics = [("util_rb_tld", b"com"), ("bayes_stopword_en", b"the")]
    return with_tables(Settings([*basics, *directives], plugins))


def repeated(start, unit, end=b""):
    return pytest.param(start + unit * (SIZE // len(unit)) + end, id=ascii(start[-12:] + unit))


@pytest.mark.parametrize(
    "data",
    [
        *(
            repeated(HTML, unit)
            for unit in b"""<|<a |<a b="|</a "|<!--|<!-- >|<!doctype --|<![a |<title>|<title><b>|<?\
|<font>x</td>|<td><font>|<a>x|&|&#0|&a|<b |<p>\xc3\xa9|<style></style>""".split(b"|")
        ),
        repeated(HTML + b'<font face="', b" ", b'!">x'),
        repeated(HTML + b'<p style="background:', b"(a ", b'">x'),
        repeated(HTML + b'<p style="', b"; ", b'">x'),
        *(repeated(b"\n", unit) for unit in (b" ", b"\n ", b"a.", b"a@", b"a-", b"a.zz/", b". A")),
        *(repeated(b"", unit) for unit in (b"a: =?a?q?\n", b" a\n", b"To: a@b.com\n")),
        repeated(b"Content-Transfer-Encoding: quoted-printable\n\n", b" ", b"x \n"),
        repeated(b"Content-Transfer-Encoding: base64\n\n", b"=", b"x"),
        repeated(b"Content-Type: text/plain; charset=gbk\n\n", b"\x81"),
        repeated(PART, b"--b\n"),
        repeated(PART, PART),
        repeated(PART + b"Subject: ", b"=?a?q?", b"\n\nx"),
    ],
)
def test_is_read_to_the_end(data):
    message = Message(data, configured())
    assert message.full == data
    assert isinstance(message.rawbody_chunks, list)
    with contextlib.suppress(Unknown):
        assert len(bayes_tokens(message).hashes) % 5 == 0


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (PART + b"Content-Type: " + b"boundary=" * 1000 + b"\n\nx\n", "long Content-Type"),
        (HTML + b"<base href=http://a.com/" + b"a" * 600 + b">", "long base address"),
        (HTML + b'<a href="mailto:' + b"<" * 60 + b'">', "angle brackets"),
        (HTML + b'<a href="' + b"http://a.com/" * 60 + b'">', "too many redirects"),
        (HTML + b"<![ignore[ text ]]>", "marked section"),
        (HTML + b"<!-- never closed ><script>text", "unclosed script"),
        (b"Content-Type: text/plain; charset=ibm037\n\n\xc1", "rare character set"),
        (b"Content-Type: text/plain; charset=big5\n\n\xc6\xa1\xa4\x40", "rare big5"),
        (b"\nhttp://a\xc2\xb7b.com", "rare characters"),
    ],
)
def test_says_why_it_does_not_know(data, reason):
    with pytest.raises(Unknown, match=reason):
        _ = Message(data, configured()).uris


def nested(depth, text):
    opening = b"Content-Type: multipart/mixed; boundary=b%dx\n\n--b%dx\n"
    return b"".join(opening % (level, level) for level in range(depth)) + text


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: b"a: b\n" * 250_000, "bytes of header"),
        (lambda: PART + b"a: " + b"b" * 3_000_000 + b"\n\nx", "MIME headers"),
        (lambda: PART + b"--b\n".join([nested(1, b"--b0x\n" * 999)] * 11), "parts"),
        (lambda: nested(20, b"\n" + b"text\n" * 3_000_000), "nested parts"),
        (lambda: HTML + b"<b>" * 1_500_000, "bytes of HTML"),
        (lambda: PART + b"--b\n".join([b"\n" + b"a b\n" * 12_000] * 90), "text for body rules"),
        (lambda: HTML + b"".join(b"<a href=%d>" % n for n in range(20_001)), "links"),
        (lambda: b"Content-Transfer-Encoding: quoted-printable\n\n" + b"=" * 500_001, "flaws"),
    ],
)
def test_what_would_fill_the_memory_is_unknown(build, reason):
    with pytest.raises(Unknown, match=f"has over .*{reason}"):
        _ = Message(build(), configured()).uris


def test_blank_lines_cost_little_memory():
    data = b"Subject: a\n\nfirst" + b"\n" * 4_000_000 + b"last"
    settings = configured()
    tracemalloc.start()
    try:
        assert Message(data, settings).body_lines == [b"a\n", b"first\n", b"last"]
        assert tracemalloc.get_traced_memory()[1] < 8 * len(data)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("directives", "plugins", "reason"),
    [
        ([("bayes_stopword_languages", b"en fr")], (), "bayes_stopword_fr"),
        ([("bayes_token_sources", b"all")], (), "mimepart"),
        ([], ("RelayCountry",), "RelayCountry"),
    ],
)
def test_settings_that_leave_tokens_unknown(directives, plugins, reason):
    settings = configured(directives, plugins)
    with pytest.raises(Unknown, match=reason):
        bayes_tokens(Message(b"\ntext", settings))


def test_ignored_senders_and_recipients():
    lists = [("bayes_ignore_from", b"*@a.com"), ("bayes_ignore_to", b"abuse@b.com")]
    settings = configured(lists)
    heads = [b"From: x@a.com", b"To: abuse@b.com", b"From: abuse@b.com\nTo: x@a.com"]
    ignored = [bayes_tokens(Message(head + b"\n\ntext", settings)).ignored for head in heads]
    assert ignored == [True, True, False]
