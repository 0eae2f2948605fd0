"""The survey's layers, optimizers and generators, one call at a time, and its deep network."""

import ctypes as c
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from binding import Module
from networks import parse
from parity_layers import ACTIVATIONS, Formula, Masked
from parity_training import AdaBound
from peer_torch import Residual, make_layers
from survey_case import Case, Contest, Grows, Trial, Work, distance
from survey_ops import PICTURES, ROWS, Shape
from torch import Tensor, nn, optim

SEQUENCES: Shape = (Grows(50), 83, 120)
FEW_PICTURES: Shape = (Grows(10), 43, 37, 41)
LAYERS: list[tuple[str, Shape]] = [
    *((text, ROWS) for text in ACTIVATIONS if text not in ("identity", "silu")),
    ("dense(517)", (Grows(1510), 701)),
    ("dense(3)", (Grows(300070), 13)),
    ("masked_dense(517, 0.4)", (Grows(1510), 701)),
    ("conv1d(45, 7)", (Grows(10), 37, 3001)),
    ("conv2d(51, 3, pad=1)", FEW_PICTURES),
    ("conv2d(43, 3, pad=1, groups=43)", PICTURES),
    ("deconv2d(27, 4, stride=2, pad=1)", FEW_PICTURES),
    ("embedding(50021, 157)", (Grows(210), 83)),
    ("embedding(97, 157)", (Grows(210), 83)),
    ("positional_embedding", (Grows(410), 83, 120)),
    ("lstm(150)", SEQUENCES),
    ("lstm(24, last=yes)", (Grows(10), 1009, 5)),
    ("gru(150)", SEQUENCES),
    ("attention(4)", SEQUENCES),
    ("attention(2, causal=yes)", (Grows(10), 701, 96)),
    ("bias", PICTURES),
    ("scale", PICTURES),
    ("max_pool(3, 2, 1)", PICTURES),
    ("avg_pool(2)", PICTURES),
    ("global_avg_pool", PICTURES),
    ("batch_norm", ROWS),
    ("batch_norm", PICTURES),
    ("layer_norm", ROWS),
    ("layer_norm", (Grows(4010), 83, 12)),
    ("lrn(5)", PICTURES),
    ("dropout(0.3)", ROWS),
    ("stochastic_depth(0.2, tanh)", ROWS),
    ("residual(tanh)", ROWS),
    ("transpose", (Grows(410), 83, 120)),
]


def skipping(x: Tensor) -> Tensor:
    return x + x.tanh() * nn.functional.dropout(torch.ones_like(x[:, :1]), 0.2)


def peer_layer(text: str, x: Tensor) -> nn.Module:
    others: dict[str, Callable[[], nn.Module]] = {
        "masked_dense": lambda: Masked(x.shape[1], parse(text)[0].whole(0, "units")),
        "bias": lambda: Formula(torch.add, bias=(x.shape[1], 1, 1)),
        "scale": lambda: Formula(torch.mul, weight=(x.shape[1], 1, 1)),
        "global_avg_pool": lambda: Formula(lambda x: x.mean((2, 3))),
        "stochastic_depth": lambda: Formula(skipping),
        "transpose": lambda: Formula(lambda x: x.mT.contiguous()),
    }
    name = text.split("(")[0]
    if text in ACTIVATIONS:
        return ACTIVATIONS[text]
    return others[name]() if name in others else next(make_layers(parse(text), x[:2]))


def module_like(trial: Trial, text: str, x: Tensor, theirs: nn.Module, **more: Any) -> Module:
    """With the same weights, which both keep in the same order."""
    ours = trial.stack.enter_context(Module(trial.device, text, x.shape[1:], **more))
    name_of = trial.device.library.graft_module_name
    name_of.restype = c.c_char_p
    for index, values in enumerate(theirs.state_dict().values()):
        if values.is_floating_point():
            ours.write("parameter", name_of(ours.handle, c.c_size_t(index)).decode(), values.cpu())
    return ours


def layer_contest(text: str, shape: Shape, training: bool, last: bool, trial: Trial) -> Contest:
    text = re.sub(r"(?<![.\d])\d+(?![.\d])", lambda it: str(trial.size(int(it[0]))), text)
    if text.startswith("embedding"):
        host = torch.randint(parse(text)[0].whole(0, "count"), trial.shape(shape))
    else:
        host = torch.randn(trial.shape(shape))
    noisy = text.startswith(("dropout", "stochastic_depth"))  # these only work in training
    theirs = peer_layer(text, host).to(trial.peer).train(training or noisy).requires_grad_(training)
    if last and text.startswith(("conv", "deconv")):
        theirs = theirs.to(memory_format=torch.channels_last)
    x = trial.place(host, last).requires_grad_(training and host.is_floating_point())
    upstream = torch.rand_like(theirs(x))
    found: list[Any] = []

    def peer() -> list[Tensor]:
        x.grad = None
        y = theirs(x)
        if training:
            torch.autograd.backward(y, upstream)
        return [y] if x.grad is None else [y, x.grad]

    def prepare() -> Work:
        ours = module_like(trial, text, host, theirs)
        mode = int(training or noisy)
        calls: list[Any] = [("module_forward", ours.handle, trial.upload(host, last), mode)]
        calls += [("module_backward", ours.handle, trial.upload(upstream.cpu(), last))] * training
        steps = [trial.device.bind(*call, result=c.c_void_p) for call in calls]
        found.extend(c.c_void_p(step()) for step in steps)
        return (lambda: (steps[0](), steps[1]())) if training else steps[0]

    def error() -> float:
        return 0 if noisy else distance(zip(map(trial.device.read, found), peer(), strict=False))

    return Contest(prepare, peer, error)


