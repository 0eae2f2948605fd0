"""PyTorch at its best: eager, under a CUDA graph and compiled, in either memory format."""

from collections.abc import Callable, Iterator

import torch
from networks import CLASSES, Call, Network, parse, step_microseconds
from torch import Tensor, nn

ACTIVATIONS = {"relu": nn.ReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh, "flatten": nn.Flatten}


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = x + super().forward(x)
        return result


def make_layer(call: Call, x: Tensor) -> nn.Module:
    bias = bool(call.named.get("bias", 1))
    if call.name == "dense":
        return nn.Linear(x.shape[-1], call.whole(0, "units"), bias=bias)
    if call.name == "conv2d":
        return nn.Conv2d(
            x.shape[1],
            call.whole(0, "channels"),
            call.whole(1, "kernel"),
            stride=call.whole(2, "stride", 1),
            padding=call.whole(3, "pad"),
            dilation=call.whole(4, "dilation", 1),
            groups=call.whole(5, "groups", 1),
            bias=bias,
        )
    if call.name == "max_pool":
        kernel = call.whole(0, "kernel")
        stride, pad = call.whole(1, "stride", kernel), call.whole(2, "pad")
        return nn.MaxPool2d(kernel, stride, pad, ceil_mode=bool(call.whole(3, "ceil")))
    if call.name == "batch_norm":
        return (nn.BatchNorm2d if x.dim() == 4 else nn.BatchNorm1d)(x.shape[1])
    if call.name == "dropout":
        return nn.Dropout(call.positional[0])
    if call.name == "residual":
        return Residual(*make_layers(call.body, x))
    return ACTIVATIONS[call.name]()


def make_layers(calls: list[Call], x: Tensor) -> Iterator[nn.Module]:
    for call in calls:
        layer = make_layer(call, x)
        with torch.no_grad():
            x = layer.eval()(x)
        yield layer.train()


def make_model(network: Network) -> nn.Sequential:
    return nn.Sequential(*make_layers(parse(network.layers), torch.zeros(1, *network.shape[1:])))


def make_optimizer(network: Network, model: nn.Module) -> torch.optim.Optimizer:
    call = parse(network.optimizer)[0]
    if call.name == "sgd":
        momentum = call.named.get("momentum", 0)
        return torch.optim.SGD(model.parameters(), network.lr, momentum, fused=True)
    on_gpu = next(model.parameters()).is_cuda
    return torch.optim.Adam(model.parameters(), network.lr, fused=True, capturable=on_gpu)


def loss_of(network: Network, outputs: Tensor, labels: Tensor) -> Tensor:
    if network.loss == "mse":
        hot = labels[:, None] == torch.arange(CLASSES, device=labels.device)
        return nn.functional.mse_loss(outputs, hot.to(outputs.dtype))
    return nn.functional.cross_entropy(outputs, labels)


def make_step(network: Network, device: str, last: bool, compiled: bool) -> Callable[[], None]:
    layout = torch.channels_last if last else torch.contiguous_format
    model = make_model(network).to(device)
    for weights in model.parameters():
        if weights.dim() == 4:
            weights.data = weights.data.contiguous(memory_format=layout)
    x = torch.rand(network.shape, device=device).contiguous(memory_format=layout)
    labels = torch.randint(CLASSES, network.shape[:1], device=device)
    optimizer = make_optimizer(network, model)

    def forward() -> Tensor:
        return loss_of(network, model(x), labels)

    torch.compiler.reset()
    loss = torch.compile(forward) if compiled else forward

    def step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(loss())
        optimizer.step()

    return step


def graph_microseconds(step: Callable[[], None]) -> float:
    steps = 4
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


def measure(network: Network, gpu: bool, quick: bool) -> dict[str, float]:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    device = "cuda" if gpu else "cpu"
    times = {}
    for last in [False, True] if len(network.shape) == 4 else [False]:
        for compiled in [False] if quick else [False, True]:
            name = "PyTorch" + " compiled" * compiled + " channels-last" * last
            step = make_step(network, device, last, compiled)
            if gpu:
                times[name + " graph"] = graph_microseconds(step)
            else:
                times[name] = step_microseconds(step, lambda: None, 1)
    return times
