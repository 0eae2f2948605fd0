#include "learn/rows.h"

#include "compile/program.h"

#include <stdlib.h>

bool rows_check(const graft_data *data, graft_error *error)
{
    if (!data)
        return FAIL(error, GRAFT_INVALID, "learning needs data");
    const data_part *inputs = &data->inputs;
    for (size_t i = 0; i < inputs->columns.count; i++)
        if (inputs->columns.items[i].category_count)
            return FAIL(error, GRAFT_INVALID,
                        "%s: column \"%s\" is text; leave it out with --ignore", inputs->name,
                        inputs->columns.items[i].name);
    return !inputs->lines || part_check_complete(inputs, error);
}

bool rows_open(row_source *rows, const graft_tensor *values, graft_error *error)
{
    const int64_t count = values->shape.sizes[0];
    const int64_t width = sample_width(values);
    *rows = (row_source){.all = {count,
                                 {GRAFT_SHAPE(count, width), values->type, values->values},
                                 {GRAFT_SHAPE(count, 0), GRAFT_FLOAT32}},
                         .width = width,
                         .range = values->type == GRAFT_UINT8 ? UINT8_MAX : 1};
    if (count > INT32_MAX)
        return FAIL(error, GRAFT_INVALID, "there can be at most 2^31 samples");
    rows->means = allocate((size_t)width, sizeof *rows->means, error);
    double *sums = rows->means ? allocate((size_t)width, sizeof *sums, error) : NULL;
    if (!sums)
        return false;
    for (int64_t row = 0; row < count; row++)
        for (int64_t i = 0; i < width; i++)
            sums[i] += tensor_at(values, row * width + i);
    for (int64_t i = 0; i < width; i++)
        rows->means[i] = (float)(sums[i] / (double)count / rows->range);
    free(sums);
    return true;
}

void rows_free(row_source *rows)
{
    for (size_t i = 0; i < LENGTH(rows->batches.programs); i++)
        graft_program_free(rows->batches.programs[i]);
    feed_free(&rows->batches);
    free(rows->means);
}

static graft_program *compile(const row_source *rows, graft_device *device, int64_t batch,
                              rows_step *step, void *user, graft_error *error)
{
    graft_graph *graph = graft_graph_create(error);
    if (!graph)
        return NULL;
    graft_node *inputs;
    graft_node *no_targets;
    feed_take(&rows->batches, graph, batch, &inputs, &no_targets);
    inputs = graft_scale(graft_cast(inputs, GRAFT_FLOAT32), 1 / rows->range);
    if (inputs)
        step(user, inputs);
    return program_consume(device, graph, error);
}

bool rows_upload(row_source *rows, graft_device *device, const graft_train_params *order,
                 rows_step *step, void *user, graft_error *error)
{
    const int64_t count = rows->all.count;
    rows->batch = min64(order->batch, count);
    const int64_t sizes[] = {rows->batch, count % rows->batch};
    bool done =
        feed_create(&rows->batches, device, &rows->all, (selection){NULL, count}, order, 0, error);
    for (size_t i = 0; done && i < LENGTH(sizes) && sizes[i]; i++) {
        rows->batches.programs[i] = compile(rows, device, sizes[i], step, user, error);
        done = rows->batches.programs[i];
    }
    return done;
}

bool rows_run(row_source *rows, int64_t epoch, graft_error *error)
{
    graft_program *const *programs = rows->batches.programs;
    return feed_seek(&rows->batches, epoch, 0, error) &&
           graft_program_run(programs[0], (uint64_t)(rows->all.count / rows->batch), error) &&
           (!programs[1] || graft_program_run(programs[1], 1, error));
}
