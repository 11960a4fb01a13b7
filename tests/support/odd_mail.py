"""Seeded generators of awkward mail, each a random string of fragments that parsers trip over."""

import base64

HTML = """\
<p>|</p>|<br>|<br/>|<br />|<div>|</div>|<b>|</b>|<td>|</td>|<tr>|</tr>|<th>|<table>|</table>|<li>\
|<h1>|<hr>|<pre>|<section>|<o:p>|</o:p>|<v:rect fill="t">|<span>|</span>|</font>|<big>|<small>|</a>\
|<title>|</title>|<script>|</script>|<style>|</style >|<textarea>|</textarea>|<xmp>|</xmp>|<embed>\
|<iframe src="http://f.example.com/">|</iframe>|<!-- note -->|<!--|-->|-- >|<!>|<!x>|<?xml a?>|</>\
|<!--[if mso]>|<![endif]-->|<![if !vml]>|<![endif]>|<![CDATA[a<b>&amp;]]>|<!DOCTYPE html>|</ b>\
|<!doctype a "b>c">|<|>|< |"|'|=|<a |<a>|<A HREF=http://a.example.com/x>|<a href="">|<a href>\
|<a href=" http://b.example.com/?a=1&amp;b=2&copy=3&copyx ">|<a href='/é'>|<a href=“http://q.com”>\
|<a href="http://c.example.com/&euro;">|<img src="data:image/png;base64,AAAA">|<img src=cid:1>\
|<img width=10 height="50%">|<img width=x height=0>|<form action="mailto:a@example.com">|<object>\
|<base href="http://base.example.com/a/b.html">|<body text=white bgcolor="#fefefe">|</body>\
|<meta http-equiv=refresh content="0; URL=http://r.example.com/">|<td background=bg.gif>|<html>\
|<font color=white>|<font color="#00">|<font color=ffffff>|<font color="">|<font size=1>|<strong>\
|<font size="+3">|<font size=-2>|<basefont size=1>|<font face="Arial, 'Sans'">|<font face=3d>\
|<td bgcolor=black>|<tr bgcolor="rgb(0,0,0)">|<table bgcolor=transparent>|<font color=transparent>\
|<div style="display:none">|<span style="visibility: hidden; color: red">|<p style="color:#FFF">\
|<a style="color:transparent">|<div style="background:url(a,b) #000 no-repeat">\
|<b style="color:#fff">\
|<td style="background-color:rgba(0,0,0,0);display:block">|<p style="background: red, black">\
|<span style="color:inherit !important">|<span style="background:transparent black">|</strong>\
|<strong style="color:white">|<font style="color:white">|<body style="background:black">\
|<p style="background:url(a)black,">\
|<a href="http:/up">|<a href="../x">\
|<p style="color: ;display: ">|<p style="background-color:\n">\
|word|two words| | |\n|\t|\r\n|.|é|€|\xa0|\u2003|\u200b|Â\xa0|日本|\0|&nbsp;|&nbsp|&amp;|&lt;|&copy\
|&copyright|&euro;|&euro|&#160;|&#x41;|&#65|&#0;|&#150;|&#xD83D;&#xDE00;|&#xD83D;|&#x110000;|&apos;\
|&Tab;|&zwnj;|&#8195;|&|&#|&#xFFFE;|&shy;|&#32;"""
URIS = """\
http://|https://|HTTP://|http:|http:/|http:\\\\|ftp://|mailto:|www.|www2.|ftp.|//|cid:|data:\
|file:|tel:|/../|/./|javascript:\
|example.com|example.com|a.example.co.uk|Example.ORG|example|example.invalid|a_b.example.com|-a.com\
|ci.town.ak.us|localhost|192.0.2.1|0xC0.0.02.001|3221225985|0xC0000201|0x1.0x0.0x123.0\
|[2001:db8::1]|bücher.de\
|пример.ru|例え。com|faß.de|\uff25\uff38.com|user@|u@example.com\
|user:pw@|a.b+c@|@|:80|:443|:8080|:|/|/|/path\
|/a.html|?|?q=1\
|&|&amp;|#top|&uuml;|&Eacute;\
|%41|%2e|%20|%2F|%40|%0a|%C3%A9|%25|%u0041|%zz|%|&#46;|&#x2f;|&#12290;|.|..|,|;|!|(\
|)|'|<|>|[|]\
| | | |\n|\t|=|-|_|+|*|é|€|\xa0|à|\x1b(B|?url=http://target.example.net/\
|/redirect.php?goto=t.example.org\
|google.com/url?q=|%3A%2F%2F|email:|?subject="""
MIME = """\
--b\n|--b\n|--b\n|--b--\n|--b \n|--bb\n|--b--|--c\n|--c--\n|\n|\n|\n|\r\n| \n|text\n|more text|.\n\
|Content-Type: text/html\n|Content-Type: text/plain; charset="iso-8859-2"\n\
|Content-Type: TEXT/Other\n\
|Content-Type: multipart/alternative; boundary=c\n|Content-Type: multipart/digest;\n boundary="c"\n\
|Content-Type: multipart/mixed\n|Content-Type: message/rfc822\n\n|Content-Type: message/partial\n\
|Content-Type:\n|Content-Type: image/gif; name="a b.gif"\n|Content-Type : text/calendar\n\
|Content-Type: application/x; name*0=a; name*1="b.c"\n|Content-Type: ;\n|Content-Type: a(b)/c d\n\
|Content-Disposition: attachment; filename="=?utf-8?q?=C3=A9.txt?="\n|X-Empty:\n|\tfolded\n\
|Content-Transfer-Encoding: base64\n|Content-Transfer-Encoding: Quoted-Printable \n|From me\n\
|Content-Transfer-Encoding: x-uuencode\n|Subject: inner\n|dGV4dA==\n|dGV4\n|YQ=|Y|=41=\n|=\n|=4\
|=0D=0A|a \n|=e9\
|Content-Type: a/b; name=a.HTM\n|Content-Disposition: inline; filename="a.shtml"\n\
|no field: here\n|<b>x</b>\n"""
WORDS = """\
=?utf-8?q?caf=C3?=|=?UTF-8?Q?=A9_x?=|=?utf-8?b?w6k=?=|=?utf-8?B?w6?=|=?iso-8859-1?q?=E9=80?=| | \
|\n |\n\t\
|=?koi8-r?b?8NLJ18XU?=|=?utf-8*en?q?a?=|=?unknown?q?=E9?=|=?utf-8?q??=|=?utf-8?q?a b =?=\
|=?utf-8?x?a?=\
|=?gb2312?b?1tDOxA==?=|=?iso-2022-jp?b?GyRCRnxLXBsoQg==?=|=?us-ascii?q?=0A=00?=\
|=?|?=|=|word|é|\udce9|\udc81|\xa0|\r|"|0|=?utf-8?q?=e9?=|=?utf-8?b?YQ==YQ==?=|=?utf-8?b?Y Q?=\
|=?utf-8?q?é?="""
ELEMENTS = """a a a area b base basefont big body br div embed font font font form img img link p p
small span span table td td td th tr tr o:p section title"""
ATTRIBUTES = """style style style style color color text bgcolor size size face width height href
href src background action xx/href xx/src /href x/hrefs x-/src data-saferedirecturl"""
PROPERTIES = """\
color|color| COLOR|color |background|background|background-color|Background-Color|BACKGROUND\
|display|display | visibility|Display|border-color|font-size"""
COLOURS = "white|Black|snow|navy|transparent|inherit|ffffff|windowtext|rgb(100%,99%,98%)| white"
CSS_WORDS = "url(a.png)|url(a, b)|none|,|!important|0|red|white|no-repeat|f(g(1),2)|(|)"
CONTENT_TYPES = """\
text/|text/html|text/plain|multipart/mixed|multipart/x; |a/b; |text/x-vcard|/|;|; | | |"|"|'|=|a|a\
|b|0|boundary=|BOUNDARY = |boundary="a"|charset=|name=|filename="|name*0=|name*1=|name*=|x-|(|é"""
FIELD_NAMES = """Sympa-To Sympa-Loop ARC-Seal ARC-Message-Signature Authentication-Results List-Id
DKIM-Signature Google-DKIM-Signature Gm-Message-State Face GPG-Fingerprint Message-ID Message-Id
Resent-Message-ID References In-Reply-To Mailer User-Agent Organization Content-Type MIME-Version
Content-Disposition Status Spam-Level Spam Virus-Scanned Original-To Delivered-To Date Subject Loop
Received Received-SPF Thread-Index Autocrypt Other Authentication-Warning UID Keywords"""
TOKENS = """\
word|Word|Word |WORD|the|it's|a|B|12|extraordinarily| | | |\n|\n\n|.|. |...|.......|-|--|,|'|"|*|!\
|$|_|@|:|/|(|é|É|à|€|日本|😀|\xa0|\udce9|&eacute;|&#150;|example.com|1.0|192.0.2.1|<a1@b.example>\
|id 0123456789|with|text|boundary="a1-b"|3 Feb 2025 10:00:00 +0000"""
HEADER_SECTION = """\
\nSubject|\nSubject: a|\nFrom|\nFrom: A <a@example.com>|\nTo: b@example.org|\nX-Spam-Flag|\nCc\
|\nReceived: from a (a [192.0.2.1]) by b with SMTP|\nMessage-ID: <1@a>\
|\nReturn-Path: <c@example.net>|Subject|X-Spam-Flag|From\
|:|:|: | : | |\t|\n |\n\t|\r|\f|\0|word|é|<d@example.com>|=?utf-8?q?a=0Ab?="""
SAMPLES = {
    "Grüße, € 5 \u2013 “so”": "utf-8 cp1252 iso-8859-15 utf-16 utf-16-le utf-16-be utf-7 mac-roman",
    "Привет, мир": "koi8-r cp1251 iso-8859-5 cp866 utf-16-le utf-8",
    "日本語の テキスト": "shift_jis euc-jp iso-2022-jp cp932 utf-16-le utf-16-be",
    "中文 文本": "gb2312 gbk big5 gb18030",
    "한국어 글": "euc-kr cp949",
    "plain words\ufffe": "ascii utf-8",
}
LABELS = """utf-8 UTF8 us-ascii iso-8859-1 latin1 ISO_8859-2 iso-8859-15 windows-1251 windows-1252
koi8-r ibm866 macintosh utf-16 UTF-16LE utf-7 shift_jis x-sjis euc-jp iso-2022-jp windows-31j gb2312
GB2312_CHARSET gbk gb18030 big5 euc-kr ks_c_5601-1987 tis-620 windows-1255 iso-8859-8-i default
unknown-8bit 3Dutf-8 x-user-defined"""


