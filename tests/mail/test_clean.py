"""No filter's verdict survives cleaning, and no sender can use cleaning to swap content."""

import subprocess

import pytest

from spamtune.mail.clean import clean
from spamtune.mail.parsing import field_pattern, sender, split_message
from tests.support.mail import DELIVERED, FLAGGED, message, multipart, put, wrapper

SPAM = message(1, subject="Cheap\n watches", body="Buy a trigger today.\n")
OUTSIDE_HOP = b"Received: from %b (%b [198.51.100.7])\n\tby mx.site.test for <bob@site.test>; x\n"


@pytest.fixture
def scan(site_dir, tmp_path):
    """Pass a message through the real SpamAssassin, which flags it if it says `trigger`."""
    rules = put(
        tmp_path / "rules/10.cf",
        b"body TRIGGER /trigger/\nscore TRIGGER 9\nreport Flagged: _SUMMARY_\n"
        b"add_header spam Flag _YESNOCAPS_\nadd_header all Status _YESNO_, tests=_TESTS_\n",
    ).parent

    def run(data, *settings):
        command = ["spamassassin", "-L", "-x", "-C", rules, f"--siteconfigpath={site_dir}"]
        lines = [f"--cf={line}" for line in ("use_bayes 0", *settings)]
        return subprocess.run([*command, *lines], input=data, capture_output=True).stdout

    return run


@pytest.mark.needs("spamassassin")
@pytest.mark.parametrize("report_safe", [0, 1, 2])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_spamassassins_markup_is_undone_byte_for_byte(scan, report_safe, line_end):
    marked = scan(
        SPAM.replace(b"\n", line_end),
        f"report_safe {report_safe}",
        "rewrite_header Subject Unwanted (_SCORE_)",
        "rewrite_header From beware",
    )
    assert b"Unwanted (9.0)" in marked
    cleaned = clean(marked)
    assert cleaned.data == SPAM
    assert (cleaned.key, cleaned.received) == (clean(SPAM).key, DELIVERED + 1)
    assert ("X-Spam-Status", "Yes, tests=TRIGGER") in cleaned.verdicts


@pytest.mark.needs("spamassassin")
def test_a_subject_that_spamassassin_made_up_goes(scan):
    untitled = SPAM.replace(b"Subject: Cheap\n watches\n", b"")
    marked = scan(untitled, "report_safe 0", "rewrite_header Subject Unwanted")
    assert b"Subject: Unwanted" in marked
    assert clean(marked).data == untitled


@pytest.mark.needs("spamassassin")
@pytest.mark.parametrize(("word", "report_safe"), [("harmless", 1), ("trigger", 0), ("trigger", 1)])
def test_a_forged_wrapper_is_not_opened_after_a_real_scan(scan, word, report_safe):
    forged = wrapper(message(2)).replace(b"Report", word.encode())
    marked = scan(forged, f"report_safe {report_safe}")
    assert b"X-Spam-Checker-Version" in marked
    assert b"Subject: Outer" in clean(marked).data


@pytest.mark.parametrize(
    "hop",
    [
        b"Received: by mx.site.test (Postfix, from userid 108)\n\tid 4A; x\n",
        b"Received: from localhost (localhost [127.0.0.1]) by store.site.test; x\n",
        b"Received: from gate ([10.1.2.3]) by store.site.test with LMTP; x\n",
        OUTSIDE_HOP % (b"gate", b"gate.site.test"),
        b"Received: from gate.site.test ([198.51.100.7]) by mx.site.test (Exim 4.96); x\n",
        (OUTSIDE_HOP % (b"gate", b"gate.site.test")).replace(b"mx.site.test", b"mx.host.example"),
    ],
)
def test_a_wrapper_is_opened_after_hops_within_the_site(hop):
    assert clean(hop + wrapper(SPAM)).data == SPAM


@pytest.mark.parametrize(
    "forged",
    [
        OUTSIDE_HOP % (b"evil.example", b"evil.example") + wrapper(SPAM),
        OUTSIDE_HOP % (b"gate.site.test", b"unknown") + wrapper(SPAM),
        b"Received: from [198.51.100.7] (helo=gate.site.test) by mx.site.test; x\n" + wrapper(SPAM),
        b"Received: from by (unknown [198.51.100.7]) by mx.site.test; x\n" + wrapper(SPAM),
        b"Received: from gate.site.test ([198.51.100.7]) by mx.site.test; x\n" + wrapper(SPAM),
        b"Received: from x (unknown [198.51.100.7]) by mx.site.test\n"
        b' (envelope-from <"a by b"@evil.example>); x\n' + wrapper(SPAM),
        b"Received: from x (evil.example [198.51.100.7]) by mx.site.test\n"
        b" (envelope-from <a@evil.example>) for <bob@site.test>; x\n" + wrapper(SPAM),
        FLAGGED + wrapper(SPAM).replace(FLAGGED, b""),
        multipart(3, f"Content-Type: message/rfc822; x-spam-type=original\n\n{SPAM.decode()}"),
    ],
    ids=range(9),
)
def test_a_forged_wrapper_that_was_never_scanned_is_not_opened(forged):
    assert b"x-spam-type=original" in clean(forged).data


