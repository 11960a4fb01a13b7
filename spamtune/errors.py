"""The failures that spamtune expects."""


# --- Failures that the admin can mend. Each message is one line: what, where, and how to mend it.


class SpamtuneError(Exception):
    """The command failed."""

    exit_status = 1


class UsageError(SpamtuneError):
    """The command line or the config file is wrong."""

    exit_status = 2


class NoProposalError(SpamtuneError):
    """There are no better scores to offer; the message says why."""

    exit_status = 3


# --- The third answer, beside hit and miss.


class Unknown(Exception):
    """The engine cannot tell what SpamAssassin would say. The text is the reason, for an admin.

    Raised while a rule is compiled, it makes the rule not native. Raised while a message is
    scanned, it makes the rules that needed the answer unknown for that message alone.
    """
