"""Set spamtune up on a mail host, and check the set-up.

SpamAssassin is a library that spamd, amavis and others load, each under its own account and with
its own options. `detect` reads those from the host's files, `init` installs a config, units and a
plug-in to fit, and `doctor` checks that all of it still works.
"""
