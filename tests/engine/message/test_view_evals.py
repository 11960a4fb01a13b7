"""The eval functions that read HTML, links, images and body text, beside the real ones."""

import base64
import random
import struct

import pytest

from tests.support import odd_mail
from tests.support.differential import (
    assert_same_hits,
    native_hits,
    spamassassin_hits,
)

pytestmark = pytest.mark.needs("spamassassin")


def rules_for(calls, kind="body"):
    return {f"R{n}": f"{kind} R{n} eval:{call}" for n, call in enumerate(calls.strip().split("\n"))}


def check(rules, messages, config=""):
    """Both engines agree, and each rule tells some messages from others."""
    hits = assert_same_hits("\n".join([config, *rules.values()]), messages)
    idle = [rule for name, rule in rules.items() if len({name in one for one in hits}) < 2]
    assert not idle


def html(text, subject="A subject"):
    return f"Subject: {subject}\nContent-Type: text/html; charset=utf-8\n\n{text}"


def multipart(kind, *parts):
    body = "".join(f"--{kind}\n{part}\n" for part in parts)
    return f"Content-Type: multipart/{kind}; boundary={kind}\n\n{body}--{kind}--\n"


def test_html_functions():
    rules = rules_for(r"""
html_tag_balance('body', '!= 0')
html_tag_balance('div', '> 1')
html_tag_exists('o:p')
html_image_only('0000', '0120')
html_image_ratio('0.000', '0.002')
html_test('embeds')
html_test('font_face_bad')
html_test('font_invalid_color')
html_test('font_low_contrast')
html_test('form_action_mailto')
html_test('html')
html_eval('length', '< 60')
html_range('bad_tag_ratio', '0.2', '0.5')
html_range('closed_extra_ratio', '0.3', 'inf')
html_range('non_element_ratio', '0.2')
html_range('obfuscation_ratio', '0.1', '0.5')
html_range('max_size', '5', '6')
html_text_match('anchor', '<img>')
html_text_match('anchor', '^\xe9.$')
html_text_match('comment', '^<![^-]{0,8}>')
html_text_match('script', 'alert')
html_text_match('title', '.{12}')
html_title_subject_ratio('1.5')
""")
    seeded = random.Random(1)
    generated = [odd_mail.html_mail(seeded, 8) for _ in range(150)]
    generated = [mail for mail in generated if b"<script>" not in mail and b"<style>" not in mail]
    written = [
        html('<a href="http://example.com/"><img src=x width=300 height="50%"></a>word'),
        html("<a>é€</a><div><div><script>alert(1)</script><font size=6><body>"),
        html("<title>ééé</title>", subject="é"),
        html("<title>éééé€</title>", subject="é"),
        html("<title>A title of some length</title>", subject=""),
        "Content-Type: text/html\n\n<title>No subject here</title>",
        multipart("mixed", html("<p>first"), html("<iframe src=x></iframe>"), html("<p>last")),
        "Subject: plain\n\n<embed>",
    ]
    check(rules, generated + written)


def test_meta_charset_is_never_faraway():
    meta = '<meta http-equiv="Content-Type" content="text/html; charset=koi8-r">'
    rules = "ok_locales en\nbody FAR eval:html_charset_faraway()\nbody ANY eval:html_test('html')"
    assert assert_same_hits(rules, [html(meta)]) == [{"ANY": 1}]


def test_link_functions():
    rules = rules_for("""
check_https_http_mismatch('1', '10')
check_https_http_mismatch('2', '3')
check_uri_truncated()
""")
    for name, definition in {
        "RAW": r"raw =~ /%2e/i",
        "TYPES": r"type =~ /^a$/ type =~ /^parsed$/",
        "SHOWN": r"cleaned !~ /^https/ text =~ /https:/",
        "DOMAIN": r"domain =~ /^example\.com$/ host !~ /^www/",
        "HOST": r"host =~ m,^a\., type !~ /^a$/",
        "WIDE": r"text =~ /^\x{20ac}$/",
        "SIGNER": r"type =~ /domainkeys/ domain =~ /org$/",
    }.items():
        rules[name] = f"uri_detail {name} {definition}"
    seeded = random.Random(2)
    targets = """http://example.com/ https://a.example.com http://example.org:81 http://192.0.2.1/
        https://u@192.0.2.1 http://x.invalid mailto:a@example.com http://EXAMPLE.com.
        http://example%2Ecom/r?http://example.org http://example.com/http://www.example.com"""
    targets = targets.split()
    shown = [*targets, "https://example.org", "see HTTPS://192.0.2.9", "https://x.invalid", "€", ""]

    def link():
        return f'<a href="{seeded.choice(targets)}">{seeded.choice(shown)}</a> '

    messages = [html("".join(link() for _ in range(seeded.randint(1, 4)))) for _ in range(200)]
    messages += [
        multipart("mixed", html(link() + link()), html(link() + link())) for _ in range(40)
    ]
    messages += [odd_mail.prose_mail(seeded) for _ in range(60)]
    messages += [
        html(f'<a href="http://example.com/{"x" * 9000}">long</a>'),
        html(f'<a href="http://example.com/%20{"<" * 3000}">grows</a>'),
        "DKIM-Signature: v=1; d = mail.example.org; s=k\n\ntext",
    ]
    check(rules, messages)


