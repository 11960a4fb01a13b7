"""Tell one version of the engine from another, so that no cache outlives the code behind it."""

from spamtune.files import code_digest


def engine_digest() -> str:
    return code_digest("engine", "scoring.metas", "scoring.expressions")
