"""What in a configuration could change any rule's hits in ways that the engine does not follow."""

import re
from typing import NamedTuple

from spamtune.engine import evals, headers, message
from spamtune.engine.release import FOLLOWED_VERSION, MATCHED_VERSIONS, STOCK_PLUGINS, plugin_name
from spamtune.engine.rules import PATTERN_KINDS
from spamtune.engine.settings import canonical_name
from spamtune.spamassassin.resolved import Resolved

_FOLLOWED = PATTERN_KINDS | evals.DIRECTIVES | headers.DIRECTIVES | message.DIRECTIVES
_HARMLESS = re.compile(
    # Read along with the rules.
    r"meta|uri_detail|score|required_score|tflags|priority|replace_\w+|(load|try)plugin"
    r"|enable_compat|require_version|allow_user_rules|ignore_always_matching_regexps"
    # What happens after a scan.
    r"|describe|test|reuse|subjprefix|(clear_)?(unsafe_)?report\w*|(add|remove|rewrite)_header"
    r"|clear_headers|fold_headers|version_tag|spamcop_\w+|spamtune_\w+"
    # Storage, learning and limits, which a rescan does without.
    r"|time_limit|lock_method|mbox_format_from_regex|user_scores_\w+|user_awl_\w+|resource_\w+"
    r"|(use_)?(bayes|learner|txrep|auto_welcomelist|shortcircuit)\w*"
    # Network tests.
    r"|(clear_)?(dns|uridns|urirhs|urins|urifullns|rbl_|askdns|hashbl_|url_shortener|url_redir)\w*"
    r"|skip_\w+_checks|max_short_url\w*|(do_not_|ignore_received_)?(use_)?\w*(spf|dkim)\w*"
    r"|(use_)?(razor|pyzor|dcc|dmarc|adsp|authres)\w*|(def_|un)?welcomelist_auth"
    # Plug-ins whose functions and headers are unknown one by one.
    r"|(clear_)?asn_\w+|(uri_)?(geodb|country_db)_\w+|uri_block_\w+|fns_\w+|textcat_\w+"
    r"|(ok|inactive)_languages|extracttext_\w+|olemacro_\w+|phishing_\w+"
)
# Ours, and 4.0.3's handlers, which only read mail.
_OWN_PACKAGES = re.compile(r"(?i:spamtune)|^Mail::SpamAssassin::Handler::")
# The calls that let a plug-in alter a message before the rules see it.
_READING_HOOKS = re.compile(
    r"check_(start|tick|dnsbl|post_dnsbl)|(extract|parsed)_metadata|post_message_parse"
)
# Those that let it alter a rule or a hit. The helper lists no `parsing` hook that altered nothing.
_SCORING_HOOKS = re.compile(
    r"check_(main|cleanup|post_learn|end)|start_rules|(hit|ran)_rule|have_shortcircuited"
    r"|(finish|user_conf)_parsing_(start|end)"
)


class Doubts(NamedTuple):
    running: list[str]  # reasons to let SpamAssassin run all of the rules
    reading: list[str]  # reasons to let it read the mail, and leave the engine patterns and metas


def doubts(resolved: Resolved) -> Doubts:
    running, reading = [], []
    version = resolved.rules.version
    if version.partition("-")[0] not in MATCHED_VERSIONS:
        running.append(f"the engine is not proven on SpamAssassin {version}")
    elif version != FOLLOWED_VERSION:
        reading.append(f"SpamAssassin {version} reads mail unlike {FOLLOWED_VERSION}")
    third_party = {
        package: subs
        for package, subs in sorted(resolved.plugins.items())
        if plugin_name(package) not in STOCK_PLUGINS and not _OWN_PACKAGES.search(package)
    }
    for package, subs in third_party.items():
        if not subs or any(map(_SCORING_HOOKS.fullmatch, subs)):  # none are listed without Perl
            running.append(f"the plug-in {package} may change rules or hits")
        elif any(map(_READING_HOOKS.fullmatch, subs)):
            reading.append(f"the plug-in {package} may change what rules see")
    # A plug-in that only offers eval functions has settings for those alone.
    if not third_party and not reading:
        names = {canonical_name(name) for name in {name for name, _ in resolved.directives}}
        unheard_of = sorted(name for name in names - _FOLLOWED if not _HARMLESS.fullmatch(name))
        running += (f"the engine does not know the setting {name}" for name in unheard_of)
    return Doubts(running, reading)