def gif(height, width):
    return b"GIF89a" + struct.pack("<HH3x", width, height)


def png(height, width):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II9x", width, height)


def jpeg(height, width):
    return b"\xff\xd8\xff\xe0\0\4ab\xff\xc2\0\x0b" + struct.pack(">xHH4x", height, width)


def test_image_functions():
    rules = rules_for("""
image_count('all', 2)
image_count('gif', '1', '1')
image_count('jpeg', 1, 2)
image_count('png', 0, 0)
pixel_coverage('all', 20000, 60000)
pixel_coverage('png', 1)
image_size_exact('all', 100, 200)
image_size_exact('jpeg', 200, 100)
image_size_range('gif', 100, 200, 100, 300)
image_size_range('all', 200, 200)
image_size_range('png', 0, 0, 100)
image_named('a.gif')
image_name_regex('(?i)^B\\.\\w+$')
image_to_text_ratio('all', '0.000', '0.0005')
image_to_text_ratio('gif', 0.0004, 0.008)
""")
    rules["RAW"] = "rawbody RAW eval:image_to_text_ratio('all', 0.0005, 0.001)"
    seeded = random.Random(3)

    def image():
        kind, make = seeded.choice([("gif", gif), ("png", png), ("jpeg", jpeg), ("jpg", jpeg)])
        data = make(*seeded.choices([0, 100, 100, 200, 200, 300], k=2))
        data = seeded.choice([data] * 6 + [data[: seeded.randrange(len(data))], b"other" + data])
        encoding = seeded.choice(["base64"] * 6 + ["BASE64", "7bit"])
        return (
            f"Content-Type: image/{kind}; name={seeded.choice(['a.gif', 'b.png', 'c'])}\n"
            f"Content-Transfer-Encoding: {encoding}\n\n{base64.b64encode(data).decode()}"
        )

    text = html("<b>Some words</b>")
    check(
        rules,
        [multipart("mixed", text, *(image() for _ in range(n % 4))) for n in range(250)],
    )


def test_body_functions():
    rules = rules_for("""
multipart_alternative_difference('50', '100')
multipart_alternative_difference('0', '30')
multipart_alternative_difference('99', 'undef')
multipart_alternative_difference_count('1.5', '1')
tvd_vertical_words('0', '10')
tvd_vertical_words('20', '100')
check_body_length('40')
plaintext_body_length('5', '30')
plaintext_sig_length('8')
plaintext_body_sig_ratio('0', '2')
plaintext_body_sig_ratio('50')
""")
    pieces = """one|two|Two|é|€|-|_| | | |\xa0|\n|\n|\n\n| \n|\r\n|a b c d |\n-- \n|\n--\n|<img>\
|<b>|&eacute;|\nSymbol: X|\nS.t.o.c.k : Y|\n Target price:\n1|\nCompany Name: Z|\n5 day target: 2\
|\nTrade Date: 3|\nsymbol:|\nCurrent P: 1|\nOur rating: A|\nsector: ticker: 1|\nSxYxM: 1"""
    seeded = random.Random(4)

    def part(kind):
        text = "".join(seeded.choices(pieces.split("|"), k=seeded.randint(0, 12)))
        return f"Content-Type: text/{kind}\n\n{text}"

    def alternative():
        kinds = seeded.choice([("plain", "html")] * 4 + [("html",), ("html", "calendar")])
        return multipart("alternative", *map(part, kinds))

    messages = [part("plain") for _ in range(200)] + [alternative() for _ in range(200)]
    messages += [multipart("mixed", alternative(), alternative()) for _ in range(20)]
    messages += [message.replace("\n", "\r\n") for message in messages[:60]]
    check(rules, messages)


@pytest.mark.parametrize(
    "call", ["html_range('backhair_count', '0', 'inf')", "html_eval('length', '- 1 > 2')"]
)
def test_what_is_not_modelled_is_unknown(call):
    rules, messages = f"body R eval:{call}", [html("ab<b>cd</b>")]
    assert spamassassin_hits(rules, messages) == [{"R": 1}]
    assert native_hits(rules, messages) == [{"R": None}]
