"""Networks as the peers see them."""

import re
from dataclasses import dataclass, field

CLASSES = 10


@dataclass
class Network:
    workload: str
    shape: list[int]  # the batch size, then a sample's shape
    layers: str
    loss: str = "cross_entropy"
    optimizer: str = "adam"
    lr: float = 0.001
    tokens: int = 0  # if not 0, the inputs are integers below this, each with such a class
    reconstructs: bool = False  # the inputs are their own targets


@dataclass
class Call:
    """A layer or an optimizer."""

    name: str
    positional: list[float] = field(default_factory=list)
    named: dict[str, float] = field(default_factory=dict)
    body: list["Call"] = field(default_factory=list)

    def whole(self, position: int, name: str, default: int = 0) -> int:
        if position < len(self.positional):
            return int(self.positional[position])
        return int(self.named.get(name, default))


def parse(text: str) -> list[Call]:
    """Reads the part of Graft's list syntax that the benchmarks use."""
    stack: list[list[Call]] = [[]]
    for match in re.finditer(r"residual\(|\)|(\w+)(?:\(([^)]*)\))?", text):
        if match[0] == ")":
            stack.pop()
            continue
        call = Call(match[1] or "residual")
        stack[-1].append(call)
        if call.name == "residual":
            stack.append(call.body)
        for name, value in re.findall(r"(?:(\w+)=)?([\w.+-]+)", match[2] or ""):
            number = float({"yes": "1", "no": "0"}.get(value, value))
            if name:
                call.named[name] = number
            else:
                call.positional.append(number)
    return stack[0]


def _convolutions(*blocks: str) -> str:
    return " ".join(blocks) + " flatten dense(10)"


# Networks that no kernel was tuned on.
OTHERS = [
    Network("tiny", [3, 37], "dense(53) tanh dense(29) tanh dense(10)", optimizer="sgd"),
    Network("narrow", [17, 301], "dense(97) relu " * 6 + "dense(10)"),
    Network("tabular", [1000, 54], "dense(200) batch_norm relu dense(75) relu dense(10)"),
    Network("odd", [250, 1111], "dense(777) relu dropout(0.5) dense(333) sigmoid dense(10)"),
    Network("broad", [600, 3000], "dense(1500) relu dense(1000) relu dense(10)", optimizer="sgd"),
    Network(
        "lenet",
        [64, 1, 32, 32],
        "conv2d(6, 5) tanh max_pool(2) conv2d(16, 5) tanh max_pool(2) flatten "
        "dense(120) tanh dense(84) tanh dense(10)",
    ),
    Network(
        "strided",
        [50, 3, 63, 63],
        _convolutions(
            "conv2d(24, 5, stride=2, pad=2) relu",
            "conv2d(48, 3, stride=2, pad=1) relu",
            "conv2d(96, 3, stride=2, pad=1) relu",
        ),
    ),
    Network(
        "five",
        [100, 3, 40, 24],
        _convolutions(
            "conv2d(20, 5, pad=2) relu max_pool(2)", "conv2d(50, 5, pad=2) relu max_pool(3, 2)"
        ),
        optimizer="sgd(momentum=0.9)",
    ),
    Network(
        "few",
        [5, 3, 96, 96],
        _convolutions(
            "conv2d(32, 7, stride=2, pad=3, bias=no) batch_norm relu max_pool(2)",
            "residual(conv2d(32, 3, pad=1, bias=no) batch_norm relu) max_pool(4)",
        ),
    ),
    Network(
        "bottleneck",
        [72, 16, 20, 20],
        _convolutions(
            "conv2d(160, 1) relu",
            "residual(conv2d(40, 1) relu conv2d(40, 3, pad=1) relu conv2d(160, 1)) max_pool(5)",
        ),
    ),
]
