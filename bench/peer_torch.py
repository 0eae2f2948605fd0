"""PyTorch at its best: eager, under a CUDA graph and compiled, in either memory format."""

import gc
from collections.abc import Callable, Iterator
from typing import Any

import torch
from networks import CLASSES, Call, Network, parse
from torch import Tensor, nn
from trials import Setting, step_microseconds

PLAIN: dict[str, Callable[..., nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "gelu": nn.GELU,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "flatten": nn.Flatten,
    "dropout": nn.Dropout,
    "lrn": lambda size: nn.LocalResponseNorm(int(size)),
}
CONVOLUTIONS = {"conv1d": nn.Conv1d, "conv2d": nn.Conv2d, "deconv2d": nn.ConvTranspose2d}


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = x + super().forward(x)
        return result


class FusedAttention(nn.Module):
    def __init__(self, features: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.inward, self.outward = nn.Linear(features, 3 * features), nn.Linear(features, features)
        self.heads, self.causal = heads, causal

    def forward(self, x: Tensor) -> Any:
        q, k, v = self.inward(x).unflatten(-1, (3, self.heads, -1)).transpose(1, 3).unbind(2)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        return self.outward(mixed.transpose(1, 2).flatten(2))


class Positions(nn.Module):
    def __init__(self, shape: torch.Size) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(shape))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.weight


class Recurrent(nn.Module):
    def __init__(self, kind: Any, features: int, units: int, last: bool) -> None:
        super().__init__()
        self.layer, self.last = kind(features, units, batch_first=True), last

    def forward(self, x: Tensor) -> Any:
        outputs, state = self.layer(x)
        hidden = state[0] if isinstance(state, tuple) else state
        return hidden[0] if self.last else outputs


def make_sequence_layer(call: Call, x: Tensor) -> nn.Module:
    if call.name == "embedding":
        return nn.Embedding(call.whole(0, "count"), call.whole(1, "width"))
    if call.name == "positional_embedding":
        return Positions(x.shape[1:])
    if call.name == "layer_norm":
        return nn.LayerNorm(x.shape[-1])
    if call.name == "attention":
        return FusedAttention(x.shape[-1], call.whole(0, "heads"), bool(call.whole(1, "causal")))
    if call.name in ("lstm", "gru"):
        kind = nn.LSTM if call.name == "lstm" else nn.GRU
        return Recurrent(kind, x.shape[-1], call.whole(0, "units"), bool(call.whole(1, "last")))
    raise ValueError(f"no peer for {call.name}")


def make_layer(call: Call, x: Tensor) -> nn.Module:
    bias = bool(call.named.get("bias", 1))
    if call.name == "dense":
        return nn.Linear(x.shape[-1], call.whole(0, "units"), bias=bias)
    if call.name in CONVOLUTIONS:
        return CONVOLUTIONS[call.name](
            x.shape[1],
            call.whole(0, "channels"),
            call.whole(1, "kernel"),
            stride=call.whole(2, "stride", 1),
            padding=call.whole(3, "pad"),
            dilation=call.whole(4, "dilation", 1),
            groups=call.whole(5, "groups", 1),
            bias=bias,
        )
    if call.name in ("max_pool", "avg_pool"):
        kernel = call.whole(0, "kernel")
        stride, pad = call.whole(1, "stride", kernel), call.whole(2, "pad")
        kind = nn.MaxPool2d if call.name == "max_pool" else nn.AvgPool2d
        return kind(kernel, stride, pad, ceil_mode=bool(call.whole(3, "ceil")))
    if call.name == "batch_norm":
        return (nn.BatchNorm2d if x.dim() == 4 else nn.BatchNorm1d)(x.shape[1])
    if call.name == "residual":
        return Residual(*make_layers(call.body, x))
    return (
        PLAIN[call.name](*call.positional) if call.name in PLAIN else make_sequence_layer(call, x)
    )


def make_layers(calls: list[Call], x: Tensor) -> Iterator[nn.Module]:
    for call in calls:
        layer = make_layer(call, x)
        with torch.no_grad():
            x = layer.eval()(x)
        yield layer.train()


def make_model(network: Network) -> nn.Sequential:
    x = torch.zeros(1, *network.shape[1:], dtype=torch.int64 if network.tokens else torch.float32)
    return nn.Sequential(*make_layers(parse(network.layers), x))


def make_optimizer(network: Network, model: nn.Module) -> torch.optim.Optimizer:
    call = parse(network.optimizer)[0]
    if call.name == "sgd":
        momentum = call.named.get("momentum", 0)
        return torch.optim.SGD(model.parameters(), network.lr, momentum, fused=True)
    on_gpu = next(model.parameters()).is_cuda
    return torch.optim.Adam(model.parameters(), network.lr, fused=True, capturable=on_gpu)


def loss_of(network: Network, outputs: Tensor, targets: Tensor) -> Tensor:
    if network.loss != "mse":
        return nn.functional.cross_entropy(outputs.flatten(0, -2), targets.flatten())
    if not network.reconstructs:
        hot = targets[:, None] == torch.arange(CLASSES, device=targets.device)
        targets = hot.to(outputs.dtype)
    return nn.functional.mse_loss(outputs, targets)


def configure(setting: Setting) -> str:
    """Forgets the trial before, and gives the device."""
    torch.compiler.reset()
    gc.collect()
    # cuDNN's search would count as memory, and means nothing beside other processes.
    torch.backends.cudnn.benchmark = setting.purpose == "time"
    torch.backends.cudnn.allow_tf32 = setting.precision != "float32"
    torch.backends.cuda.matmul.allow_tf32 = setting.precision != "float32"
    if setting.gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    return "cuda" if setting.gpu else "cpu"


def place(setting: Setting, network: Network) -> tuple[nn.Sequential, Tensor]:
    """The model and a batch, on the device and in the memory format."""
    device = configure(setting)
    layout = torch.channels_last if setting.channels_last else torch.contiguous_format
    model = make_model(network).to(device)
    for weights in model.parameters():
        if weights.dim() == 4:
            weights.data = weights.data.contiguous(memory_format=layout)
    if network.tokens:
        return model, torch.randint(network.tokens, network.shape, device=device)
    return model, torch.rand(network.shape, device=device).contiguous(memory_format=layout)


def graph_microseconds(step: Callable[[], object], steps: int) -> float:
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(steps):
            step()
    return step_microseconds(graph.replay, torch.cuda.synchronize, steps)


def measure(setting: Setting, step: Callable[[], object], steps_a_graph: int) -> Any:
    if setting.purpose == "time" and setting.gpu:
        return graph_microseconds(step, steps_a_graph)
    if setting.purpose == "time":
        return step_microseconds(step, lambda: None, 1)
    step()
    if setting.purpose == "compile":
        return None
    step()  # now with the optimizer's state
    return torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()


def train(setting: Setting, network: Network) -> Any:
    model, x = place(setting, network)
    labelled = network.shape if network.tokens else network.shape[:1]
    labels = torch.randint(network.tokens or CLASSES, labelled, device=x.device)
    targets = x if network.reconstructs else labels
    optimizer = make_optimizer(network, model)

    def forward() -> Tensor:
        return loss_of(network, model(x), targets)

    loss_now = torch.compile(forward, dynamic=False) if setting.compiled else forward
    reduced = setting.precision == "bfloat16"

    def step() -> None:
        optimizer.zero_grad()
        # A CUDA graph cannot hold autocast's cache.
        with torch.autocast(x.device.type, torch.bfloat16, reduced, cache_enabled=False):
            loss = loss_now()
        torch.autograd.backward(loss)
        optimizer.step()

    return measure(setting, step, 4)


def layer(setting: Setting, network: Network, backward: bool) -> Any:
    model, x = place(setting, network)
    with torch.no_grad():
        upstream = torch.rand_like(model(x))
    sources = [x.requires_grad_(backward), *model.requires_grad_(backward).parameters()]
    forward = torch.compile(model[0], dynamic=False) if setting.compiled else model[0]

    def step() -> object:
        return torch.autograd.grad(forward(x), sources, upstream) if backward else forward(x)

    return measure(setting, step, 50)


def random(setting: Setting, count: int, normal: bool) -> Any:
    values = torch.empty(count, device=configure(setting))
    return measure(setting, values.normal_ if normal else values.uniform_, 10)


def highpass(setting: Setting, side: int) -> Any:
    """From bytes to bytes, as the example does."""
    device = configure(setting)
    picture = torch.randint(256, (side, side), dtype=torch.uint8, device=device)
    bins = torch.fft.fftfreq(side, 1 / side, device=device)
    keeps = bins[:, None] ** 2 + bins[: side // 2 + 1] ** 2 >= (side / 8) ** 2
    mask = keeps.float()[..., None].contiguous()

    def to_bytes(edges: Tensor) -> Tensor:
        size = edges.abs()
        return (size * (255 / size.max())).round().to(torch.uint8)

    finish = torch.compile(to_bytes, dynamic=False) if setting.compiled else to_bytes

    def step() -> Tensor:
        spectrum = torch.fft.rfft2(picture.float())
        torch.view_as_real(spectrum).mul_(mask)
        # The scaling to 255 stands in for the inverse transform's own.
        return finish(torch.fft.irfft2(spectrum, (side, side), norm="forward"))

    return measure(setting, step, 10)
