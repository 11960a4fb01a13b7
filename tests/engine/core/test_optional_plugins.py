import pytest

from spamtune.engine.registry import FUNCTIONS
from tests.support.differential import native_hits, spamassassin_hits

pytestmark = pytest.mark.needs("spamassassin")

HEAD = "To: ann@x.com\nReply-To: ann@x.com\n"
ORDINARY = [
    f"From: {sender}\n{HEAD}\nsee http://long.example/page and http://x.com/?u=1\n"
    for sender in ("bob@y.org", "Bob <bob@y.org>", '"ann at x.com" <b@y.org>', "x.com <b@y.org>")
]
CASES = {
    "FromNameSpoof": [f'From: "ann@x.com" <bob@y.org>\n{HEAD}\nhello\n'],
    "DecodeShortURLs": [
        f"{HEAD}\nsee {link}\n"
        for link in ("http://short.io/a", "https://WWW.short.io/a", "http://own.page.info/a")
    ],
    "OLEVBMacro": [
        f'{HEAD}Content-Type: text/plain; name="a.rtf"\n\n{{\\rtf1 \\objdata \\objupdate}}\n'
    ],
}


@pytest.mark.parametrize("plugin", CASES)
def test_ordinary_mail_misses_and_the_rest_is_unknown(plugin):
    names = [name for name, function in FUNCTIONS.items() if function.plugin == plugin]
    kind = "header" if plugin == "FromNameSpoof" else "body"
    rules = "".join(f"{kind} {name.upper()} eval:{name}()\n" for name in names)
    rules += "url_shortener short.io .page.info" * (plugin == "DecodeShortURLs")
    messages = ORDINARY + CASES[plugin]
    theirs, ours = (run(rules, messages, (plugin,)) for run in (spamassassin_hits, native_hits))
    assert theirs[: len(ORDINARY)] == ours[: len(ORDINARY)] == [{}] * len(ORDINARY)
    assert all(hits == dict.fromkeys(map(str.upper, names)) for hits in ours[len(ORDINARY) :])
