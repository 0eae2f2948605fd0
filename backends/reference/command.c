/* The meaning of each command. */
#include "reference/reference.h"

#include <complex.h>
#include <math.h>

typedef struct site {
    const frame *memory;
    const graft_command *command;
    const int64_t *point; /* of the output */
    double *terms;
    double results[GRAFT_MAX_REDUCTIONS];
} site;

/* Steps through a shape in row-major order; false after the last point. */
static bool advance(int64_t *point, const graft_shape *shape)
{
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (++point[axis] < shape->sizes[axis])
            return true;
        point[axis] = 0;
    }
    return false;
}

static double operand(const site *at, int index, const int64_t *point)
{
    return reference_load(at->memory, &at->command->operands[index], point);
}

static void add_dot(site *at, const int64_t *left, int left_axis, const int64_t *right,
                    int right_axis, int64_t count)
{
    const graft_view *operands = at->command->operands;
    at->results[0] += reference_dot(at->memory, &operands[0], left, left_axis, &operands[1], right,
                                    right_axis, count);
}

static bool is_new_maximum(double candidate, double best)
{
    return !isnan(best) && (isnan(candidate) || candidate > best);
}

static void reduce(site *at)
{
    const graft_command *command = at->command;
    graft_shape inner = command->input.shape;
    for (int axis = 0; axis < inner.rank; axis++)
        inner.sizes[axis] /= command->output.shape.sizes[axis];
    double best[GRAFT_MAX_REDUCTIONS] = {0};
    int64_t step[GRAFT_MAX_RANK] = {0};
    int64_t position = 0;
    do {
        int64_t point[GRAFT_MAX_RANK] = {0};
        for (int axis = 0; axis < inner.rank; axis++)
            point[axis] = at->point[axis] + step[axis];
        reference_evaluate(at->memory, &command->input, point, at->results, at->terms);
        for (int i = 0; i < command->reduction_count; i++) {
            graft_reducer reducer = command->reductions[i].reducer;
            double term = at->terms[command->reductions[i].term];
            double ranked = (double)(float)(reducer == GRAFT_REDUCE_MIN ? -term : term);
            if (reducer == GRAFT_REDUCE_SUM) {
                at->results[i] += term;
            } else if (!position || is_new_maximum(ranked, best[i])) {
                best[i] = ranked;
                at->results[i] = reducer == GRAFT_REDUCE_ARGMAX ? (double)position : term;
            }
        }
        position++;
    } while (advance(step, &inner));
}

static void matmul(site *at)
{
    const graft_shape *shape = &at->command->operands[0].shape;
    int64_t left[GRAFT_MAX_RANK];
    int64_t right[GRAFT_MAX_RANK];
    memcpy(left, at->point, sizeof left);
    memcpy(right, at->point, sizeof right);
    left[shape->rank - 1] = right[shape->rank - 2] = 0;
    add_dot(at, left, shape->rank - 1, right, shape->rank - 2, shape->sizes[shape->rank - 1]);
}

/* These two take and fill the spatial axes, 2 to 4, of points. */
static bool picture_point(const graft_window *window, const int64_t *output, const int64_t *tap,
                          const graft_shape *pictures, int64_t *picture)
{
    for (int i = 0; i < GRAFT_WINDOW_RANK; i++) {
        picture[2 + i] =
            output[2 + i] * window->stride[i] + tap[2 + i] * window->dilation[i] - window->pad[i];
        if (picture[2 + i] < 0 || picture[2 + i] >= pictures->sizes[2 + i])
            return false;
    }
    return true;
}

static bool output_point(const graft_window *window, const int64_t *picture, const int64_t *tap,
                         const graft_shape *outputs, int64_t *output)
{
    for (int i = 0; i < GRAFT_WINDOW_RANK; i++) {
        int64_t start = picture[2 + i] + window->pad[i] - tap[2 + i] * window->dilation[i];
        output[2 + i] = start / window->stride[i];
        if (start < 0 || start % window->stride[i] || output[2 + i] >= outputs->sizes[2 + i])
            return false;
    }
    return true;
}

static graft_shape tap_shape(const graft_window *window)
{
    return (graft_shape){5, {1, 1, window->size[0], window->size[1], window->size[2]}};
}

static void conv(site *at)
{
    const graft_command *command = at->command;
    const graft_shape *filters = &command->operands[1].shape;
    int64_t group = at->point[1] / (filters->sizes[0] / command->window.groups);
    graft_shape taps = tap_shape(&command->window);
    int64_t tap[GRAFT_MAX_RANK] = {0};
    do {
        int64_t picture[GRAFT_MAX_RANK] = {at->point[0], group * filters->sizes[1]};
        const int64_t filter[GRAFT_MAX_RANK] = {at->point[1], 0, tap[2], tap[3], tap[4]};
        if (picture_point(&command->window, at->point, tap, &command->operands[0].shape, picture))
            add_dot(at, picture, 1, filter, 1, filters->sizes[1]);
    } while (advance(tap, &taps));
}

static void conv_input_gradient(site *at)
{
    const graft_command *command = at->command;
    const graft_shape *filters = &command->operands[1].shape;
    int64_t per_group = filters->sizes[0] / command->window.groups;
    int64_t group = at->point[1] / filters->sizes[1];
    graft_shape taps = tap_shape(&command->window);
    int64_t tap[GRAFT_MAX_RANK] = {0};
    do {
        int64_t output[GRAFT_MAX_RANK] = {at->point[0], group * per_group};
        const int64_t filter[GRAFT_MAX_RANK] = {output[1], at->point[1] % filters->sizes[1], tap[2],
                                                tap[3], tap[4]};
        if (output_point(&command->window, at->point, tap, &command->operands[0].shape, output))
            add_dot(at, output, 1, filter, 0, per_group);
    } while (advance(tap, &taps));
}

