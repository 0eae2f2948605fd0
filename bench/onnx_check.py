#!/usr/bin/env python3
"""Checks ONNX both ways against ONNX Runtime: PyTorch's exports in Graft, and Graft's exports."""

import argparse
import json
import logging
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import torchvision

TOLERANCE = 1e-5
CLASSES = 4
EXPORTERS: dict[str, dict[str, Any]] = {
    "dynamo": {"dynamo": True, "dynamic_shapes": ({0: "batch"},)},
    "dynamo, fixed batch": {"dynamo": True},
    "torchscript": {"dynamo": False, "input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}},
    "torchscript, training": {
        "dynamo": False,
        "training": torch.onnx.TrainingMode.TRAINING,
        "do_constant_folding": False,
    },
}
# Each takes pictures of 2 x 9 x 9 bytes, and gets a last dense layer.
LAYER_LISTS = [
    "conv2d(4, 3, pad=1) batch_norm relu max_pool(2) residual(conv2d(4, 1, groups=2) relu6)",
    "conv2d(3, 2x3, stride=2x1, dilation=2, bias=no) max_pool(2, pad=1, ceil=yes) scale bias",
    "deconv2d(4, 3, stride=2, pad=1, output_pad=1, groups=2) lrn(3) lrn(2) global_avg_pool",
    "avg_pool(2, ceil=yes) avg_pool(3, stride=1, pad=1) avg_pool(2, pad=1, count_include_pad=no)",
    "avg_pool(4, stride=3, pad=1, ceil=yes) max_pool(3, stride=2, ceil=yes)",
    "reshape(18, 9) conv1d(4, 2) max_pool(2) avg_pool(2) lrn(3) transpose layer_norm(axes=2)",
    "reshape(18, 9) lstm(5) gru(6, bias=no) layer_norm lstm(3, last=yes)",
    "reshape(18, 9) lstm(5, bias=no) gru(6, last=yes)",
    "reshape(27, 6) positional_embedding(40) attention(2, causal=yes) attention(3, bias=no)",
    "flatten masked_dense(9, 0.5) dropout stochastic_depth(0.2, dense(9) batch_norm) identity",
    "flatten embedding(256, 2)",
    *(
        f"flatten dense(16) {activation}"
        for activation in (
            *("step", "sigmoid", "tanh", "leaky_relu(0.2)", "clipped_relu(0.3)", "elu", "gelu"),
            *("gelu(approximate=tanh)", "softplus", "softplus(2)", "swish", "mish", "softmax"),
        )
    ),
]
Row = tuple[str, bool, str]


class Graft:
    def __init__(self, command: str, device: str, folder: Path) -> None:
        self.command, self.device, self.folder = command, device, folder

    def __call__(self, *words: str) -> Any:
        command = [self.command, *words, "--json", "--quiet", "--device", self.device]
        return json.loads(subprocess.check_output(command, cwd=self.folder))

    def predict(self, model: str, inputs: Any) -> Any:
        np.save(self.folder / "given.npy", inputs)
        self("predict", model, "--inputs=given.npy", "--output=made.npy")
        return np.load(self.folder / "made.npy")


def runtime(path: Path, inputs: Any) -> Any:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    port = session.get_inputs()[0]
    inputs = inputs.astype(np.int64 if "int64" in port.type else np.float32)
    batch = port.shape[0] if isinstance(port.shape[0], int) else len(inputs)
    chunks = np.split(inputs, len(inputs) // batch)
    return np.concatenate([session.run(None, {port.name: chunk})[0] for chunk in chunks])


def compare(name: str, ours: Any, theirs: Any) -> Row:
    error = float(np.abs(ours - theirs).max() / np.abs(theirs).max())
    return name, ours.shape == theirs.shape and error <= TOLERANCE, f"error {error:.1e}"


def check_export(graft: Graft, name: str, inputs: Any) -> Row:
    graft("export", "m.safetensors", "out.onnx")
    onnx.checker.check_model(graft.folder / "out.onnx", full_check=True)
    theirs = runtime(graft.folder / "out.onnx", inputs)
    return compare(name, graft.predict("m.safetensors", inputs), theirs)


def pictures(count: int, side: int) -> tuple[Any, Any]:
    """Noise, with a bright band whose place is the class."""
    labels = np.arange(count) % CLASSES
    bands = np.arange(side) * CLASSES // side == labels[:, None]
    noise = np.random.default_rng(0).normal(size=(count, 3, side, side))
    return (noise + 2 * bands[:, None, :, None]).astype(np.float32), labels


def seasoned(name: str, inputs: Any) -> Any:
    """Random weights, with batch norms that have seen data and have gains and biases."""
    torch.manual_seed(0)
    network = getattr(torchvision.models, name)(num_classes=CLASSES)
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.weight.uniform_(0.5, 1.5)
                layer.bias.normal_(0.5, 0.1)
    torch.optim.swa_utils.update_bn([torch.from_numpy(inputs)], network)
    return network


def imports(graft: Graft, side: int) -> Iterator[Row]:
    inputs, labels = pictures(32, side)
    np.save(graft.folder / "x.npy", inputs)
    np.save(graft.folder / "y.npy", labels)
    data = ("--inputs=x.npy", "--targets=y.npy")
    for name, folded_rate in (("resnet18", "3e-5"), ("mobilenet_v2", "1e-4")):
        for exporter, settings in EXPORTERS.items():
            network = seasoned(name, inputs).eval()
            few = inputs[:6]
            with torch.no_grad():
                expected = network(torch.from_numpy(few)).numpy()
            example = torch.from_numpy(inputs[: 1 if "fixed" in exporter else 2])
            state = {key: value.clone() for key, value in network.state_dict().items()}
            torch.onnx.export(network, example, graft.folder / "m.onnx", verbose=False, **settings)
            title = f"{name}, {exporter}"
            if "training" in settings:
                # ONNX Runtime would run this file in training mode. Tracing moved its statistics.
                stored = onnx.load(graft.folder / "m.onnx").graph.initializer
                state |= {t.name: torch.tensor(onnx.numpy_helper.to_array(t)) for t in stored}
                network.load_state_dict(state)
                with torch.no_grad():
                    expected = network.eval()(torch.from_numpy(few)).numpy()
                yield compare(f"{title}: as PyTorch", graft.predict("m.onnx", few), expected)
            else:
                expected = runtime(graft.folder / "m.onnx", few)
                yield compare(f"{title}: predict", graft.predict("m.onnx", few), expected)
            before = graft("eval", "m.onnx", *data)
            rate = "1e-3" if "training" in settings else folded_rate
            tuning = ("--batch=8", "--epochs=12", f"--lr={rate}", "--output=m.safetensors")
            graft("train", "--model=m.onnx", *data, *tuning)
            after = graft("eval", "m.safetensors", *data)
            change = "loss {:.3f} to {:.3f}, accuracy {:.2f} to {:.2f}".format(
                *(score[key] for key in ("loss", "accuracy") for score in (before, after))
            )
            yield f"{title}: fine-tune", after["loss"] < before["loss"] / 2, change
            yield check_export(graft, f"{title}: export", few)


def exports(graft: Graft) -> Iterator[Row]:
    random = np.random.default_rng(0)
    inputs = random.integers(256, size=(24, 2, 9, 9), dtype=np.uint8)
    np.save(graft.folder / "x.npy", inputs)
    np.save(graft.folder / "y.npy", np.arange(24) % CLASSES)
    for layers in LAYER_LISTS:
        job = ("--inputs=x.npy", "--targets=y.npy", "--epochs=2", "--output=m.safetensors")
        scale = "auto" if "embedding(256" in layers else "standard"
        graft("train", f"--layers={layers} flatten dense({CLASSES})", f"--scale={scale}", *job)
        yield check_export(graft, layers, inputs[:7])

    table = random.normal(50, 20, size=(40, 4))
    table[3, 1] = np.nan
    np.savetxt(graft.folder / "t.csv", table, "%.9g", ",", header="a,b,c,d", comments="")
    job = ("--inputs=t.csv", "--target=d", "--epochs=2", "--output=m.safetensors")
    graft("train", "--layers=dense(8) tanh dense(1)", *job)
    graft("export", "m.safetensors", "out.onnx")
    onnx.checker.check_model(graft.folder / "out.onnx", full_check=True)
    ours = np.array(graft("predict", "m.safetensors", "--inputs=t.csv")["outputs"])
    theirs = runtime(graft.folder / "out.onnx", table[:, :3])
    yield compare("a table with a gap, in the target's units", ours, theirs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["import", "export"])
    parser.add_argument("--build", default=Path(__file__).parents[1] / "build", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--side", default=224, type=int, help="of the imported models' pictures")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        graft = Graft(str(options.build.resolve() / "graft"), options.device, Path(folder))
        for part, rows in (("export", exports(graft)), ("import", imports(graft, options.side))):
            for name, passed, detail in rows if options.only in (None, part) else ():
                print(f"{'ok' if passed else 'FAILED':7}{detail:48}{name}", flush=True)
                failures += not passed
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
