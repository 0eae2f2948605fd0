"""Graft's C API through ctypes, with PyTorch's tensors on the outside."""

import ctypes as c
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

FLOAT32, INT32, UINT8 = 1, 2, 4


class Error(c.Structure):
    _fields_ = [("status", c.c_int), ("message", c.c_char * 1024)]


class Shape(c.Structure):
    _fields_ = [("rank", c.c_int32), ("sizes", c.c_int64 * 8)]


class DeviceParams(c.Structure):
    _fields_ = [
        ("config", c.c_char_p),
        ("device", c.c_char_p),
        ("library", c.c_char_p),
        ("full_precision", c.c_bool),
        ("defaults", c.c_void_p * 16),
    ]


class ArrayParams(c.Structure):
    _fields_ = [("shape", Shape), ("type", c.c_int), ("layout", c.c_int), ("values", c.c_void_p)]


class ModuleParams(c.Structure):
    _fields_ = [
        ("layers", c.c_char_p),
        ("input", Shape),
        ("initializer", c.c_char_p),
        ("seed", c.c_uint64),
        ("stateful", c.c_bool),
        ("optimizer", c.c_char_p),
        ("rule", c.c_void_p),
        ("rule_user", c.c_void_p),
        ("lr", c.c_double),
        ("schedule", c.c_char_p),
        ("epoch_steps", c.c_int64),
        ("total_steps", c.c_int64),
        ("clip", c.c_double),
    ]


class HostTensor(c.Structure):
    _fields_ = [("shape", Shape), ("type", c.c_int), ("values", c.c_void_p)]


class DataParams(c.Structure):
    _fields_ = [
        *((name, c.c_char_p) for name in ("inputs", "targets", "target", "ignore", "categorical")),
        ("encoding", c.c_char_p),
        ("header", c.c_int),
        ("numbers_only", c.c_bool),
        ("height", c.c_int),
        ("width", c.c_int),
        ("defaults", c.c_void_p * 16),
    ]


class Window(c.Structure):
    _fields_ = [
        *((name, c.c_int * 3) for name in ("size", "stride", "pad", "dilation")),
        ("groups", c.c_int),
        ("ceil", c.c_bool),
        ("without_pad", c.c_bool),
        ("output_pad", c.c_int * 3),
    ]


class Complex(c.Structure):
    _fields_ = [("real", c.c_void_p), ("imaginary", c.c_void_p)]


def shape_of(sizes: tuple[int, ...]) -> Shape:
    return Shape(len(sizes), (c.c_int64 * 8)(*sizes))


def host_tensor(tensor: Tensor) -> Any:
    kind = {torch.float32: FLOAT32, torch.int32: INT32, torch.uint8: UINT8}[tensor.dtype]
    return c.byref(HostTensor(shape_of(tensor.shape), kind, tensor.data_ptr()))


class Device:
    def __init__(self, library: Path, name: str) -> None:
        self.library = c.CDLL(str(library))
        self.library.graft_array_shape.restype = self.library.graft_node_shape.restype = Shape
        params = DeviceParams(device=name.encode(), full_precision=True)
        self.handle = self.call("device_open", c.byref(params))

    def call(self, name: str, *arguments: Any, result: Any = c.c_void_p) -> Any:
        """Calls a function that takes an error last."""
        function = getattr(self.library, f"graft_{name}")
        function.restype = result
        error = Error()
        answer = function(*arguments, c.byref(error))
        if not answer:
            raise RuntimeError(error.message.decode())
        return result(answer)

    def bind(self, name: str, *arguments: Any, result: Any = c.c_bool) -> Callable[[], Any]:
        """Makes the call once, and gives a repeat of it with the least overhead."""
        self.call(name, *arguments, result=result)
        return partial(getattr(self.library, f"graft_{name}"), *arguments, None)

    def free(self, kind: str, handle: Any) -> None:
        getattr(self.library, f"graft_{kind}_free")(handle)

    def upload(self, tensor: Tensor, channels_last: bool = False) -> Any:
        is_float = tensor.is_floating_point()
        host = tensor.detach().to(torch.float32 if is_float else torch.int32).contiguous()
        kind = FLOAT32 if is_float else INT32
        params = ArrayParams(shape_of(host.shape), kind, channels_last, host.data_ptr())
        return self.call("array_create", self.handle, c.byref(params))

    def copy(self, direction: str, array: Any, host: Tensor) -> Tensor:
        place = c.c_void_p(host.data_ptr()), c.c_size_t(host.nbytes)
        self.call(f"array_{direction}", array, *place, result=c.c_bool)
        return host

    def read(self, array: Any) -> Tensor:
        shape = self.library.graft_array_shape(array)
        return self.copy("read", array, torch.empty(shape.sizes[: shape.rank], dtype=torch.float32))