def _string(random, fragments, most):
    chosen = random.choices(fragments.split("|"), k=random.randint(1, most))
    return "".join(chosen).encode(errors="surrogateescape")


def html_mail(random, most=12):
    return b"Content-Type: text/html\n\n" + _string(random, HTML, most)


def prose_mail(random, most=8):
    return b"Subject: links\n\n" + _string(random, URIS, most)


def link_mail(random, most=6):
    start = random.choice([b"", b"http://", b"https://example.com", b"http://example.com/"])
    return b'Content-Type: text/html\n\n<a href="%s%s">' % (start, _string(random, URIS, most))


def mime_mail(random, most=16):
    start = random.choice([b"", b"\n", b"\n--b\n", b"\n--b\n"])
    kind = random.choice([b"", *[b"Content-Type: multipart/mixed; boundary=b\n"] * 3])
    mail = kind + start + _string(random, MIME, most)
    return mail.replace(b"\n", b"\r\n") if random.random() < 0.1 else mail


def header_mail(random, most=10):
    mail = _string(random, HEADER_SECTION, most).removeprefix(b"\n") + b"\n\ntext\n"
    return mail.replace(b"\n", b"\r\n") if random.random() < 0.1 else mail


def encoded_word_mail(random, most=5):
    name = random.choice([b"Subject", b"Subject", b"From", b"List-Id", b"Content-Type"])
    return b"%s: %s\n\ntext" % (name, _string(random, WORDS, most))


