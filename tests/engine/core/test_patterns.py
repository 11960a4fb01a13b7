from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spamtune.engine.dialect import with_subroutines
from spamtune.engine.matching import PatternRule, PatternSet
from spamtune.engine.patterns import Pattern, compile_bare, compile_pattern
from spamtune.engine.prefilter import Filters, find_literals, reported
from spamtune.engine.prefilter.branches import branches
from spamtune.engine.prefilter.literals import required_literals
from spamtune.engine.prefilter.outline import compile_outline, load_outline
from spamtune.errors import Unknown
from tests.support.differential import assert_same_hits, native_hits, spamassassin_hits

TEXT = b"Subject: x\n\n1\xe9 a\xa0b c\x85d 2ss 3\xdf xy \ttab x{y} a/b #hash abab\n"

ACCEPTED = rb"""
/1\xc9/i /1[\xc0-\xcf]/i /1[^\xc9]/i /1\xc9/ia /2\xdf/i /3ss/i /a\sb/ /c\sd/ /a\hb/ /c\vd/ /c\Rd/
/1\w/ /1\w/u /1\b/ /1\xc9\b/i /1\p{Lu}/i /1\p{IsLower}/ /1\p{Latin}/ /1[[:lower:]]/
/1[[:^ascii:]]/ /x[[:upper:]]/i /1\x{e9}/ /1\351/ /1\o{351}/ /1\N{U+E9}/ /\x{20ac}|xy/
/\x{20ac}?xy/ /[\x{100}-\x{200}a]\xa0/ /1[a-\x{200}]/ /[\x{100}^]|zz/ /[^\x{100}]xy/ /x\{y/
/x[{]y/ /[\w-]y/ /[]x]y/ /[^]x]y/ /x\Ky/ /(ab)\1/ /(ab)\g1/ /(ab)\g{-1}/ /(?<n>ab)\k<n>/
/\Ax|xy\Z/ /abab$/ /abab\z/ /^1/m /x.1/s /x..1/s /a\/b/ m{x}?y} m'xy' m(xy) m<XY>i m[xy] m,xy,
m!a/b! qr/xy/ /\#hash/ /XY/ii /xy/p /(x)y/n /(?i)XY/ /(?i:X)Y/ /(?^i:XY)/ /(?-i:X)y/i
/(?\#c)xy/ /(?P<n>x)y/ /(?|(x)|(z))y/ /x(?:)y/ /(?>ab)+\n/ /(?:ab)++ab/ /(?<=c|xx?)y/
/(?<!x)y/ /x(?!y)/ /x{,2}y/ /xq{0}y/ /(?:ab){2}/ /(?:ab){3,}/ /(a)?(?(1)b|c)/ /\N{2}ss/ //
/x$?y/ /\b?xy/ /x[.,y.]/ /x[=,y=]/ /x[:-y:]/
""".split()
ACCEPTED += [rb"/x y/x", rb"/x\ y|x[ ]y/x", rb"/x y \# z/x", rb"/[x ]y/xx", rb"/(?:ab){ 2 }/"]

REFUSED = rb"""
/\Qxy\E/ /\u0078y/ /\x9tab/ /x{y/ /\yxy/ /xy/g /xy/e /xy/o ,xy, (xy) xy /(xy/ /(?{1})xy/
/(?<=a.*)y/ /[\w-.]y/ /\b{wb}xy/ /\b+xy/ /[:alpha:]/
""".split()


def numbered(patterns):
    return b"\n".join(b"full P%d %s" % item for item in enumerate(patterns))


@pytest.mark.needs("spamassassin")
def test_perls_dialect_is_matched_as_perl_matches_it():
    (hits,) = assert_same_hits(numbered(ACCEPTED), [TEXT])
    assert 50 < len(hits) < len(ACCEPTED) - 15


@pytest.mark.needs("spamassassin")
def test_a_pattern_that_perl_refuses_is_never_a_hit():
    rules = numbered(REFUSED)
    assert spamassassin_hits(rules, [TEXT]) == [{}]
    assert native_hits(rules, [TEXT]) == [{f"P{n}": None for n in range(len(REFUSED))}]


@pytest.mark.needs("spamassassin")
def test_links_from_html_are_matched_as_characters():
    rules = r"""
    uri EURO /\/\x{20ac}$/
    uri ONE /com\/.$/
    uri BYTES /\xe2\x82\xac/
    uri RANGE /\/[\x{2000}-\x{2100}]/
    uri WORD /com\/\w$/
    """
    message = 'Content-Type: text/html; charset=utf-8\n\n<a href="http://a.com/€">x</a>\n'
    (hits,) = assert_same_hits(rules, [message])
    assert "EURO" in hits


