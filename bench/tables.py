#!/usr/bin/env python3
"""Times the reading of CSV files by Graft and by pandas, each in a process of its own.

Usage: python bench/tables.py [--build build] [--megabytes 100 1000]
"""

import argparse
import ctypes
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROUNDS = 7
READERS = ("graft", "pandas")
BLOCK_ROWS = 20000  # a file repeats this many, which is too long for a CPU to learn its branches
KINDS = {
    "short": "20 columns of six digits",
    "long": "20 columns of 17 digits",
    "pixels": "785 columns of bytes",
    "mixed": "8 columns of numbers with gaps, and 4 of text",
}


def write_table(path: Path, kind: str, size: int) -> None:
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(0)
    if kind == "pixels":
        frame = pd.DataFrame(random.integers(0, 256, (BLOCK_ROWS // 10, 785)))
    else:
        frame = pd.DataFrame(random.normal(size=(BLOCK_ROWS, 8 if kind == "mixed" else 20)))
    if kind == "mixed":
        frame = frame.mask(frame > 2)
        for column in range(8, 12):
            frame[column] = [f"place {n}" for n in random.integers(0, 50, BLOCK_ROWS)]
    digits = None if kind == "long" else "%.6g"
    header, block = frame.add_prefix("c").to_csv(index=False, float_format=digits).split("\n", 1)
    with path.open("w") as out:
        out.write(header + "\n")
        for _ in range(size // len(block)):
            out.write(block)
        out.write(block[: block.rfind("\n", 0, size % len(block)) + 1])


def graft_reader(build: Path) -> Callable[[str], object]:
    library = ctypes.CDLL(str(build.resolve() / "libgraft.so"))
    library.graft_data_load.restype = ctypes.c_void_p

    def read(path: str) -> object:
        # graft_data_params begins with `inputs`, and zero is the default of every other field.
        data = library.graft_data_load((ctypes.c_char_p * 32)(path.encode()), None)
        if not data:
            sys.exit(f"Graft cannot read {path}")
        return data

    return read


def pandas_reader() -> Callable[[str], object]:
    import pandas as pd

    read: Callable[[str], object] = pd.read_csv
    return read


def peak_megabytes() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


def read_once(reader: str, path: str, build: Path) -> None:
    """Leaves the imports out of both the time and the memory."""
    read = graft_reader(build) if reader == "graft" else pandas_reader()
    before = peak_megabytes()
    start = time.perf_counter()
    read(path)
    print(json.dumps([time.perf_counter() - start, peak_megabytes() - before]))


def measure(path: Path, build: Path) -> list[str]:
    """The readers take turns, so that a busy spell of the machine slows both."""
    command = [sys.executable, __file__, "--build", str(build), "--read"]
    rounds = [
        [json.loads(subprocess.check_output([*command, name, str(path)])) for name in READERS]
        for _ in range(ROUNDS)
    ]
    cells = []
    for runs in zip(*rounds, strict=True):
        seconds, memory = (statistics.median(column) for column in zip(*runs, strict=True))
        cells.append(f"{seconds:.3f} s, {memory:.0f} MB")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--read", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.read:
        read_once(given.read[0], given.read[1], given.build)
        return
    print("| Table | File | Graft | pandas |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for kind in given.kinds:
            for megabytes in given.megabytes:
                write_table(path, kind, megabytes * 10**6)
                cells = " | ".join(measure(path, given.build))
                print(f"| {KINDS[kind]} | {megabytes} MB | {cells} |", flush=True)


if __name__ == "__main__":
    main()