def charset_mail(random):
    """Text under its own label or a wrong one, whole or cut short."""
    text, codecs = random.choice(list(SAMPLES.items()))
    codec = random.choice(codecs.split())
    data = text.encode(codec, "ignore")[: random.choice([None, None, -1, 5])]
    label = random.choice([codec.replace("cp12", "windows-12"), random.choice(LABELS.split())])
    head = f"Content-Type: text/plain; charset={label}\nContent-Transfer-Encoding: base64\n\n"
    return head.encode() + base64.encodebytes(data)


def _colour(random):
    """Many lie near white or black, where a small error in reading them shows."""
    levels = [random.choice([0, 0, 9, 17, 56, 128, 199, 238, 246, 255, 255, 255]) for _ in range(3)]
    digits = bytes(levels).hex()
    return random.choice(
        [
            *[f"#{digits}"] * 3,
            "#" + (digits * 2)[: random.randrange(9)],
            random.choice(["rgb({},{},{})", "RGB( {}, {}, {} )", "rgba({},{},{},.5)"]).format(
                *levels
            ),
            *random.choices(COLOURS.split("|"), k=3),
        ]
    )


def _style(random):
    def declaration():
        name = random.choice(PROPERTIES.split("|"))
        words = [_colour(random), *random.choices(CSS_WORDS.split("|"), k=random.choice([0, 0, 2]))]
        if name.strip().lower() in ("display", "visibility"):
            words = [random.choice(["none", "hidden", "None ", "block", "", "none!important"])]
        random.shuffle(words)
        return name + random.choice([":", ":", ": ", ":\n"]) + " ".join(words)

    return ";".join(declaration() for _ in range(random.randint(1, 3)))


