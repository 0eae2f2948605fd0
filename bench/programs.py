#!/usr/bin/env python3
"""Times `graft bench random`, `oja` and `streams` beside PyTorch, JAX and wc."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import trials
from trials import Graft, Row, Setting, Trial

BENCHMARKS = ["random", "oja", "streams"]
WHOLE_COUNT = "wordcount as a process"


def peer_trials(row: Row, gpu: bool) -> Iterator[Trial]:
    name = row["workload"]
    if "count" in row:
        yield Trial(name, "PyTorch", "random", Setting(gpu), (row["count"], "normal" in name))
    for unroll in (1, 8) if "samples" in row else ():
        arguments = (row["samples"], *row["shape"], unroll)
        yield Trial(name, "JAX", "oja", Setting(gpu), arguments, f"unroll={unroll}")
    if side := re.fullmatch(r"highpass-(\d+) without copies", name):
        for compiled in (False, True):
            yield Trial(name, "PyTorch", "highpass", Setting(gpu, compiled), (int(side[1]),))


def time_processes(grafts: list[Graft]) -> tuple[list[Row], float]:
    """The example and wc on one cached file of 100 MB. Opening the device counts too."""
    letters = np.frombuffer(b"etaoinshrdlucmfwyp.,    \t\n", np.uint8)
    with tempfile.NamedTemporaryFile() as text:
        text.write(np.random.default_rng(0).choice(letters, 10**6).tobytes() * 100)
        text.flush()

        def count(program: str, **variables: str) -> list[bytes]:
            command, environment = [program, text.name], os.environ | variables
            printed = subprocess.check_output(command, env=environment, stderr=subprocess.DEVNULL)
            return printed.split()[:3]

        wc = partial(count, "wc", LC_ALL="C")
        rows = []
        for graft in grafts:
            program = str(Path(graft.program).parent / "examples/programs/wordcount")
            config = {"GRAFT_CONFIG": graft.config} if graft.config else {}
            own = partial(count, program, GRAFT_DEVICE=graft.device, **config)
            if own() != wc():
                raise RuntimeError(f"wordcount on {graft.name} disagrees with wc")
            us = trials.step_microseconds(own, lambda: None, 1)
            rows.append({"workload": WHOLE_COUNT, "column": graft.name, "us": us})
        return rows, trials.step_microseconds(wc, lambda: None, 1)


def print_limits(rows: list[Row]) -> None:
    for row in rows:
        if "count" in row:
            print(f"{row['column']}: {row['workload']} {row['count'] * 4e-3 / row['us']:.0f} GB/s")
        if row["workload"] == "wordcount pipelined":
            own = (it for it in rows if it["column"] == row["column"])
            slowest = max(it["us"] for it in own if it["workload"].startswith("wordcount stage"))
            print(
                f"{row['column']}: pipelined takes {row['us'] / slowest:.2f} of its slowest stage"
            )


def main() -> None:
    parser = trials.make_parser(__doc__)
    parser.add_argument("--benchmark", nargs="+", default=BENCHMARKS, choices=BENCHMARKS)
    options, grafts = trials.start(parser)
    rows = [row for graft in grafts for name in options.benchmark for row in graft.bench(name)]
    print_limits(rows)
    latest = {row["workload"]: row for row in rows}
    wanted = [trial for row in latest.values() for trial in peer_trials(row, options.gpu)]
    peers = trials.time_peers(wanted, options)
    if "streams" in options.benchmark:
        try:
            whole, wc = time_processes(grafts)
            rows += whole
            peers[WHOLE_COUNT] = {f"wc, {wc:.0f} us": wc}
        except (OSError, RuntimeError, subprocess.CalledProcessError) as failure:
            trials.note(f"FAILED {WHOLE_COUNT}: {failure}")
    trials.report(rows, peers, options)


if __name__ == "__main__":
    main()
