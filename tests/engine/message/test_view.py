"""Parts, text, HTML facts, URIs and Bayes tokens, each beside the real SpamAssassin's."""

import base64
import random

import pytest

from benchmarks.modern_html import modern_mail
from spamtune.engine.message.html.colour_names import NAMED
from tests.support import odd_mail
from tests.support.view import compare

pytestmark = pytest.mark.needs("spamassassin", "perl")

CONFIG = r"""
body ANY /./
bayes_stopword_en (?:the|and|it's|http)
util_rb_tld us xn--p1ai ελ
util_rb_3tld town.example.org
redirector_pattern m'//www\.google\.com/url\?q=([^&\#]*)'i
redirector_pattern /\/redirect\.php\?goto=(.*)/
"""
HTML = "Content-Type: text/html; charset=utf-8\n\n"
PLAIN = "Subject: plain\n\n"


@pytest.fixture
def agree(tmp_path):
    def check(messages, config=""):
        encoded = [mail.encode() if isinstance(mail, str) else mail for mail in messages]
        assert compare(encoded, CONFIG + config, tmp_path) == []

    return check


def nested(depth, inner="Content-Type: text/plain\n\ncore\n"):
    for n in range(depth):
        inner = f"Content-Type: multipart/mixed; boundary=b{n}x\n\n--b{n}x\n{inner}\n--b{n}x--\n"
    return inner


@pytest.mark.parametrize(
    ("generate", "most_unknown"),
    [
        (odd_mail.header_mail, 0.1),
        (odd_mail.mime_mail, 0.01),
        (odd_mail.encoded_word_mail, 0.05),
        (odd_mail.charset_mail, 0.08),
        (odd_mail.html_mail, 0.03),
        (odd_mail.styled_mail, 0.01),
        (odd_mail.content_type_mail, 0.1),
        (odd_mail.token_mail, 0.01),
        (odd_mail.prose_mail, 0.03),
        (odd_mail.link_mail, 0.15),
    ],
)
def test_generated_mail(generate, most_unknown, tmp_path):
    seeded = random.Random(7)
    messages = [generate(seeded) for _ in range(600)]
    assert len(compare(messages, CONFIG, tmp_path)) <= most_unknown * len(messages)


def test_header_section(agree):
    agree(
        [
            "",
            "\n",
            "Subject: no body",
            "From sender Sat Jan  1 00:00:00 2000\nSubject: mbox\n\ntext",
            "From : obsolete\n\ntext",
            " folded: first\nSubject: a\n\ntext",
            "a\nb c: d\ne\nSubject: kept\nf\nTo: body@example.com\n\ntext",
            "A: b\nSubject: mixed ends\r\n\r\none\ntwo\r\n",
            "A: b\r\nSubject: mixed ends\n\none\r\ntwo\n",
            f"{'N' * 300}: a\nSubject: {'word ' * 2000}\n\ntext",
            "Subject: =?utf-8?q?two=0Alines?=\nSubject: à  b\n\n\n\ntext",
            "X-Spam-Status: Yes\nX-Spam-Other: word\nX-Spam_score: 5\n\ntext",
        ]
    )


def test_limits_of_the_tree(agree):
    many = "Content-Type: multipart/mixed; boundary=b\n\n" + "--b\n\nword\n" * 1003 + "--b--\n"
    attached = "Content-Type: message/rfc822\n\n" * 22 + "Subject: deep\n\ntext\n"
    long_lines = [
        nested(1, "\n" + "x" * n + end) for n in (2047, 2048, 4096, 5000) for end in ("", "\ny")
    ]
    unclosed = [
        f"Content-Type: multipart/mixed; boundary=b\n\n--b\n\n{'x' * 2048}{end}"
        for end in ("", "\n")
    ]
    blanks = [
        PLAIN + start + " \n" * 2 + "\n" * n + end
        for start in ("", "a\n")
        for n in (17, 18, 19, 20, 21, 40)
        for end in ("", "b", " ")
    ]
    agree([nested(19), nested(20), nested(22), many, attached, *long_lines, *unclosed, *blanks])


def test_long_text_is_cut_in_the_same_places(agree):
    seeded = random.Random(1)

    def text():
        gaps = seeded.choices([" ", ">", "\n", "\n\n", "é"], k=6)
        lengths = seeded.choices([1, 500, 1023, 1024, 2046, 2047, 2048, 2049, 3000], k=6)
        return "".join("x" * length + gap for length, gap in zip(lengths, gaps, strict=True))

    messages = [seeded.choice([PLAIN, HTML]) + text() for _ in range(150)]
    agree(messages)
    agree(messages, "body_part_scan_size 2049\nrawbody_part_scan_size 3002")
    agree([PLAIN + "words é " * 8000])


def test_modern_html(agree):
    newsletter = """<!DOCTYPE html PUBLIC "-//W3C//DTD XHTML//EN" "http://example.org/x.dtd">
<html xmlns:o="urn:schemas-microsoft-com:office:office"><head><meta charset="utf-8"/>
<!--[if gte mso 9]><xml><o:Settings><o:AllowPNG/></o:Settings></xml><![endif]-->
<style type="text/css">@media (max-width:600px){ .a > .b {display:none !important} }</style>
<link href="//fonts.example.com/css?family=A|B" rel=stylesheet>
<title>News &ndash; May</title></head>
<body style="margin:0"><div style="display:none;font-size:1px">Preview&zwnj;&nbsp;&#847; text</div>
<!--[if !mso]><!--><table role="presentation" style="background:#102030 url('a.png') no-repeat">
<tr><td style="color:#FFFFFF;font-family:&quot;Sans&quot;"><h1>Spring&rsquo;s offers 🎉</h1>
<a href="https://click.example.com/?u=https%3A%2F%2Fshop.example.org%2F&amp;id=1"
 data-saferedirecturl="https://www.google.com/url?q=https://shop.example.org&amp;s=1"
 style="color:#102031"><img src="data:image/gif;base64,R0lGODlhAQABAAAAACw=" width="1" height="1"
 alt="a > b"/>Shop now</a><a href="tel:+1-555-0100">Call</a></td></tr></table><!--<![endif]-->
<svg viewBox="0 0 1 1"><path d="M0 0"/></svg><footer>&copy; 2025 <span>Example<wbr>Shop"""
    colours = [
        f'<p style="background:#{code};color:{name}">x'
        for name, code in ((name.decode(), code.decode()) for name, code in NAMED.items())
    ]
    agree([HTML + text for text in (newsletter, newsletter[:700], *colours)])


