/* convlab.h: the interface of a kernel in C99 or C++. `convlab header` prints this file.
 *
 *     #include "convlab.h"
 *
 *     int conv(const convlab_call *c) {
 *         if (c->op != CONVLAB_CONV || c->x.dtype != CONVLAB_FLOAT32) return CONVLAB_UNSUPPORTED;
 *         ...
 *         return CONVLAB_OK;
 *     }
 *
 * Check it with:    convlab run edge-cases-conv --backend conv.c:conv
 * On a board:       cc -DCONVLAB_MAIN=conv conv.c -o conv
 *                   convlab run edge-cases-conv --backend "exec:ssh board ./conv"
 *
 * Later versions add fields only at the end of convlab_call, and values only at the end of a list.
 */
#ifndef CONVLAB_H
#define CONVLAB_H

#if defined(CONVLAB_MAIN) && !defined(_DEFAULT_SOURCE)
#define _DEFAULT_SOURCE
#endif
#include <stdint.h>

/* Define these before you include this file, if your kernel needs more than exact buffers. */
#ifndef CONVLAB_ALIGNMENT
#define CONVLAB_ALIGNMENT 1 /* Each tensor starts at a multiple of this many bytes, up to 4096. */
#endif
#ifndef CONVLAB_EXTRA_BYTES
#define CONVLAB_EXTRA_BYTES 0 /* This many bytes past a tensor's end may be read, but not used. */
#endif

/* What a kernel returns. Any other value counts as a crash. */
enum { CONVLAB_OK, CONVLAB_UNSUPPORTED };

/* op */
enum {
    CONVLAB_CONV, CONVLAB_CONV_TRANSPOSE, CONVLAB_MAX_POOL, CONVLAB_AVG_POOL,
    CONVLAB_ADAPTIVE_AVG_POOL, CONVLAB_ADAPTIVE_MAX_POOL, CONVLAB_LP_POOL
};
/* direction */
enum { CONVLAB_FORWARD, CONVLAB_BACKWARD_DATA, CONVLAB_BACKWARD_WEIGHT, CONVLAB_BACKWARD_BIAS };
/* layout. An axis of size 1 can have any stride, so test this and not the strides. */
enum { CONVLAB_CHANNELS_FIRST, CONVLAB_CHANNELS_LAST };
/* pad_mode */
enum { CONVLAB_ZEROS, CONVLAB_REFLECT, CONVLAB_REPLICATE, CONVLAB_CIRCULAR };
/* activation */
enum {
    CONVLAB_NONE, CONVLAB_RELU, CONVLAB_RELU6, CONVLAB_LEAKY_RELU, CONVLAB_GELU, CONVLAB_GELU_TANH,
    CONVLAB_SILU, CONVLAB_HARDSWISH, CONVLAB_SIGMOID, CONVLAB_TANH
};
/* weight_layout: the order of the weight's axes in memory. */
enum { CONVLAB_OIHW, CONVLAB_OHWI, CONVLAB_HWIO };
/* buffers. Strided tensors have gaps after their rows, and misaligned ones start one element late. */
enum { CONVLAB_DENSE, CONVLAB_STRIDED, CONVLAB_MISALIGNED };
/* dtype. A tf32 row has float32 tensors. */
enum { CONVLAB_FLOAT32, CONVLAB_FLOAT64, CONVLAB_FLOAT16, CONVLAB_BFLOAT16, CONVLAB_INT64,
       CONVLAB_INT8, CONVLAB_UINT8, CONVLAB_INT32 };
/* requantize: how a quantized kernel must round. */
enum { CONVLAB_ANY, CONVLAB_FLOAT, CONVLAB_SINGLE, CONVLAB_DOUBLE };

/* Axes are always listed as (batch, channel, depth, height, width), without those that the case
 * lacks, whatever their order in memory. A convolution's weight is (out_channels, channels / groups,
 * kernel...), and a transposed one's is (channels, out_channels / groups, kernel...).
 * Element (n, c, h, w) is at data[n * stride[0] + c * stride[1] + h * stride[2] + w * stride[3]]. */