def test_a_runaway_pattern_is_unknown_for_that_message_alone():
    rules = "body SLOW /(a+)+ ?$/\nbody OTHER /a/\nmeta BOTH SLOW && OTHER\nmeta ANY SLOW || OTHER"
    hard, easy = native_hits(rules, ["\n" + "a" * 60 + "!\n", "\naa\n"])
    assert hard == {"SLOW": None, "BOTH": None, "OTHER": 1, "ANY": 1}
    assert easy == {"SLOW": 1, "BOTH": 1, "OTHER": 1, "ANY": 1}


def test_a_runaway_is_settled_by_a_match_elsewhere():
    assert native_hits("body SLOW /(a+)+ ?$/", ["\n" + "a" * 60 + "!\n\naa\n"]) == [{"SLOW": 1}]


def test_a_match_too_deep_for_generated_code_is_still_found():
    assert compile_pattern(rb"/^(?:a|bc)*$/").matches(b"abc" * 50_000)
    assert compile_pattern(rb"/x|(?:a|bc)+/").count(b"x" + b"abc" * 50_000 + b"x") == 3


def test_a_pattern_beyond_pcre2s_size_is_compiled_all_the_same():
    letter = b"(?:%s)" % b"|".join(b"[\\xc4][\\x%02x\\x81\\x83]" % n for n in range(0x90, 0xB0))
    pattern = compile_bare(b"(x)" + (letter + b"-?") * 60 + rb"\1", b"i")
    assert pattern.matches(b"x" + b"\xc4\x91-" * 60 + b"X")
    assert not pattern.matches(b"x" + b"\xc4\x91-" * 59 + b"X")


def test_groups_under_inline_modifiers_are_left_in_place():
    source = b"(?i:(?:%s))" % (b"a" * 50)
    assert with_subroutines(source) == source


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (rb"\bDear (?:Sir|Madam)\b", {b"dear sir", b"dear madam"}),
        (rb"colou?r.{0,20}\d+", {b"color", b"colour"}),
        (rb"(?!free)fr[e3]e gift", {b"free gift", b"fr3e gift"}),
        (rb"lottery|\d+", None),
        (rb"(?:prize)?\s\w+", None),
    ],
)
def test_required_literals(source, expected):
    assert required_literals(Pattern(source)) == expected


ATOMS = st.sampled_from(
    [b" ", *rb"a b ab ba qz QZ zq qzq . [ab] [^a] \xe9 \xc9 \s \w \1 \b ^ $ (?i) (?-i)".split()]
)
SOURCES = st.recursive(
    ATOMS,
    lambda inner: (
        st.lists(inner, min_size=2, max_size=4).map(b"".join)
        | st.lists(inner, min_size=2, max_size=3).map(b"|".join)
        | st.builds(
            lambda opening, body, times: opening + body + b")" + times,
            st.sampled_from(b"( (?: (?: (?i: (?= (?! (?>".split()),
            inner,
            st.sampled_from([b"", *b"? * + {2} {1,3} {,2} {2,} +? {0}".split()]),
        )
    ),
    max_leaves=10,
)
TEXTS = st.lists(
    st.sampled_from([*b"a b q z Q Z qz zq \xe9 \xc9".split(), b" ", b"\n"]), max_size=9
)


@settings(max_examples=80)
@given(st.lists(SOURCES, min_size=8, max_size=8), st.sampled_from([b"", b"i", b"x"]), st.data())
def test_the_prefilter_loses_no_match(sources, flags, data):
    patterns = [Pattern(end + source + end, flags) for source in sources for end in (b"", b"qz")]
    table = Filters(find_literals(patterns))
    rules = [PatternRule(str(n), one) for n, one in enumerate(patterns) if compiles(one)]
    filtered, plain = PatternSet(rules, table), PatternSet(rules, Filters())
    outlines = {rule: load_outline(compile_outline([rule.pattern])) for rule in rules}
    short = {r: load_outline(compile_outline([r.pattern], for_plain_text=True)) for r in rules}
    for pieces in data.draw(st.lists(TEXTS, min_size=10, max_size=10)):
        texts = [b"".join(pieces), b"qz%sqz" % b"".join(pieces)]
        assert filtered.matches(texts) == plain.matches(texts)
        for text, matches in zip(texts, plain.matches(texts), strict=True):
            for rule in matches:
                assert not outlines[rule] or reported(outlines[rule], b"a%sb" % text)
                assert not (short[rule] and text.isascii()) or reported(short[rule], b"a%sb" % text)


