"""`corpora`."""

import argparse
import time

from vocoder_tpu.base.errors import require, tell
from vocoder_tpu.datasets.inventory import CorpusFolder, list_corpora, named, require_idle


def run_corpora(flags: argparse.Namespace) -> None:
    require(flags.days >= 0, f"--days is {flags.days:g}: it must be 0 or more.")
    corpora = list_corpora(flags.days)
    corpora = named(corpora, flags.names) if flags.names else corpora
    for corpus in corpora:
        day = time.strftime("%Y-%m-%d", time.localtime(corpus.touched))
        source = f" (from {corpus.usage.source})" if corpus.usage.source else ""
        line = f"{corpus.size / 1e9:9.2f} GB  {day}  {corpus.state:<23}  {corpus.folder}{source}"
        print(line.encode(errors="backslashreplace").decode())  # A path need not be UTF-8.
    unwanted = corpora if flags.names else [corpus for corpus in corpora if corpus.is_unused]
    if flags.delete:
        require_idle(unwanted)
        for corpus in unwanted:
            corpus.delete()
        tell(f"Deleted {total(unwanted)}.")
    else:
        tell(f"Prepared: {total(corpora)}. --delete would remove {total(unwanted)}.")


def total(corpora: list[CorpusFolder]) -> str:
    return f"{len(corpora)} ({sum(corpus.size for corpus in corpora) / 1e9:.2f} GB)"
