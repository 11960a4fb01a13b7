import pytest

from tests.support.differential import assert_same_hits, native_hits

pytestmark = pytest.mark.needs("spamassassin")

MULTIPART = """\
Subject: subj foo
To: a@x.com, b@x.com
X-R: one
X-R: two
X-Empty:
X-Spam-Foo: 1
Content-Type: multipart/mixed; boundary=b

--b
X-P: p1

foo foo bar baz A@X.com

foo http://foo.com/oo http://o.org/ subj foo
--b
X-P: p2
 pp
Content-Type: text/html; charset=utf-8
Content-Transfer-Encoding: quoted-printable

<p>f<b>oo</b> caf=C3=A9 <a href=3D"https://foo.example/x?y=3D1">foo</a></p>
--b--
"""
PLAIN = "Subject: =?utf-8?q?caf=C3=A9?=\nTo: c@y.org\nX-R: three\n\nnothing much\n"
MESSAGES = [MULTIPART, PLAIN, MULTIPART.replace("\n", "\r\n"), "\nno headers at all\n"]


def test_header_rules():
    rules = r"""
    header ADDRESSES To:addr =~ /x/
    tflags ADDRESSES multiple
    header SECOND X-R =~ /^two/
    header JOINED x-r =~ /one\ntwo/
    header TIGHT X-R=~/^three$/
    header COLON X-R: =~ /three/
    header NOT X-R !~ /one/
    header EMPTY X-None =~ /^$/
    header NOTHING X-None !~ /./
    header UNSET X-R =~ /u/ [if-unset: uuu]
    tflags UNSET multiple maxhits=2
    header UNSET_NOT X-R !~ /^gone$/ [if-unset: gone]
    header BLANK X-Empty =~ /u/ [if-unset: uuu]
    header HAS exists:X-Empty
    header HAS_NOT exists:X-None
    header HIDDEN exists:X-Spam-Foo
    header LINES X-R =~ /^/m
    tflags LINES multiple
    header ONCE X-R =~ /o/
    tflags ONCE maxhits=5
    header DECODED Subject =~ /caf\xc3\xa9/
    header RAW Subject:raw =~ /=C3/
    header WHOLE ALL =~ /^X-R: two$/m
    """
    first, second, _, last = assert_same_hits(rules, MESSAGES)
    assert first["ADDRESSES"] == 2 and "DECODED" in second and last["UNSET"] == 2


@pytest.mark.parametrize("kind", ["body", "rawbody", "full", "uri"])
def test_text_rules_count_as_spamassassin_does(kind):
    rules = rf"""
    {kind} ONE /foo/
    {kind} ALL /foo/
    tflags ALL multiple
    {kind} TWO /o/
    tflags TWO multiple maxhits=2
    {kind} STARTS /^/
    tflags STARTS multiple
    {kind} EMPTY_MATCHES /o*/
    tflags EMPTY_MATCHES multiple
    {kind} NO_SUBJECT /foo/
    tflags NO_SUBJECT multiple nosubject
    {kind} ACCENT /caf\xc3\xa9/
    {kind} TAG /<b>/
    {kind} RETURN /\r$/m
    {kind} OFF /foo/
    score OFF 0
    {kind} NET /foo/
    tflags NET net
    """
    first, *_ = assert_same_hits(rules, MESSAGES)
    assert first["ALL"] > 1 and first["TWO"] == 2 and "NET" in first and "OFF" not in first


def test_mimeheader_rules():
    rules = r"""
    mimeheader LAST X-R =~ /^two/
    mimeheader FIRST X-R =~ /^one/
    mimeheader FIRST_PART X-P =~ /p/
    tflags FIRST_PART multiple
    mimeheader LATER X-P =~ /p/
    tflags LATER multiple range=3-
    mimeheader CAPPED X-P =~ /p/
    tflags CAPPED multiple maxhits=2 range=3
    mimeheader EARLY X-P =~ /p2/
    tflags EARLY range=-2
    mimeheader MISSING X-None =~ /^$/
    mimeheader UNSET X-P =~ /uu/ [if-unset: uu]
    mimeheader NOT Content-Type !~ /./
    mimeheader JOINED X-P =~ /^\np1\np2/
    tflags JOINED concat
    mimeheader WHOLE ALL =~ /^X-P: p1$/m
    mimeheader WHOLE_RAW ALL:raw =~ /^ pp/m
    mimeheader FOLD X-P:raw =~ /p2\n pp/
    mimeheader HIDDEN X-Spam-Foo =~ /./
    mimeheader HIDDEN_IN_ALL ALL =~ /X-Spam-Foo/
    """
    first, *_ = assert_same_hits(rules, MESSAGES)
    assert (first["FIRST_PART"], first["LATER"], first["CAPPED"]) == (1, 3, 2)


