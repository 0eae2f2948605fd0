"""The survey's readers and writers, beside NumPy, pandas, Pillow, safetensors and onnx.

Files are in the page cache. Graft's writers sync, so the peers' are made to.
"""

import ctypes as c
import gzip
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import torch
from binding import DataParams, host_tensor
from PIL import Image
from safetensors.torch import load_file, save_file
from survey_case import Case, Contest, Grows, Trial, Work

Writer = Callable[[Trial, Path], object]
SAMPLES = (Grows(9010), 613)
random = np.random.default_rng(0)


def numbers(trial: Trial, kind: Any = np.float32) -> Any:
    return (random.random(trial.shape(SAMPLES)) * 200).astype(kind)


def photograph(height: int, width: int) -> Any:
    """Smooth shapes under some noise, which compress about as a photograph does."""
    coarse = random.integers(0, 240, (height // 16 + 2, width // 16 + 2, 3), np.uint8)
    smooth = np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))
    return Image.fromarray(np.minimum(smooth, 247) + random.integers(0, 8, smooth.shape, np.uint8))


def write_idx(trial: Trial, path: Path) -> None:
    values = numbers(trial, np.uint8) // 16
    content = b"\0\0\x08\x02" + np.array(values.shape, ">i4").tobytes() + values.tobytes()
    path.write_bytes(gzip.compress(content, 1) if path.suffix == ".gz" else content)


def write_table(trial: Trial, path: Path, text: bool = False, **style: Any) -> None:
    frame = pd.DataFrame(random.normal(size=trial.shape((Grows(30010), 17)))).add_prefix("c")
    if text:
        for column in frame.columns[::3]:
            frame[column] = [f'lieu "é", {n}' for n in random.integers(0, 40, len(frame))]
    frame.to_csv(path, index=False, float_format="%.6g", **style)


def write_cifar(trial: Trial, path: Path) -> None:
    random.integers(0, 10, (trial.size(Grows(7010)), 3073), np.uint8).tofile(path)


def write_folder(suffix: str, trial: Trial, path: Path) -> None:
    for index in range(trial.size(Grows(100))):
        (path / str(index % 2)).mkdir(parents=True, exist_ok=True)
        photograph(*trial.shape((151, 203))).save(path / str(index % 2) / f"{index}.{suffix}")


def read_folder(path: Path) -> Any:
    pictures = (Image.open(file) for file in sorted(path.glob("*/*")))
    return np.stack([np.asarray(it.resize((72, 56), Image.Resampling.BILINEAR)) for it in pictures])


def read_array(path: Path) -> Any:
    """To what training takes: row-major float32 or int32, known to be finite."""
    values = np.load(path)["x"] if path.suffix == ".npz" else np.load(path)
    values = np.ascontiguousarray(values, np.float32 if values.dtype.kind == "f" else np.int32)
    assert values.dtype.kind != "f" or np.isfinite(values).all()
    return values


def npy(kind: Any, order: Any = "C") -> Writer:
    return lambda trial, path: np.save(path, np.asarray(numbers(trial, kind), order=order))


DATA: dict[str, tuple[Writer, Callable[[Path], Any], dict[str, Any]]] = {
    "float32.npy": (npy(np.float32), read_array, {}),
    "float64.npy": (npy(np.float64), read_array, {}),
    "float16.npy": (npy(np.float16), read_array, {}),
    "int64.npy": (npy(np.int64), read_array, {}),
    "big-endian.npy": (npy(">f4"), read_array, {}),
    "column-major.npy": (npy(np.float32, "F"), read_array, {}),
    "stored.npz": (lambda trial, path: np.savez(path, x=numbers(trial)), read_array, {}),
    "compressed.npz": (lambda t, path: np.savez_compressed(path, x=numbers(t)), read_array, {}),
    "bytes.idx": (write_idx, partial(np.fromfile, dtype=np.uint8, offset=12), {}),
    "bytes.idx.gz": (write_idx, lambda path: gzip.decompress(path.read_bytes()), {}),
    "numbers.csv": (write_table, pd.read_csv, {}),
    "numbers.csv.gz": (write_table, pd.read_csv, {}),
    "quoted-text.csv": (partial(write_table, text=True), pd.read_csv, {}),
    "decimal-commas.csv": (
        partial(write_table, sep=";", decimal=","),
        partial(pd.read_csv, sep=";", decimal=","),
        {},
    ),
    "utf-16.csv": (
        partial(write_table, encoding="utf-16"),
        partial(pd.read_csv, encoding="utf-16"),
        {"encoding": b"UTF-16"},
    ),
    "cifar.bin": (
        write_cifar,
        lambda path: np.fromfile(path, np.uint8).reshape(-1, 3073)[:, 1:].copy(),
        {},
    ),
    "folder-of-png": (partial(write_folder, "png"), read_folder, {"height": 56, "width": 72}),
    "folder-of-jpeg": (partial(write_folder, "jpg"), read_folder, {"height": 56, "width": 72}),
}


def repeated(work: Work) -> Callable[[], Work]:
    def prepare() -> Work:
        work()
        return work

    return prepare


def loader(trial: Trial, kind: str, *arguments: Any) -> Callable[[], Work]:
    return repeated(lambda: trial.device.free(kind, trial.device.call(f"{kind}_load", *arguments)))


def data_contest(name: str, trial: Trial) -> Contest:
    write, read, settings = DATA[name]
    path = trial.folder / name
    write(trial, path)
    params = DataParams(bytes(path), **settings)
    return Contest(loader(trial, "data", c.byref(params)), lambda: read(path))