typedef struct {
    void *data; /* NULL if the call has no such tensor */
    int64_t dtype, ndim, shape[5], stride[5];
} convlab_tensor;

/* A quantized output is clamp(round((sum + bias) * M) + out_zero_point, out_min, out_max), where the
 * sum is over (x - x_zero_point) * (weight - weight_zero_point), and
 * M = x_scale * weight_scale / out_scale = multiplier * 2^(shift - 31). An int32 `out` has M = 1. */
typedef struct {
    int64_t requantize, x_zero_point, weight_zero_point, out_zero_point, out_min, out_max;
    double x_scale, out_scale;
    convlab_tensor weight_scale;      /* A float for each output channel. */
    convlab_tensor multiplier, shift; /* An int32_t for each output channel. */
} convlab_quant;

/* The arrays have `rank` values, outermost axis first: in 2-D, [0] is the height and [1] the width.
 * Sizes are those of the forward pass in every direction. */
typedef struct {
    convlab_tensor x, weight, bias, dy;
    convlab_tensor out;     /* Write all of it: the output, or the gradient that `direction` names. */
    convlab_tensor indices; /* For a maximum: its position (d * H + h) * W + w in its plane. */
    int64_t op, direction, layout, rank, batch, channels, out_channels, groups;
    int64_t size[3], output_size[3], kernel[3], stride[3], dilation[3];
    int64_t pad_before[3], pad_after[3]; /* A negative padding crops. */
    int64_t output_padding[3];
    int64_t pad_mode, activation, ceil, count_pad, lp_order;
    int64_t weight_layout, buffers;
    int64_t accumulate; /* The dtype that the sums must be at least as precise as. */
    double leaky_slope;
    convlab_tensor scale, residual; /* The output is activation(sum * scale + bias + residual). */
    convlab_quant quant;            /* All zero unless x is int8 or uint8. */
} convlab_call;

#ifdef CONVLAB_MAIN
/* The rest is a `main` that runs the function CONVLAB_MAIN on the calls that arrive on its standard
 * input. Every number is a little-endian int64 or double.
 *
 * At the start:  it sends CONVLAB_GREETING and the count of the call's numbers that it knows.
 * For each call: it gets those numbers, from `op` to `leaky_slope`, and those of `quant`. Then, for
 *                each tensor, its bytes (0 if it is absent), the bytes of one element, the filler for
 *                its margins, dtype, ndim, shape and stride, and for an input its content, gaps included.
 *                It sends a convlab_reply and, if that is CONVLAB_OK, `out` and `indices`. */
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if !defined(CONVLAB_NO_GUARD_PAGES) && (defined(__unix__) || defined(__APPLE__))
#define CONVLAB_GUARD_PAGES
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>
#define CONVLAB_NO_ADDRESS 0x80 /* Linux's SI_KERNEL, which x86 gives for a misaligned vector. */
#elif defined(_WIN32)
#include <fcntl.h>
#include <io.h>
#endif

#define CONVLAB_GREETING INT64_C(0x3362616c766e6f63) /* "convlab3" */
enum { CONVLAB_TENSORS = 11, CONVLAB_INPUTS = 9, CONVLAB_MARGIN = 4096, CONVLAB_GUARD = 1 << 20 };
enum { CONVLAB_UNTOUCHED, CONVLAB_MODIFIED, CONVLAB_WROTE_BEFORE, CONVLAB_WROTE_AFTER, CONVLAB_HIT_GUARD };

typedef struct {
    int64_t status, breach, tensor;
    int64_t amount; /* Elements that were written, or the offset in bytes at which a guard was hit. */
} convlab_reply;

/* In memory: a guard, a margin, the tensor, a margin, and a guard. A tensor touches the guard after
 * it, or the one before it in the call that convlab repeats with zeros as the filler. */
typedef struct {
    char *block, *start, *data, *end, *copy;
    size_t block_bytes;
    int64_t bytes, element, filler;
} convlab_buffer;

