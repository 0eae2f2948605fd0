#!/usr/bin/env python3
"""Times training on one process and on several MPI ranks, each with one cpu thread.

Usage: python bench/ranks.py [--build build] [--ranks 2] [--rounds 5] [WORKLOAD]...
"""

import argparse
import json
import statistics
import struct
import subprocess
import tempfile
from pathlib import Path
from random import Random

CNN = (
    "conv2d(32, 3, pad=1) relu max_pool(2) conv2d(64, 3, pad=1) relu max_pool(2) "
    "flatten dropout(0.25) dense(128) relu dense(10)"
)
MLP = "flatten dense(256) relu dense(128) relu dense(100) relu dense(10)"
WIDE = "flatten dense(2048) relu dense(2048) relu dense(2048) relu dense(10)"
# The layers, the batch, and the epochs of SAMPLES pictures.
WORKLOADS = {
    "cnn": (CNN, 1024, 3),
    "cnn128": (CNN, 128, 3),
    "mlp": (MLP, 1024, 30),
    "mlp128": (MLP, 128, 30),
    "wide": (WIDE, 1024, 1),
}
SAMPLES = 8192


def write_data(folder: Path) -> None:
    random = Random(0)
    pictures = struct.pack(">4I", 0x803, SAMPLES, 28, 28) + random.randbytes(SAMPLES * 28 * 28)
    labels = struct.pack(">2I", 0x801, SAMPLES) + bytes(random.choices(range(10), k=SAMPLES))
    (folder / "pictures.idx").write_bytes(pictures)
    (folder / "labels.idx").write_bytes(labels)
    (folder / "graft.conf").write_text("[graft]\ndevice = cpu\n[cpu]\nthreads = 1\n")


def train(command: list[str], workload: str, folder: Path) -> dict[str, float]:
    """The times of a step, in milliseconds, and the megabytes that it sums."""
    layers, batch, epochs = WORKLOADS[workload]
    job = ["--layers", layers, "--batch", str(batch), "--epochs", str(epochs)]
    files = ["--inputs", "pictures.idx", "--targets", "labels.idx", "--config", "graft.conf"]
    output = subprocess.check_output(
        [*command, "train", *job, *files, "--json", "--quiet"], cwd=folder
    )
    result = json.loads(output)
    times = ("seconds", "wait_seconds", "sum_seconds")
    return {key: 1e3 * result.get(key, 0) / result["steps"] for key in times} | {
        "megabytes": result.get("gradient_bytes", 0) / 1e6
    }


def median(runs: list[dict[str, float]], key: str) -> float:
    return statistics.median(run[key] for run in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    graft = str(arguments.build.resolve() / "graft")
    launch = ["mpirun", "-n", str(arguments.ranks), graft]
    print("| Workload | Batch | Sums, MB | One, ms | Ranks, ms | Waiting | Summing | Efficiency |")
    print("|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_data(folder)
        for workload in arguments.workloads or WORKLOADS:
            ones, teams = [], []
            for _ in range(arguments.rounds):
                ones.append(train([graft], workload, folder))
                teams.append(train(launch, workload, folder))
            one, team = median(ones, "seconds"), median(teams, "seconds")
            print(
                f"| {workload} | {WORKLOADS[workload][1]} | {median(teams, 'megabytes'):.3g} "
                f"| {one:.3g} | {team:.3g} | {median(teams, 'wait_seconds'):.2g} "
                f"| {median(teams, 'sum_seconds'):.2g} | {one / team / arguments.ranks:.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
