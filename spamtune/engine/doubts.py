"""What in a configuration could change any rule's hits in ways that the engine does not follow."""

import re

from spamtune.engine import evals, headers, message
from spamtune.engine.release import STOCK_PLUGINS, plugin_name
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
# The calls that let a plug-in alter a message, a rule or a hit.
_MEDDLING_HOOKS = re.compile(
    r"check_(start|main|tick|dnsbl|post_dnsbl|cleanup|post_learn|end)|(extract|parsed)_metadata"
    r"|post_message_parse|start_rules|(hit|ran)_rule|have_shortcircuited"
    r"|(finish|user_conf)_parsing_(start|end)"
)


def doubts(resolved: Resolved) -> list[str]:
    """Each is a reason to let SpamAssassin run all of the rules."""
    found = []
    if not resolved.rules.version.startswith("4."):
        found.append(f"SpamAssassin {resolved.rules.version} reads mail unlike version 4")
    third_party = {
        package: subs
        for package, subs in sorted(resolved.plugins.items())
        if plugin_name(package) not in STOCK_PLUGINS and "spamtune" not in package.lower()
    }
    for package, subs in third_party.items():
        if not subs or any(map(_MEDDLING_HOOKS.fullmatch, subs)):  # none are listed without Perl
            found.append(f"the plug-in {package} may change what rules see")
    # A plug-in that only offers eval functions has settings for those alone.
    if not third_party:
        names = {canonical_name(name) for name in {name for name, _ in resolved.directives}}
        unheard_of = sorted(name for name in names - _FOLLOWED if not _HARMLESS.fullmatch(name))
        found += (f"the engine does not know the setting {name}" for name in unheard_of)
    return found
