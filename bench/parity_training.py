"""Each loss, optimizer and schedule beside PyTorch's."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from binding import Device, Module
from parity_layers import Comparison
from torch import Tensor, nn, optim
from torch.nn import functional as f
from torch.optim import lr_scheduler as schedulers

STEPS, RATE = 40, 0.01


def loss_cases() -> list[tuple[str, str, tuple[int, ...], Tensor, Callable[..., Tensor]]]:
    """A loss, the layer before it, the outputs' shape, the targets, and PyTorch's function."""
    rows, steps = (9, 6), (4, 5, 6)
    classes, numbers, shares = torch.randint(6, [9]), torch.randn(rows), torch.rand(rows)
    binary = f.binary_cross_entropy_with_logits

    def each_step(y: Tensor, t: Tensor) -> Tensor:
        return f.cross_entropy(y.mT, t.mT if t.is_floating_point() else t)

    return [
        ("cross_entropy", "identity", rows, classes, f.cross_entropy),
        ("cross_entropy", "softmax", rows, classes, f.cross_entropy),
        ("cross_entropy", "identity", rows, numbers.softmax(1), f.cross_entropy),
        ("cross_entropy", "identity", steps, torch.randint(6, steps[:2]), each_step),
        ("cross_entropy", "identity", steps, torch.randn(steps).softmax(2), each_step),
        (
            "cross_entropy(0.1)",
            "identity",
            rows,
            classes,
            partial(f.cross_entropy, label_smoothing=0.1),
        ),
        ("binary_cross_entropy", "identity", rows, shares, binary),
        ("binary_cross_entropy", "sigmoid", (9, 1), shares[:, :1].round(), binary),
        (
            "binary_cross_entropy(pos_weight=3)",
            "identity",
            rows,
            shares,
            partial(binary, pos_weight=torch.tensor(3.0)),
        ),
        ("mse", "identity", steps, torch.randn(steps), f.mse_loss),
        ("mse", "identity", rows, classes, lambda y, t: f.mse_loss(y, f.one_hot(t, 6).double())),
        ("sse", "identity", rows, numbers, lambda y, t: f.mse_loss(y, t, reduction="sum") / 2 / 9),
        ("mae", "identity", rows, numbers, f.l1_loss),
        ("huber", "identity", rows, numbers, f.huber_loss),
        ("huber(delta=2.5)", "identity", rows, numbers, partial(f.huber_loss, delta=2.5)),
    ]


def compare_losses(device: Device) -> Iterator[Comparison]:
    for loss, layer, shape, targets, function in loss_cases():
        pairs = []
        for size in (3, 10000):
            x = size * torch.randn(shape)
            exact = x.double().requires_grad_()
            wanted = function(exact, targets.double() if targets.is_floating_point() else targets)
            torch.autograd.backward(wanted)
            assert exact.grad is not None
            with Module(device, layer, shape[1:]) as ours:
                ours.forward(x)
                value, gradient = ours.backward_loss(loss, targets)
            pairs += [(value, wanted.detach()), (gradient, exact.grad)]
        kind = "numbers" if targets.is_floating_point() else "classes"
        yield f"{loss} after {layer}, {kind} {list(targets.shape)}", pairs


class AdaBound(optim.Optimizer):
    """The rule of Luo, Xiong, Liu and Sun (2019), with Adam's bias correction."""

    def __init__(
        self,
        weights: Any,
        lr: float,
        largest: bool = False,
        final_lr: float = 0.1,
        gamma: float = 1e-3,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(weights, {"lr": lr})
        self.largest, self.final, self.gamma = largest, final_lr / lr, gamma
        self.decay, self.t = weight_decay, 0

    def step(self, closure: Any = None) -> Any:
        self.t += 1
        lr = self.param_groups[0]["lr"]
        lower = self.final * lr * (1 - 1 / (self.gamma * self.t + 1))
        upper = self.final * lr * (1 + 1 / (self.gamma * self.t))
        for weights in self.param_groups[0]["params"]:
            state, gradient = self.state[weights], weights.grad + self.decay * weights.data
            m = state["m"] = 0.9 * state.get("m", 0) + 0.1 * gradient
            v = state["v"] = 0.999 * state.get("v", 0) + 0.001 * gradient**2
            if self.largest:
                v = state["largest"] = torch.maximum(v, state.get("largest", v))
            corrected = lr * (1 - 0.999**self.t) ** 0.5 / (1 - 0.9**self.t)
            weights.data -= (corrected / (v.sqrt() + 1e-8)).clamp(lower, upper) * m


# Both sides take the same named arguments.
OPTIMIZERS: list[tuple[str, Any, dict[str, Any]]] = [
    ("sgd", optim.SGD, {}),
    ("sgd", optim.SGD, {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("sgd", optim.SGD, {"momentum": 0.8, "nesterov": True}),
    ("adagrad", optim.Adagrad, {}),
    (
        "adagrad",
        optim.Adagrad,
        {"lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5, "eps": 0.01},
    ),
    ("adadelta", optim.Adadelta, {}),
    ("adadelta", optim.Adadelta, {"rho": 0.7, "eps": 0.01, "weight_decay": 0.1}),
    ("rmsprop", optim.RMSprop, {}),
    (
        "rmsprop",
        optim.RMSprop,
        {"alpha": 0.9, "eps": 0.01, "weight_decay": 0.1, "momentum": 0.5, "centered": True},
    ),
    ("adam", optim.Adam, {}),
    ("adam", optim.Adam, {"betas": (0.5, 0.7), "eps": 0.01, "weight_decay": 0.1, "amsgrad": True}),
    ("adam", optim.Adam, {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("adamw", optim.AdamW, {}),
    ("adamw", optim.AdamW, {"weight_decay": 0.5, "amsgrad": True}),
    ("amsgrad", partial(optim.Adam, amsgrad=True), {"betas": (0.9, 0.8)}),
    ("adabound", AdaBound, {}),
    ("adabound", AdaBound, {"final_lr": 0.03, "gamma": 0.1, "weight_decay": 0.1}),
    ("amsbound", partial(AdaBound, largest=True), {"gamma": 0.05}),
]


def warmed(optimizer: Any, steps: int, then: Any) -> Any:
    rise = schedulers.LinearLR(optimizer, 1 / steps, total_iters=steps - 1)
    return schedulers.SequentialLR(optimizer, [rise, then(optimizer)], [steps])


# An epoch is 4 steps here, and PyTorch's schedulers are called after every step.
SCHEDULES: dict[str, Callable[[Any], Any]] = {
    "constant(warmup=7)": lambda it: schedulers.LinearLR(it, 1 / 7, total_iters=6),
    "step(3)": lambda it: schedulers.StepLR(it, 12),
    "step(0.75, gamma=0.8, warmup=7)": lambda it: schedulers.ChainedScheduler(
        [schedulers.LinearLR(it, 1 / 7, total_iters=6), schedulers.StepLR(it, 3, 0.8)]
    ),
    "linear": lambda it: schedulers.LinearLR(it, 1, 0, STEPS),
    "linear(0.2, epochs=8, warmup=7)": lambda it: warmed(
        it, 7, lambda it: schedulers.LinearLR(it, 1, 0.2, 25)
    ),
    "cosine": lambda it: schedulers.CosineAnnealingLR(it, STEPS),
    "cosine(eta_min=0.002, warmup=7)": lambda it: warmed(
        it, 7, lambda it: schedulers.CosineAnnealingLR(it, STEPS - 7, 0.002)
    ),
}


def compare_steps(
    device: Device, text: str, kind: Any, schedule: str = "", clip: float = 0
) -> Comparison:
    """Steps down the same gradients, of sizes from 1 to 1e-6. The weights are checked at each."""
    theirs = nn.Sequential(nn.Linear(7, 5))
    with torch.no_grad():
        for weights in theirs.parameters():
            weights *= 0.01  # so that the steps, not the start, make up the result
    more = {"schedule": schedule or None, "epoch_steps": 4, "total_steps": STEPS, "clip": clip}
    pairs = []
    with Module(device, "dense(5)", (7,), optimizer=text, lr=RATE, **more) as ours:
        ours.load(theirs.state_dict())
        optimizer = kind(theirs.double().parameters(), lr=RATE)
        scheduler = SCHEDULES[schedule](optimizer) if schedule else None
        for _ in range(STEPS):
            for name, weights in theirs.named_parameters():
                gradient = torch.randn(weights.shape) * 0.1 ** torch.arange(weights.shape[-1])
                ours.write("gradient", name, gradient)
                weights.grad = gradient.double()
            if clip:
                nn.utils.clip_grad_norm_(theirs.parameters(), clip)
            ours.step()
            optimizer.step()
            if scheduler:
                scheduler.step()
            pairs += [
                (ours.read("parameter", name), it.clone())
                for name, it in theirs.state_dict().items()
            ]
    return " ".join(filter(None, [text, schedule, f"clip={clip}" if clip else ""])), pairs


def comparisons(device: Device) -> Iterator[Comparison]:
    yield from compare_losses(device)
    for name, kind, arguments in OPTIMIZERS:
        listed = ", ".join(f"{key}={value}" for key, value in arguments.items())
        yield compare_steps(device, f"{name}({listed})", partial(kind, **arguments))
    for schedule in SCHEDULES:
        yield compare_steps(device, "sgd", optim.SGD, schedule)
    yield compare_steps(device, "adabound(gamma=0.1)", partial(AdaBound, gamma=0.1), "cosine")
    yield compare_steps(device, "adamw", optim.AdamW, "linear", clip=2.5)
    yield compare_steps(device, "sgd", optim.SGD, clip=2.5)
