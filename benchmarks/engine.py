"""The native engine against SpamAssassin: agreement, CPU time, memory and incremental scans.

    python -m benchmarks.engine CORPUS... [--every N] [--site-dir DIR] [--rules DIR]
    python -m benchmarks.engine CORPUS... --sites [--every N] [--reference-every N] [--other ROOT]

A corpus is a directory holding `ham` and `spam` (or one of them), with one message a file. If it
or its parent has mass-check's `ham.log` and `spam.log`, agreement with those is shown too.
CPU time is the whole command's, with every process that it starts. Rules are cached, hits not.

--sites measures the site as it is, and then with each of the additions that real sites make.
--other adds another SpamAssassin, from a Debian package unpacked with `dpkg -x PACKAGE ROOT`.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

LABELS = ("ham", "spam")
NEW_MESSAGES = 100
MESSAGES_THAT_MAKE_FILTERS = 550
ADDED_RULE = r"body BENCHMARK_ADDED /\bspecial\s+(?:offer|price)s?\b/i"
NETWORK_PLUGIN = """package Lookup;
use parent 'Mail::SpamAssassin::Plugin';
sub new { my $self = shift->SUPER::new(@_); $self->register_eval_rule('look_up'); $self }
sub finish_parsing_end { $_[0]{is_ready} = 1; 0 }
sub look_up { 0 }
1;
"""
_LONG_LIST = "|".join(f"shop{number * 7919}mail" for number in range(2500))
_TEXTCAT = {"textcat.pre": "loadplugin Mail::SpamAssassin::Plugin::TextCat"}
# The files that each kind of site has added.
SITES = {
    "stock": {},
    "TextCat": _TEXTCAT,
    "TextCat, ok_languages en": _TEXTCAT | {"zz.cf": "ok_languages en"},
    "40 kB list": {"zz.cf": f"header LISTED From =~ /\\b(?:{_LONG_LIST})\\./i"},
    "network plug-in": {
        "Lookup.pm": NETWORK_PLUGIN,
        "zz.cf": "loadplugin Lookup Lookup.pm\nheader LISTED eval:look_up()\ntflags LISTED net\n"
        "header HASHED eval:check_hashbl_emails('list.example')",
    },
    "a pattern only Perl runs": {"zz.cf": r"body ODD /\bfree\X{1,3}offer/i"},
    "a plug-in's header rule": {
        "Lookup.pm": NETWORK_PLUGIN,
        "zz.cf": "loadplugin Lookup Lookup.pm\nheader OWN eval:look_up()",
    },
}
_LOG_LINE = re.compile(r"^[.Y] +-?\d+ (\S+) (\S*) ", re.MULTILINE)

Hits = dict[str, frozenset[str]]


@dataclass
class Run:
    seconds: float
    cpu: float
    megabytes: float  # of the largest process
    hits: Hits


def read_logs(folder: Path) -> Hits:
    logs = (log for label in LABELS if (log := folder / f"{label}.log").exists())
    lines = (line for log in logs for line in _LOG_LINE.findall(log.read_text()))
    return {Path(path).name: frozenset(filter(None, hits.split(","))) for path, hits in lines}


def scan(work: Path, engine: str, state: str, options: list[str]) -> Run:
    command = [sys.executable, "-m", "spamtune", "scan", "--engine", engine, *options]
    command += ["--state-dir", str(work / state), "--site-dir", str(work / "site")]
    for label in LABELS:
        command += [f"--{label}", str(work / label), f"--{label}-log", str(work / f"{label}.log")]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"--engine {engine} failed")
    seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return Run(seconds, cpu, usage.ru_maxrss / 1024, read_logs(work))


def with_cached_rules(work: Path, state: str) -> str:
    shutil.rmtree(work / state, ignore_errors=True)
    (work / state).mkdir(mode=0o700)
    for cache in (work / "cold").glob("*.memo"):
        shutil.copy(cache, work / state)
    return state


def agreement(ours: Hits, theirs: Hits, *, scored_only: bool = False) -> str:
    differing: Counter[str] = Counter()
    same = 0
    for name, expected in theirs.items():
        wrong = ours.get(name, frozenset({"left out"})) ^ expected
        rules = {hit.partition("(")[0] for hit in wrong if not (scored_only and hit[:2] == "__")}
        differing.update(rules)
        same += not rules
    worst = "".join(f"; {rule} on {count}" for rule, count in differing.most_common(4))
    return f"{same} of {len(theirs)} ({same / len(theirs):.2%}){worst}"


def copy_mail(corpus: Path, work: Path, every: int) -> list[Path]:
    files = [path for label in LABELS for path in sorted(corpus.glob(f"{label}/*"))][::every]
    for label in LABELS:
        shutil.rmtree(work / label, ignore_errors=True)
        (work / label).mkdir()
    for path in files:
        shutil.copy2(path, work / path.parent.name)
    return files


def make_filters(corpus: Path, work: Path) -> None:
    copy_mail(corpus, work, max(len([*corpus.glob("*/*")]) // MESSAGES_THAT_MAKE_FILTERS, 1))
    scan(work, "native", "cold", [])


def measure_site(name: str, corpus: Path, work: Path, every: int, reference_every: int) -> None:
    """SpamAssassin may scan only a part; its time past start-up is then scaled to the whole."""
    alone = ["--jobs", "1"]  # or a second start-up would be scaled too
    copy_mail(corpus, work, sys.maxsize)
    scan(work, "native", "cold", [])  # caches this site's rules
    start_up = scan(work, "spamassassin", with_cached_rules(work, "one"), alone).cpu
    part = len(copy_mail(corpus, work, every * reference_every))
    reference = scan(work, "spamassassin", with_cached_rules(work, "spamassassin"), alone)
    whole = len(copy_mail(corpus, work, every))
    run = scan(work, "auto", with_cached_rules(work, "auto"), [])
    cpu = start_up + (reference.cpu - start_up) * whole / part
    times = f"{whole:6} {cpu:7.1f} s {run.cpu:6.1f} s {cpu / run.cpu:5.1f}x"
    print(f"{name:26}{times}  {agreement(run.hits, reference.hits)}  {corpus}", flush=True)


def measure_sites(work: Path, arguments: argparse.Namespace) -> None:
    def measure_each(name: str) -> None:
        for corpus in arguments.corpus:
            measure_site(name, corpus, work, arguments.every, arguments.reference_every)

    print("Messages; CPU time of SpamAssassin and of auto; messages with the same hits")
    make_filters(arguments.corpus[0], work)
    for name, files in SITES.items():
        if not arguments.sites or name in arguments.sites:
            for file, text in files.items():
                (work / "site" / file).write_text(text + "\n")
            measure_each(name)
            for file in files:
                (work / "site" / file).unlink()
    if root := arguments.other and arguments.other.resolve():
        os.environ["PATH"] = f"{relocated(root, work / 'bin')}:{os.environ['PATH']}"
        shutil.rmtree(work / "site")
        shutil.copytree(root / "etc/spamassassin", work / "site")
        make_filters(arguments.corpus[0], work)
        measure_each(root.name)


def relocated(root: Path, folder: Path) -> Path:
    """Write a `spamassassin` command that uses the package unpacked at `root`."""
    script = (root / "usr/bin/spamassassin").read_text()
    moved = re.sub(r"'(/(?:usr/share|etc|var/lib)/(?:perl5|spamassassin))'", rf"'{root}\1'", script)
    folder.mkdir(exist_ok=True)
    (folder / "spamassassin").write_text(moved)
    (folder / "spamassassin").chmod(0o755)
    return folder


def measure(corpus: Path, work: Path, every: int, options: list[str]) -> None:
    files = copy_mail(corpus, work, every)
    runs = {"auto, first run": scan(work, "auto", "cold", options)}
    for engine in ("spamassassin", "auto", "native"):
        runs[engine] = scan(work, engine, with_cached_rules(work, engine), options)
    reference = runs["spamassassin"]
    print(f"{corpus}: {len(reference.hits)} messages")
    for name, run in runs.items():
        times = f"{run.seconds:7.1f} s {run.cpu:7.1f} s CPU {reference.cpu / run.cpu:5.1f}x"
        print(f"  {name:16}{times} {run.megabytes:5.0f} MB")

    logged = read_logs(corpus) or read_logs(corpus.parent)
    logged = {name: logged[name] for name in reference.hits if name in logged}
    for source, truth in (("SpamAssassin", reference.hits), ("mass-check", logged)):
        if truth:
            print(f"  auto, all hits as {source}'s: {agreement(runs['auto'].hits, truth)}")
            scored = agreement(runs["native"].hits, truth, scored_only=True)
            print(f"  native, scored hits as {source}'s: {scored}")

    for path in files[:: max(len(files) // NEW_MESSAGES, 1)][:NEW_MESSAGES]:
        text = re.sub(rb"(?im)^message-id: *<?", rb"\g<0>new.", path.read_bytes()) + b"new\n"
        (work / path.parent.name / f"new-{path.name}").write_bytes(text)
    run = scan(work, "auto", "auto", options)
    added = len(run.hits) - len(reference.hits)
    print(f"  {added} new messages: {run.seconds:.2f} s ({run.cpu:.2f} s CPU)")
    (work / "site" / "zz_added.cf").write_text(ADDED_RULE + "\n")
    run = scan(work, "auto", "auto", options)
    print(f"  one added body rule: {run.seconds:.2f} s ({run.cpu:.2f} s CPU)")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("corpus", type=Path, nargs="+")
    parser.add_argument("--every", type=int, default=1, help="use only every Nth message")
    parser.add_argument("--site-dir", type=Path, default=Path("/etc/spamassassin"))
    parser.add_argument("--rules", type=Path, help="rules in place of the installed ones")
    parser.add_argument("--sites", nargs="*", metavar="NAME", help=f"of: {'; '.join(SITES)}")
    parser.add_argument("--reference-every", type=int, default=1, metavar="N")
    parser.add_argument("--other", type=Path, metavar="ROOT")
    arguments = parser.parse_args()
    options = ["--rules", str(arguments.rules)] if arguments.rules else []
    for corpus in arguments.corpus if arguments.sites is None else [None]:
        with tempfile.TemporaryDirectory() as work:
            shutil.copytree(arguments.site_dir, Path(work, "site"))
            if corpus:
                measure(corpus, Path(work), arguments.every, options)
            else:
                measure_sites(Path(work), arguments)


if __name__ == "__main__":
    main()
