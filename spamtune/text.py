"""Make other people's text safe to show."""

import time


def plain(text: str) -> str:
    """One printable line: no terminal escapes, line breaks, direction marks or stray bytes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def spreadsheet_cell(value: object) -> object:
    """Keep a spreadsheet from running text as a formula. Numbers pass unchanged."""
    if not isinstance(value, str):
        return value
    text = plain(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
