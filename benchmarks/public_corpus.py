"""Lay out the SpamAssassin public corpus with the splits that the benchmarks use.

Download and unpack these from https://spamassassin.apache.org/old/publiccorpus/ first:
20030228_easy_ham, 20030228_easy_ham_2, 20030228_hard_ham, 20030228_spam and 20050311_spam_2,
each a .tar.bz2. The mail was collected and labelled by the Apache SpamAssassin project.
"""

import argparse
import csv
import gzip
import os
import shutil
import sys
from pathlib import Path

SPLITS = Path(__file__).with_name("public-splits.tsv.gz")
FOLDS = 10


def lay_out(source: Path, corpus: Path) -> None:
    # A message's file is named by its number in its archive and its digest.
    files = {path.name.removesuffix(".txt"): path for path in source.rglob("*.*")}
    with gzip.open(SPLITS, "rt") as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    names = [row["message"].rpartition("-")[2] for row in rows]
    if missing := [name for name in names if name not in files]:
        sys.exit(f"{source} lacks {len(missing):,} messages, such as {missing[0]}; see --help")
    for row, name in zip(rows, names, strict=True):
        message = row["message"]
        sides = {f"fold{k}": "test" if row["fold"] == str(k) else "train" for k in range(FOLDS)}
        sides |= {"time": row["period"], "unseen": "test" if "hard-ham" in message else "train"}
        copy, *links = (
            corpus / place / message for place in ("all", *map("/".join, sides.items()))
        )
        for path in (copy, *links):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
        shutil.copyfile(files[name], copy)
        for link in links:
            os.link(copy, link)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="holds the unpacked archives")
    parser.add_argument("corpora", type=Path, help="gets the folder public/")
    options = parser.parse_args()
    lay_out(options.source, options.corpora / "public")


if __name__ == "__main__":
    main()
