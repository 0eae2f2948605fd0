"""Trains Graft and PyTorch from the same weights on the same batches, and compares the results."""

import subprocess
import tempfile
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import torch
from networks import CLASSES, Network
from peer_torch import loss_of, make_model, make_optimizer
from safetensors.torch import load_file, save_file

State = dict[str, torch.Tensor]
Data = tuple[torch.Tensor, torch.Tensor]
Gate = tuple[int, ...]  # the call of a relu, and the place in its input

STEPS = 10
DOUBT = 1e-7
MOST_GATES = 16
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


def train_graft(graft: str, device: str, network: Network, start: State, data: Data) -> State:
    keys = {"inputs": "x.npy", "targets": "y.npy", "init": "init", "output": "out"}
    keys |= {key: getattr(network, key) for key in ("layers", "loss", "optimizer", "lr")}
    keys |= {"batch": str(network.shape[0]), "epochs": "1", "shuffle": "no", "device": device}
    flags = [f"--{key}={value}" for key, value in keys.items()]
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/x.npy", data[0].numpy())
        np.save(f"{folder}/y.npy", data[1].numpy())
        save_file(start, f"{folder}/init")
        subprocess.check_output([graft, "train", "--quiet", *flags], cwd=folder)
        model = make_model(network)
        model.load_state_dict(load_file(f"{folder}/out"), strict=True)
    return dict(model.state_dict())


def train_torch(
    network: Network, start: State, data: Data, flipped: Gate | None = None
) -> tuple[State, list[Gate]]:
    """In float64. Also gives the relu gates that float32 rounding could set either way."""
    model = make_model(network)
    model.load_state_dict(start)
    optimizer = make_optimizer(network, model.double())
    doubtful: list[Gate] = []
    calls = count()

    def relu(module: torch.nn.Module, inputs: tuple[torch.Tensor], output: Any) -> Any:
        call, opened = next(calls), inputs[0] > 0
        for place in (inputs[0].abs() < DOUBT).nonzero().tolist():
            doubtful.append((call, *place))
            opened[tuple(place)] ^= doubtful[-1] == flipped
        return inputs[0] * opened

    for module in model.modules():
        if isinstance(module, torch.nn.ReLU):
            module.register_forward_hook(relu)
    for inputs, labels in zip(*(part.split(network.shape[0]) for part in data), strict=True):
        optimizer.zero_grad()
        torch.autograd.backward(loss_of(network, model(inputs.double()), labels))
        optimizer.step()
    return dict(model.state_dict()), doubtful


def distance(a: State, b: State) -> float:
    return max(float((a[name] - b[name]).abs().max()) for name in a if a[name].is_floating_point())


def distances(graft: str, device: str, seed: int) -> Iterator[tuple[str, float]]:
    """One relu gate on the other side moves the weights by more than the tolerance, as it does
    between PyTorch's own precisions. So a run that is further than rounding tries each one."""
    for network in NETWORKS:
        torch.manual_seed(seed)
        start = dict(make_model(network).state_dict())
        samples = STEPS * network.shape[0]
        data = torch.rand(samples, *network.shape[1:]), torch.randint(CLASSES, [samples])
        exact, doubtful = train_torch(network, start, data)
        ours = train_graft(graft, device, network, start, data)
        gaps = {network.workload: distance(ours, exact)}
        for gate in doubtful[:MOST_GATES] if gaps[network.workload] > 10 * DOUBT else []:
            name = f"{network.workload}, with the relu gate {gate} flipped"
            gaps[name] = distance(ours, train_torch(network, start, data, gate)[0])
        yield min(gaps.items(), key=lambda it: it[1])
