"""The survey's commands, as whole processes, and the calls that start and serve a model.

A peer does a command's work in this process, plus the start of a bare Python: imports, which take
seconds, are left out.
"""

import ctypes as c
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from binding import DeviceParams, host_tensor
from networks import CLASSES, parse
from peer_torch import make_layers
from safetensors.torch import save_file
from survey_case import Case, Contest, Grows, Trial, Work, distance
from survey_files import made_model, random, read_weights, repeated, synced
from torch import Tensor, nn

WIDTH, BATCH = 211, 100
LAYERS = "dense(150) relu dense(70) relu"
SAMPLES = "--inputs x.npy"


def peer_model(layers: str, path: Path | None, x: Tensor) -> nn.Module:
    model = nn.Sequential(*make_layers(parse(f"{layers} dense({CLASSES})"), x[:1].cpu()))
    if path:
        model.load_state_dict(read_weights(path))
    return model.to(x.device)


def load(trial: Trial, name: str) -> Tensor:
    return trial.place(torch.from_numpy(np.load(trial.folder / name)))


def train(trial: Trial) -> None:
    x, y = load(trial, "x.npy"), load(trial, "y.npy")
    model = peer_model(LAYERS, None, x)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for batch in torch.randperm(len(x)).split(BATCH):
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(x[batch]), y[batch]))
        optimizer.step()
    synced(partial(save_file, model.state_dict()), trial.folder / "out.safetensors")()


def outputs(trial: Trial) -> Tensor:
    x = load(trial, "x.npy")
    with torch.no_grad():
        result: Tensor = peer_model(LAYERS, trial.folder / "model.safetensors", x)(x).cpu()
    return result


def evaluate(trial: Trial) -> object:
    logits, y = outputs(trial), load(trial, "y.npy").cpu()
    return nn.functional.cross_entropy(logits, y), torch.bincount(y * CLASSES + logits.argmax(1))


def save(trial: Trial, values: Tensor, suffix: str) -> None:
    array = values.cpu().numpy()
    write: Callable[[Path], object] = partial(np.save, arr=array)
    if suffix == "csv":
        write = pd.DataFrame(array).to_csv
    synced(write, trial.folder / f"out.{suffix}")()


def oja(trial: Trial) -> None:
    x = load(trial, "x.npy")
    x, weights = x - x.mean(0), trial.place(torch.randn(13, x.shape[1]) * 0.01)
    for sample in x:
        y = (weights @ sample)[:, None]
        weights += 0.001 * y * (sample - y * weights)
    save(trial, weights, "npy")


def rbm(trial: Trial) -> None:
    x = load(trial, "x.npy")
    weights = trial.place(torch.randn(x.shape[1], 90) * 0.01)
    visible, hidden = torch.zeros_like(weights[:, 0]), torch.zeros_like(weights[0])
    for batch in torch.randperm(len(x)).split(BATCH):
        start = x[batch]
        early = (start @ weights + hidden).sigmoid()
        again = (early.bernoulli() @ weights.T + visible).sigmoid().bernoulli()
        late = (again @ weights + hidden).sigmoid()
        weights += 0.001 * (start.T @ early - again.T @ late)
        visible += 0.001 * (start - again).sum(0)
        hidden += 0.001 * (early - late).sum(0)
    save(trial, weights, "npy")


def draws(suffix: str, trial: Trial) -> None:
    save(trial, torch.rand(trial.size(Grows(300070)), device=trial.peer), suffix)


def weights_of(trial: Trial) -> dict[str, Tensor]:
    return read_weights(trial.folder / "model.safetensors")


COMMANDS: dict[str, tuple[str, Callable[[Trial], object]]] = {
    "train": (
        f"train {SAMPLES} --targets y.npy --model model.safetensors --epochs 1 --batch {BATCH} "
        "--output out.safetensors",
        train,
    ),
    "eval": (f"eval model.safetensors {SAMPLES} --targets y.npy", evaluate),
    "predict to .npy": (
        f"predict model.safetensors {SAMPLES} --output out.npy",
        lambda trial: save(trial, outputs(trial), "npy"),
    ),
    "predict to .csv": (
        f"predict model.safetensors {SAMPLES} --output out.csv",
        lambda trial: save(trial, outputs(trial).softmax(1), "csv"),
    ),
    "oja": (f"oja {SAMPLES} --neurons 13 --epochs 1 --output out.npy", oja),
    "rbm": (f"rbm {SAMPLES} --hidden 90 --epochs 1 --batch {BATCH} --output out.safetensors", rbm),
    "random to .npy": ("random --count {count} --output out.npy", partial(draws, "npy")),
    "random to text": ("random --count {count} --output out.csv", partial(draws, "csv")),
    "info": ("info model.safetensors", weights_of),
    "export": (
        "export model.safetensors out.onnx",
        lambda trial: synced(partial(save_file, weights_of(trial)), trial.folder / "out.onnx")(),
    ),
}
OF_ONE_SIZE = ("info", "export")


def bare_python() -> None:
    subprocess.run([sys.executable, "-I", "-S", "-c", ""], check=True)


def command_contest(name: str, trial: Trial) -> Contest:
    line, work = COMMANDS[name]
    rows, width = trial.shape((Grows(30110), WIDTH))
    made_model(trial, LAYERS, width)
    np.save(trial.folder / "x.npy", random.random((rows, width), np.float32))
    np.save(trial.folder / "y.npy", random.integers(CLASSES, size=rows))
    words = line.format(count=trial.size(Grows(300070))).split()

    def peer() -> None:
        bare_python()
        work(trial)

    return Contest(
        repeated(partial(trial.run, *words)),
        peer,
        peak=partial(trial.peak_of, *words),
    )


def opening_contest(trial: Trial) -> Contest:
    params = c.byref(DeviceParams(device=trial.name.encode()))
    ours = repeated(lambda: trial.device.free("device", trial.device.call("device_open", params)))
    return Contest(ours, bare_python)


def latency_contest(trial: Trial) -> Contest:
    """From one sample in host memory to its outputs there."""
    layers = "dense(256) relu dense(128) relu dense(100) relu"
    path, sample, found = made_model(trial, layers, 784), torch.rand(1, 784), torch.empty(CLASSES)
    theirs = peer_model(layers, path, trial.place(sample)).requires_grad_(False)

    def prepare() -> Work:
        device, tensor = trial.device, host_tensor(sample)
        model = trial.own("model", device.call("model_load", bytes(path)))
        wanted = (c.c_void_p * 3)(found.data_ptr())

        def predict() -> None:
            data = device.call("data_create", tensor, None)
            device.call("predict", device.handle, model, data, wanted, result=c.c_bool)
            device.free("data", data)

        return repeated(predict)()

    def peer() -> Tensor:
        result: Tensor = theirs(sample.to(trial.peer)).cpu()
        return result

    return Contest(prepare, peer, lambda: distance([(found, peer())]))


def cases() -> Iterator[Case]:
    for name in COMMANDS:
        yield Case(f"graft {name}", partial(command_contest, name), name not in OF_ONE_SIZE)
    yield Case("open a device", opening_contest, False)
    yield Case("predict one sample", latency_contest, False)