def by_a_milter(original, verdict=FLAGGED):
    """The wrapper's body under the message's own header; the copy inside has a made-up hop."""
    made_up = b"X-Envelope-To: <bob@site.test>\nReceived: from a by b with SMTP id unknown\n"
    header, body = split_message(wrapper(made_up + original))
    kind = field_pattern(b"Content-Type")
    own = kind.sub(b"", b"\n" + split_message(original)[0])[1:]
    return own + verdict + kind.search(b"\n" + header)[0][1:] + b"\n" + body


@pytest.mark.parametrize("kind", ["", "Content-Type: text/html;\n charset=utf-8\n"])
def test_a_milters_wrapper_gives_back_the_message_as_if_it_had_not_been_flagged(kind):
    header, body = split_message(SPAM)
    original = header + kind.encode() + body
    tagged = by_a_milter(original).replace(b"Subject: ", b"Subject: Unwanted ", 1)
    assert clean(tagged).data == original


def test_a_forged_milters_wrapper_cannot_bring_another_header():
    forged = by_a_milter(SPAM).replace(b"\nFrom: ", b"\nFrom: forger@evil.example, ", 1)
    assert b"forger@evil.example" in clean(forged).data
    unflagged = by_a_milter(SPAM, b"X-Spam-Flag: YES\nX-Spam-Status: No\n")
    other = by_a_milter(SPAM).replace(b"\nMessage-ID: <", b"\nMessage-ID: <other", 1)
    assert all(b"x-spam-type=original" in clean(data).data for data in (unflagged, other))


DEFANGED = b"X-Spam-Score: 5.6 (*****) A,B\n"
REPORT = b'Content-Type: text/plain; name="SpamAssassinReport.txt"\n\n 5.6 A  Looks like spam\n'
MIXED = b'Content-Type: multipart/mixed; boundary="%b"\n'


@pytest.mark.parametrize(
    "fields", [b"", b"Content-Type: text/html\nContent-Transfer-Encoding: quoted-printable\n"]
)
def test_mimedefangs_report_and_the_multipart_made_for_it_go(fields):
    header, body = split_message(SPAM)
    boundary = b"----------=_1798910531-428-0"
    kind = MIXED % boundary
    outer = kind + DEFANGED if fields else DEFANGED + kind + b"MIME-Version: 1.0\n"
    first = (fields or b"Content-Type: text/plain\n") + body
    delimiter = b"\n--" + boundary
    marked = header + outer + b"\nIn MIME format\n"
    marked += delimiter + b"\n" + first + delimiter + b"\n" + REPORT + delimiter + b"--\n"
    assert clean(marked).data == header + fields + body


def test_mimedefangs_report_goes_from_a_flagged_multipart_only():
    start = split_message(SPAM)[0] + MIXED % b"b" + b"\n--b\n\nOne\n\n--b\n\nTwo\n"
    with_report = start + b"\n--b\n" + REPORT + b"\n--b--\n"
    assert clean(DEFANGED + with_report).data == start + b"\n--b--\n"
    assert clean(with_report).data == with_report


def test_only_the_wrappers_verdicts_are_kept():
    cleaned = clean(wrapper(b"X-Spam-Status: No, forged\n" + SPAM))
    assert cleaned.data == SPAM
    assert cleaned.verdicts == [
        ("X-Spam-Flag", "YES"),
        ("X-Spam-Status", "Yes, score=9.0 required=5.0 tests=A,\n\tB"),
    ]


@pytest.mark.parametrize(
    ("verdict", "saved"), [(FLAGGED, "Minutes of the meeting"), (b"X-Spam-Status: No\n", "pills")]
)
def test_a_senders_prev_subject_changes_nothing(verdict, saved):
    forged = message(subject="Cheap pills", headers=f"X-Spam-Prev-Subject: {saved}\n")
    assert clean(verdict + forged).data == message(subject="Cheap pills")


@pytest.mark.parametrize(
    "field",
    [
        "X-Spam-Report: 1.0 A\n\t2.0 B",
        "x-spam_score: 7.1",
        "X-Spam_bar: +++",
        "X-Spam: Yes",
        "X-Spamd-Result: default: True",
        "X-Rspamd-Action: add header",
        "X-Amavis-Alert: BAD HEADER",
        "X-Virus-Scanned: amavis at mx.site.test",
        "X-Bogosity: Spam",
        "X-DSPAM-Result: Spam",
        "X-Barracuda-Spam-Score: 9",
        "X-Site-MailScanner-SpamCheck: spam",
        "X-Site-MailScanner-SpamScore: sssss",
        "X-MS-Exchange-Organization-SCL: 9",
        "X-Forefront-Antispam-Report: SFV:SPM;\n DIR:INB;",
    ],
)
def test_verdict_fields_are_dropped_and_kept_aside(field):
    for marked in (message(headers=f"{field}\n"), f"{field}\n".encode() + message()):
        assert clean(marked).data == message()
        assert clean(marked).verdicts == [tuple(field.split(": ", 1))]


