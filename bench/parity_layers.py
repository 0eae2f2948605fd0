"""Each layer beside PyTorch's: outputs, gradients, statistics and starting weights."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from binding import Device, Module
from peer_torch import Residual
from torch import Tensor, nn

# A name, and pairs of Graft's result and PyTorch's in double precision.
Comparison = tuple[str, list[tuple[Tensor, Tensor]]]


class Formula(nn.Module):
    def __init__(self, formula: Callable[..., Tensor], **shapes: tuple[int, ...]) -> None:
        super().__init__()
        self.formula = formula
        for name, shape in shapes.items():
            self.register_parameter(name, nn.Parameter(torch.randn(shape)))

    def forward(self, x: Tensor) -> Tensor:
        return self.formula(x, *self.parameters())


class Masked(nn.Linear):
    def __init__(self, inputs: int, units: int) -> None:
        super().__init__(inputs, units)
        self.register_buffer("mask", (torch.rand(units, inputs) < 0.4).float())

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight * self.mask, self.bias)


class Attention(nn.MultiheadAttention):
    def __init__(self, features: int, heads: int, causal: bool = False, bias: bool = True) -> None:
        super().__init__(features, heads, bias=bias, batch_first=True)
        self.causal = causal

    def forward(self, x: Tensor, *_: Any, **__: Any) -> Any:
        future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
        return super().forward(x, x, x, attn_mask=future if self.causal else None)[0]


def recurrent(kind: Any, *sizes: int, last: bool = False, carry: bool = False, **more: Any) -> Any:
    """The layer with its outputs alone, and its state carried from call to call if asked."""
    layer = kind(*sizes, batch_first=True, **more)
    state: list[Any] = [None]

    def forward(x: Tensor) -> Any:
        outputs, end = kind.forward(layer, x, state[0])
        if carry:
            state[0] = tuple(it.detach() for it in end) if kind is nn.LSTM else end.detach()
        return outputs[:, -1] if last else outputs

    layer.forward = forward
    return layer


def transformer() -> list[nn.Module]:
    return [
        nn.Embedding(11, 16),
        Formula(torch.add, weight=(7, 16)),
        Residual(nn.LayerNorm(16), Attention(16, 4, causal=True)),
        Residual(nn.LayerNorm(16), nn.Linear(16, 40), nn.GELU(), nn.Linear(40, 16)),
        nn.Linear(16, 11),
    ]


ROWS, SEQUENCES, SIGNALS, PICTURES = (5, 13), (3, 7, 12), (3, 4, 19), (3, 4, 11, 9)
ACTIVATIONS: dict[str, nn.Module] = {
    "identity": nn.Identity(),
    "step": Formula(lambda x: (x > 0) + (x - x.detach())),
    "sigmoid": nn.Sigmoid(),
    "tanh": nn.Tanh(),
    "relu": nn.ReLU(),
    "leaky_relu": nn.LeakyReLU(),
    "leaky_relu(0.2)": nn.LeakyReLU(0.2),
    "relu6": nn.ReLU6(),
    "clipped_relu(2.5)": nn.Hardtanh(0, 2.5),
    "elu": nn.ELU(),
    "elu(0.3)": nn.ELU(0.3),
    "gelu": nn.GELU(),
    "gelu(approximate=tanh)": nn.GELU("tanh"),
    "softplus": nn.Softplus(),
    "softplus(beta=3)": nn.Softplus(3),
    "swish": nn.SiLU(),
    "silu": nn.SiLU(),
    "mish": nn.Mish(),
    "softmax": nn.Softmax(-1),
}


def layer_cases() -> list[tuple[str, tuple[int, ...], Any]]:
    conv, deconv = partial(nn.Conv2d, 4), partial(nn.ConvTranspose2d, 4)
    return [
        ("dense(6)", ROWS, nn.Linear(13, 6)),
        ("dense(6, bias=no)", SEQUENCES, nn.Linear(12, 6, bias=False)),
        ("masked_dense(6, 0.4)", ROWS, Masked(13, 6)),
        ("conv1d(5, 3)", SIGNALS, nn.Conv1d(4, 5, 3)),
        ("conv1d(6, 4, 2, 3, 2, 2, no)", SIGNALS, nn.Conv1d(4, 6, 4, 2, 3, 2, 2, False)),
        ("conv2d(5, 3)", PICTURES, conv(5, 3)),
        (
            "conv2d(6, 3x2, 2x1, 1x2, 1x3, 2, no)",
            PICTURES,
            conv(6, (3, 2), (2, 1), (1, 2), (1, 3), 2, False),
        ),
        ("deconv2d(5, 3)", PICTURES, deconv(5, 3)),
        ("deconv2d(3, 4, stride=2, pad=1)", PICTURES, deconv(3, 4, 2, 1)),
        (
            "deconv2d(6, 3x2, 3x2, 1x2, 2, groups=2, bias=no, output_pad=2x1)",
            PICTURES,
            deconv(6, (3, 2), (3, 2), (1, 2), (2, 1), 2, False, 2),
        ),
        ("embedding(11, 6)", (4, 9), nn.Embedding(11, 6)),
        ("positional_embedding(9)", SEQUENCES, Formula(lambda x, w: x + w[:7], weight=(9, 12))),
        ("lstm(5)", SEQUENCES, recurrent(nn.LSTM, 12, 5)),
        ("lstm(5, last=yes, bias=no)", SEQUENCES, recurrent(nn.LSTM, 12, 5, last=True, bias=False)),
        ("stateful lstm(5)", SEQUENCES, recurrent(nn.LSTM, 12, 5, carry=True)),
        ("gru(5)", SEQUENCES, recurrent(nn.GRU, 12, 5)),
        ("gru(5, last=yes, bias=no)", SEQUENCES, recurrent(nn.GRU, 12, 5, last=True, bias=False)),
        ("stateful gru(5)", SEQUENCES, recurrent(nn.GRU, 12, 5, carry=True)),
        ("attention(3)", SEQUENCES, Attention(12, 3)),
        ("attention(1, causal=yes, bias=no)", SEQUENCES, Attention(12, 1, True, False)),
        ("bias", PICTURES, Formula(lambda x, b: x + b[:, None, None], bias=(4,))),
        ("scale", PICTURES, Formula(lambda x, w: x * w[:, None, None], weight=(4,))),
        ("scale(axis=-1)", SEQUENCES, Formula(torch.mul, weight=(12,))),
        ("max_pool(2)", PICTURES, nn.MaxPool2d(2)),
        ("max_pool(3x2, 2, 1, ceil=yes)", PICTURES, nn.MaxPool2d((3, 2), 2, 1, ceil_mode=True)),
        ("avg_pool(2)", PICTURES, nn.AvgPool2d(2)),
        ("avg_pool(4x3, 3x2, 1, ceil=yes)", PICTURES, nn.AvgPool2d((4, 3), (3, 2), 1, True)),
        (
            "avg_pool(4, 3, 1, yes, count_include_pad=no)",
            PICTURES,
            nn.AvgPool2d(4, 3, 1, True, False),
        ),
        (
            "conv1d(5, 3) relu max_pool(2) avg_pool(3, 1)",
            SIGNALS,
            [nn.Conv1d(4, 5, 3), nn.ReLU(), nn.MaxPool1d(2), nn.AvgPool1d(3, 1)],
        ),
        ("global_avg_pool", PICTURES, Formula(lambda x: x.mean((2, 3)))),
        ("batch_norm", ROWS, nn.BatchNorm1d(13)),
        ("batch_norm(eps=0.01, momentum=0.3)", PICTURES, nn.BatchNorm2d(4, 0.01, 0.3)),
        ("layer_norm", SEQUENCES, nn.LayerNorm(12)),
        ("layer_norm(eps=0.01, axes=3)", PICTURES, nn.LayerNorm([4, 11, 9], 0.01)),
        ("lrn(5)", PICTURES, nn.LocalResponseNorm(5)),
        ("lrn(2, alpha=0.5, beta=0.6, k=2)", SIGNALS, nn.LocalResponseNorm(2, 0.5, 0.6, 2)),
        ("flatten", PICTURES, nn.Flatten()),
        ("reshape(2, -1, 3)", PICTURES, Formula(lambda x: x.reshape(3, 2, -1, 3))),
        ("transpose", SEQUENCES, Formula(lambda x: x.mT)),
        ("residual(conv2d(4, 3, pad=1) tanh)", PICTURES, [Residual(conv(4, 3, 1, 1), nn.Tanh())]),
        (
            "embedding(11, 16) positional_embedding residual(layer_norm attention(4, causal=yes)) "
            "residual(layer_norm dense(40) gelu dense(16)) dense(11)",
            (3, 7),
            transformer(),
        ),
    ]


def both_passes(
    ours: Module, theirs: nn.Module, x: Tensor, training: bool
) -> list[tuple[Tensor, Tensor]]:
    """Gradients add up from call to call on both sides."""
    exact = x.double().requires_grad_() if x.is_floating_point() else x
    y = theirs.train(training)(exact)
    upstream = torch.randn(y.shape)
    torch.autograd.backward(y, upstream.double())
    pairs = [(ours.forward(x, training), y.detach())]
    gradient = ours.backward(upstream)
    pairs += [(gradient, exact.grad)] if exact.grad is not None else []
    for name, weights in theirs.named_parameters():
        assert weights.grad is not None
        pairs.append((ours.read("gradient", name), weights.grad.clone()))
    return pairs


def compare_layer(device: Device, text: str, shape: tuple[int, ...], layers: Any) -> Comparison:
    theirs = nn.Sequential(*(layers if isinstance(layers, list) else [layers]))
    with torch.no_grad():
        for weights in theirs.parameters():
            weights += 0.1 * torch.randn(weights.shape)  # so that no gain is 1, and no bias 0
    bare = text.removeprefix("stateful ")
    with Module(device, bare, shape[1:], stateful=bare != text) as ours:
        if theirs.state_dict():
            ours.load(theirs.state_dict())
        theirs.double()
        pairs = []
        for training in (True, True, False):
            x = torch.randint(11, shape) if text.startswith("embedding") else torch.randn(shape)
            pairs += both_passes(ours, theirs, x, training)
        if theirs.state_dict():
            state = ours.state_dict()
            assert state.keys() == theirs.state_dict().keys()
            pairs += [(state[name], value) for name, value in theirs.state_dict().items()]
    return text, pairs


def compare_activation(device: Device, text: str, theirs: nn.Module) -> Comparison:
    """Each value is judged alone, so that the large ones do not excuse the small."""
    edges = torch.tensor([0, 1e-6, 2.5, 6, 13, 20, 44.5, 89, 10000])
    x = torch.cat([edges, -edges, 3 * torch.randn(222)]).reshape(-1, 8)
    with Module(device, text, (8,)) as ours:
        pairs = both_passes(ours, theirs, x, True)
    return text, [(a / b.abs().clamp(min=1), b / b.abs().clamp(min=1)) for a, b in pairs]


def compare_noise(device: Device, text: str, chance: float, skips: bool) -> Comparison:
    """The generators differ, so PyTorch is given the mask that Graft's output shows."""
    x, upstream = torch.rand(4000, 6) + 1, torch.randn(4000, 6)
    with Module(device, text, (6,)) as ours:
        y, gradient = ours.forward(x), ours.backward(upstream)
        unchanged = ours.forward(x, training=False)
    kept = (y != x).any(1, keepdim=True) if skips else y != 0
    deviation = (chance * (1 - chance) / kept.numel()) ** 0.5
    assert abs(float(kept.double().mean()) - (1 - chance)) < 5 * deviation, text
    exact = x.double().requires_grad_()
    wanted = (exact + exact.tanh() * kept / (1 - chance)) if skips else exact * kept / (1 - chance)
    torch.autograd.backward(wanted, upstream.double())
    assert exact.grad is not None
    plain = x.double() + x.double().tanh() if skips else x.double()
    return text, [(y, wanted.detach()), (gradient, exact.grad), (unchanged, plain)]


