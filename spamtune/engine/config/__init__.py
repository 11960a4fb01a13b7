"""Read a SpamAssassin configuration where SpamAssassin is not there to ask."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from types import MappingProxyType

from spamtune.engine import release
from spamtune.engine.config.definitions import Definitions, Record
from spamtune.engine.config.reader import Reader
from spamtune.model import RuleSet
from spamtune.spamassassin.resolved import Description, Resolved

_NO_EDITS: Mapping[Path, bytes] = MappingProxyType({})


def read_rules(
    site_dir: Path, rules_dir: Path, *, edited: Mapping[Path, bytes] = _NO_EDITS
) -> RuleSet:
    """Every rule and score in force. `edited` maps files to the bytes to read in their place."""
    return resolve(site_dir, rules_dir, edited=edited).rules


def resolve(
    site_dir: Path, rules_dir: Path, *, edited: Mapping[Path, bytes] = _NO_EDITS
) -> Resolved:
    reader = Reader(edited)
    reader.read_site(site_dir, rules_dir)
    return describe(reader)


def describe(reader: Reader) -> Resolved:
    fields = (field for record in _records(reader) for field in record)
    return Description([field.encode(errors="surrogateescape") for field in fields]).resolve()


def _records(reader: Reader) -> Iterator[Record]:
    """What the Perl helper would say of this configuration."""
    abilities = reader.abilities
    yield from Definitions(reader.lines, abilities.plugins).records()
    yield "line", "use_bayes", "0", ""
    major, _, rest = abilities.version.partition(".")
    yield "version", f"{major}.{int(rest[:3])}.{int(rest[3:])}", "", ""
    for name in sorted(abilities.plugins):
        package = release.PLUGIN_PREFIX + name if name in release.STOCK_PLUGINS else name
        yield "plugin", package, "", ""
        yield "code", package.replace("::", "/") + ".pm", "", ""
