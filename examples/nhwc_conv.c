/* A tiled 2-D convolution on channels-last float32 tensors.
 *
 * convlab run edge-cases-conv --layout channels_last --backend examples/nhwc_conv.c:conv
 */
#include "convlab.h"

/* One tile is this many outputs of a row, for this many output channels of a group. */
enum { COLUMNS = 4, FILTERS = 8 };

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static float activated(const convlab_call *c, float value) {
    if (c->activation != CONVLAB_NONE && value < 0) return 0;
    return c->activation == CONVLAB_RELU6 && value > 6 ? 6 : value;
}

/* Computes the tile that starts at output (n, row, column) and at output channel `filter`. */
static void tile(const convlab_call *c, int64_t n, int64_t row, int64_t column, int64_t filter, int64_t filters) {
    const float *x = (const float *)c->x.data, *weight = (const float *)c->weight.data;
    const float *bias = (const float *)c->bias.data;
    float *out = (float *)c->out.data, sums[COLUMNS][FILTERS] = {{0}};
    int64_t depth = c->channels / c->groups, group = filter / (c->out_channels / c->groups);
    int64_t columns = least(COLUMNS, c->output_size[1] - column);

    for (int64_t r = 0; r < c->kernel[0]; r++) {
        int64_t h = row * c->stride[0] - c->pad_before[0] + r * c->dilation[0];
        if (h < 0 || h >= c->size[0]) continue;
        for (int64_t s = 0; s < c->kernel[1]; s++)
            for (int64_t i = 0; i < columns; i++) {
                int64_t w = (column + i) * c->stride[1] - c->pad_before[1] + s * c->dilation[1];
                if (w < 0 || w >= c->size[1]) continue;
                const float *pixel = x + ((n * c->size[0] + h) * c->size[1] + w) * c->channels + group * depth;
                for (int64_t k = 0; k < filters; k++) {
                    const float *taps = weight + (((filter + k) * c->kernel[0] + r) * c->kernel[1] + s) * depth;
                    for (int64_t d = 0; d < depth; d++) sums[i][k] += pixel[d] * taps[d];
                }
            }
    }
    out += ((n * c->output_size[0] + row) * c->output_size[1] + column) * c->out_channels + filter;
    for (int64_t i = 0; i < columns; i++)
        for (int64_t k = 0; k < filters; k++)
            out[i * c->out_channels + k] = activated(c, sums[i][k] + (bias ? bias[filter + k] : 0));
}

int conv(const convlab_call *c) {
    if (c->op != CONVLAB_CONV || c->rank != 2 || c->direction != CONVLAB_FORWARD ||
        c->layout != CONVLAB_CHANNELS_LAST || c->x.dtype != CONVLAB_FLOAT32 ||
        c->out.dtype != CONVLAB_FLOAT32 || c->weight_layout != CONVLAB_OHWI || c->buffers == CONVLAB_STRIDED ||
        c->pad_mode != CONVLAB_ZEROS || c->activation > CONVLAB_RELU6 || c->scale.data || c->residual.data)
        return CONVLAB_UNSUPPORTED;
    int64_t per_group = c->out_channels / c->groups;
    for (int64_t n = 0; n < c->batch; n++)
        for (int64_t row = 0; row < c->output_size[0]; row++)
            for (int64_t column = 0; column < c->output_size[1]; column += COLUMNS)
                for (int64_t group = 0; group < c->groups; group++)
                    for (int64_t k = 0; k < per_group; k += FILTERS)
                        tile(c, n, row, column, group * per_group + k, least(FILTERS, per_group - k));
    return CONVLAB_OK;
}
