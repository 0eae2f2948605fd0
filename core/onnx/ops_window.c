/* Convolution and pooling. What Graft's windows lack, such as uneven padding, is done to the input
 * first. */
#include "onnx/operation.h"

enum { LARGEST_SETTING = 1 << 20, MOST_TAPS = 1 << 26 };
enum { PAD_GIVEN, PAD_UPPER, PAD_LOWER, PAD_NONE };

typedef struct window_axis {
    int64_t length, size, stride, dilation, reach, before, after;
} window_axis;

typedef struct window {
    int rank;
    int padding;
    window_axis axes[GRAFT_WINDOW_RANK];
} window;

/* An odd element goes after the input, unless the padding is SAME_LOWER. */
static void share_padding(window_axis *axis, int64_t total, bool more_after)
{
    const int64_t half = (total - (total < 0)) / 2;
    axis->before = more_after ? half : total - half;
    axis->after = total - axis->before;
}

static bool is_setting(int64_t number)
{
    return number >= 1 && number <= LARGEST_SETTING;
}

static window read_window(operation *op, const graft_node *filters)
{
    const graft_shape shape = op_input(op, 0)->shape;
    window out = {shape.rank - 2,
                  OP_CHOICE(op, "auto_pad", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")};
    if (out.rank < 1 || out.rank > GRAFT_WINDOW_RANK ||
        (filters && filters->shape.rank != shape.rank))
        DECLINE(op, "it needs a batch, channels and 1 to 3 more axes, in its input %s and filters",
                shape_phrase(shape).chars);
    const int64_t *sizes = op_exactly(op, "kernel_shape", ABSENT, out.rank, 0).items;
    const int64_t *strides = op_exactly(op, "strides", ABSENT, out.rank, 1).items;
    const int64_t *dilations = op_exactly(op, "dilations", ABSENT, out.rank, 1).items;
    const int64_t *pads = op_exactly(op, "pads", ABSENT, 2 * out.rank, 0).items;
    for (int i = 0; i < out.rank; i++) {
        window_axis *axis = &out.axes[i];
        *axis = (window_axis){shape.sizes[2 + i],
                              filters ? filters->shape.sizes[2 + i] : sizes[i],
                              strides[i],
                              dilations[i],
                              0,
                              pads[i],
                              pads[out.rank + i]};
        if (!is_setting(axis->size) || !is_setting(axis->stride) || !is_setting(axis->dilation) ||
            !is_setting(axis->before + 1) || !is_setting(axis->after + 1) ||
            axis->length > INT32_MAX || (sizes[i] && sizes[i] != axis->size))
            REFUSE(op, "a kernel size, stride, dilation or padding is out of range");
        axis->reach = (axis->size - 1) * axis->dilation + 1;
        int64_t needed =
            (divide_up(axis->length, axis->stride) - 1) * axis->stride + axis->reach - axis->length;
        if (out.padding != PAD_GIVEN)
            share_padding(axis, out.padding == PAD_NONE ? 0 : max64(needed, 0),
                          out.padding == PAD_UPPER);
    }
    return out;
}

/* With as much of the padding as is even. */
static graft_window_params even_part(const window *given)
{
    graft_window_params params = {0};
    for (int i = 0; i < given->rank; i++) {
        const window_axis *axis = &given->axes[i];
        params.size[i] = (int)axis->size;
        params.stride[i] = (int)axis->stride;
        params.dilation[i] = (int)axis->dilation;
        params.pad[i] = (int)max64(0, min64(min64(axis->before, axis->after), INT32_MAX));
    }
    return params;
}

static graft_node *with_bias(operation *op, graft_node *y)
{
    return op_operand(op, 2) ? graft_add(y, along_axis(op_input(op, 2), y, 1)) : y;
}

static graft_node *convolution(operation *op)
{
    graft_node *x = op_input(op, 0);
    const window given = read_window(op, op_input(op, 1));
    graft_window_params params = even_part(&given);
    params.groups = op_whole(op, "group", 1);
    for (int i = 0; i < given.rank; i++)
        x = graft_pad(x, 2 + i, given.axes[i].before - params.pad[i],
                      given.axes[i].after - params.pad[i], 0);
    return with_bias(op, graft_conv(x, op_input(op, 1), &params));
}

static graft_node *transposed_convolution(operation *op)
{
    window given = read_window(op, op_input(op, 1));
    const int64_t *extra = op_exactly(op, "output_padding", ABSENT, given.rank, 0).items;
    const integers wanted = op_integers(op, "output_shape", ABSENT);
    if (wanted.items && wanted.count != given.rank && wanted.count != given.rank + 2)
        REFUSE(op, "\"output_shape\" has %d values, but needs %d", wanted.count, given.rank);
    for (int i = 0; i < given.rank; i++) {
        window_axis *axis = &given.axes[i];
        int64_t whole = (axis->length - 1) * axis->stride + axis->reach + extra[i];
        int64_t size = wanted.items ? wanted.items[wanted.count - given.rank + i]
                                    : axis->length * axis->stride;
        if (wanted.items || given.padding == PAD_UPPER || given.padding == PAD_LOWER)
            share_padding(axis, whole - size, given.padding == PAD_UPPER);
        axis->after -= extra[i];
    }
    graft_window_params params = even_part(&given);
    params.groups = op_whole(op, "group", 1);
    for (int i = 0; i < given.rank; i++) {
        const int64_t longer = given.axes[i].before - given.axes[i].after;
        if (longer > 0 && longer < given.axes[i].stride && given.axes[i].before >= 0) {
            params.pad[i] = (int)given.axes[i].before;
            params.output_pad[i] = (int)longer;
        }
    }
    graft_node *y = graft_deconv(op_input(op, 0), op_input(op, 1), &params);
    for (int i = 0; i < given.rank; i++)
        y = op_pad(y, 2 + i, params.pad[i] - given.axes[i].before,
                   params.pad[i] - params.output_pad[i] - given.axes[i].after, 0);
    return with_bias(op, y);
}

static bool is_plain(const window *given)
{
    bool plain = true;
    for (int i = 0; i < given->rank; i++) {
        const window_axis *axis = &given->axes[i];
        plain &= axis->before == axis->after && axis->before <= axis->size / 2 &&
                 axis->dilation == 1 && axis->reach <= axis->length + 2 * axis->before;
    }
    return plain;
}

/* The padding gets one value, and what a last, partial window overhangs gets another. Dilated
 * windows are laid side by side. */
static graft_node *pool_unevenly(operation *op, graft_node *x, const window *given, double padding,
                                 double overhang,
                                 graft_node *(*pool)(graft_node *, const graft_window_params *))
{
    const bool rounds_up = op_whole(op, "ceil_mode", 0) && given->padding == PAD_GIVEN;
    graft_window_params params = {0};
    for (int i = 0; i < given->rank; i++)
        x = graft_pad(x, 2 + i, given->axes[i].before, given->axes[i].after, padding);
    for (int i = 0; i < given->rank; i++) {
        const window_axis *axis = &given->axes[i];
        const int64_t room = axis->before + axis->length + axis->after - axis->reach;
        int64_t count = (room + axis->stride + (rounds_up ? axis->stride - 1 : 0)) / axis->stride;
        count -= rounds_up && (count - 1) * axis->stride >= axis->before + axis->length;
        if (count < 1 || (axis->dilation > 1 && count * axis->size > MOST_TAPS))
            REFUSE(op, "its kernel is larger than its input, or too large to dilate");
        x = graft_pad(x, 2 + i, 0, max64((count - 1) * axis->stride - room, 0), overhang);
        params.size[i] = (int)axis->size;
        params.stride[i] = (int)(axis->dilation > 1 ? axis->size : axis->stride);
        if (axis->dilation == 1)
            continue;
        int32_t *taps = ARENA_NEW(op->memory, int32_t, count * axis->size);
        for (int64_t tap = 0; tap < count * axis->size; tap++)
            taps[tap] =
                (int32_t)(tap / axis->size * axis->stride + tap % axis->size * axis->dilation);
        x = op_take(op, x, 2 + i, taps, count * axis->size);
    }
    return pool(x, &params);
}

static graft_window_params pool_params(operation *op, const window *given)
{
    graft_window_params params = even_part(given);
    params.ceil = op_whole(op, "ceil_mode", 0) && given->padding == PAD_GIVEN;
    return params;
}

static graft_node *max_pool(operation *op)
{
    graft_node *x = as_float(op_input(op, 0));
    const window given = read_window(op, NULL);
    const graft_window_params params = pool_params(op, &given);
    op_whole(op, "storage_order", 0);
    return graft_cast(is_plain(&given)
                          ? graft_max_pool(x, &params)
                          : pool_unevenly(op, x, &given, -HUGE_VAL, -HUGE_VAL, graft_max_pool),
                      element_storage(op->element));
}

static graft_node *average_pool(operation *op)
{
    graft_node *x = op_input(op, 0);
    const window given = read_window(op, NULL);
    graft_window_params params = pool_params(op, &given);
    params.without_pad = !op_whole(op, "count_include_pad", 0);
    if (is_plain(&given))
        return graft_avg_pool(x, &params);
    graft_shape plane = x->shape;
    plane.sizes[0] = plane.sizes[1] = 1;
    graft_node *ones = node_filled(op->graph, GRAFT_FLOAT32, plane, 1);
    return graft_divide(pool_unevenly(op, x, &given, 0, 0, graft_avg_pool),
                        pool_unevenly(op, ones, &given, !params.without_pad, 0, graft_avg_pool));
}

const operator_kind window_operators[] = {
    {"Conv", convolution, 2},
    {"ConvTranspose", transposed_convolution, 2},
    {"MaxPool", max_pool, 1},
    {"AveragePool", average_pool, 1},
    {0},
};