OPTIMIZERS: dict[str, Any] = {
    "sgd": partial(optim.SGD, fused=True),
    "sgd(momentum=0.9, nesterov=yes)": partial(optim.SGD, momentum=0.9, nesterov=True, fused=True),
    "adagrad": partial(optim.Adagrad, foreach=True),
    "adadelta": partial(optim.Adadelta, foreach=True),
    "rmsprop": partial(optim.RMSprop, foreach=True),
    "adam": partial(optim.Adam, fused=True),
    "adamw": partial(optim.AdamW, fused=True),
    "amsgrad": partial(optim.Adam, amsgrad=True, fused=True),
    "adabound": AdaBound,
    "amsbound": partial(AdaBound, largest=True),
}


def optimizer_contest(text: str, clip: float, trial: Trial) -> Contest:
    """A step also zeroes the gradients, on both sides."""
    units, width = trial.shape(ROWS)
    theirs = nn.Linear(width, units).to(trial.peer)
    optimizer = OPTIMIZERS[text](theirs.parameters(), lr=0.001)
    for weights in theirs.parameters():
        weights.grad = torch.zeros_like(weights)

    def peer() -> None:
        if clip:
            nn.utils.clip_grad_norm_(theirs.parameters(), clip)
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)

    def prepare() -> Work:
        x = torch.empty(1, width)
        ours = module_like(trial, f"dense({units})", x, theirs, optimizer=text, clip=clip)
        return trial.device.bind("module_step", ours.handle)

    return Contest(prepare, peer)


class Distribution(c.Structure):
    _fields_ = [("kind", c.c_int), ("chance", c.c_double)]


def random_contest(generator: int, kind: int, fill: Any, trial: Trial) -> Contest:
    values = trial.place(torch.empty(trial.shape(ROWS)))

    def prepare() -> Work:
        params = (c.c_int64 * 16)(generator)
        random = trial.own(
            "random", trial.device.call("random_create", trial.device.handle, params)
        )
        array = trial.upload(values.cpu())
        return trial.device.bind("random_fill", random, array, Distribution(kind, 0.3))

    return Contest(prepare, lambda: fill(values))


def deep_contest(block: str, sample: Shape, trial: Trial) -> Contest:
    """From the text to the end of the first step; PyTorch compiles nothing, and only starts."""
    text = " ".join(
        [block] * max(1, trial.scale * 100 // len(re.findall(r"\b[a-z]\w*\b(?!=)", block)))
    )
    host = torch.randn(4, *sample)

    def peer() -> None:
        model = Residual(*make_layers(parse(text), host)).to(trial.peer)
        optimizer = optim.Adam(model.parameters(), fused=True)
        torch.autograd.backward(model(trial.place(host)).square().mean())
        optimizer.step()

    def ours() -> None:
        with Module(trial.device, text, sample) as module:
            module.forward(host)
            module.backward_loss("mse", host)
            module.step()

    def prepare() -> Work:
        ours()
        return ours

    return Contest(prepare, peer)


def cases() -> Iterator[Case]:
    for text, shape in LAYERS:
        for last in (False, True)[: 1 + (len(shape) == 4)]:
            for training in (False, True):
                name = f"layer {text} on {len(shape)} axes" + ", channels-last" * last
                make = partial(layer_contest, text, shape, training, last)
                yield Case(name + ", with gradient" * training, make)
    for text in OPTIMIZERS:
        yield Case(f"optimizer {text}", partial(optimizer_contest, text, 0))
    yield Case("optimizer adam, clipped", partial(optimizer_contest, "adam", 1))
    fills = {"uniform": Tensor.uniform_, "normal": Tensor.normal_}
    fills["bernoulli"] = partial(Tensor.bernoulli_, p=0.3)
    for generator, name in enumerate(("philox", "xorshift128")):
        for kind, (what, fill) in zip((0, 2, 3), fills.items(), strict=True):
            yield Case(f"random {name} {what}", partial(random_contest, generator, kind, fill))
    for name, block, sample in (
        ("dense", "dense(24) tanh", (24,)),
        ("residual", "residual(conv2d(6, 3, pad=1) batch_norm relu)", (6, 5, 7)),
    ):
        yield Case(f"compile 1,000 {name} layers", partial(deep_contest, block, sample))
