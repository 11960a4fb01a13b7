"""Repeat the papers' experiments on a site's own mail.

A comparison divides the mail into splits (`plan`). On each, every contender, whether an optimiser
or a rival filter, learns from one part and is judged on the other. `standings` adds the results up
and tests whether two contenders differ beyond chance.
"""

from importlib.util import find_spec

from spamtune.errors import UsageError

_EXTRA = {"matplotlib": "matplotlib", "scikit-learn": "sklearn", "liac-arff": "arff"}


def require_extra(purpose: str, *libraries: str) -> None:
    """A mail server does without the `study` extra. Ask for it before any long work."""
    if missing := [name for name in libraries if not find_spec(_EXTRA[name])]:
        raise UsageError(
            f"{purpose} needs {' and '.join(missing)}; run `pip install '.[study]'` in spamtune's "
            "source directory, with the pip that installed spamtune"
        )
