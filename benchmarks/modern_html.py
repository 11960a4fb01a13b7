"""The native engine against SpamAssassin on today's HTML mail, about 45 kB a message.

    python -m benchmarks.modern_html [--messages N] [--seed N] [--keep DIR]

The mail is generated: newsletters and receipts in table layouts, with inline styles, hidden preview
text and long tracking links, as quoted-printable or base64 beside a plain part. Each sender has a
design of its own, and no two links are alike. The figures are those of benchmarks.engine.
"""

import argparse
import base64
import quopri
import shutil
import tempfile
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path
from random import Random
from urllib.parse import quote

from benchmarks.engine import LABELS, measure

MESSAGES_PER_SENDER = 4
WORDS = """the your our new and for with this week you to of in on more now from get are is it we
account order offer spring sale shop today free shipping members save collection update team event
read story market report price review travel booking invoice delivery product season exclusive
limited discover latest guide weekly community learn design home garden kitchen recipe music ticket
privacy settings security payment receipt points reward partner service customer support question
isn\u2019t café 20% $49.99 2025 \u2014 &amp; &nbsp; &rsquo;s"""
SYLLABLES = "ba co den fi gar hu in jo ka lem mo nor ol pra qui ren sta tor un vel wes xi yo zen"
FONTS = (
    "Helvetica,Arial,sans-serif",
    "'Open Sans', 'Helvetica Neue', Helvetica, Arial, sans-serif",
    "Georgia,'Times New Roman',serif",
    "-apple-system,BlinkMacSystemFont,'Segoe UI',Roboto,sans-serif",
)
TABLE = '<table role="presentation" border="0" cellpadding="0" cellspacing="0"'


