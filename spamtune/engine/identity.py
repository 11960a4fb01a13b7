"""Tell one version of the engine from another, so that no cache outlives the code behind it."""

import hashlib
from functools import cache
from pathlib import Path


@cache
def engine_digest() -> str:
    package = Path(__file__).parent
    digest = hashlib.sha256()
    for source in sorted(package.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]
