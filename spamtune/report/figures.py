"""Numbers as the terminal and the page show them."""

import time

SET_NAMES = ("local tests", "with network tests", "with Bayes", "with network tests and Bayes")


def percent(share: float | None) -> str:
    """A share never looks like none or all unless it is."""
    if share is None:
        return "-"
    if 0 < share < 0.0001:
        return "<0.01%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share:.{0 if share in (0, 1) else 2 if share < 0.01 else 1}%}"


def points(score: float | None) -> str:
    return "-" if score is None else f"{score + 0.0:.3f}"


def day(seconds: int) -> str:
    """In UTC, like the weeks; empty where the time is unknown."""
    is_known = 0 < seconds < 2**37
    return time.strftime("%Y-%m-%d", time.gmtime(seconds)) if is_known else ""