def _tag(random):
    name = random.choice(ELEMENTS.split())
    if random.random() < 0.3:
        return f"</{name}>"
    values = {
        "style": lambda: _style(random),
        "size": lambda: random.choice(["1", "2", "6", "7", "+1", "+3", "-1", "-2", "x", ""]),
        "face": lambda: _string(random, "Arial|a|2|'| |,|-|;|Sans", 4).decode(),
        **dict.fromkeys(["color", "text", "bgcolor"], lambda: _colour(random)),
        **dict.fromkeys(["width", "height"], lambda: _string(random, "0|1|25|%|px| ", 2).decode()),
    }
    written = ""
    for key in random.choices(ATTRIBUTES.split(), k=random.randrange(4)):
        value = values[key]() if key in values else f"http://example.com/{random.randrange(3)}"
        written += random.choice([*[' {}="{}"'] * 8, '\n{} = "{}"', '/{}="{}"']).format(key, value)
    return f"<{name}{written}{random.choice(['', '', '', '/', ' /'])}>"


def styled_mail(random, most=10):
    """Well-formed tags with colours, sizes and links, nested in any order."""
    pieces = (
        _tag(random) + random.choice(["", "", " ", "word", " é ", "Â\xa0", " Â\xa0a "])
        for _ in range(random.randint(1, most))
    )
    return f"Content-Type: text/html\n\n{''.join(pieces)}end".encode()


def content_type_mail(random, most=8):
    delimiters = b"".join(b"--%s\n\ntext\n" % b for b in (b"a", b"a b", b"ab", b"'a'", b"a;"))
    return b"Content-Type: %s\n\n%s" % (_string(random, CONTENT_TYPES, most), delimiters)


def token_mail(random, most=10):
    names = random.choices(FIELD_NAMES.split(), k=3)
    names = [random.choice([str, str, str.lower, "X-{}".format])(name) for name in names]
    fields = (
        b"%s: %s\n" % (name.encode(), _string(random, TOKENS, most).replace(b"\n", b" "))
        for name in names
    )
    kind = random.choice([b"", b"Content-Type: text/html\n"])
    return b"".join(fields) + kind + b"\n" + _string(random, TOKENS, most)