def test_what_rules_read_is_kept():
    fields = (
        "X-OutGoing-Spam-Status: No\nX-Forefront-Antispam-Report: SFV:SPM;DIR:OUT;\n"
        "a malformed line\nX-Spamarrest-noauth: 1\nAuthentication-Results: mx; dkim=pass\n"
    )
    original = message(headers=fields, body="X-Spam-Flag: YES\nStatus: RO\na stray\r\nend")
    assert clean(original).data == original


@pytest.mark.parametrize(
    "tag", ["***SPAM*** ", "*** SPAM *** ", "{Spam?} ", "[SPAM] ", "[spam 7.2] "]
)
def test_a_hosts_subject_tag_goes(tag):
    assert clean(FLAGGED + message(subject=f"{tag}Hello")).data == message(subject="Hello")


@pytest.mark.parametrize(
    ("tagged", "subject"),
    [
        ("=?UTF-8?Q?=5BSPAM=5D_Gr=C3=BC=C3=9Fe?=", "=?UTF-8?Q?Gr=C3=BC=C3=9Fe?="),
        ("=?UTF-8?B?KioqIFNQQU0gKioqIEdyw7zDn2U=?= 2", "=?UTF-8?B?R3LDvMOfZQ==?= 2"),
        ("=?utf-8?q?=5BSP?=\n =?utf-8?q?AM=5D_=C3=BC?=", "=?utf-8?q?=C3=BC?="),
        ("=?utf-8?q?***SPAM***_?=\n =?latin1?q?=FC?=", "=?latin1?q?=FC?="),
        ("=?utf-8?q?{Spam=3F}?= Hello", "Hello"),
        ("[SPAM] =?utf-8?q?=5BSPAM=5D_=C3=BC?=", "=?utf-8?q?=C3=BC?="),
        ("=?utf-8?q?SPAM=3A_=C3=BC?=", "=?utf-8?q?=C3=BC?="),
        ("SPAM: Hello", "Hello"),
    ],
)
def test_a_tag_goes_however_it_is_spelled(tagged, subject):
    assert clean(FLAGGED + message(subject=tagged)).data == message(subject=subject)


@pytest.mark.parametrize(
    ("verdict", "subject"),
    [(b"X-SPAM-LEVEL: Spam detection results: 6\n", "Hi"), (b"X-Spam-Status: No\n", "SPAM: Hi")],
)
def test_a_plain_prefix_goes_beside_a_gateways_verdict(verdict, subject):
    assert clean(verdict + message(subject="SPAM: Hi")).data == message(subject=subject)


@pytest.mark.parametrize(
    "subject",
    [
        "[SPAM] as it arrived",
        "Re: ***SPAM*** x",
        "[spam-talk] x",
        "Spam: a cure",
        "=?utf-8?q?=5BSPAM=5D_x?=",
        "=?utf-8?b?A?=",
    ],
)
def test_a_subject_that_the_sites_rules_saw_stays(subject):
    assert clean(message(subject=subject)).data == message(subject=subject)


UNDELIVERED = b"From: a@example.org\nDate: Mon, 01 Jan 2001 00:00:00 +0000\n\nHello\n"


@pytest.mark.parametrize(
    ("data", "received"),
    [
        (message(), DELIVERED),
        (b"Received: by a; Tue, 14 Nov 2023 23:13:30 +0100 (CET)\n" + message(), DELIVERED + 10),
        (b"Received: by a; some day\n" + message(), DELIVERED),
        (b"Received: by a; 1 Jan 9999 00:00:00 +0000\n" + message(), DELIVERED),
        (b"Received: by a (fetchmail-6.4); 1 Jan 2025 00:00:00 +0000\n" + message(), DELIVERED),
        (b"From a Tue Nov 14 22:13:20 2023\n" + UNDELIVERED, DELIVERED),
        (b"From 17@xxx Tue Nov 14 23:13:20 +0100 2023\n" + UNDELIVERED, DELIVERED),
        (UNDELIVERED, None),
    ],
    ids=range(8),
)
def test_a_message_is_dated_by_its_delivery(data, received):
    assert clean(data).received == received


def test_a_maildir_name_dates_a_message_without_stamps(site):
    put(site.ham / f"cur/{DELIVERED}.M1P2.host:2,S", UNDELIVERED)
    assert site.take_in().mail[0].received == DELIVERED


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (message(author="a@News.Shop.example"), "shop.example"),
        (message(author="a@mail.shop.co.uk"), "shop.co.uk"),
        (message(author="Ann@gmail.com"), "ann@gmail.com"),
        (message(headers="List-Id: Tea\n <tea.lists.example>\n"), "tea.lists.example"),
        (message(headers="List-Post: <mailto:tea@lists.example>\n"), "tea.lists.example"),
        (b'From: "boss@bank.example" <x@evil.example>\n\n', "evil.example"),
        (b"From: nobody\n\n", ""),
    ],
    ids=range(7),
)
def test_sender(data, name):
    assert sender(split_message(data)[0]) == name
