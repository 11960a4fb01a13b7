"""Turn the helper's description of a configuration into a RuleSet and into cache keys.

A signature is a digest of everything that decides a rule's hits: its definition, flags, the
settings that bear on it and SpamAssassin's version, but never a score. A directive that is
not known to be harmless is taken to bear on every rule.
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property

from spamtune.model import Rule, RuleSet

# The groups say what a directive bears on; the first that matches counts.
_BEARING = re.compile(
    r"(?P<nothing>score|describe|test|reuse|subjprefix|required_score|replace_\w+|spamtune_\w+"
    r"|(clear_)?(unsafe_)?report\w*|(add|remove|rewrite)_header|clear_headers|fold_headers"
    r"|version_tag|time_limit|lock_method|user_scores_\w+)"
    r"|(?P<tokens>bayes_(ignore_\w+|stopword_\w+|token_sources|max_token_length|use_hapaxes))"
    r"|(?P<storage>bayes_(path|file_mode|store_module|sql_\w+|\w*(expir|journal|ttl)\w*))"
    r"|(?P<totals>(use_)?bayes\w*|use_learner|shortcircuit\w*|(use_)?txrep\w*|(use_)?auto_\w+"
    r"|dns_\w+|rbl_timeout|skip_\w+_checks|(use_)?(razor|pyzor|dcc)\w*|uridnsbl_\w+)"
    r"|(?P<evals>\w*(welcomelist|whitelist|blocklist|blacklist)\w*|\w+_spam_to|freemail_\w+"
    r"|(en|de)list_\w+|url_shortener\w*|adsp_override|ok_locales|fns_\w+)"
    r"|(?P<all>.*)"
)
_PATTERN_KINDS = frozenset({"header", "body", "rawbody", "full", "uri"})
_SHORTCIRCUIT_PRIORITY = -100
_SECRET = re.compile(r"password|secret|_dsn$|_key$")


@dataclass(frozen=True)
class Resolved:
    rules: RuleSet
    signatures: Mapping[str, str]  # for each rule; a meta's leaves out the rules below it
    token_signature: str  # the same for Bayes tokens
    directives: tuple[tuple[str, str], ...]  # each accepted line's directive and value, in order
    plugins: Mapping[str, frozenset[str]]  # each loaded package, with the subs that it defines


class Description:
    """The records of the helper's `load` reply."""

    def __init__(self, fields: list[bytes]) -> None:
        self._records: dict[str, list[tuple[str, str, str]]] = defaultdict(list)
        text = iter([field.decode(errors="surrogateescape") for field in fields])
        for kind, first, second, third in zip(text, text, text, text, strict=True):
            self._records[kind].append((first, second, third))

    @property
    def sources(self) -> list[str]:
        """The files and directories, present or not, that decide the configuration."""
        return sorted({path for kind in ("source", "code") for path, _, _ in self._records[kind]})

    def resolve(self) -> Resolved:
        rules, signatures = {}, {}
        for name, kind, facts in sorted(self._records["rule"]):
            *plain_facts, pattern = facts.split("\n", 3)
            rules[name] = rule = self._rule(name, kind, *plain_facts)
            signatures[name] = self._signature(rule, pattern)
        settings = {n: value for n, value, _ in self._records["setting"] if not _SECRET.search(n)}
        settings |= {d: v for d, v, _ in self._site_lines if d.startswith("shortcircuit_")}
        settings["use_bayes"] = self._use_bayes()
        required_score = float(settings["required_score"])
        token_signature = digest(self._context("all", "tokens"))
        fingerprint = digest(
            [(rule.name, signatures[rule.name], rule.scores) for rule in rules.values()],
            self._context("all", "evals", "tokens", "totals"),
            required_score,
        )
        rule_set = RuleSet(rules, required_score, fingerprint, self._version, settings)
        return Resolved(
            rules=rule_set,
            signatures=signatures,
            token_signature=token_signature,
            directives=tuple((directive, value) for directive, value, _ in self._site_lines),
            plugins={name: frozenset(subs.split()) for name, subs, _ in self._records["plugin"]},
        )

    def _rule(self, name: str, kind: str, scores: str, tflags: str, needs: str) -> Rule:
        lines = self._lines_about[name]
        first, second, third, fourth = map(float, scores.split())
        definition, defined_in = lines.get(kind, [("", "")])[-1]
        return Rule(
            name=name,
            kind=kind,
            definition=definition,
            scores=(first, second, third, fourth),
            tflags=frozenset(tflags.split()),
            depends_on=tuple(dict.fromkeys(needs.split())) if kind == "meta" else (),
            description=os.fsencode(lines.get("describe", [("", "")])[-1][0]).decode(
                errors="replace"
            ),
            defined_in=defined_in,
            scored_in=lines.get("score", [("", "")])[-1][1],
            priority=_priority(lines),
            shortcircuit=_shortcircuit(lines),
        )

    def _signature(self, rule: Rule, pattern: str) -> str:
        lines = [
            (directive, [value for value, _ in values])
            for directive, values in self._lines_about[rule.name].items()
            if _bearing(directive) == "all"
        ]
        is_pattern = rule.kind in _PATTERN_KINDS and not rule.definition.startswith("eval:")
        context = self._pattern_context if is_pattern or rule.kind == "meta" else self._eval_context
        return digest(rule.name, rule.kind, lines, pattern, rule.depends_on, context)

    @property
    def _site_lines(self) -> list[tuple[str, str, str]]:
        return self._records["line"][:-1]  # the last is ours: `use_bayes 0`

    @cached_property
    def _lines_about(self) -> dict[str, dict[str, list[tuple[str, str]]]]:
        """For each rule and directive, the rest of each line and its file."""
        lines: dict[str, dict[str, list[tuple[str, str]]]] = {
            name: {} for name, _, _ in self._records["rule"]
        }
        for directive, value, file in self._records["line"]:
            name, *rest = value.split(None, 1) or [""]
            if name in lines:
                lines[name].setdefault(directive, []).append(("".join(rest), file))
        return lines

    @cached_property
    def _settings_by_bearing(self) -> dict[str, list[tuple[str, str]]]:
        settings = defaultdict(list)
        for directive, value, _ in self._site_lines:
            name = (value.split(None, 1) or [""])[0]
            if directive in ("loadplugin", "tryplugin"):
                if "spamtune" not in name.lower():
                    settings["all"].append((directive, name))
            elif directive not in ("tflags", "priority") and (
                name not in self._lines_about or _bearing(directive) != "all"
            ):
                settings[_bearing(directive)].append((directive, value))
        return settings

    def _context(self, *bearings: str) -> str:
        return digest(self._version, [self._settings_by_bearing[b] for b in bearings])

    @cached_property
    def _pattern_context(self) -> str:
        return self._context("all")

    @cached_property
    def _eval_context(self) -> str:
        code = sorted(
            checksum
            for path, checksum, _ in self._records["code"]
            if "spamtune" not in os.path.basename(path).lower()
        )
        return digest(self._context("all", "evals"), code)

    @property
    def _version(self) -> str:
        return self._records["version"][0][0]

    def _use_bayes(self) -> str:
        """The site's own value, which the helper overrode to keep the database closed."""
        values = _values(self._settings_by_bearing["totals"], "use_bayes")
        has_plugin = any(path.endswith("/Plugin/Bayes.pm") for path, _, _ in self._records["code"])
        return "1" if has_plugin and (values or ["1"])[-1].lower() in ("1", "yes") else "0"


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _shortcircuit(lines: Mapping[str, list[tuple[str, str]]]) -> str:
    kind = lines.get("shortcircuit", [("", "")])[-1][0].lower()
    return kind if kind in ("on", "spam", "ham") else ""


def _priority(lines: Mapping[str, list[tuple[str, str]]]) -> int:
    """`shortcircuit RULE spam` or `ham` moves a rule up, unless it has or gets a priority."""
    priority = 0
    for directive, values in lines.items():
        if directive == "priority" and (number := re.match(r"-?[0-9]+", values[-1][0])):
            priority = int(number[0])
        elif directive == "shortcircuit" and {v.lower() for v, _ in values} & {"spam", "ham"}:
            priority = priority or _SHORTCIRCUIT_PRIORITY
    return priority


def _values(lines: Iterable[tuple[str, str]], directive: str) -> list[str]:
    return [value for name, value in lines if name == directive]


@cache
def _bearing(directive: str) -> str:
    match = _BEARING.fullmatch(directive)
    assert match and match.lastgroup
    return match.lastgroup
