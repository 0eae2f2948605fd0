#!/usr/bin/env python3
"""Times ResNet-18's inference in Graft, and in whichever of ONNX Runtime and PyTorch is installed.

Each takes pictures in host memory and leaves its results there, in float32.
"""

import argparse
import ctypes
import importlib.util
import math
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

SAMPLE = (3, 224, 224)
CLASSES = 1000
Run = Callable[[], object]


def resnet18() -> Any:
    """As torchvision's, which need not be installed."""
    from torch import nn

    def convolution(inputs: int, outputs: int, kernel: int, stride: int) -> Any:
        layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        return nn.Sequential(layer, nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, inputs: int, outputs: int) -> None:
            super().__init__()
            stride = outputs // inputs
            self.first = convolution(inputs, outputs, 3, stride)
            self.second = convolution(outputs, outputs, 3, 1)
            self.skip = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

        def forward(self, x: Any) -> Any:
            return self.second(self.first(x).relu_()).add_(self.skip(x)).relu_()

    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, CLASSES)]
    return nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head).eval()


def export(path: Path) -> None:
    import torch

    example = (torch.zeros(2, *SAMPLE),)
    free = ({0: "batch"},)
    torch.onnx.export(
        resnet18(), example, path, dynamic_shapes=free, external_data=False, verbose=False
    )


class Tensor(ctypes.Structure):
    _fields_ = (
        ("rank", ctypes.c_int32),
        ("sizes", ctypes.c_int64 * 8),
        ("type", ctypes.c_int),
        ("values", ctypes.c_void_p),
    )


def with_graft(options: argparse.Namespace, inputs: Any) -> Run:
    library = ctypes.CDLL(str(options.build / "libgraft.so"))
    error = ctypes.create_string_buffer(4 + 1024)

    def call(name: str, *arguments: Any, result: Any = ctypes.c_void_p) -> Any:
        function = getattr(library, f"graft_{name}")
        function.restype = result
        made = function(*arguments, error)
        if not made:
            raise RuntimeError(error.raw[4:].split(b"\0")[0].decode())
        return ctypes.c_void_p(made)

    os.environ["GRAFT_DEVICE"] = options.device
    device = call("device_open", None)
    model = call("model_load", bytes(options.onnx))
    tensor = Tensor(inputs.ndim, inputs.shape, 0, inputs.ctypes.data)
    data = call("data_create", ctypes.byref(tensor), None)
    outputs = (ctypes.c_float * (len(inputs) * CLASSES))()
    predictions = (ctypes.c_void_p * 3)(ctypes.cast(outputs, ctypes.c_void_p))
    return lambda: call("predict", device, model, data, predictions, result=ctypes.c_bool)


def with_runtime(options: argparse.Namespace, inputs: Any) -> Run:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(options.onnx, settings, ["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: inputs}
    return lambda: session.run(None, feed)


def with_torch(options: argparse.Namespace, inputs: Any) -> Run:
    """At its best short of compiling: batch norms folded, the quicker layout, and a CUDA graph."""
    import torch
    from torch.fx.experimental.optimization import fuse

    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    device = "cpu" if options.device == "cpu" else "cuda"
    given = torch.from_numpy(inputs)

    def prepare(layout: Any) -> Run:
        network = fuse(resnet18()).to(device, memory_format=layout)
        x = given.to(device, memory_format=layout)
        if device == "cpu":
            return lambda: network(given.to(memory_format=layout))
        network(x)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = network(x)
        return lambda: (network, x.copy_(given), graph.replay(), y.cpu())

    runs = [prepare(layout) for layout in (torch.contiguous_format, torch.channels_last)]
    return min(runs, key=lambda run: median_seconds(run, options.seconds / 3))


def median_seconds(run: Run, seconds: float) -> float:
    times: list[float] = []
    run()
    while len(times) < 5 or math.fsum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


RUNNERS = {"graft": with_graft, "onnxruntime": with_runtime, "torch": with_torch}


def measure(name: str, options: argparse.Namespace, batch: int) -> float:
    inputs = np.random.default_rng(0).normal(size=(batch, *SAMPLE)).astype(np.float32)
    return median_seconds(RUNNERS[name](options, inputs), options.seconds)


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a process of its own, so that no thread pool lingers."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", default=Path(__file__).parents[1] / "build", type=Path)
    parser.add_argument("--device", default="cpu", help="any but cpu puts PyTorch on CUDA")
    parser.add_argument("--onnx", type=Path, help="ResNet-18's file; it is exported if absent")
    parser.add_argument("--batch", nargs="+", default=[1, 32], type=int)
    parser.add_argument("--seconds", default=2.0, type=float)
    options = parser.parse_args()
    peers = ["onnxruntime", "torch"] if options.device == "cpu" else ["torch"]
    names = ["graft", *filter(importlib.util.find_spec, peers)]
    with tempfile.TemporaryDirectory() as folder:
        options.onnx = options.onnx or Path(folder) / "resnet18.onnx"
        if not options.onnx.exists():
            alone(export, options.onnx)
        print("batch" + "".join(f"{name + ', ms':>18}" for name in names))
        for batch in options.batch:
            times = [alone(measure, name, options, batch) for name in names]
            print(f"{batch:5}" + "".join(f"{1e3 * seconds:18.2f}" for seconds in times), flush=True)


if __name__ == "__main__":
    main()
