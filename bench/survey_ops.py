"""The survey's graph operations and losses, forward and with their gradients."""

import ctypes as c
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from binding import FLOAT32, Complex, Graph, Window
from survey_case import TOLERANCE, Case, Contest, Grows, Trial, Work, distance
from torch import Tensor
from torch.nn import functional as f

SUM, MAX, MIN, ARGMAX = 1, 2, 3, 4
Shape = tuple[int, ...]


@dataclass
class Op:
    name: str
    shapes: list[Shape]
    ours: Callable[..., Any]  # takes the graph and the nodes
    theirs: Callable[..., Any]
    gradient: bool = True
    start: float = 0.05  # of the inputs' range, which is 0.9 long
    # The last input is whole numbers, below the size of this axis of the first.
    indexes: int | None = None


def window(**settings: int) -> Window:
    groups = settings.pop("groups", 1)
    return Window(groups=groups, **{name: (it,) * 3 for name, it in settings.items()})


def named(name: str, *more: Any) -> Callable[..., Any]:
    return lambda graph, *nodes: getattr(graph, name)(*nodes, *more)


ROWS: Shape = (Grows(5030), 1013)
PICTURES: Shape = (Grows(30), 43, 57, 61)
UNARY = """sqrt exp log tanh negate abs sign floor ceil round expm1 log1p erf sin cos tan asin acos
    atan sinh cosh asinh acosh atanh relu sigmoid"""


def elementwise() -> Iterator[Op]:
    for name in UNARY.split():
        flat = name in ("sign", "floor", "ceil", "round")
        theirs = torch.neg if name == "negate" else getattr(torch, name)
        yield Op(name, [ROWS], named(name), theirs, not flat, 1.05 if name == "acosh" else 0.05)
    for name in ("add", "subtract", "multiply", "divide", "minimum", "maximum", "pow"):
        yield Op(name, [ROWS, ROWS], named(name), getattr(torch, name))
    broadcasts: dict[str, list[Shape]] = {
        "a row": [ROWS, ROWS[1:]],
        "a column": [ROWS, (ROWS[0], 1)],
        "a row of three": [(Grows(1500010), 3), (3,)],
        "a column, in rows of three": [(Grows(1500010), 3), (Grows(1500010), 1)],
        "channels": [PICTURES, (43, 1, 1)],
        "row and column": [(ROWS[0], 1), ROWS[1:]],
    }
    for what, shapes in broadcasts.items():
        yield Op(f"multiply by {what}", shapes, named("multiply"), torch.mul)
    yield Op(
        "less and select",
        [ROWS, ROWS],
        lambda g, a, b: g.select(g.less(a, b), a, b),
        lambda a, b: torch.where(a < b, a, b),
    )


