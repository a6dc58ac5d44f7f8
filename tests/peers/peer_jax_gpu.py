"""`peer_jax` for a GPU: a cohort is one vmap, and a round with its server step one compiled function."""

import time
from statistics import median

import jax
import jax.numpy as jnp
import numpy as np
import peer_jax
from jax.tree import map as tree_map
from run_peer import SharedWeights
from workloads import KERNEL


def native_conv_block(images, matrix, bias):
    """`peer_jax.conv_block`, by XLA's own convolution."""
    filters = matrix.reshape(KERNEL, KERNEL, -1, len(bias))
    maps = jax.lax.conv_general_dilated(
        images, filters, (1, 1), "VALID", None, None, ("NHWC", "HWIO", "NHWC")
    )
    count, side = maps.shape[:2]
    return jax.nn.relu((maps + bias).reshape(count, side // 2, 2, side // 2, 2, -1).max(axis=(2, 4)))


def native_sensor_conv(x, conv, matrix, bias):
    """`peer_jax.sensor_conv`, by XLA's own convolution."""
    axes = "HW"[: len(conv.kernel)]
    maps = jax.lax.conv_general_dilated(
        x,
        matrix.reshape(*conv.kernel, -1, len(bias)),
        window_strides=[conv.stride] * len(axes),
        padding=[(padding, padding) for padding in conv.padding],
        dimension_numbers=(f"N{axes}C", f"{axes}IO", f"N{axes}C"),
        feature_group_count=conv.groups,
    )
    return jax.nn.relu(maps + bias)


# The ways to convolve, each for images and for sensors.
CONVOLUTIONS = {
    "products": (peer_jax.conv_block, peer_jax.sensor_conv),
    "native": (native_conv_block, native_sensor_conv),
}


def open_device(platform):
    """The device's name. JAX would otherwise multiply in TF32, where fedkern uses f32."""
    jax.config.update("jax_default_matmul_precision", "highest")
    jax.config.update("jax_platforms", platform)
    return jax.devices()[0].device_kind


def server_step(work, theta, h_over_alpha, total):
    change = tree_map(lambda t, w: t - work.per_round * w, total, theta)
    h_over_alpha = tree_map(lambda h, d: h - d / work.clients, h_over_alpha, change)
    return tree_map(lambda w, d, h: w + d / work.per_round - h, theta, change, h_over_alpha), h_over_alpha


def rate(work, data, rounds, convolution):
    """Samples a second, in the median round."""
    peer_jax.GROUP[work.name] = work.per_round
    peer_jax.conv_block, peer_jax.sensor_conv = CONVOLUTIONS[convolution]
    clients = peer_jax.Clients(work, data["x"], data["y"])

    def whole_round(state, data, chosen, schedule):
        offsets, theta, h_over_alpha = state
        offsets, total = clients.round(offsets, data, theta, chosen, schedule)
        return offsets, *server_step(work, theta, h_over_alpha, total)

    start = SharedWeights(work)
    start.randomize()
    theta = [jnp.array(tensor) for tensor in start.tensors]
    offsets = [jnp.zeros((work.clients, *peer_jax.to_matrix(tensor).shape)) for tensor in theta]
    state = offsets, theta, tree_map(jnp.zeros_like, theta)
    compiled = jax.jit(whole_round, donate_argnames="state")
    rows = np.arange(len(data["x"]), dtype=np.int32).reshape(-1, 1, work.rows_each)
    random = np.random.default_rng(0)
    seconds = []
    for _ in range(1 + rounds):
        began = time.perf_counter()
        chosen = np.sort(random.permutation(work.clients)[: work.per_round])
        passes = random.permuted(rows[chosen].repeat(work.epochs, axis=1), axis=-1)
        schedule = passes.reshape(len(chosen), -1, work.batch)
        state = jax.block_until_ready(compiled(state, clients.data, chosen, schedule))
        seconds.append(time.perf_counter() - began)
    return work.samples_per_round / median(seconds[1:])  # the first round compiles
