"""The models whose outputs and gradients are recorded."""

from dataclasses import dataclass


@dataclass
class Case:
    shape: list
    """One sample's shape, or a list of shapes for one input a branch."""
    layers: list
    whole_numbers: bool = False
    """Rounds the input, which makes ties and exact zeros."""
    spread: float = 1
    """The input's deviation."""


def layer(kind, **keys):
    return {"type": kind, **keys}


def linear(out, **keys):
    return layer("linear", out=out, **keys)


def conv1d(out, kernel, **keys):
    return layer("conv1d", out=out, kernel=kernel, **keys)


def conv2d(out, kernel, **keys):
    return layer("conv2d", out=out, kernel=kernel, **keys)


def parallel(*branches, **keys):
    return layer("parallel", branches=branches, **keys)


def residual(*branches, **keys):
    return layer("residual", branches=branches, **keys)


RELU, TANH, FLATTEN, GLOBAL_AVG_POOL = map(layer, ["relu", "tanh", "flatten", "global_avg_pool"])
RELU6, SILU, HARDSWISH, BATCH_NORM = map(layer, ["relu6", "silu", "hardswish", "batch_norm"])
CHANNELS_FIRST, CHANNELS_LAST = map(layer, ["channels_first", "channels_last"])

CASES = {
    "linear": Case([7], [linear(5)]),
    "linear_wide": Case([37], [linear(67)]),
    "linear_no_bias": Case([7], [linear(1, bias=False)]),
    "conv1d": Case([3, 13], [conv1d(5, 3)]),
    "conv1d_stride_padding": Case([3, 14], [conv1d(5, 5, stride=2, padding=2)]),
    "conv1d_stride_past_kernel": Case([2, 13], [conv1d(3, 2, stride=3, bias=False)]),
    "conv1d_padding_past_kernel": Case([2, 5], [conv1d(3, 2, padding=3)]),
    "conv1d_groups": Case([6, 11], [conv1d(9, 3, groups=3)]),
    "conv1d_depthwise": Case([5, 11], [conv1d(5, 3, padding=1, groups=5)]),
    "conv2d": Case([3, 7, 9], [conv2d(5, 3)]),
    "conv2d_wide": Case([7, 5, 6], [conv2d(19, 3, padding=1)]),
    "conv2d_stride_padding": Case([2, 8, 9], [conv2d(3, 3, stride=2, padding=1)]),
    "conv2d_pairs": Case([2, 9, 11], [conv2d(3, [2, 5], stride=[3, 2], padding=[1, 2])]),
    "conv2d_pointwise": Case([5, 3, 7], [conv2d(3, 1, bias=False)]),
    "conv2d_groups": Case([4, 5, 7], [conv2d(6, 3, groups=2)]),
    "conv2d_depthwise": Case([3, 5, 7], [conv2d(6, 3, stride=2, padding=1, groups=3)]),
    "max_pool1d": Case([3, 11], [layer("max_pool1d", kernel=3)]),
    "max_pool1d_overlapping": Case([3, 12], [layer("max_pool1d", kernel=3, stride=2)]),
    "max_pool1d_ties": Case([3, 11], [layer("max_pool1d", kernel=4, stride=1)], whole_numbers=True),
    "max_pool2d": Case([3, 5, 7], [layer("max_pool2d", kernel=2)]),
    "max_pool2d_overlapping": Case([2, 8, 7], [layer("max_pool2d", kernel=[3, 2], stride=[2, 1])]),
    "max_pool2d_ties": Case([2, 7, 7], [layer("max_pool2d", kernel=3, stride=2)], whole_numbers=True),
    "avg_pool1d": Case([3, 11], [layer("avg_pool1d", kernel=3)]),
    "avg_pool1d_overlapping": Case([3, 12], [layer("avg_pool1d", kernel=3, stride=2)]),
    "avg_pool2d": Case([3, 5, 7], [layer("avg_pool2d", kernel=[2, 3])]),
    "avg_pool2d_overlapping": Case([2, 8, 7], [layer("avg_pool2d", kernel=3, stride=[2, 1])]),
    "global_avg_pool_1d": Case([5, 19], [GLOBAL_AVG_POOL]),
    "global_avg_pool_2d": Case([3, 5, 7], [GLOBAL_AVG_POOL, linear(2)]),
    "relu": Case([19], [RELU]),
    "relu_at_zero": Case([19], [RELU], whole_numbers=True),
    "leaky_relu": Case([3, 7], [layer("leaky_relu")]),
    "leaky_relu_at_zero": Case([19], [layer("leaky_relu", slope=0.2)], whole_numbers=True),
    "tanh": Case([37], [TANH]),
    "sigmoid": Case([37], [layer("sigmoid")]),
    "flatten": Case([2, 3, 5], [FLATTEN, linear(3)]),
    "group_norm_1d": Case([6, 7], [layer("group_norm", groups=3)]),
    "group_norm_2d": Case([4, 3, 5], [layer("group_norm", groups=2)]),
    "layer_norm": Case([19], [layer("group_norm", groups=1)]),
    "named": Case([7], [linear(5, name="fc1"), TANH, linear(4), RELU, linear(3, name="head")]),
    "parallel_shared_input": Case([7], [parallel([linear(3), TANH], [linear(5)], [RELU])]),
    "parallel_column_splits": Case([9], [parallel([linear(3)], [linear(4), RELU], splits=[0, 2, 9])]),
    "parallel_channel_splits": Case(
        [5, 11],
        [parallel([conv1d(3, 3), RELU], [conv1d(4, 5, stride=2), GLOBAL_AVG_POOL], splits=[0, 3, 5])],
    ),
    "parallel_splits_with_gaps": Case(
        [7, 5], [parallel([conv1d(3, 2)], [FLATTEN, linear(4)], splits=[1, 3, 6])]
    ),
    "parallel_nested": Case(
        [5, 9],
        [
            parallel(
                [
                    conv1d(4, 3),
                    parallel([GLOBAL_AVG_POOL], [conv1d(2, 3), TANH], splits=[0, 1, 4]),
                    linear(3),
                ],
                [parallel([conv1d(2, 2, stride=2)], [FLATTEN, linear(3, name="fc")])],
                splits=[0, 3, 5],
            )
        ],
    ),
    "parallel_mid_model": Case(
        [7], [linear(9), TANH, parallel([linear(3), RELU], [linear(5)], splits=[0, 4, 9]), linear(3)]
    ),
    "inputs_per_branch": Case([[7], [2, 9]], [parallel([linear(3), TANH], [conv1d(3, 3, stride=2)])]),
    "frozen_mid_model": Case(
        [2, 9],
        [
            conv1d(4, 3),
            layer("group_norm", groups=2, frozen=True),
            conv1d(3, 3, frozen=True),
            FLATTEN,
            linear(7, frozen=True),
            TANH,
            linear(3),
        ],
    ),
    "frozen_parallel": Case(
        [5], [linear(7), parallel([linear(3), TANH], [linear(2)], frozen=True), linear(3)]
    ),
    "frozen_branch": Case([5], [parallel([linear(3, frozen=True), TANH], [linear(2)]), linear(3)]),
    "conv1d_dilation": Case([3, 17], [conv1d(4, 3, dilation=3, stride=2, padding=1)]),
    "conv1d_causal": Case([3, 11], [conv1d(4, 3, dilation=2, padding=[4, 0])]),
    "conv1d_same": Case([3, 12], [conv1d(4, 4, padding="same")]),
    "conv1d_same_stride_past_kernel": Case([2, 12], [conv1d(3, 2, stride=4, padding="same")]),
    "conv2d_dilation": Case([2, 8, 11], [conv2d(3, [3, 2], dilation=[2, 4], padding=[1, 2])]),
    "conv2d_same": Case([2, 8, 7], [conv2d(3, 3, stride=2, padding="same")]),
    "conv2d_same_dilation": Case([2, 6, 7], [conv2d(3, 2, dilation=3, padding="same")]),
    "conv2d_sides": Case([2, 5, 6], [conv2d(3, [2, 3], stride=[1, 2], padding=[[0, 3], [2, 1]])]),
    "conv2d_depthwise_same": Case([3, 6, 8], [conv2d(6, 3, stride=2, padding="same", groups=3)]),
    "conv2d_depthwise_dilation": Case([4, 7, 6], [conv2d(4, 3, dilation=2, padding=2, groups=4)]),
    "max_pool1d_padding": Case([3, 11], [layer("max_pool1d", kernel=3, stride=2, padding=1)]),
    "max_pool1d_ends": Case([3, 11], [layer("max_pool1d", kernel=4, stride=1, padding=[3, 0])]),
    "max_pool2d_same": Case([3, 5, 7], [layer("max_pool2d", kernel=2, padding="same")]),
    "max_pool2d_padding_ties": Case(
        [2, 6, 7], [layer("max_pool2d", kernel=3, stride=2, padding=1)], whole_numbers=True
    ),
    "max_pool2d_after_conv": Case(
        [2, 6, 7], [conv2d(5, 2), layer("max_pool2d", kernel=3, stride=2, padding=[[1, 2], [0, 1]])]
    ),
    "avg_pool1d_padding": Case([3, 11], [layer("avg_pool1d", kernel=3, stride=2, padding=1)]),
    "avg_pool1d_ends_uncounted": Case(
        [3, 11], [layer("avg_pool1d", kernel=4, stride=3, padding=[3, 2], count_include_pad=False)]
    ),
    "avg_pool2d_padding_uncounted": Case(
        [2, 5, 7], [layer("avg_pool2d", kernel=3, stride=2, padding=1, count_include_pad=False)]
    ),
    "avg_pool2d_sides": Case([2, 5, 7], [layer("avg_pool2d", kernel=[2, 3], padding=[[1, 0], [0, 2]])]),
    "avg_pool2d_same_after_conv": Case(
        [2, 7, 8],
        [conv2d(5, 2), layer("avg_pool2d", kernel=3, stride=2, padding="same", count_include_pad=False)],
    ),
    "relu6": Case([37], [RELU6], spread=5),
    "relu6_at_corners": Case([67], [RELU6], whole_numbers=True, spread=5),
    "silu": Case([37], [SILU], spread=4),
    "hardswish": Case([37], [HARDSWISH], spread=3),
    "hardswish_at_corners": Case([37], [HARDSWISH], whole_numbers=True, spread=3),
    "activations_in_a_row": Case([2, 9], [conv1d(5, 3), SILU, HARDSWISH, RELU6, TANH, SILU], spread=3),
    "batch_norm_flat": Case([19], [BATCH_NORM]),
    "batch_norm_1d": Case([5, 7], [layer("batch_norm", eps=0.1)]),
    "batch_norm_2d": Case([3, 4, 5], [layer("batch_norm", eps=0)]),
    "batch_norm_frozen": Case(
        [2, 9], [conv1d(4, 3), layer("batch_norm", frozen=True), RELU, conv1d(3, 3), BATCH_NORM]
    ),
    "reshape": Case([12], [layer("reshape", shape=[2, 6]), conv1d(4, 3), layer("reshape", shape=[2, 2, 4])]),
    "channels_first_1d": Case([7, 3], [CHANNELS_FIRST, conv1d(4, 3)]),
    "channels_first_2d": Case([4, 5, 3], [CHANNELS_FIRST]),
    "channels_last_1d": Case([3, 7], [CHANNELS_LAST]),
    "channels_last_2d": Case([2, 5, 6], [conv2d(3, 2), RELU, CHANNELS_LAST, FLATTEN, linear(2)]),
    "gru": Case([3, 6], [layer("gru", out=5)]),
    "gru_all_steps": Case([3, 6], [layer("gru", out=19, all_steps=True)]),
    "gru_no_bias": Case([2, 4], [layer("gru", out=3, bias=False)]),
    "gru_one_step": Case([4, 1], [layer("gru", out=3)]),
    "lstm": Case([3, 6], [layer("lstm", out=5)]),
    "lstm_all_steps": Case([3, 6], [layer("lstm", out=19, all_steps=True)]),
    "lstm_no_bias": Case([2, 4], [layer("lstm", out=3, bias=False, all_steps=True)]),
    "recurrent_stack": Case(
        [2, 9],
        [conv1d(3, 3), layer("lstm", out=4, all_steps=True, frozen=True), layer("gru", out=5), linear(2)],
    ),
    "residual_identity_first": Case([7], [residual([], [linear(7), TANH])]),
    "residual_identity_last": Case([2, 5, 6], [residual([conv2d(2, 3, padding=1), RELU], []), RELU]),
    "residual_of_activations": Case([3, 7], [residual([RELU], [], [SILU], [])]),
    "residual_projection": Case(
        [2, 6, 6],
        [
            conv2d(3, 3, padding=1),
            RELU,
            residual(
                [conv2d(4, 3, stride=2, padding="same"), BATCH_NORM, RELU6, conv2d(4, 3, padding=1)],
                [conv2d(4, 1, stride=2)],
            ),
            RELU,
            GLOBAL_AVG_POOL,
        ],
    ),
    "residual_nested": Case(
        [6],
        [
            residual([residual([], [linear(6), TANH]), parallel([linear(2)], [RELU], splits=[0, 2, 6])], []),
            parallel([residual([linear(3)], [linear(3, frozen=True)])], [TANH]),
        ],
    ),
    "residual_frozen": Case([2, 7], [conv1d(3, 2), residual([conv1d(3, 1), BATCH_NORM], [], frozen=True)]),
}
