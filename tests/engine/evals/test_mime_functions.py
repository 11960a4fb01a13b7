"""MIMEEval, against SpamAssassin."""

from itertools import product

import pytest

from tests.support.eval_cases import assert_each_hits_and_misses, assert_right_or_unknown, mail

pytestmark = pytest.mark.needs("spamassassin")


def part(kind, body, encoding="7bit", *fields):
    lines = [f"Content-Type: {kind}", f"Content-Transfer-Encoding: {encoding}", *fields]
    return "\n".join([*lines, "", body])


def multipart(kind, *parts, end="--\n"):
    body = "".join(f"--{kind}\n{text}\n" for text in parts) + f"--{kind}{end}"
    return f'Content-Type: multipart/{kind}; boundary="{kind}"\n\n{body}'


PLAIN, HTML = part("text/plain", "Hi"), part("text/html", "<p>" + "word " * 200)
IMAGE = part("image/png", "QUJD" * 19, "base64", "Content-Disposition: Attachment")
ESCAPED = ["", "=41=42c\n", "a=20=09\n", "a=20b\n", "=3D=E9\n", "x" * 78 + "\n"]
ESCAPED += ["x" * 79 + "\n", "x" * 79, "SPAM: " + "x" * 90 + "\nok\n"]
MESSAGES = [
    text.encode("latin-1")
    for text in [
        *(PLAIN, HTML, IMAGE),
        *(part("text/plain", "QUJD" * 20 + end, "BASE64") for end in ("", "\n")),
        part("text/plain", "A" * 77 + "\n", "base64"),
        part("text/plain; charset=utf-8", "QUJD\n", "base64"),
        part("application/ics", "QUJD" * 30, "base64"),
        *(part("text/plain", body, "quoted-printable") for body in ESCAPED),
        *(
            part(f"text/plain{c}", "caf\xe9\n")
            for c in ("", "; charset=US-ASCII", "; charset=utf-8")
        ),
        *(part(f"text/plain; charset={c}", "x") for c in ("iso-8859-15", "iso-1234-5", "iso-8859")),
        *(part("text/plain", "&#x0430;" + "x" * size, "8bit") for size in (10, 100)),
        multipart("alternative", PLAIN, HTML),
        multipart("alternative", part("text/plain", "word " * 100), HTML),
        multipart("alternative", part("text/plain", ""), HTML),
        multipart("alternative", PLAIN, IMAGE),
        multipart("alternative", multipart("related", HTML, IMAGE)),
        multipart("mixed", PLAIN, multipart("alternative", HTML), IMAGE),
        multipart("mixed", PLAIN, end="\n"),
        multipart("mixed", PLAIN, end="--\nan epilogue\n"),
        multipart("mixed", "\nno header"),
        multipart("mixed", "Content-Type: text/plain\nno blank line"),
        f"X-Long: {'x' * 9000}\n\nHi\n",
        "Subject: a\n--no blank line\n",
    ]
]


def test_properties():
    names = "ascii_text_illegal attachment bad_iso_charset base64_count base64_encoded_text"
    names += " body_html_count body_text_count missing_boundary multipart_alternative qp_count"
    names += " multipart_ratio qp_long_line qp_ratio text_unicode_ratio"
    calls = [f"check_for_mime('mime_{name}')" for name in names.split()]
    never = [
        f"check_for_mime('{name}')" for name in ("mimepart_limit_exceeded", "mime_faraway_charset")
    ]
    assert_each_hits_and_misses(calls, MESSAGES, kind="body", never=never)


def test_structure_and_encodings():
    calls = ["check_for_mime_html()", "check_for_mime_html_only()"]
    calls += [
        "check_mime_multipart_ratio('0.00', '0.01')",
        "check_mime_multipart_ratio('0.1', '1')",
    ]
    calls += [
        "check_base64_length('78', '79')",
        "check_base64_length('81')",
        "check_qp_ratio('0.2')",
    ]
    calls += ["check_for_ascii_text_illegal()", "check_abundant_unicode_ratio(0.05)"]
    never = ["check_abundant_unicode_ratio(0)"]
    assert_each_hits_and_misses(calls, MESSAGES, kind="body", never=never)


def test_parse_flags():
    flags = "mime_epilogue_exists missing_head_body_separator missing_mime_head_body_separator"
    flags += " missing_mime_headers truncated_header"
    calls = [f"check_msg_parse_flags('{flag}')" for flag in flags.split()]
    assert_each_hits_and_misses(calls, MESSAGES, kind="body")


def test_capitals():
    bodies = ["BUY NOW " * 40, "BUY now 1 " * 40, "BUY NOW", "BUYNOW" * 60, "buy now " * 40]
    bodies += [("QUJD" * 16 + "\n") * 9, "\x1b$B" + "AB CD " * 50 + "\x1b(B ok then"]
    types = ["text/plain", "text/plain; charset=koi8-r", 'text/html; charset="ISO-2022-JP"']
    messages = [mail(f"Content-Type: {kind}", body=body) for kind, body in product(types, bodies)]
    calls = ["check_for_uppercase('25', '50')", "check_for_uppercase('75', '100')"]
    assert_each_hits_and_misses(calls, messages, kind="body")


@pytest.mark.parametrize("locales", ["en", "en ja", "ru_RU zh"])
def test_foreign_character_sets(locales):
    charsets = ["utf-8", "windows-1251", "koi8-r", "Shift_JIS", "gb2312", "euc-kr", "ISO-8859-2"]
    texts = ["\xb0\xa1" * 30, "plain"]
    messages = [
        mail(
            f"Subject: =?{charset}?Q?a?=", f"Content-Type: text/plain; charset={charset}", body=text
        )
        for charset, text in product(charsets, texts)
    ]
    config = f"ok_locales {locales}"
    assert_each_hits_and_misses(["check_for_faraway_charset_in_headers()"], messages, config)
    calls = ["check_for_faraway_charset()", "check_for_mime('mime_faraway_charset')"]
    assert_each_hits_and_misses(calls, messages, config, kind="body")


def test_a_character_set_of_no_locale_is_left_to_spamassassin():
    charsets = ["utf-8", "3Deuc-kr", "x-unknown", "made-up"]
    messages = [mail(f"Subject: =?{charset}?Q?a?=") for charset in charsets]
    assert_right_or_unknown(["check_for_faraway_charset_in_headers()"], messages, "ok_locales en")