static void conv_filter_gradient(site *at)
{
    const graft_command *command = at->command;
    const graft_shape *filters = &command->output.shape;
    int64_t group = at->point[0] / (filters->sizes[0] / command->window.groups);
    graft_shape places = command->operands[1].shape;
    places.sizes[0] = places.sizes[1] = 1;
    int64_t place[GRAFT_MAX_RANK] = {0};
    do {
        int64_t picture[GRAFT_MAX_RANK] = {0, group * filters->sizes[1] + at->point[1]};
        const int64_t output[GRAFT_MAX_RANK] = {0, at->point[0], place[2], place[3], place[4]};
        if (picture_point(&command->window, place, at->point, &command->operands[0].shape, picture))
            add_dot(at, picture, 0, output, 0, command->operands[0].shape.sizes[0]);
    } while (advance(place, &places));
}

static void max_pool(site *at)
{
    const graft_command *command = at->command;
    graft_shape taps = tap_shape(&command->window);
    int64_t tap[GRAFT_MAX_RANK] = {0};
    int64_t position = 0;
    do {
        int64_t picture[GRAFT_MAX_RANK] = {at->point[0], at->point[1]};
        bool inside =
            picture_point(&command->window, at->point, tap, &command->operands[0].shape, picture);
        double candidate = inside ? operand(at, 0, picture) : -HUGE_VAL;
        if (!position || is_new_maximum(candidate, at->results[0])) {
            at->results[0] = candidate;
            at->results[1] = (double)position;
        }
        position++;
    } while (advance(tap, &taps));
}

static void max_pool_gradient(site *at)
{
    const graft_command *command = at->command;
    graft_shape taps = tap_shape(&command->window);
    int64_t tap[GRAFT_MAX_RANK] = {0};
    int64_t position = 0;
    do {
        int64_t output[GRAFT_MAX_RANK] = {at->point[0], at->point[1]};
        if (output_point(&command->window, at->point, tap, &command->operands[0].shape, output) &&
            operand(at, 1, output) == (double)position)
            at->results[0] += operand(at, 0, output);
        position++;
    } while (advance(tap, &taps));
}

static void scatter(site *at)
{
    const int axis = at->command->axis;
    const double last = (double)at->command->output.shape.sizes[axis] - 1;
    int64_t point[GRAFT_MAX_RANK];
    memcpy(point, at->point, sizeof point);
    for (point[axis] = 0; point[axis] < at->command->operands[0].shape.sizes[axis]; point[axis]++)
        if (fmin(fmax(operand(at, 1, point), 0), last) == (double)at->point[axis])
            at->results[0] += operand(at, 0, point);
}

/* The definition, a line at a time. */
static void transform(const frame *memory, const graft_command *command, double *terms)
{
    graft_shape lines = command->output.shape;
    const int64_t length = lines.sizes[command->axis];
    double complex roots[GRAFT_LONGEST_FFT];
    double complex line[GRAFT_LONGEST_FFT];
    for (int64_t j = 0; j < length; j++)
        roots[j] = cexp(-2 * M_PI * (double complex)I * (double)j / (double)length);
    lines.sizes[command->axis] = 1;
    int64_t point[GRAFT_MAX_RANK] = {0};
    int64_t *along = &point[command->axis];
    do {
        for (; *along < length; ++*along) {
            reference_evaluate(memory, &command->input, point, (double[2]){0}, terms);
            line[*along] = terms[command->parts[0]] + (double complex)I * terms[command->parts[1]];
        }
        for (*along = 0; *along < length; ++*along) {
            double complex sum = 0;
            for (int64_t j = 0; j < length; j++)
                sum += line[j] * roots[j * *along % length];
            reference_evaluate(memory, &command->output, point, (double[]){creal(sum), cimag(sum)},
                               terms);
        }
        *along = 0;
    } while (advance(point, &lines));
}

void reference_run(const frame *memory, const graft_command *command, double *terms)
{
    static void (*const meanings[])(site *) = {
        [GRAFT_COMMAND_REDUCE] = reduce,
        [GRAFT_COMMAND_MATMUL] = matmul,
        [GRAFT_COMMAND_CONV] = conv,
        [GRAFT_COMMAND_CONV_INPUT_GRADIENT] = conv_input_gradient,
        [GRAFT_COMMAND_CONV_FILTER_GRADIENT] = conv_filter_gradient,
        [GRAFT_COMMAND_MAX_POOL] = max_pool,
        [GRAFT_COMMAND_MAX_POOL_GRADIENT] = max_pool_gradient,
        [GRAFT_COMMAND_SCATTER] = scatter,
    };
    if (command->opcode == GRAFT_COMMAND_FFT) {
        transform(memory, command, terms);
        return;
    }
    if (command->opcode == GRAFT_COMMAND_SCAN) {
        for (int step = 0; step < command->steps; step++)
            for (int i = 0; i < command->body_count; i++)
                reference_run(&(frame){memory->arrays, step}, command->body[i], terms);
        return;
    }
    int64_t point[GRAFT_MAX_RANK] = {0};
    do {
        site at = {.memory = memory, .command = command, .point = point, .terms = terms};
        if (meanings[command->opcode])
            meanings[command->opcode](&at);
        reference_evaluate(memory, &command->output, point, at.results, terms);
    } while (advance(point, &command->output.shape));
}
