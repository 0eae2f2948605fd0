#include "data/data.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

row_name part_row(const data_part *values, int64_t row)
{
    row_name name;
    snprintf(name.chars, sizeof name.chars,
             values->lines ? "%s:%" PRId64 : "%s: row %" PRId64 " (counting from 0)", values->name,
             values->lines ? values->lines[row] : row);
    return name;
}

bool part_check_complete(const data_part *values, graft_error *error)
{
    int64_t gap = tensor_find_nonfinite(&values->tensor);
    int64_t width = sample_width(&values->tensor);
    return gap < 0 ||
           FAIL(error, GRAFT_INVALID, "%s: column \"%s\" has no value",
                part_row(values, gap / width).chars, values->columns.items[gap % width].name);
}

bool part_check_channels(const data_part *pictures, graft_error *error)
{
    enum { MOST_CHANNELS = 4, SHORTEST_SIDE = 16 };
    const graft_shape sample = shape_rest(pictures->tensor.shape);
    const int64_t *sizes = sample.sizes;
    return sample.rank != 3 || sizes[2] > MOST_CHANNELS ||
           min64(sizes[0], sizes[1]) < SHORTEST_SIDE ||
           (pictures->tensor.type != GRAFT_UINT8 && sizes[0] != sizes[1]) ||
           FAIL(error, GRAFT_INVALID,
                "%s: its samples have shape %s, like pictures with their channels last; save them "
                "as [samples, channels, height, width], as NumPy's transpose(0, 3, 1, 2) does",
                pictures->name, shape_phrase(sample).chars);
}

static bool check_part(data_part *values, graft_error *error)
{
    graft_shape *shape = &values->tensor.shape;
    if (!shape->rank || !graft_shape_count(shape) || shape->sizes[0] > INT32_MAX)
        return FAIL(error, GRAFT_INVALID, "%s: the shape %s holds no samples, or over 2^31",
                    values->name, shape_phrase(*shape).chars);
    if (shape->rank == 1)
        *shape = GRAFT_SHAPE(shape->sizes[0], 1);
    int64_t bad = values->lines ? -1 : tensor_find_nonfinite(&values->tensor);
    int64_t width = sample_width(&values->tensor);
    return bad < 0 || FAIL(error, GRAFT_INVALID, "%s holds NaN or infinity, as value %" PRId64,
                           part_row(values, bad / width).chars, bad % width);
}

static void move_row(data_part *values, int64_t to, int64_t from)
{
    size_t bytes = (size_t)sample_width(&values->tensor) * graft_type_size(values->tensor.type);
    char *all = (char *)values->tensor.values;
    memcpy(all + (size_t)to * bytes, all + (size_t)from * bytes, bytes);
    if (values->lines)
        values->lines[to] = values->lines[from];
}

static bool drop_unlabelled(graft_data *data, graft_error *error)
{
    data_part *targets = &data->targets;
    const int64_t width = sample_width(&targets->tensor);
    int64_t kept = 0;
    for (int64_t row = 0; row < data_count(data); row++) {
        const float *values = (const float *)targets->tensor.values + row * width;
        if (tensor_find_nonfinite(&(graft_tensor){GRAFT_SHAPE(width), GRAFT_FLOAT32, values}) >= 0)
            continue;
        if (kept < row) {
            move_row(&data->inputs, kept, row);
            move_row(targets, kept, row);
            if (data->files)
                data->files[kept] = data->files[row];
        }
        kept++;
    }
    if (kept < data_count(data))
        text_add(&data->summary, "  rows skipped for having no target: %" PRId64 "\n",
                 data_count(data) - kept);
    data->inputs.tensor.shape.sizes[0] = targets->tensor.shape.sizes[0] = kept;
    return kept || FAIL(error, GRAFT_INVALID, "%s: no row has a value for the target \"%s\"",
                        targets->name, targets->columns.items[0].name);
}

static bool check_counts(const graft_data *data, graft_error *error)
{
    const int64_t targets = data->targets.tensor.shape.sizes[0];
    if (targets == data_count(data))
        return true;
    const data_part *longer = targets > data_count(data) ? &data->targets : &data->inputs;
    return FAIL(error, GRAFT_INVALID,
                "%s has %" PRId64 " samples, but %s has %" PRId64 "; the first left over is %s",
                data->inputs.name, data_count(data), data->targets.name, targets,
                part_row(longer, min64(targets, data_count(data))).chars);
}

bool data_finish(graft_data *data, graft_error *error)
{
    return check_part(&data->inputs, error) &&
           (!data->targets.name ||
            (check_part(&data->targets, error) && check_counts(data, error) &&
             (!data->targets.lines || drop_unlabelled(data, error))));
}

static bool copy_part(data_part *values, const graft_tensor *given, const char *name,
                      graft_error *error)
{
    graft_tensor accepted;
    if (!tensor_accept(given, &accepted, error))
        return FAIL_AT(error, "%s", name);
    void *copy = allocate(tensor_bytes(&accepted), 1, error);
    if (copy && accepted.values)
        memcpy(copy, accepted.values, tensor_bytes(&accepted));
    *values = (data_part){name, {accepted.shape, accepted.type, copy}};
    return copy;
}

graft_data *graft_data_create(const graft_tensor *inputs, const graft_tensor *targets,
                              graft_error *error)
{
    PLAIN_FLOATS;
    graft_data *data = allocate(1, sizeof *data, error);
    if (data && copy_part(&data->inputs, inputs, "the inputs tensor", error) &&
        (!targets || copy_part(&data->targets, targets, "the targets tensor", error)) &&
        data_finish(data, error))
        return data;
    graft_data_free(data);
    return NULL;
}

void graft_data_free(graft_data *data)
{
    if (!data)
        return;
    free((void *)data->inputs.tensor.values);
    free((void *)data->targets.tensor.values);
    free(data->inputs.lines);
    free(data->targets.lines);
    arena_free(&data->memory);
    free(data);
}

const graft_tensor *graft_data_inputs(const graft_data *data)
{
    return data ? &data->inputs.tensor : NULL;
}

const graft_tensor *graft_data_targets(const graft_data *data)
{
    return data && data->targets.name ? &data->targets.tensor : NULL;
}

const char *graft_data_summary(const graft_data *data)
{
    return data ? text_string(&data->summary) : "";
}

const char *graft_data_file(const graft_data *data, int64_t sample)
{
    return data && data->files && sample >= 0 && sample < data_count(data) ? data->files[sample]
                                                                           : NULL;
}
