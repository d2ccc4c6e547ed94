/* A quantized 2-D convolution on int8, which rounds as `double` does.
 *
 *     convlab run edge-cases-int8 --backend examples/int8_conv.c:conv --requantize double
 */
#include "convlab.h"

/* Element (a, b, c, d) of an int8 tensor, in any layout. */
#define AT(t, a, b, c, d) \
    ((int8_t *)(t).data)[(a) * (t).stride[0] + (b) * (t).stride[1] + (c) * (t).stride[2] + (d) * (t).stride[3]]

static int64_t requantize(int64_t sum, int64_t multiplier, int shift) {
    int left = shift > 0 ? shift : 0, right = shift > 0 ? 0 : -shift;
    int64_t high = (sum * (INT64_C(1) << left) * multiplier + (1 << 30)) >> 31;
    int64_t size = ((high < 0 ? -high : high) + (INT64_C(1) << right) / 2) >> right;
    return high < 0 ? -size : size;
}

int conv(const convlab_call *c) {
    const convlab_quant *quant = &c->quant;
    if (c->op != CONVLAB_CONV || c->rank != 2 || c->pad_mode != CONVLAB_ZEROS || c->x.dtype != CONVLAB_INT8 ||
        c->weight.dtype != CONVLAB_INT8 || c->out.dtype != CONVLAB_INT8 || c->pad_after[0] < 0 || c->pad_after[1] < 0 ||
        c->pad_before[0] < 0 || c->pad_before[1] < 0)
        return CONVLAB_UNSUPPORTED;
    const int32_t *bias = (const int32_t *)c->bias.data;
    const int32_t *multiplier = (const int32_t *)quant->multiplier.data, *shift = (const int32_t *)quant->shift.data;
    int64_t inputs = c->channels / c->groups, filters = c->out_channels / c->groups;
    for (int64_t n = 0; n < c->batch; n++)
    for (int64_t k = 0; k < c->out_channels; k++)
    for (int64_t p = 0; p < c->output_size[0]; p++)
    for (int64_t q = 0; q < c->output_size[1]; q++) {
        int32_t sum = bias ? bias[k] : 0;
        for (int64_t i = 0; i < inputs; i++)
        for (int64_t r = 0; r < c->kernel[0]; r++)
        for (int64_t s = 0; s < c->kernel[1]; s++) {
            int64_t h = p * c->stride[0] - c->pad_before[0] + r * c->dilation[0];
            int64_t w = q * c->stride[1] - c->pad_before[1] + s * c->dilation[1];
            /* Padding holds the zero point, so it adds nothing. */
            if (h >= 0 && h < c->size[0] && w >= 0 && w < c->size[1])
                sum += (AT(c->x, n, k / filters * inputs + i, h, w) - quant->x_zero_point) *
                       (AT(c->weight, k, i, r, s) - quant->weight_zero_point);
        }
        int64_t y = requantize(sum, multiplier[k], shift[k]) + quant->out_zero_point;
        AT(c->out, n, k, p, q) = (int8_t)(y < quant->out_min ? quant->out_min : y > quant->out_max ? quant->out_max : y);
    }
    return CONVLAB_OK;
}
