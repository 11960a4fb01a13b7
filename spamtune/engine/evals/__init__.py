"""The `eval:` functions of the stock plug-ins. Importing this package registers them all.

To add one, decorate it with `registry.eval_function`, and compare it with the real SpamAssassin by
`assert_same_hits` in tests/support/differential.py.
"""

import pkgutil
from importlib import import_module

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

DIRECTIVES = frozenset(
    {
        *("all_spam_to", "more_spam_to", "ok_locales", "def_welcomelist_from_rcvd"),
        *("delist_uri_host", "enlist_addrlist", "enlist_uri_host"),
        *("unblocklist_from", "unwelcomelist_from", "unwelcomelist_from_rcvd"),
        *("welcomelist_allows_relays", "welcomelist_bounce_relays", "welcomelist_from_rcvd"),
        *(f"blocklist_{what}" for what in ("from", "subject", "to", "uri_host")),
        *(f"welcomelist_{what}" for what in ("from", "subject", "to", "uri_host")),
        *("freemail_add_describe_email", "freemail_domains", "freemail_welcomelist"),
        *("freemail_import_def_welcomelist_auth", "freemail_import_welcomelist_auth"),
        *("freemail_max_body_emails", "freemail_max_body_freemails"),
        *("freemail_skip_bulk_envfrom", "freemail_skip_when_over_max"),
    }
)