def views() -> Iterator[Op]:
    def permuted(name: str, shape: Shape, *axes: int) -> Op:
        order = (c.c_int * len(axes))(*axes)
        return Op(name, [shape], named("permute", order), lambda x: x.permute(axes).contiguous())

    yield Op("copy", [ROWS], lambda g, x: x, torch.clone)
    yield permuted("transpose", ROWS, 1, 0)
    yield permuted("transpose three columns", (Grows(1500010), 3), 1, 0)
    yield permuted("transpose three rows", (3, Grows(1500010)), 1, 0)
    yield permuted("permute heads", (Grows(70), 131, 12, 44), 0, 2, 1, 3)
    yield permuted("permute five axes", (Grows(30), 17, 19, 23, 21), 4, 2, 0, 3, 1)
    for axis, step in ((0, 2), (1, 1), (1, 3)):
        yield Op(
            f"slice axis {axis} by {step}",
            [ROWS],
            partial(lambda a, s, g, x: g.slice(x, a, 1, g.shape(x)[a], s), axis, step),
            partial(
                lambda a, s, x: x[(slice(None),) * a + (slice(1, None, s),)].clone(), axis, step
            ),
        )
    for axis, count in ((0, 2), (1, 2), (1, 20)):
        yield Op(
            f"concat {count} on axis {axis}",
            [(Grows(2510), 2026 // count)] * count,
            partial(lambda a, g, *x: g.concat(len(x), list(x), a), axis),
            partial(lambda a, *x: torch.cat(x, a), axis),
        )
    yield Op(
        "pad",
        [PICTURES],
        lambda g, x: g.pad(g.pad(x, 2, 1, 2, 0.0), 3, 2, 1, 0.0),
        lambda x: f.pad(x, (2, 1, 1, 2)),
    )
    yield Op(
        "gather rows",
        [(Grows(30110), 157), (Grows(20030), 1)],
        lambda g, x, i: g.gather(x, 0, i),
        lambda x, i: x.index_select(0, i[:, 0]),
        indexes=0,
    )
    for name, shapes, axis in (
        ("along rows", [ROWS, (ROWS[0], 211)], 1),
        ("one a row", [ROWS, (ROWS[0], 1)], 1),
        ("in a vector", [(Grows(500090),), (Grows(300070),)], 0),
    ):
        ours = partial(lambda a, g, x, i: g.gather(x, a, i), axis)
        theirs = partial(lambda a, x, i: x.gather(a, i), axis)
        yield Op(f"gather {name}", list(shapes), ours, theirs, indexes=axis)


def reductions() -> Iterator[Op]:
    layouts: dict[str, tuple[Shape, tuple[int, ...]]] = {
        "all": (ROWS, (0, 1)),
        "rows": (ROWS, (1,)),
        "columns": (ROWS, (0,)),
        "rows of three": ((Grows(1500010), 3), (1,)),
        "three columns": ((Grows(1500010), 3), (0,)),
        "channels": (PICTURES, (1,)),
        "all but channels": (PICTURES, (0, 2, 3)),
    }
    for what, (shape, axes) in layouts.items():
        bits = sum(1 << axis for axis in axes)
        for name, ours, theirs in (
            ("sum", named("reduce", SUM, bits), torch.sum),
            ("max", named("reduce", MAX, bits), torch.amax),
        ):
            yield Op(f"{name} of {what}", [shape], ours, partial(theirs, dim=axes, keepdim=True))
        if len(axes) == 1:
            place = partial(lambda b, g, x: g.cast(g.reduce(x, ARGMAX, b), FLOAT32), bits)
            first = partial(lambda a, x: x.max(a, keepdim=True)[1], axes[0])
            yield Op(f"argmax of {what}", [shape], place, first, False)
            softmax = partial(torch.softmax, dim=axes[0])
            yield Op(f"softmax of {what}", [shape], named("softmax", axes[0]), softmax)
    yield Op("min of rows", [ROWS], named("reduce", MIN, 2), lambda x: x.amin(1, True))
    yield Op("mean of rows", [ROWS], named("mean", 2), lambda x: x.mean(1, True))


def products() -> Iterator[Op]:
    many = Grows(300070)
    operands: dict[str, list[Shape]] = {
        "square": [(Grows(1510), 701), (701, 907)],
        "matrix by vector": [ROWS, (1013, 1)],
        "vector by matrix": [(1, 1013), (1013, Grows(5030))],
        "dot": [(1, Grows(3000010)), (Grows(3000010), 1)],
        "outer": [(ROWS[0], 1), (1, 1013)],
        "tall": [(many, 13), (13, 7)],
        "deep": [(11, many), (many, 13)],
        "few rows": [(5, 2003), (2003, Grows(2510))],
        "batched": [(Grows(170), 97, 53), (Grows(170), 53, 101)],
        "batched 3 x 3": [(many, 3, 3), (many, 3, 3)],
        "broadcast": [(211, 97), (Grows(170), 97, 101)],
    }
    for what, shapes in operands.items():
        yield Op(f"matmul {what}", shapes, named("matmul"), torch.matmul)


def windows() -> Iterator[Op]:
    def convolution(what: str, x: Shape, w: Shape, stride: int = 1, dilation: int = 1) -> Op:
        pad, rank = w[-1] // 2 * dilation, len(x) - 2
        fixed = {"stride": stride, "pad": pad, "dilation": dilation}
        return Op(
            f"conv {what}",
            [x, w],
            lambda g, a, b: g.conv(a, b, window(groups=g.shape(a)[1] // g.shape(b)[1], **fixed)),
            lambda a, b: getattr(f, f"conv{rank}d")(
                a, b, None, stride, pad, dilation, a.shape[1] // b.shape[1]
            ),
        )

    batch = Grows(10)
    yield convolution("3 x 3", (batch, 43, 37, 41), (51, 43, 3, 3))
    yield convolution("1 x 1", (batch, 139, 37, 41), (93, 139, 1, 1))
    yield convolution("7 x 7 by 2", (batch, 3, 151, 173), (40, 3, 7, 7), 2)
    yield convolution("3 x 3 by 2", (batch, 43, 57, 61), (72, 43, 3, 3), 2)
    yield convolution("dilated", (batch, 43, 37, 41), (51, 43, 3, 3), 1, 3)
    yield convolution("depthwise", (batch, 88, 57, 61), (88, 1, 3, 3))
    yield convolution("depthwise 5 x 5 by 2", (batch, 88, 57, 61), (88, 1, 5, 5), 2)
    yield convolution("in 8 groups", (batch, 96, 37, 41), (96, 12, 3, 3))
    yield convolution("to one channel", (batch, 24, 101, 97), (1, 24, 3, 3))
    yield convolution("1-D", (batch, 37, 3001), (45, 37, 7))
    yield convolution("3-D", (batch, 11, 17, 23, 19), (21, 11, 3, 3, 3))
    for size, stride, pad in ((4, 2, 1), (2, 2, 0), (3, 1, 1)):
        yield Op(
            f"deconv {size} x {size} by {stride}",
            [(batch, 43, 29, 31), (43, 27, size, size)],
            named("deconv", window(stride=stride, pad=pad)),
            partial(f.conv_transpose2d, stride=stride, padding=pad),
        )
    for kind in ("max", "avg"):
        for shape, size, stride, pad in (
            (PICTURES, 2, 2, 0),
            (PICTURES, 3, 2, 1),
            (PICTURES, 5, 1, 2),
            ((batch, 37, 9001), 4, 4, 0),
            ((batch, 11, 33, 35, 37), 2, 2, 0),
        ):
            rank = len(shape) - 2
            ours = named(f"{kind}_pool", window(size=size, stride=stride, pad=pad))
            theirs = partial(
                getattr(f, f"{kind}_pool{rank}d"), kernel_size=size, stride=stride, padding=pad
            )
            yield Op(f"{kind}_pool {rank}-D {size} by {stride}", [shape], ours, theirs)


def transforms() -> Iterator[Op]:
    def ours(axis: int, graph: Graph, real: Any, imaginary: Any) -> list[Any]:
        made = graph.fft(Complex(real, imaginary), axis)
        return [c.c_void_p(made.real), c.c_void_p(made.imaginary)]

    def theirs(axis: int, real: Tensor, imaginary: Tensor) -> Any:
        return torch.view_as_real(torch.fft.fft(torch.complex(real, imaginary), dim=axis)).unbind(
            -1
        )

    for what, shape, axis in (
        ("rows of 16", (Grows(100030), 16), 1),
        ("rows of 1024", (Grows(2010), 1024), 1),
        ("rows of 1260", (Grows(2010), 1260), 1),
        ("rows of 1013", (Grows(1010), 1013), 1),
        ("rows of 2^17", (Grows(10), 1 << 17), 1),
        ("columns of 1024", (1024, Grows(2010)), 0),
    ):
        yield Op(f"fft of {what}", [shape, shape], partial(ours, axis), partial(theirs, axis))


def losses() -> Iterator[Op]:
    def loss(name: str) -> Callable[..., Any]:
        return lambda g, y, t: g.loss(name, y, g.stop_gradient(t))

    for classes, rows in ((1013, 5030), (3, 1000030), (50021, 110)):
        shapes: list[Shape] = [(Grows(rows), classes), (Grows(rows),)]
        yield Op(
            f"cross_entropy of {classes}", shapes, loss("cross_entropy"), f.cross_entropy, indexes=1
        )
    functions: dict[str, Any] = {
        "binary_cross_entropy": f.binary_cross_entropy_with_logits,
        "mse": f.mse_loss,
        "sse": lambda y, t: f.mse_loss(y, t, reduction="sum") / (2 * len(y)),
        "mae": f.l1_loss,
        "huber": f.huber_loss,
    }
    for name, function in functions.items():
        theirs = partial(lambda it, y, t: it(y, t.detach()), function)
        yield Op(name, [ROWS, ROWS], loss(name), theirs)


def listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def contest(op: Op, backward: bool, last: bool, trial: Trial) -> Contest:
    # No two values of an input are equal, since the two sides may break ties differently.
    def distinct(shape: Shape) -> Tensor:
        count = torch.Size(shape).numel()
        return ((torch.randperm(count) + torch.rand(1)) * (0.9 / count) + op.start).reshape(shape)

    shapes = [trial.shape(shape) for shape in op.shapes]
    ties = op.name.startswith(("max", "min", "argmax"))
    hosts = [distinct(it) if ties else torch.rand(it) * 0.9 + op.start for it in shapes]
    if op.indexes is not None:
        hosts[-1] = torch.randint(shapes[0][op.indexes], shapes[-1])
    inputs = [
        trial.place(it, last).requires_grad_(backward and it.is_floating_point()) for it in hosts
    ]
    outputs = listed(op.theirs(*inputs))
    upstream = [torch.rand_like(it) for it in outputs] if backward else []
    sources = [it for it in inputs if it.requires_grad]
    arrays: list[Any] = []

    def peer(inputs: list[Tensor] = inputs) -> Any:
        results = op.theirs(*inputs)
        if not backward:
            return results
        # Both sides must store each gradient, where PyTorch would give a view of another.
        found = torch.autograd.grad(results, sources, upstream, allow_unused=True)
        return [*listed(results), *map(stored, found)]

    def stored(gradient: Tensor | None) -> Tensor | None:
        if gradient is None:
            return None
        shared = gradient.untyped_storage().data_ptr() == upstream[0].untyped_storage().data_ptr()
        return gradient.clone() if shared or 0 in gradient.stride() else gradient

    def prepare() -> Work:
        graph = Graph(trial.device)
        trial.own("graph", graph.handle)
        nodes = [graph.input(graph.handle, trial.upload(it, last)) for it in hosts]
        results = listed(op.ours(graph, *nodes))
        if backward:
            weights = [graph.input(graph.handle, trial.upload(it.cpu(), last)) for it in upstream]
            total = graph.multiply(results[0], weights[0])
            if len(results) > 1:
                total = graph.add(total, graph.multiply(results[1], weights[1]))
            results += graph.differentiate(total, nodes[: len(sources)])
        for node, wanted in zip(results, expected, strict=True):
            arrays.append(
                None if wanted is None else trial.upload(torch.empty(graph.shape(node)), last)
            )
            if wanted is not None:
                graph.assign(arrays[-1], node)
        made = trial.device.call("program_create", trial.device.handle, graph.handle, None)
        return trial.device.bind("program_run", trial.own("program", made), c.c_uint64(1))

    def against(wanted: list[Tensor]) -> float:
        return distance((trial.device.read(a), b) for a, b in zip(arrays, wanted, strict=True) if a)

    def error() -> float:
        """Some of PyTorch's long sums are inexact, and then its float64 decides."""
        if (found := against(expected)) <= TOLERANCE:
            return found
        return against(
            listed(peer([it.double() if it.is_floating_point() else it for it in inputs]))
        )

    expected = listed(peer())
    return Contest(prepare, peer, error)


def cases() -> Iterator[Case]:
    for family in (elementwise, views, reductions, products, windows, transforms, losses):
        for op in family():
            pictures = len(op.shapes[0]) == 4 and family is not views
            for last in (False, True)[: 1 + pictures]:
                for backward in (False, True)[: 1 + op.gradient]:
                    name = op.name + ", channels-last" * last + ", with gradient" * backward
                    yield Case(f"op {name}", partial(contest, op, backward, last))
