#!/usr/bin/env python3
"""Trains Graft and PyTorch from the same weights on the same batches, and compares the results."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from networks import CLASSES, Network
from peer_torch import loss_of, make_model, make_optimizer
from safetensors.torch import load_file, save_file

STEPS = 10
TOLERANCE = 1e-5
BLOCK = "conv2d(16, 3, pad=1, bias=no) batch_norm relu"
NETWORKS = [
    Network("online", [1, 784], "dense(128) sigmoid dense(10) sigmoid", "mse", "sgd", 0.1),
    Network(
        "mlp",
        [128, 784],
        "dense(256) relu dense(128) relu dense(100) relu dense(10)",
        optimizer="sgd",
        lr=0.05,
    ),
    Network(
        "cnn",
        [128, 1, 28, 28],
        "conv2d(32, 3, pad=1) relu max_pool(2) conv2d(64, 3, pad=1) relu max_pool(2) "
        "flatten dense(128) relu dense(10)",
        optimizer="sgd",
        lr=0.01,
    ),
    Network(
        "resnet",
        [16, 3, 12, 12],
        f"{BLOCK} max_pool(2) residual({BLOCK} {BLOCK}) max_pool(3) flatten dense(10)",
        optimizer="sgd(momentum=0.9)",
        lr=0.01,
    ),
    Network(
        "windows",
        [9, 4, 17, 15],
        "conv2d(6, 3, stride=2, pad=2, dilation=2, groups=2) tanh max_pool(3, 2, 1, ceil=yes) "
        "flatten dense(10)",
        optimizer="sgd",
        lr=0.05,
    ),
    Network("adam", [32, 50], "dense(40) tanh dense(10)"),
]


def train_both(graft: str, device: str, network: Network, folder: str) -> tuple[float, float]:
    """The largest difference between the two, and the furthest that a weight moved."""
    torch.manual_seed(0)
    model = make_model(network)
    batch = network.shape[0]
    x = torch.rand(STEPS * batch, *network.shape[1:])
    labels = torch.randint(CLASSES, [STEPS * batch])
    np.save(f"{folder}/x.npy", x.numpy())
    np.save(f"{folder}/y.npy", labels.numpy())
    start = {name: values.clone() for name, values in model.state_dict().items()}
    save_file(start, f"{folder}/init.safetensors")
    keys = {"inputs": "x.npy", "targets": "y.npy", "init": "init.safetensors", "output": "out"}
    keys |= {key: getattr(network, key) for key in ("layers", "loss", "optimizer", "lr")}
    keys |= {"batch": str(batch), "epochs": "1", "shuffle": "no", "device": device}
    flags = [f"--{key}={value}" for key, value in keys.items()]
    subprocess.check_output([graft, "train", "--quiet", *flags], cwd=folder)

    optimizer = make_optimizer(network, model)
    for inputs, targets in zip(x.split(batch), labels.split(batch), strict=True):
        optimizer.zero_grad()
        torch.autograd.backward(loss_of(network, model(inputs), targets))
        optimizer.step()
    ours = make_model(network)
    ours.load_state_dict(load_file(f"{folder}/out"), strict=True)
    theirs = model.state_dict()
    difference = max(float((ours.state_dict()[name] - theirs[name]).abs().max()) for name in theirs)
    moved = max(
        float((theirs[name] - start[name]).abs().max()) for name, _ in model.named_parameters()
    )
    return difference, moved


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graft", default=Path(__file__).parents[1] / "build/graft", type=Path)
    parser.add_argument("--device", nargs="+", default=["cpu"])
    options = parser.parse_args()
    worst = 0.0
    for device in options.device:
        for network in NETWORKS:
            with tempfile.TemporaryDirectory() as folder:
                difference, moved = train_both(
                    str(options.graft.resolve()), device, network, folder
                )
            print(f"{device:<8}{network.workload:<9}differs by {difference:.1e}, moved {moved:.1e}")
            worst = max(worst, difference)
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