int CONVLAB_MAIN(const convlab_call *);
static int (*const convlab_kernel)(const convlab_call *) = CONVLAB_MAIN;

static convlab_buffer convlab_buffers[CONVLAB_TENSORS];
static FILE *convlab_answers;

static void convlab_receive(void *target, size_t bytes) {
    if (fread(target, 1, bytes, stdin) != bytes) exit(0);
}

static void convlab_send(const void *source, size_t bytes) {
    if (fwrite(source, 1, bytes, convlab_answers) != bytes || fflush(convlab_answers)) exit(0);
}

static char *convlab_checked(void *memory) {
    if (!memory) {
        fputs("out of memory for the tensors\n", stderr);
        exit(3);
    }
    return (char *)memory;
}

#ifdef CONVLAB_GUARD_PAGES
static struct sigaction convlab_earlier[2];

static void convlab_on_fault(int number, siginfo_t *info, void *context) {
    char *address = (char *)info->si_addr;
    (void)context;
    for (int t = 0; t < CONVLAB_TENSORS; t++) {
        const convlab_buffer *b = &convlab_buffers[t];
        if (b->bytes && address >= b->block && address < b->block + b->block_bytes) {
            convlab_reply reply = {CONVLAB_OK, CONVLAB_HIT_GUARD, t, address - b->data};
            _exit(write(fileno(convlab_answers), &reply, sizeof reply) < 0);
        }
    }
    fprintf(stderr, "It touched the address %p, which is in no tensor.%s\n", (void *)address,
            info->si_code == CONVLAB_NO_ADDRESS || number == SIGBUS ? " A misaligned access does that: see CONVLAB_ALIGNMENT." : "");
    /* The access is repeated, and ends the program or reaches a sanitizer's own handler. */
    sigaction(number, &convlab_earlier[number == SIGBUS], NULL);
    if (info->si_code <= 0) raise(number);
}
#endif

