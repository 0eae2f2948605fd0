"""What the survey's cases are made of."""

import subprocess
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from binding import Device
from torch import Tensor

TINY, SMALL, LARGE = 0, 1, 10
TINY_SIDE = 8
TOLERANCE = 1e-4  # of a result's largest value

Work = Callable[[], Any]


def distance(pairs: Iterable[tuple[Tensor, Tensor]]) -> float:
    """The largest error of Graft's, as a share of the largest value in the peer's tensor."""
    worst = 0.0
    for ours, theirs in pairs:
        wanted = theirs.detach().cpu().float().reshape(ours.shape)
        share = (ours - wanted).abs().max() / wanted.abs().max().clamp(min=1e-30)
        worst = max(worst, float(share.nan_to_num(1)))
    return worst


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

    def run(self, *words: str, under: tuple[str, ...] = ()) -> str:
        """Runs the graft command in the folder, and gives its errors."""
        command = [*under, str(self.build / "graft"), *words, "--quiet", "--device", self.name]
        result = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(result.stderr)
        return result.stderr

    def peak_of(self, *words: str) -> int:
        """A child of this process would count this one's memory as its own."""
        return 1024 * int(self.run(*words, under=("/usr/bin/time", "-f", "%M")).split()[-1])

    def upload(self, tensor: Tensor, channels_last: bool = False) -> Any:
        return self.own("array", self.device.upload(tensor, channels_last and tensor.dim() == 4))

    def place(self, tensor: Tensor, channels_last: bool = False) -> Tensor:
        last = channels_last and tensor.dim() == 4
        return tensor.to(self.peer, memory_format=torch.channels_last if last else None)


@dataclass
class Contest:
    prepare: Callable[[], Work]  # makes all that Graft needs, and runs it once
    peer: Work
    error: Callable[[], float] = float  # of Graft's results, once it has run
    peak: Callable[[], int] | None = None  # in bytes, where Graft runs in another process


@dataclass
class Case:
    name: str
    make: Callable[[Trial], Contest]
    grows: bool = True  # or else it has one size