class Graph:
    """Its attributes are the graph operations: `graph.add(a, b)` calls graft_add."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.handle = device.call("graph_create")

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = getattr(self.device.library, f"graft_{name}")
        function.restype = Complex if name.endswith("fft") else c.c_void_p
        kinds: dict[type, Any] = {int: c.c_int64, float: c.c_double, tuple: shape_of}
        kinds |= {str: str.encode, Window: c.byref, list: lambda it: (c.c_void_p * len(it))(*it)}

        def apply(*arguments: Any) -> Any:
            made = function(*(kinds[type(it)](it) if type(it) in kinds else it for it in arguments))
            return made if isinstance(made, Complex) else c.c_void_p(made)

        return apply

    def shape(self, node: Any) -> tuple[int, ...]:
        self.device.call("graph_check", self.handle, result=c.c_bool)
        shape = self.device.library.graft_node_shape(node)
        return tuple(shape.sizes[: shape.rank])

    def differentiate(self, loss: Any, sources: list[Any]) -> list[Any]:
        found = (c.c_void_p * len(sources))()
        self.gradients(loss, len(sources), sources, found)
        return [c.c_void_p(node) for node in found]


class Module:
    def __init__(self, device: Device, layers: str, sample: tuple[int, ...], **more: Any) -> None:
        more = {key: it.encode() if isinstance(it, str) else it for key, it in more.items()}
        params = ModuleParams(layers.encode(), shape_of(sample), **more)
        self.device = device
        self.handle = device.call("module_create", device.handle, c.byref(params))

    def __enter__(self) -> "Module":
        return self

    def __exit__(self, *_: object) -> None:
        self.device.free("module", self.handle)

    def call(self, name: str, *arguments: Any, result: Any = c.c_void_p) -> Any:
        return self.device.call(f"module_{name}", self.handle, *arguments, result=result)

    def load(self, state: dict[str, Tensor]) -> None:
        with tempfile.NamedTemporaryFile() as file:
            save_file({name: value.contiguous() for name, value in state.items()}, file.name)
            self.call("load", file.name.encode(), result=c.c_bool)

    def state_dict(self) -> dict[str, Tensor]:
        with tempfile.TemporaryDirectory() as folder:
            self.call("save", f"{folder}/state".encode(), result=c.c_bool)
            return {name: value.clone() for name, value in load_file(f"{folder}/state").items()}

    def run(self, name: str, before: list[Any], tensor: Tensor, *after: Any) -> Tensor:
        array = self.device.upload(tensor)
        try:
            return self.device.read(self.call(name, *before, array, *after))
        finally:
            self.device.free("array", array)

    def forward(self, x: Tensor, training: bool = True) -> Tensor:
        return self.run("forward", [], x, int(training))

    def backward(self, upstream: Tensor) -> Tensor:
        return self.run("backward", [], upstream)

    def backward_loss(self, loss: str, targets: Tensor) -> tuple[Tensor, Tensor]:
        value = c.c_double()
        gradient = self.run("backward_loss", [loss.encode()], targets, c.byref(value))
        return torch.tensor(value.value), gradient

    def read(self, kind: str, name: str) -> Tensor:
        """`kind` is "parameter" or "gradient"."""
        return self.device.read(self.call(kind, name.encode()))

    def write(self, kind: str, name: str, values: Tensor) -> None:
        self.device.copy("write", self.call(kind, name.encode()), values.float().contiguous())

    def step(self) -> None:
        self.call("step", result=c.c_bool)
