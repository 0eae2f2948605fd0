"""JAX at its best: many steps in one lax.scan, with channels last."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from networks import CLASSES, Call, Network, parse
from trials import Setting, step_microseconds

ACTIVATIONS = {"relu": jax.nn.relu, "sigmoid": jax.nn.sigmoid, "tanh": jnp.tanh}


class Weights:
    """Hands out the weights in order, making them on the first pass."""

    def __init__(self, existing: list[Array] | None = None) -> None:
        self.made: list[Any] = []
        self.source: Iterator[Array] | None = None if existing is None else iter(existing)

    def take(self, *shape: int, centre: float = 0) -> Array:
        if self.source is not None:
            return next(self.source)
        spread = 1 / math.sqrt(math.prod(shape[:-1]) if len(shape) > 1 else shape[0])
        values = np.random.default_rng(0).uniform(centre - spread, centre + spread, shape)
        self.made.append(values.astype(np.float32))
        return jnp.zeros(shape)


def max_pool(call: Call, x: Array, by_reshape: bool) -> Array:
    kernel = call.whole(0, "kernel")
    stride = call.whole(1, "stride", kernel)
    batch, height, width, channels = x.shape
    if stride == kernel and height % kernel == 0 and width % kernel == 0 and by_reshape:
        windows = x.reshape(batch, height // kernel, kernel, width // kernel, kernel, channels)
        return windows.max((2, 4))
    window, strides = (1, kernel, kernel, 1), (1, stride, stride, 1)
    result: Array = lax.reduce_window(x, -jnp.inf, lax.max, window, strides, "VALID")
    return result


def linear(call: Call, x: Array, weights: Weights) -> Array:
    width = call.whole(0, "")
    if call.name == "dense":
        x = x @ weights.take(x.shape[-1], width)
    else:
        kernel, pad = call.whole(1, "kernel"), call.whole(3, "pad")
        filters = weights.take(kernel, kernel, x.shape[-1], width)
        strides = [call.whole(2, "stride", 1)] * 2
        layouts = ("NHWC", "HWIO", "NHWC")
        x = lax.conv_general_dilated(x, filters, strides, [(pad, pad)] * 2, None, None, layouts)
    return x + weights.take(width) if call.named.get("bias", 1) else x


def apply(calls: list[Call], x: Array, weights: Weights, key: Array) -> Array:
    for call in calls:
        if call.name in ("dense", "conv2d"):
            x = linear(call, x, weights)
        elif call.name == "max_pool":
            x = max_pool(call, x, bool(call.named.get("by_reshape")))
        elif call.name == "batch_norm":
            axes = tuple(range(x.ndim - 1))
            x = (x - x.mean(axes)) * lax.rsqrt(x.var(axes) + 1e-5)
            x = x * weights.take(x.shape[-1], centre=1) + weights.take(x.shape[-1])
        elif call.name == "dropout":
            keep = 1 - call.positional[0]
            x = jnp.where(jax.random.bernoulli(key, keep, x.shape), x / keep, 0)
        elif call.name == "residual":
            x = x + apply(call.body, x, weights, key)
        elif call.name == "flatten":
            x = x.reshape(x.shape[0], -1)
        else:
            x = ACTIVATIONS[call.name](x)
    return x


def loss_of(network: Network, weights: list[Array], x: Array, labels: Array, key: Array) -> Array:
    outputs = apply(parse(network.layers), x, Weights(weights), key)
    hot = jax.nn.one_hot(labels, CLASSES)
    if network.loss == "mse":
        return jnp.mean((outputs - hot) ** 2)
    return -jnp.mean(jnp.sum(hot * jax.nn.log_softmax(outputs), axis=1))


def scan_microseconds(network: Network, gpu: bool) -> float:
    pictures = len(network.shape) == 4
    shape = [network.shape[axis] for axis in (0, 2, 3, 1)] if pictures else network.shape
    key = jax.random.key(0)
    first = Weights()
    jax.eval_shape(lambda x: apply(parse(network.layers), x, first, key), jnp.zeros(shape))
    work = shape[0] * sum(weights.size for weights in first.made) * (100 if pictures else 1)
    steps = int(min(1000, max(1, (1e11 if gpu else 3e9) / work)))
    random = np.random.default_rng(1)
    inputs = jnp.asarray(random.random([steps, *shape], np.float32))
    batches = (
        inputs,
        jnp.asarray(random.integers(CLASSES, size=(steps, shape[0]))),
        jax.random.split(key, steps),
    )
    call = parse(network.optimizer)[0]
    adam = call.name == "adam"
    optimizer = (
        optax.adam(network.lr) if adam else optax.sgd(network.lr, call.named.get("momentum"))
    )

    def step(state: Any, batch: tuple[Array, Array, Array]) -> tuple[Any, Array]:
        loss, gradients = jax.value_and_grad(partial(loss_of, network))(state[0], *batch)
        updates, moments = optimizer.update(gradients, state[1])
        return (optax.apply_updates(state[0], updates), moments), loss

    scan = jax.jit(lambda state, batches: lax.scan(step, state, batches), donate_argnums=0)
    weights = [jnp.asarray(values) for values in first.made]
    state = [(weights, optimizer.init(weights))]

    def run() -> None:
        state[0] = scan(state[0], batches)[0]

    return step_microseconds(run, lambda: jax.block_until_ready(state[0]), steps)


def configure(setting: Setting) -> None:
    jax.config.update("jax_platforms", "cuda" if setting.gpu else "cpu")
    precisions = {"float32": "highest", "tf32": "tensorfloat32"}
    jax.config.update("jax_default_matmul_precision", precisions[setting.precision])


def train(setting: Setting, network: Network, by_reshape: bool) -> float:
    configure(setting)
    if by_reshape:
        layers = re.sub(r"(max_pool\([^)]*)", r"\1, by_reshape=yes", network.layers)
        network = replace(network, layers=layers)
    return scan_microseconds(network, setting.gpu)


def oja(setting: Setting, samples: int, neurons: int, length: int, unroll: int) -> float:
    configure(setting)
    random = np.random.default_rng(0)
    inputs = jnp.asarray(random.random([samples, length], np.float32) - 0.5)
    start = jnp.asarray((random.random([neurons, length], np.float32) - 0.5) / length**0.5)
    rate = 1 / length

    def step(weights: Array, x: Array) -> tuple[Array, None]:
        y = (weights @ x)[:, None]
        return weights + rate * y * (x - y * weights), None

    epoch = jax.jit(lambda weights, inputs: lax.scan(step, weights, inputs, unroll=unroll)[0])
    return step_microseconds(lambda: epoch(start, inputs).block_until_ready(), lambda: None, 1)