def test_what_was_once_misread(agree):
    tags = [
        "<a xx/href=http://a.example.com/>text</a>",
        "<img src=http://a.example.com/ xx/src=http://b.example.com/>",
        '<font face="Wingdings2">J',
    ]
    fields = ["X-Sympa-To: list@example.org", "ARC-Seal: i=1; a=rsa-sha256; d=example.org"]
    agree([*(HTML + tag for tag in tags), *(f"{field}\n\ntext" for field in fields)])


def test_generated_newsletters(agree):
    agree(modern_mail(12, seed=2))


def test_host_names(agree):
    hosts = """bücher.example.de BÜCHER.de faß.de пример.рф παράδειγμα.ελ 例え。com
        xn--e1afmkfd.xn--p1ai
        \uff45x.com ex\u00adample.com 😀.com אב.com אa.com a.b.town.example.org a.b.co.uk
        a.town.ny.us x.ci.town.ny.us x.pvt.k12.ny.us a.b.zz.us under_score.example.com a_b.com"""
    agree([f"{PLAIN}http://{host}/ and user@{host}" for host in hosts.split()])


def test_signers_count_as_links_unless_turned_off(agree):
    signed = (
        "DKIM-Signature: v=1; d=mail.\n example.org; s=k\nDomainKey-Signature: d=a.invalid\n\ntext"
    )
    agree([signed])
    agree([signed], "parse_dkim_uris 0")


TOKEN_MAIL = """Return-Path: <bounce+1@mail.example.org>
Received: from c.example.net (c.example.net [192.0.2.7]) by d.example.com with ESMTP id 0123ABCDEF01
 for <to@example.com>; Mon, 3 Feb 2025 10:00:02 +0000 (UTC)
Received: from b.example.net ([10.1.2.3]) by c.example.net with SMTP id g12345678901 ;
  3 Feb 25 10:00 EST
Received: from a by b.example.net with esmtp (Exim 4.9) id 1aBcDeF-000123-0A;
 3 Feb 2025 10:00:00 -0500
Message-ID: <000a01c2abcd$1234abcd$0100a8c0@host.example>
Resent-Message-Id: <20250203100000.0123456789AB@example.org>
In-Reply-To: <1aBcDeF-000123-0A@example.org>
From: =?utf-8?q?Ren=C3=A9e?= Example <renee@sub.example.co.uk>
To: "Last, First" <a@example.com>, b@example.org (Comment)
Cc: undisclosed-recipients:;
X-Mailer: Mailer 1.0...beta
User-Agent: Agent/2
MIME-Version: 1.0 (Generated)
DKIM-Signature: d=example.org
X-Local: private words
List-Id: <list.example.org>
Subject: The Title Case. Starts here
Content-Type: multipart/alternative; boundary="--=_Part_12ab.34"

----=_Part_12ab.34

Wait...what--a--b--cde costs $31,000! It's extraordinarily-long www.Example.com/a f*ck-with-a-star
Mail a.b@c.example.org. Größenwahnsinnigkeiten 日本語のテキストを読む 'quoted' and the email
----=_Part_12ab.34
Content-Type: text/html

<div style="display:none">Hidden Words at hidden.example.com</div>&copy;&#145;
----=_Part_12ab.34--
"""


@pytest.mark.parametrize(
    "config",
    [
        "",
        "bayes_ignore_header X-Local\nbayes_ignore_header received\nbayes_max_token_length 8",
        "bayes_token_sources noheader NoInvisible",
        "bayes_token_sources none uri\nbayes_token_sources invisible",
        "bayes_stopword_languages de en\nbayes_stopword_de costs|wait\nbayes_stopword_en (?:mail)",
        "bayes_stopword_en (?:mail)\nbayes_stopword_languages disable",
    ],
)
def test_token_settings(agree, config):
    agree([TOKEN_MAIL], config)


def encoded(label, data):
    head = f"Content-Type: text/plain; charset={label}\nContent-Transfer-Encoding: base64\n\n"
    return head.encode() + base64.encodebytes(data)


def test_single_byte_charsets(agree):
    labels = [f"iso-8859-{n}" for n in range(1, 17) if n != 12]
    labels += [f"windows-{n}" for n in (874, *range(1250, 1259))]
    labels += [f"cp{n}" for n in (437, 737, 775, 850, 852, 855, 857, 860, 861, 862, 863, 866, 869)]
    labels += ["koi8-r", "koi8-u", "latin2", "latin-3", "latin4", "tis-620", "macintosh"]
    ranges = [bytes(range(start, start + 16)) for start in range(112, 256, 16)]
    agree([encoded(label, b"a" + data) for label in labels for data in ranges])


def test_without_normalising_only_ascii_text_is_known(tmp_path):
    messages = [PLAIN + "words", HTML + "<b>a &amp; b", PLAIN + "é", HTML + "&eacute;"]
    reasons = compare(
        [mail.encode() for mail in messages], CONFIG + "normalize_charset 0", tmp_path
    )
    assert len(reasons) == 2