PHRASES = b"|".join(b"phrase number %d" % number for number in range(6))


@pytest.mark.parametrize(
    ("source", "number", "second"),
    [
        (PHRASES, 6, b"phrase number 1"),
        (rb"\b(%s)s?\b" % PHRASES, 6, rb"\b(?:phrase number 1)s?\b"),
        (rb"[|(]|\||(?:%s)" % PHRASES, 8, rb"\|"),
        *(
            (form % PHRASES, 1, None)
            for form in (b"(?:%s){2}", b"(?!%s)x", rb"(%s)\1", b"a(?i)|%s")
        ),
    ],
)
def test_alternatives_are_split_only_where_they_stand_alone(source, number, second):
    found = branches(source)
    assert len(found) == number and (found[1] if second else found) == (second or [source])


def test_a_split_pattern_counts_as_a_whole():
    rules = b"body MANY /%s|number/\ntflags MANY multiple" % PHRASES
    assert native_hits(rules, ["\nphrase number 1, phrase number 2, number 9\n"]) == [{"MANY": 3}]


@pytest.mark.parametrize("times", [1, 2, 3, 4])
def test_a_repeated_group_is_run_once_its_literals_have_turned_up_often_enough(times):
    patterns = [Pattern(rb"(?:\W*(?:phone|fax)\W*){%d}" % n) for n in range(1, 5)]
    rules = [PatternRule(str(n), pattern) for n, pattern in enumerate(patterns, 1)]
    filtered = PatternSet(rules, Filters(find_literals(patterns)))
    text = b": ".join([b"fax", b"phone", b"phone", b"fax"][:times])
    candidates = (rule for some, _ in filtered.candidates([text]) for rule, _ in some)
    assert Counter(candidates) == Counter(rules[:times])
    assert filtered.matches([text])[0].keys() == set(rules[:times])


def test_a_literal_that_spans_the_repeats_is_needed_once():
    rules = "\n".join(f"rawbody TIMES_{n} /(?:<br>){{{n}}}/" for n in range(2, 6))
    assert native_hits(rules, ["\n<br><br><br>\n"]) == [{"TIMES_2": 1, "TIMES_3": 1}]


def test_an_outline_follows_look_alike_letters():
    letters = (rb"(?:[%c@]|\xc3[\xa0-\xa5]|\xe1\xba\xa1)\W?" % byte for byte in b"word")
    outline = load_outline(compile_outline([Pattern(rb"(?:^|\s)%s\b" % b"".join(letters))]))
    assert reported(outline, b"w\xe1\xba\xa1.r \xc3\xa1")
    assert not reported(outline, b"ward")
    assert load_outline(compile_outline([Pattern(b"a*")])) is None


def test_look_alikes_are_found_in_plain_lines_and_in_others():
    letters = "".join(rf"(?:[{c}@]|\xc3[\xa0-\xa5]|&\#{ord(c)};)\W?" for c in "word")
    rules = f"body FUZZY /{letters}/\ntflags FUZZY multiple"
    bodies = ["w.o-r d", "wàrd", "w&#111;rd", "é\n\nword\n\nwàrd &#1;", "ward é", "w&\n\n#111;rd"]
    hits = native_hits(rules, [f"\n{body}\n" for body in bodies])
    assert [one.get("FUZZY", 0) for one in hits] == [1, 1, 1, 2, 0, 0]


def test_rules_that_share_a_database_of_outlines_keep_their_own_hits():
    lengths = range(1, 21)
    rules = [rf"body RUN_{n} /\b\w{{{n}}}\b/" for n in lengths]
    rules += [r"body RUN_15_TOO /\b\w{15}\b/", r"body RUN_5_NO_OUTLINE /\b\w{5}\b/u"]
    hits = native_hits("\n".join(rules), [f"\n{'x' * n}\n" for n in lengths])
    twins = {5: {"RUN_5_NO_OUTLINE"}, 15: {"RUN_15_TOO"}}
    assert [set(one) for one in hits] == [{f"RUN_{n}", *twins.get(n, ())} for n in lengths]


def compiles(pattern):
    try:
        pattern.check()
    except Unknown:
        return False
    return True