class Sender:
    def __init__(self, random: Random) -> None:
        self.random = random
        self.domain = f"{self.coined()}.{random.choice(['com', 'com', 'net', 'co.uk', 'de'])}"
        self.words = WORDS.split() * 3 + [self.coined() for _ in range(150)]
        self.font = random.choice(FONTS)
        self.inks = [f"#{random.randrange(0x808080) & 0x7F7F7F:06x}" for _ in range(3)]
        self.paper = random.choice(["#ffffff", "#f4f4f4", "#fafafa"])
        self.link_style = random.randrange(3)

    def coined(self) -> str:
        return "".join(self.random.choices(SYLLABLES.split(), k=self.random.randint(2, 4)))

    def token(self, least: int, most: int) -> str:
        data = self.random.randbytes(self.random.randint(least, most))
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    def sentence(self, least: int, most: int) -> str:
        words = self.random.choices(self.words, k=self.random.randint(least, most))
        return " ".join(words).capitalize()

    def link(self) -> str:
        page = f"https://www.{self.domain}/{self.coined()}/{self.coined()}"
        return [
            f"https://click.{self.domain}/ls/click?upn=u001.{self.token(120, 300)}",
            f"{page}?utm_source=newsletter&amp;utm_medium=email&amp;eid={self.token(30, 60)}",
            f"https://t.{self.domain}/r?u={quote(page, safe='')}&amp;s={self.token(60, 120)}",
        ][self.link_style]

    def style(self) -> str:
        size, gap = self.random.choice([12, 14, 16, 22]), self.random.choice([0, 8, 16, 24])
        return (
            f"font-family:{self.font};font-size:{size}px;line-height:{size + 8}px;"
            f"color:{self.random.choice(self.inks)};padding:{gap}px 24px;"
            "mso-line-height-rule:exactly;-webkit-text-size-adjust:100%;text-align:left;"
        )

    def block(self) -> tuple[str, str]:
        """An article as HTML and as plain text."""
        heading, link = self.sentence(3, 7), self.link()
        text = " ".join(self.sentence(6, 18) + "." for _ in range(self.random.randint(1, 4)))
        image = f"https://cdn.{self.domain}/images/{self.random.randbytes(16).hex()}.png"
        html = f"""<tr>
  <td align="center" valign="top" style="background-color:{self.paper};padding:0;">
    <!--[if mso]>{TABLE} width="600"><tr><td><![endif]-->
    {TABLE} width="100%" style="border-collapse:collapse;max-width:600px;">
      <tbody>
        <tr><td class="image"><a href="{self.link()}" target="_blank"><img src="{image}"
          width="600" height="{self.random.randrange(100, 400)}" alt="{heading}"
          style="display:block;border:0;outline:none;width:100%;height:auto;" /></a></td></tr>
        <tr><td style="{self.style()}"><h2 style="margin:0;">{heading}</h2></td></tr>
        <tr><td style="{self.style()}"><p style="margin:0;"><span>{text}</span></p></td></tr>
        <tr><td align="center">{TABLE}><tr>
          <td bgcolor="{self.inks[0]}" style="border-radius:4px;background:{self.inks[0]};">
            <a href="{link}" style="{self.style()}color:#ffffff;text-decoration:none;"
              ><strong>{self.sentence(2, 3)}</strong></a></td></tr></table></td></tr>
        <tr><td height="20" style="font-size:0;line-height:0;">&nbsp;</td></tr>
      </tbody>
    </table>
    <!--[if mso]></td></tr></table><![endif]-->
  </td>
</tr>
"""
        return html, f"{heading}\n\n{text}\n\n{link.replace('&amp;', '&')}\n\n"

    def bodies(self, subject: str) -> tuple[str, str]:
        blocks = [self.block() for _ in range(self.random.randint(4, 20))]
        rules = (f".{self.coined()} {{ {self.style()} }}\n" for _ in range(12))
        html = f"""<!DOCTYPE html>
<html lang="en" xmlns:o="urn:schemas-microsoft-com:office:office"><head>
<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{subject}</title>
<style type="text/css">@media (max-width:600px) {{ {"".join(rules)} }}</style></head>
<body style="margin:0;padding:0;background-color:{self.paper};">
<div style="display:none;max-height:0;">{self.sentence(8, 14)}{"&zwnj;&nbsp;" * 40}</div>
{TABLE} width="100%">{"".join(html for html, _ in blocks)}</table>
<p style="{self.style()}">&copy; 2025 {self.domain}<br/>Write to help@{self.domain} or
<a href="{self.link()}">unsubscribe</a>.</p><img src="{self.link()}" width="1" height="1">
</body></html>
"""
        return "".join(text for _, text in blocks), html

    def message(self, sent: datetime) -> bytes:
        random, domain, date = self.random, self.domain, format_datetime(sent)
        subject = " ".join(filter(str.isascii, self.sentence(5, 9).split()))
        boundary, host = f"b1_{random.randbytes(12).hex()}", f"mta{random.randrange(99)}.{domain}"
        head = f"""Return-Path: <bounce-{self.token(12, 12)}@{domain}>
Received: from {host} ({host} [198.51.100.{random.randrange(1, 255)}])
\tby mx.example.org (Postfix) with ESMTPS id {random.randbytes(5).hex().upper()}
\tfor <reader@example.org>; {date}
DKIM-Signature: v=1; a=rsa-sha256; c=relaxed/relaxed; d={domain}; s=k1;
\th=from:to:subject:date; bh={self.token(32, 32)};
\tb={self.token(256, 256)}
From: {domain.partition(".")[0].title()} <news@{domain}>
To: reader@example.org
Subject: {subject}
Date: {date}
Message-ID: <{random.randbytes(14).hex()}@{domain}>
List-Unsubscribe: <{self.link()}>
List-Unsubscribe-Post: List-Unsubscribe=One-Click
MIME-Version: 1.0
Content-Type: multipart/alternative; boundary="{boundary}"

"""
        encoding, encode = random.choice(
            [("quoted-printable", quopri.encodestring)] * 4 + [("base64", base64.encodebytes)]
        )
        parts = (
            f"--{boundary}\nContent-Type: text/{kind}; charset=utf-8\n"
            f"Content-Transfer-Encoding: {encoding}\n\n{encode(body.encode()).decode()}\n"
            for kind, body in zip(("plain", "html"), self.bodies(subject), strict=True)
        )
        return f"{head}{''.join(parts)}--{boundary}--\n".encode()


def modern_mail(count: int, seed: int) -> list[bytes]:
    random = Random(seed)
    senders = [Sender(random) for _ in range(count // MESSAGES_PER_SENDER + 1)]
    start = datetime(2025, 3, 1, tzinfo=UTC)
    return [random.choice(senders).message(start + timedelta(hours=n)) for n in range(count)]


def write_corpus(corpus: Path, messages: list[bytes]) -> None:
    for number, message in enumerate(messages):
        folder = corpus / LABELS[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number:05}.eml").write_bytes(message)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--messages", type=int, default=600)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="only write the mail, into this directory")
    arguments = parser.parse_args()
    messages = modern_mail(arguments.messages, arguments.seed)
    print(f"{sum(map(len, messages)) / len(messages) / 1000:.1f} kB a message")
    if arguments.keep:
        write_corpus(arguments.keep, messages)
        return
    with tempfile.TemporaryDirectory() as corpus, tempfile.TemporaryDirectory() as work:
        write_corpus(Path(corpus), messages)
        shutil.copytree("/etc/spamassassin", Path(work, "site"))
        measure(Path(corpus), Path(work), 1, [])


if __name__ == "__main__":
    main()
