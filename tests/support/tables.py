"""Settings as the engine gets them where SpamAssassin is installed: with its tables."""

import functools
import tempfile
from pathlib import Path

from spamtune.engine.settings import Settings
from spamtune.engine.tables import DIRECTIVE
from spamtune.spamassassin.helper import ISOLATED, Helper
from spamtune.spamassassin.resolved import Description

_SITE = b"""
loadplugin Mail::SpamAssassin::Plugin::Check
loadplugin Mail::SpamAssassin::Plugin::Bayes
loadplugin Mail::SpamAssassin::Plugin::FreeMail
loadplugin Mail::SpamAssassin::Plugin::HeaderEval
loadplugin Mail::SpamAssassin::Plugin::RelayEval
freemail_domains example.com
body ANY /any/
"""


def with_tables(settings):
    tables = _tables(tuple(settings.words("util_rb_tld", "clear_util_rb")))
    return Settings([*tables, *settings.directives], settings.plugins)


@functools.cache
def _tables(tlds):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "all.cf").write_bytes(_SITE + b"".join(b"util_rb_tld %s\n" % t for t in tlds))
        with Helper({"site_rules_filename": folder, "rules_filename": folder} | ISOLATED) as helper:
            resolved = Description(helper.ask("load")).resolve()
    return Settings.of(resolved.directives, ()).lines(DIRECTIVE)
