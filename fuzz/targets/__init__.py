"""One module for each parser."""

import pkgutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


@contextmanager
def saved(data: bytes) -> Iterator[Path]:
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        yield Path(file.name)
