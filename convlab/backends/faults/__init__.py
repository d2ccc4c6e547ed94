"""Planted faults: kernels that are correct but for one mistake, each of a kind met in real code."""

STRUCTURAL_FAULTS = {
    "fault_partial_tile": "The last partial tile along the width is skipped",
    "fault_channel_tail": "Output channels past the last full block of 4 are skipped",
    "fault_input_channel_tail": "Input channels past the last full block of 4 are left out of the sum",
    "fault_last_tap": "The window's last tap along the width is left out",
    "fault_one_term": "One product is missing from one element",
    "fault_flipped_kernel": "The kernel is flipped",
    "fault_transposed_kernel": "The kernel's height and width are swapped",
    "fault_padding_side": "Uneven padding is put on the other side",
    "fault_replicate_border": "The border is repeated where zeros belong",
    "fault_row_wrap": "Padding along the width reads the neighbouring row",
    "fault_zero_padding_max": "A maximum pads with zero, not with -inf",
    "fault_other_divisor": "An average uses the other divisor",
    "fault_ceil_overhang": "An average counts the overhang of ceil",
    "fault_no_dilation": "Dilation is ignored",
    "fault_no_bias": "The bias is ignored",
    "fault_bias_after_activation": "The bias is added after the activation",
    "fault_swapped_groups": "Groups read their input channels in reverse order",
    "fault_shifted": "Windows start one element late along the width",
    "fault_batch_stride": "The last batch element reads the first one's input",
    "fault_tile_seam": "The last column of each tile of 8 misses its halo",
    "fault_odd_stride": "With a stride and an odd output width, the last column repeats its neighbour",
    "fault_window_index": "Indices count from the window, not from the plane",
    "fault_gradient_to_ties": "Each of several tied maxima gets the whole gradient",
    "fault_scaled": "The result is 3% too large",
}
VALUE_FAULTS = {
    "fault_clamped_result": "The result saturates at ±100",
    "fault_clamped_input": "The input is clamped to the range of int8",
    "fault_wrapped_result": "The result wraps around at ±512, as a fixed-point number does",
    "fault_flushed_input": "Inputs smaller than 0.001 are taken for zero",
    "fault_flushed_weight": "Weights smaller than 0.0001 are taken for zero",
    "fault_fixed_point": "The result is rounded down to a multiple of 1/4096",
    "fault_activation_per_block": "The activation is applied after each block of 4 input channels",
    "fault_relu_for_relu6": "ReLU stands in for ReLU6",
    "fault_relu6_for_relu": "ReLU6 stands in for ReLU",
    "fault_finite_minimum": "A maximum starts from -10,000, not from -inf",
    "fault_zeros_not_counted": "An average takes zeros for padding, and does not count them",
    "fault_negative_input_skipped": "A batch element with no positive value is skipped as empty",
    "fault_no_bias_on_zeros": "An input of zeros returns early, without the bias",
}
FEATURE_FAULTS = {
    "fault_no_scale": "The channel scale is ignored",
    "fault_scale_after_bias": "The channel scale is applied after the bias",
    "fault_no_residual": "The residual is ignored",
    "fault_residual_after_activation": "The residual is added after the activation",
    "fault_other_gelu": "gelu and gelu_tanh stand in for each other",
    "fault_default_slope": "leaky_relu always has a slope of 1/100",
    "fault_overflowing_tanh": "tanh is a quotient of exponentials, which overflow",
    "fault_first_image_bias_gradient": "The bias's gradient sums only the first batch element",
    "fault_adaptive_window_index": "Adaptive pooling's indices count from the window's first element",
    "fault_narrow_result": "The result passes through the inputs' dtype on its way to out_dtype",
    "fault_oihw_weight": "The weight's memory is read as oihw, whatever its layout",
    "fault_dense_input": "The input's strides are ignored",
    "fault_aligned_loads": "The input's address is rounded down to a multiple of four elements",
}
"""Each needs a field or a setting that is not at its default."""
INTEGER_FAULTS = {
    "fault_raw_zero_padding": "The input is padded with the integer 0, not with its zero point",
    "fault_saturated_pairs": "Each pair of uint8 × int8 products saturates at 16 bits",
    "fault_narrow_accumulator": "The accumulator wraps around at 16 bits",
    "fault_one_scale": "The first channel's scale is used for all channels",
    "fault_truncation": "The scaled sum is truncated towards zero, not rounded",
    "fault_short_multiplier": "The multiplier is cut to 8 bits",
    "fault_no_clamp": "The output wraps around, where it should be clamped",
    "fault_bias_after_rounding": "The bias is scaled and rounded by itself, and added to the rounded sum",
    "fault_no_zero_point": "The input's zero point is ignored",
    "fault_no_weight_zero_point": "The weight's zero point is ignored",
    "fault_zero_point_after_clamp": "The output's zero point is added after the clamp",
    "fault_relu_at_raw_zero": "ReLU clamps at the integer 0, not at the zero point",
}
"""Each needs an integer dtype."""
PRECISION_FAULTS = {
    "fault_half_sum": "The running sum is kept in float16",
    "fault_tf32_inputs": "Inputs are rounded to TF32's 11 bits",
}
FAULTS = STRUCTURAL_FAULTS | VALUE_FAULTS | FEATURE_FAULTS | INTEGER_FAULTS | PRECISION_FAULTS
"""`fault_NAME` is the function NAME of a module here. Where it cannot act, it is correct."""
