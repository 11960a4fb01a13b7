"""Lay out spamtune for the Debian package, with the libraries that Debian lacks or has too old.

python -m tools.bundle DIRECTORY

Prints the dependencies on Debian's own libraries, as a substitution variable for dpkg.
"""

import shutil
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = Path(__file__).parents[1]
PYTHONS = (11, 13)  # of Debian 12 and 13
_GLIBC = 36  # of Debian 12
# Each library's Debian package, and its version in Debian 12 and 13.
IN_DEBIAN = {
    "cffi": ("python3-cffi", "1.15.1", "1.17.1"),
    "click": ("python3-click", "8.1.3", "8.1.8"),
    "deap": ("python3-deap", "1.3.1", "1.4.1"),
    "dkimpy": ("python3-dkim", "1.1.4", "1.1.8"),
    "dnspython": ("python3-dnspython", "2.3.0", "2.7.0"),
    "imapclient": ("python3-imapclient", None, "3.0.1"),
    "jinja2": ("python3-jinja2", "3.1.2", "3.1.6"),
    "lz4": ("python3-lz4", "4.0.2", "4.4.0"),
    "msgspec": ("python3-msgspec", None, "0.19.0"),
    "numpy": ("python3-numpy", "1.24.2", "2.2.4"),
    "platformdirs": ("python3-platformdirs", "2.6.0", "4.3.7"),
    "psutil": ("python3-psutil", "5.9.4", "7.0.0"),
    "pyspf": ("python3-spf", "2.0.14", "2.0.14"),
    "pyyaml": ("python3-yaml", "6.0", "6.0.2"),
    "rich": ("python3-rich", "13.3.1", "13.9.4"),
    "scipy": ("python3-scipy", "1.10.1", "1.15.3"),
    "threadpoolctl": ("python3-threadpoolctl", "3.1.0", "3.1.0"),
    "watchdog": ("python3-watchdog", "2.2.1", "6.0.0"),
    "zstandard": ("python3-zstandard", "0.20.0", "0.23.0"),
}
_NOT_LIBRARIES = ("bin", "include", "lib", "lib64", "requirements", "share", "src", "setup.py")
_NOT_LIBRARIES += ("CMakeLists.txt", "LICENSE", "Makefile", "README.md", "pyproject.toml")
_EPOCHS = {"numpy": "1:"}


def lay_out(directory: Path) -> list[str]:
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    package = directory / "spamtune"
    shutil.copytree(PROJECT / "spamtune", package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("sa_rules", "systemd"):
        shutil.copytree(PROJECT / name, package / name)
    metadata = directory / f"spamtune-{project['version']}.dist-info/METADATA"
    metadata.parent.mkdir()
    metadata.write_text(f"Metadata-Version: 2.1\nName: spamtune\nVersion: {project['version']}\n")
    old, new = (_bundle(project["dependencies"], directory, minor) for minor in PYTHONS)
    return list(_dependencies(old, new))


def _bundle(wanted: list[str], directory: Path, minor: int) -> dict[str, str]:
    """Returns what is left to Debian: the dependency, by library."""
    target = directory / f"python3.{minor}"
    lock = (PROJECT / "requirements.lock").read_text().splitlines()
    pins = dict(_for_python([line for line in lock if not line.startswith("#")], minor))
    from_debian: dict[str, str] = {}
    bundled: set[str] = set()
    while True:
        missing = set()
        for name, requirement in _for_python(wanted, minor):
            package, *versions = IN_DEBIAN.get(name, (None, None, None))
            version = versions[PYTHONS.index(minor)]
            if version and version in requirement.specifier:
                from_debian[name] = f"{package} (>= {_EPOCHS.get(name, '')}{version})"
            elif name not in bundled:
                missing.add(name)
        if not missing:
            break
        _install([f"{name}{pins[name].specifier}" for name in sorted(missing)], target, minor)
        bundled |= missing
        wanted = [
            line for each in distributions(path=[str(target)]) for line in each.requires or ()
        ]
    _trim(target)
    return {name: dependency for name, dependency in from_debian.items() if name not in bundled}


def _trim(target: Path) -> None:
    """Of tests, scripts, and the build tree that pcre2's wheel holds. Licences stay."""
    (about_pcre2,) = target.glob("pcre2-*.dist-info")
    for licence in ("LICENCE.md", "deps/sljit/LICENSE"):
        shutil.copy(target / "src/libpcre2" / licence, about_pcre2)
    for name in _NOT_LIBRARIES:
        subprocess.run(["rm", "-rf", target / name], check=True)
    for tests in list(target.rglob("tests")):
        shutil.rmtree(tests, ignore_errors=True)
    for source in (*target.rglob("*.py"), *target.rglob("*.pxd")):
        source.chmod(0o644)


def _for_python(lines: list[str], minor: int) -> Iterator[tuple[str, Requirement]]:
    """pip would judge the markers by the Python that it runs on."""
    python = {"python_version": f"3.{minor}", "python_full_version": f"3.{minor}.2", "extra": ""}
    for requirement in map(Requirement, lines):
        if not requirement.marker or requirement.marker.evaluate(python):
            yield canonicalize_name(requirement.name), requirement


def _install(pins: list[str], target: Path, minor: int) -> None:
    machine = subprocess.check_output(
        ["dpkg-architecture", "-qDEB_HOST_GNU_CPU"], text=True
    ).strip()
    platforms = ["manylinux2014", *(f"manylinux_2_{n}" for n in range(17, _GLIBC + 1))]
    line = [sys.executable, "-m", "pip", "install", "--quiet", "--root-user-action=ignore"]
    line += ["--no-deps", "--no-compile", "--only-binary=:all:", f"--python-version=3.{minor}"]
    line += [f"--platform={platform}_{machine}" for platform in platforms]
    subprocess.run([*line, f"--target={target}", *pins], check=True, stdout=sys.stderr)


def _dependencies(old: dict[str, str], new: dict[str, str]) -> Iterator[str]:
    first, last = PYTHONS
    on_old, on_new = f"python3 (<< 3.{first + 1})", f"python3 (>= 3.{last})"
    yield from (f"python3 (>= 3.{first})", f"python3 (<< 3.{last + 1})", f"{on_old} | {on_new}")
    for name in sorted(old | new):
        if name in old:
            yield old[name] if name in new else f"{old[name]} | {on_new}"
        else:
            yield f"{new[name]} | {on_old}"


if __name__ == "__main__":
    print(f"python:Depends={', '.join(lay_out(Path(sys.argv[1])))}")
