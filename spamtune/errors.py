"""Failures that the admin can mend. Each message is one line: what, where, and how to mend it."""


class SpamtuneError(Exception):
    """The command failed."""

    exit_status = 1


class UsageError(SpamtuneError):
    """The command line or the config file is wrong."""

    exit_status = 2


class NoProposalError(SpamtuneError):
    """There are no better scores to offer; the message says why."""

    exit_status = 3
