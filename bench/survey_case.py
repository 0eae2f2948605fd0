"""What the survey's cases are made of."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from binding import Device
from torch import Tensor

TINY, SMALL, LARGE = 0, 1, 10
TINY_SIDE = 8

Work = Callable[[], Any]


class Grows(int):
    """The size, in the large input, of the axis that is a tenth as long in the small one."""


@dataclass
class Trial:
    """One size of one case. What it makes is freed when it ends."""

    scale: int
    device: Device
    name: str
    build: Path
    peer: str  # PyTorch's device
    folder: Path
    stack: ExitStack

    def size(self, size: int) -> int:
        if self.scale == TINY:
            return min(size, 2 if isinstance(size, Grows) else TINY_SIDE)
        return size * self.scale // LARGE if isinstance(size, Grows) else size

    def shape(self, sizes: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(map(self.size, sizes))

    def own(self, kind: str, handle: Any) -> Any:
        self.stack.callback(self.device.free, kind, handle)
        return handle

    def upload(self, tensor: Tensor, channels_last: bool = False) -> Any:
        return self.own("array", self.device.upload(tensor, channels_last and tensor.dim() == 4))

    def place(self, tensor: Tensor, channels_last: bool = False) -> Tensor:
        last = channels_last and tensor.dim() == 4
        return tensor.to(self.peer, memory_format=torch.channels_last if last else None)


@dataclass
class Contest:
    prepare: Callable[[], Work]  # makes all that Graft needs, and runs it once
    peer: Work
    # Graft's results and the peer's, once both have run.
    results: Callable[[], list[tuple[Tensor, Tensor]]] = list
    peak: Callable[[], int] | None = None  # in bytes, where Graft runs in another process


@dataclass
class Case:
    name: str
    make: Callable[[Trial], Contest]
    work: float = LARGE / SMALL  # of the large input over the small one; 0 if there is one size