def synced(write: Callable[[Path], object], path: Path) -> Work:
    """As Graft replaces a file: beside it, synced, and then renamed."""

    def work() -> None:
        beside = path.with_stem("beside")
        write(beside)
        with beside.open("rb") as file:
            os.fsync(file.fileno())
        beside.replace(path)

    return work


def saver(trial: Trial, kind: str, *arguments: Any) -> Callable[[], Work]:
    return repeated(lambda: trial.device.call(f"{kind}_save", *arguments, result=c.c_bool))


def picture_contest(suffix: str, saves: bool, trial: Trial) -> Contest:
    picture = photograph(*trial.shape((Grows(1510), 1103)))
    path = trial.folder / f"picture.{suffix}"
    if saves:
        planes = torch.tensor(np.asarray(picture)).permute(2, 0, 1).contiguous()
        trial.stack.callback(planes.size)  # keeps it alive
        ours = saver(trial, "picture", host_tensor(planes), bytes(path))
        return Contest(ours, synced(picture.save, path))
    picture.save(path)
    return Contest(
        loader(trial, "picture", bytes(path), None),
        lambda: np.asarray(Image.open(path)).transpose(2, 0, 1).copy(),
    )


def array_contest(trial: Trial) -> Contest:
    values, path = numbers(trial), trial.folder / "array.npy"
    ours = saver(trial, "tensor", host_tensor(torch.from_numpy(values)), bytes(path))
    return Contest(ours, synced(lambda path: np.save(path, values), path))


def made_model(trial: Trial, layers: str, width: int) -> Path:
    np.save(trial.folder / "x.npy", random.random((4, width), np.float32))
    np.save(trial.folder / "y.npy", np.arange(4))
    flags = "--inputs x.npy --targets y.npy --epochs 1 --output model.safetensors"
    trial.run("train", "--layers", f"{layers} dense(10)", *flags.split())
    return trial.folder / "model.safetensors"


def model_contest(suffix: str, saves: bool, deep: bool, trial: Trial) -> Contest:
    layers = (
        "dense(9) relu " * trial.size(Grows(500)) if deep else f"dense({trial.size(Grows(3010))})"
    )
    source = made_model(trial, layers, trial.size(1613))
    model = trial.own("model", trial.device.call("model_load", bytes(source)))
    path = trial.folder / f"copy.{suffix}"
    save = saver(trial, "model", model, bytes(path))
    save()
    if not saves:
        read: Any = open_session if suffix == "onnx" else read_weights
        return Contest(loader(trial, "model", bytes(path)), lambda: read(path))
    weights = read_weights(source)
    if suffix == "onnx":
        return Contest(save, synced(partial(write_onnx, weights), path))
    if suffix == "npz":
        arrays = {name: it.numpy() for name, it in weights.items()}
        return Contest(save, synced(lambda path: np.savez(path, **arrays), path))
    return Contest(save, synced(partial(save_file, weights), path))


def open_session(path: Path) -> Any:
    """onnx.load only parses, where Graft gives a checked model that can run."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads = 1
    settings.add_session_config_entry("session.disable_prepacking", "1")
    return onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])


def write_onnx(weights: dict[str, torch.Tensor], path: Path) -> None:
    """From the weights, as Graft does, and not from a message that is ready."""
    nodes = []
    for layer in sorted({int(name.split(".")[0]) for name in weights}):
        inputs = [f"x{layer}", f"{layer}.weight", f"{layer}.bias"]
        nodes.append(onnx.helper.make_node("Gemm", inputs, [f"y{layer}"], transB=1))
        nodes.append(onnx.helper.make_node("Relu", [f"y{layer}"], [f"x{layer + 2}"]))
    tensors = [onnx.numpy_helper.from_array(it.numpy(), name) for name, it in weights.items()]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph(nodes, "", [], [], tensors)), path)


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    """safetensors only maps the file, so the copy is what reads it."""
    return {name: it.clone() for name, it in load_file(path).items()}


def transfer_contest(direction: str, last: bool, trial: Trial) -> Contest:
    host = torch.rand(trial.shape((Grows(30), 43, 57, 61)))
    theirs = trial.place(host.clone(), last)

    def prepare() -> Work:
        place = c.c_void_p(host.data_ptr()), c.c_size_t(host.nbytes)
        return trial.device.bind(f"array_{direction}", trial.upload(host, last), *place)

    target, source = (theirs, host) if direction == "write" else (host, theirs)
    return Contest(prepare, partial(target.copy_, source))


def cases() -> Iterator[Case]:
    for name in DATA:
        yield Case(f"read {name}", partial(data_contest, name))
    for suffix in ("png", "jpg", "ppm"):
        yield Case(f"read picture.{suffix}", partial(picture_contest, suffix, False))
    for suffix in ("png", "ppm"):
        yield Case(f"write picture.{suffix}", partial(picture_contest, suffix, True))
    yield Case("write array.npy", array_contest)
    for deep, name in enumerate(("wide", "deep")):
        for suffix in ("safetensors", "onnx", "npz"):
            for saves in (False, True)[suffix == "npz" :]:
                make = partial(model_contest, suffix, saves, bool(deep))
                yield Case(f"{'write' if saves else 'read'} {name}-model.{suffix}", make)
    for direction in ("read", "write"):
        for last in (False, True):
            name = f"{direction} a device's array" + ", channels-last" * last
            yield Case(name, partial(transfer_contest, direction, last))