def comparisons(device: Device) -> Iterator[Comparison]:
    for text, layer in ACTIVATIONS.items():
        yield compare_activation(device, text, layer)
    for case in layer_cases():
        yield compare_layer(device, *case)
    yield compare_noise(device, "dropout(0.3)", 0.3, False)
    yield compare_noise(device, "stochastic_depth(0.2, tanh)", 0.2, True)


def initialised(rule: Callable[[Tensor], object], bias: bool = False) -> nn.Module:
    layer = nn.Conv2d(40, 400, 3)
    rule(layer.weight)
    assert layer.bias is not None
    (rule if bias else nn.init.zeros_)(layer.bias)
    return layer


def starting_weights(device: Device) -> Iterator[tuple[str, float]]:
    """The largest Kolmogorov-Smirnov statistic of any tensor, which passes 2.5 once in 100,000."""
    init, conv = nn.init, ("conv2d(400, 3)", (40, 5, 5))
    cases: list[tuple[str, tuple[int, ...], str, nn.Module]] = [
        ("dense(400)", (90,), "default", nn.Linear(90, 400)),
        ("conv1d(400, 3, groups=2)", (40, 5), "default", nn.Conv1d(40, 400, 3, groups=2)),
        ("deconv2d(400, 3)", (40, 5, 5), "default", nn.ConvTranspose2d(40, 400, 3)),
        ("embedding(300, 100)", (5,), "default", nn.Embedding(300, 100)),
        ("lstm(100)", (5, 30), "default", nn.LSTM(30, 100)),
        ("gru(100)", (5, 30), "default", nn.GRU(30, 100)),
        ("attention(2)", (5, 100), "default", nn.MultiheadAttention(100, 2)),
        ("layer_norm", (50,), "he", nn.LayerNorm(50)),
        ("batch_norm", (50,), "constant(3)", nn.BatchNorm1d(50)),
        (*conv, "default", nn.Conv2d(40, 400, 3)),
        (*conv, "he", initialised(init.kaiming_uniform_)),
        (
            *conv,
            "he(normal, 0.5, fan_out)",
            initialised(partial(init.kaiming_normal_, a=0.5, mode="fan_out")),
        ),
        (*conv, "xavier", initialised(init.xavier_uniform_)),
        (*conv, "xavier(normal, gain=2)", initialised(partial(init.xavier_normal_, gain=2))),
        (*conv, "uniform(-1, 3)", initialised(partial(init.uniform_, a=-1, b=3), True)),
        (*conv, "normal(1, 0.02)", initialised(partial(init.normal_, mean=1, std=0.02), True)),
        (*conv, "constant(0.25)", initialised(partial(init.constant_, val=0.25), True)),
    ]
    for text, sample, initializer, layer in cases:
        with Module(device, text, sample, initializer=initializer) as ours:
            state = ours.state_dict()
        worst = 0.0
        for name, value in nn.Sequential(layer).state_dict().items():
            a, b = (it.flatten().double().sort()[0] for it in (state[name], value))
            both = torch.cat([a, b])
            gap = torch.searchsorted(a, both, right=True) - torch.searchsorted(b, both, right=True)
            worst = max(worst, float(gap.abs().max()) / (2 * len(a)) ** 0.5)
        yield f"{text} from {initializer}", worst