def test_replace_tags():
    rules = r"""
    replace_tag O [o0]
    replace_tag OO <O><O>
    replace_tag F x
    replace_tag F f
    replace_tag SPACED <inter GAP><F><O>
    replace_tag LOOP f<LOOP>
    replace_inter GAP [.]?
    replace_pre DASH -?
    replace_post MORE +
    body NESTED /\b<F><OO>\b/
    body INTER /<inter GAP><F><O><O>/
    body AROUND /<pre DASH><post MORE>^<F><O>\s*$/
    body DEEP /<SPACED>/
    body UNDEFINED /<F><b>/
    body BEHIND /(?<!x)<F>(?<n><O>)/
    body ENDLESS /<LOOP>/
    body UNLISTED /<F>/
    header IN_HEADER Subject =~ /<F><OO>/
    uri IN_URI /<F><OO>/
    mimeheader IN_MIME Subject =~ /<F>/
    replace_rules NESTED INTER AROUND DEEP UNDEFINED BEHIND ENDLESS
    replace_rules IN_HEADER IN_URI IN_MIME
    """
    texts = ["f0o", "f.o.0", "-ff-ooo", "f<b> <F>", "ffffff<LOOP>"]
    hits = assert_same_hits(rules, [MULTIPART, *(f"Subject: <F>\n\n{text}\n" for text in texts)])
    assert len({name for one in hits for name in one}) == 11


def test_other_tag_brackets():
    rules = "replace_start ~\nreplace_end ;\nreplace_tag O [o0]\nbody A /f~O;~O;/\nreplace_rules A"
    assert assert_same_hits(rules, ["\nf00\n"]) == [{"A": 1}]


CAPTURES = r"""
header __TO To:addr =~ /(?<TO>.*)/
body __WORDS /(?<WORD>ba[rz])/
tflags __WORDS multiple
body __FIRST /(?<FIRST>ba[rz])/
body __NEVER /(?<NEVER>nope)/
body CASE /%{TO}/
body ANY_CASE /\b%{TO}/i
body EACH /%{WORD}/
tflags EACH multiple
body ONLY /%{FIRST}/
tflags ONLY multiple
body TWICE /%{WORD} %{WORD}/
body TWO_TAGS /%{FIRST} %{WORD}/
body WITHOUT /%{NEVER}|foo/
header NOT_WITHOUT Subject !~ /%{NEVER}/
header NOT Subject !~ /%{FIRST}/
body SUBJECT /%{HEADER(Subject)}/
body ADDRESS /%{HEADER(To:addr)}/i
full ANYWHERE /\n\n.*%{TO}/si
meta SILENT !WITHOUT
"""


def test_captured_tags():
    (hits,) = assert_same_hits(CAPTURES, [MULTIPART])
    assert (hits["EACH"], hits["ONLY"]) == (2, 1) and "WITHOUT" not in hits


def test_a_long_running_spamassassin_keeps_the_first_value_of_a_tag():
    letters = [("", "ann"), ("ann", "ann"), ("bob", "bob"), ("bob", "ann"), ("", "ann")]
    messages = [f"{to and f'To: {to}@x.com'}\n\nfor {name}@x.com\n" for to, name in letters]
    hits = assert_same_hits(CAPTURES, messages)
    assert ["CASE" in one for one in hits] == [False, True, False, True, False]
    assert ["ANYWHERE" in one for one in hits] == [False, True, True, False, False]


def test_a_tag_from_elsewhere_is_unknown():
    assert native_hits("body A /%{SENDERDOMAIN}/", [PLAIN]) == [{"A": None}]


def test_body_rules_see_freemails_edit_unless_they_run_first():
    rules = r"""
    freemail_domains free.com
    header FREE eval:check_freemail_body()
    body LATE /<ann\@/
    body EARLY /<ann\@/
    priority EARLY -5
    body NEEDED /<ann\@/
    meta URGENT NEEDED
    priority URGENT -5
    body __NAME /<(?<NAME>\w+)\@/
    header NAMED Subject =~ /%{NAME}/
    """
    (hits,) = assert_same_hits(rules, ["Subject: ann\n\n<ann@free.com> wrote: bob@free.com\n"])
    assert {"EARLY", "NAMED", "NEEDED"} <= hits.keys() and "LATE" not in hits


def test_what_the_engine_lacks_is_unknown_and_network_tests_miss():
    rules = """
    body NEW eval:no_such_function()
    header LISTED eval:check_rbl('a', 'list.example.')
    tflags LISTED net
    meta EITHER NEW || !LISTED
    meta BOTH NEW && !LISTED
    """
    assert native_hits(rules, [PLAIN]) == [{"NEW": None, "BOTH": None, "EITHER": 1}]


def test_a_plugin_that_opens_attachments_makes_their_messages_unknown():
    pdf = "Content-Type: application/pdf\n\n%PDF\n"
    assert native_hits("body A /much/", [pdf, PLAIN], ("PDFInfo",)) == [{"A": None}, {"A": 1}]