static void convlab_allocate(convlab_buffer *b, int is_misaligned) {
    size_t late = is_misaligned ? (size_t)b->element : 0, used = (size_t)b->bytes + CONVLAB_EXTRA_BYTES + late;
    size_t alignment = is_misaligned ? 64 : CONVLAB_ALIGNMENT > b->element ? CONVLAB_ALIGNMENT : (size_t)b->element;
    used = (used + alignment - 1) / alignment * alignment;
#ifdef CONVLAB_GUARD_PAGES
    size_t page = (size_t)sysconf(_SC_PAGESIZE), open = (used + CONVLAB_MARGIN + page - 1) / page * page;
    b->block_bytes = open + 2 * CONVLAB_GUARD;
    void *block = mmap(NULL, b->block_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    b->block = convlab_checked(block == MAP_FAILED ? NULL : block);
    b->start = b->block + CONVLAB_GUARD;
    convlab_checked(mprotect(b->start, open, PROT_READ | PROT_WRITE) ? NULL : b->start);
    b->end = b->start + open;
    b->data = b->filler ? b->end - used : b->start;
#else
    b->block = convlab_checked(malloc(used + 3 * CONVLAB_MARGIN));
    b->start = b->block + (CONVLAB_MARGIN - (uintptr_t)b->block % CONVLAB_MARGIN);
    b->data = b->start + CONVLAB_MARGIN;
    b->end = b->data + used + CONVLAB_MARGIN;
#endif
    b->data += late;
    for (char *at = b->start; at < b->end; at += b->element) memcpy(at, &b->filler, (size_t)b->element);
}

static void convlab_release(convlab_buffer *b) {
#ifdef CONVLAB_GUARD_PAGES
    if (b->block) munmap(b->block, b->block_bytes);
#else
    free(b->block);
#endif
    free(b->copy);
    memset(b, 0, sizeof *b);
}

static int64_t convlab_overwritten(const convlab_buffer *b, const char *from, const char *to) {
    int64_t count = 0;
    for (; from < to; from += b->element) count += memcmp(from, &b->filler, (size_t)b->element) != 0;
    return count;
}

/* Notes in the reply what the kernel has written that it should not have. */
static void convlab_inspect(int t, convlab_reply *reply) {
    const convlab_buffer *b = &convlab_buffers[t];
    if (!b->bytes || reply->breach) return;
    reply->tensor = t;
    if ((reply->amount = convlab_overwritten(b, b->start, b->data))) reply->breach = CONVLAB_WROTE_BEFORE;
    else if ((reply->amount = convlab_overwritten(b, b->data + b->bytes, b->end))) reply->breach = CONVLAB_WROTE_AFTER;
    else if (b->copy && memcmp(b->copy, b->data, (size_t)b->bytes)) reply->breach = CONVLAB_MODIFIED;
}

/* Several source files may include this one. The linker then keeps one of their copies. */
#ifdef __GNUC__
__attribute__((weak))
#endif
int main(void) {
    convlab_call call;
    convlab_tensor *tensors[] = {&call.x, &call.weight, &call.bias, &call.dy, &call.scale, &call.residual,
                                 &call.quant.weight_scale, &call.quant.multiplier, &call.quant.shift,
                                 &call.out, &call.indices};
    size_t number_bytes = offsetof(convlab_call, scale) - offsetof(convlab_call, op);
    int64_t greeting[] = {CONVLAB_GREETING, (int64_t)(number_bytes / 8)};
    convlab_answers = stdout;
#ifdef CONVLAB_GUARD_PAGES
    /* What the kernel prints goes to standard error. */
    convlab_answers = fdopen(dup(1), "wb");
    dup2(2, 1);
    setvbuf(stdout, NULL, _IONBF, 0);
    struct sigaction action;
    memset(&action, 0, sizeof action);
    action.sa_sigaction = convlab_on_fault;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &action, &convlab_earlier[0]);
    sigaction(SIGBUS, &action, &convlab_earlier[1]);
#elif defined(_WIN32)
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
#endif
    convlab_send(greeting, sizeof greeting);
    for (;;) {
        convlab_receive((char *)&call + offsetof(convlab_call, op), number_bytes);
        convlab_receive(&call.quant, offsetof(convlab_quant, weight_scale));
        for (int t = 0; t < CONVLAB_TENSORS; t++) {
            convlab_buffer *b = &convlab_buffers[t];
            convlab_receive(&b->bytes, 8);
            convlab_receive(&b->element, 8);
            convlab_receive(&b->filler, 8);
            convlab_receive((char *)tensors[t] + offsetof(convlab_tensor, dtype), 12 * 8);
            if (b->bytes) convlab_allocate(b, call.buffers == CONVLAB_MISALIGNED);
            if (b->bytes && t < CONVLAB_INPUTS) {
                convlab_receive(b->data, (size_t)b->bytes);
                b->copy = (char *)memcpy(convlab_checked(malloc((size_t)b->bytes)), b->data, (size_t)b->bytes);
            }
            tensors[t]->data = b->data;
        }
        convlab_reply reply = {CONVLAB_UNSUPPORTED, CONVLAB_UNTOUCHED, 0, 0};
        if (call.buffers != CONVLAB_MISALIGNED || CONVLAB_ALIGNMENT <= convlab_buffers[0].element)
            reply.status = convlab_kernel(&call);
        else
            fputs("the kernel defines CONVLAB_ALIGNMENT, so it takes no misaligned buffers\n", stderr);
        for (int t = 0; t < CONVLAB_TENSORS; t++) convlab_inspect(t, &reply);
        convlab_send(&reply, sizeof reply);
        for (int t = 0; t < CONVLAB_TENSORS; t++) {
            convlab_buffer *b = &convlab_buffers[t];
            if (b->bytes && t >= CONVLAB_INPUTS && reply.status == CONVLAB_OK) convlab_send(b->data, (size_t)b->bytes);
            convlab_release(b);
        }
    }
}
#endif /* CONVLAB_MAIN */
#endif /* CONVLAB_H */
