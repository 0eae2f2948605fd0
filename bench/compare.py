#!/usr/bin/env python3
"""Times Graft, PyTorch and JAX one after the other on one device, and prints the ratios."""

import argparse
import importlib
import json
import multiprocessing
import os
import statistics
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from networks import CLASSES, OTHERS, Network


def graft_bench(graft: str, device: str, *flags: str) -> list[dict[str, Any]]:
    command = [graft, "bench", "train", "--json", "--device", device, *flags]
    rows: list[dict[str, Any]] = json.loads(subprocess.check_output(command))
    return rows


def graft_other(graft: str, device: str, network: Network) -> float:
    random = np.random.default_rng(0)
    samples = network.shape[0] * min(512, (32 << 20) // int(np.prod(network.shape)))
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/x.npy", random.random([samples, *network.shape[1:]], np.float32))
        np.save(f"{folder}/y.npy", random.integers(CLASSES, size=samples))
        keys = {
            "inputs": f"{folder}/x.npy",
            "targets": f"{folder}/y.npy",
            "batch": network.shape[0],
        }
        keys |= {key: getattr(network, key) for key in ("layers", "loss", "optimizer", "lr")}
        flags = [f"--{key}={value}" for key, value in keys.items()]
        return float(graft_bench(graft, device, "--quiet", "--seconds=0.6", *flags)[0]["us"])


def time_graft(options: argparse.Namespace, device: str) -> list[tuple[Network, float]]:
    if options.others:
        return [(network, graft_other(options.graft, device, network)) for network in OTHERS]
    rows = graft_bench(options.graft, device, "--workload", options.workload)
    fields = ("workload", "shape", "layers", "loss", "optimizer", "lr")
    return [(Network(*(row[key] for key in fields)), row["us"]) for row in rows]


def measure_all(peer: str, networks: list[Network], gpu: bool, quick: bool) -> list[Any]:
    module = importlib.import_module(peer)
    return [module.measure(network, gpu, quick) for network in networks]


def time_peers(networks: list[Network], gpu: bool, quick: bool) -> list[dict[str, float]]:
    """Each peer gets a process of its own, so that no thread pool or memory lingers."""
    times: list[dict[str, float]] = [{} for _ in networks]
    for peer in ("peer_torch", "peer_jax"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results = process.submit(measure_all, peer, networks, gpu, quick).result()
        times = [old | new for old, new in zip(times, results, strict=True)]
    return times


def report(device: str, graft: list[tuple[Network, float]], peers: list[dict[str, float]]) -> None:
    print(f"\n{'us a step':<11}{device:>11}{'PyTorch':>11}{'JAX':>11}{'ratio':>8}  fastest peer")
    ratios = []
    for (network, own), times in zip(graft, peers, strict=True):
        cells = ""
        for peer in ("PyTorch", "JAX"):
            found = [us for name, us in times.items() if name.startswith(peer)]
            cells += f"{min(found):11.1f}" if found else f"{'not run':>11}"
        fastest = min(times, key=times.__getitem__)
        ratios.append(times[fastest] / own)
        print(f"{network.workload:<11}{own:11.1f}{cells}{ratios[-1]:7.2f}x  {fastest}")
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graft", default=str(Path(__file__).parents[1] / "build/graft"))
    parser.add_argument("--device", nargs="+", default=["cpu"], help="cpu, or plugins of one GPU")
    parser.add_argument("--workload", default="online,mlp,cnn,wide,resnet9")
    parser.add_argument("--others", action="store_true", help="ten other networks instead")
    parser.add_argument("--quick", action="store_true", help="leave out the slowest to compile")
    options = parser.parse_args()
    gpus = {not device.startswith("cpu") for device in options.device}
    if len(gpus) > 1:
        parser.error("compare the CPU and a GPU in separate runs")
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

    graft = {device: time_graft(options, device) for device in options.device}
    networks = [network for network, _ in graft[options.device[0]]]
    peers = time_peers(networks, gpus.pop(), options.quick)
    for device, times in graft.items():
        report(device, times, peers)


if __name__ == "__main__":
    main()
