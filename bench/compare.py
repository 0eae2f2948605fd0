#!/usr/bin/env python3
"""Times a training step of Graft, PyTorch and JAX in turn on one device, and prints the ratios."""

import argparse
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, fields, replace
from itertools import product
from pathlib import Path

import numpy as np
import trials
from networks import CLASSES, OTHERS, Network
from trials import Graft, Row, Setting, Trial

PYTORCH_ONLY = ("lstm", "attention", "deconv2d")


def job_flags(network: Network, batches: int, folder: str) -> list[str]:
    """Saves made-up data in the folder."""
    random = np.random.default_rng(0)
    shape = [network.shape[0] * batches, *network.shape[1:]]
    if network.tokens:
        inputs, targets = random.integers(network.tokens, size=[2, *shape])
    else:
        inputs, targets = random.random(shape, np.float32), random.integers(CLASSES, size=shape[0])
    np.save(f"{folder}/x.npy", inputs)
    np.save(f"{folder}/y.npy", inputs if network.reconstructs else targets)
    keys = {"inputs": f"{folder}/x.npy", "targets": f"{folder}/y.npy", "batch": network.shape[0]}
    keys |= {key: getattr(network, key) for key in ("layers", "loss", "optimizer", "lr")}
    return [f"--{key}={value}" for key, value in keys.items()]


def time_others(grafts: list[Graft], folder: str) -> Iterator[Row]:
    for network in OTHERS:
        flags = job_flags(network, min(512, (32 << 20) // int(np.prod(network.shape))), folder)
        for graft in grafts:
            for row in graft.bench("train", "--seconds=0.6", *flags):
                yield row | asdict(network)


def with_bfloat16(graft: Graft, path: str) -> Graft:
    """The copy lies elsewhere, so a config's library must be an absolute path."""
    text = Path(graft.config).read_text() if graft.config else ""
    Path(path).write_text(text + "\n[graft]\nprecision = bfloat16\n")
    return replace(graft, name=graft.name + " bfloat16", config=path)


def torch_trials(network: Network, gpu: bool, reduced: bool) -> Iterator[Trial]:
    """Reduced precision is always faster with channels last. torch.compile leaves an LSTM alone."""
    precisions = (["tf32"] * gpu + ["bfloat16"]) if reduced else ["float32"]
    layouts = [False] if len(network.shape) < 4 else [True] if reduced else [False, True]
    compiling = [False] if "lstm" in network.layers else [False, True]
    for compiled, last, precision in product(compiling, layouts, precisions):
        setting = Setting(gpu, compiled, last, precision)
        yield Trial(network.workload, "PyTorch", "train", setting, (network,))


def jax_trials(network: Network, options: argparse.Namespace) -> Iterator[Trial]:
    if any(name in network.layers for name in PYTORCH_ONLY):
        return
    slow = options.quick or "batch_norm" in network.layers
    if len(network.shape) == 4 and not options.gpu and slow:
        return  # On a CPU these take JAX minutes.
    setting = Setting(options.gpu, precision="tf32" if options.reduced else "float32")
    yield Trial(network.workload, "JAX", "train", setting, (network, False))
    if "max_pool" in network.layers and options.gpu:
        remark = "pooling by reshape"
        yield Trial(network.workload, "JAX", "train", setting, (network, True), remark)


def graft_peak(graft: Graft, network: Network, folder: str) -> int | None:
    """Like PyTorch, it holds one batch of data."""
    command = graft.command("train", "--seconds=0.01", *job_flags(network, 1, folder))
    environment = os.environ | {"GRAFT_LOG": "debug"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    found = re.findall(r"peak device memory: (\d+) bytes", result.stderr)
    return max(map(int, found)) if found and not result.returncode else None


def compare_memory(rows: list[Row], grafts: list[Graft], folder: str) -> None:
    """Beside PyTorch's eager step in float32, which has no CUDA graph's pool."""
    setting = Setting(gpu=True, purpose="memory")
    wanted = [Trial(it.workload, "PyTorch", "train", setting, (it,)) for it in networks_of(rows)]
    peaks = {trial.workload: peak for trial, peak in trials.perform_all(wanted)}
    print(f"\n{'peak MB':<14}{'Graft':>10}{'PyTorch allocated':>20}{'reserved':>10}")
    for row in rows:
        graft = next(graft for graft in grafts if graft.name == row["column"])
        row["bytes"] = graft_peak(graft, networks_of([row])[0], folder)
        row["peer_bytes"] = peaks.get(row["workload"], (None, None))
        own, allocated, reserved = (
            f"{size / 1e6:.1f}" if size else "failed" for size in (row["bytes"], *row["peer_bytes"])
        )
        print(f"{row['workload']:<14}{own:>10}{allocated:>20}{reserved:>10}  {graft.name}")


def networks_of(rows: list[Row]) -> list[Network]:
    latest = {row["workload"]: row for row in rows}
    return [Network(*(row[it.name] for it in fields(Network))) for row in latest.values()]


def main() -> None:
    parser = trials.make_parser(__doc__)
    parser.add_argument(
        "--workload",
        default="online,mlp,cnn,wide,resnet9",
        help="also lstm, transformer and autoencoder",
    )
    parser.add_argument("--others", action="store_true", help="ten other networks instead")
    parser.add_argument("--reduced", action="store_true", help="bfloat16 against tf32 or bfloat16")
    parser.add_argument("--memory", action="store_true", help="also a step's peak on the GPU")
    options, grafts = trials.start(parser)
    if options.memory and not options.gpu:
        parser.error("--memory is for a GPU")
    with tempfile.TemporaryDirectory() as folder:
        if options.reduced:
            grafts = [with_bfloat16(it, f"{folder}/{i}.conf") for i, it in enumerate(grafts)]
        if options.others:
            rows = list(time_others(grafts, folder))
        else:
            flag = f"--workload={options.workload}"
            rows = [row for graft in grafts for row in graft.bench("train", flag)]
        if options.memory:
            compare_memory(rows, grafts, folder)
    wanted: list[Trial] = []
    for network in networks_of(rows):
        wanted += torch_trials(network, options.gpu, options.reduced)
        wanted += jax_trials(network, options)
    trials.report(rows, trials.time_peers(wanted, options), options)


if __name__ == "__main__":
    main()
