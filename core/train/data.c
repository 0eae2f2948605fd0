#include "train/data.h"

#include <inttypes.h>
#include <stdlib.h>

static bool check_column(column *values, const char *name, graft_error *error)
{
    values->name = strdup(name);
    if (!values->name)
        return FAIL_MEMORY(error);
    graft_shape *shape = &values->tensor.shape;
    if (!shape->rank || !graft_shape_count(shape) || shape->sizes[0] > INT32_MAX)
        return FAIL(error, GRAFT_INVALID, "%s: the shape %s holds no samples, or over 2^31", name,
                    shape_phrase(*shape).chars);
    if (shape->rank == 1)
        *shape = GRAFT_SHAPE(shape->sizes[0], 1);
    int64_t bad = tensor_find_nonfinite(&values->tensor);
    return bad < 0 ||
           FAIL(error, GRAFT_INVALID,
                "%s: row %" PRId64 " (counting from 0) holds NaN or infinity, as value %" PRId64,
                name, bad / column_width(values), bad % column_width(values));
}

static graft_data *finish(graft_data *data, bool done, graft_error *error)
{
    if (done && data->targets.name && data->targets.tensor.shape.sizes[0] != data_count(data))
        done = FAIL(error, GRAFT_INVALID, "%s has %" PRId64 " samples, but %s has %" PRId64,
                    data->inputs.name, data_count(data), data->targets.name,
                    data->targets.tensor.shape.sizes[0]);
    if (done)
        return data;
    graft_data_free(data);
    return NULL;
}

static bool load_column(column *values, const char *path, graft_error *error)
{
    return tensor_load(path, &values->tensor, error) && check_column(values, path, error);
}

graft_data *graft_data_load(const graft_data_params *params, graft_error *error)
{
    if (!params || !params->inputs) {
        error_set(error, GRAFT_INVALID, "a data set needs a file of inputs");
        return NULL;
    }
    graft_data *data = allocate(1, sizeof *data, error);
    return finish(data,
                  data && load_column(&data->inputs, params->inputs, error) &&
                      (!params->targets || load_column(&data->targets, params->targets, error)),
                  error);
}

static bool copy_column(column *values, const graft_tensor *given, const char *name,
                        graft_error *error)
{
    graft_tensor accepted;
    if (!tensor_accept(given, &accepted, error))
        return FAIL_AT(error, "%s", name);
    void *copy = allocate(tensor_bytes(&accepted), 1, error);
    if (copy && accepted.values)
        memcpy(copy, accepted.values, tensor_bytes(&accepted));
    values->tensor = (graft_tensor){accepted.shape, accepted.type, copy};
    return copy && check_column(values, name, error);
}

graft_data *graft_data_create(const graft_tensor *inputs, const graft_tensor *targets,
                              graft_error *error)
{
    graft_data *data = allocate(1, sizeof *data, error);
    return finish(
        data,
        data && copy_column(&data->inputs, inputs, "the inputs tensor", error) &&
            (!targets || copy_column(&data->targets, targets, "the targets tensor", error)),
        error);
}

void graft_data_free(graft_data *data)
{
    if (!data)
        return;
    free((void *)data->inputs.tensor.values);
    free((void *)data->targets.tensor.values);
    free(data->inputs.name);
    free(data->targets.name);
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

int64_t column_integer(const column *values, int64_t row)
{
    const void *all = values->tensor.values;
    if (values->tensor.type == GRAFT_UINT8)
        return ((const uint8_t *)all)[row];
    return values->tensor.type == GRAFT_INT32 ? ((const int32_t *)all)[row]
                                              : (int64_t)((const uint32_t *)all)[row];
}

/* Flat samples fit any shape of their size. Other shapes must agree, or axes might be swapped. */
static bool shapes_fit(graft_shape a, graft_shape b)
{
    a = shape_squeeze(a);
    b = shape_squeeze(b);
    return graft_shape_count(&a) == graft_shape_count(&b) &&
           (a.rank < 2 || b.rank < 2 || shape_equal(a, b));
}

bool data_check_inputs(const graft_data *data, const graft_model_info *model, graft_error *error)
{
    graft_shape sample = shape_rest(data->inputs.tensor.shape);
    return shapes_fit(sample, model->input) ||
           FAIL(error, GRAFT_INVALID, "%s: its samples have shape %s, but the model takes %s",
                data->inputs.name, shape_phrase(sample).chars, shape_phrase(model->input).chars);
}

bool data_holds_classes(const graft_data *data, graft_shape output)
{
    return data->targets.name && data->targets.tensor.type != GRAFT_FLOAT32 &&
           column_width(&data->targets) == 1 && graft_shape_count(&output) > 1;
}

static bool check_classes(const column *targets, graft_shape output, graft_error *error)
{
    int64_t classes = graft_shape_count(&output);
    if (output.sizes[output.rank - 1] != classes && shape_squeeze(output).rank > 1)
        return FAIL(error, GRAFT_INVALID,
                    "%s holds one class a sample, but the layers give shape %s; add \"flatten\" "
                    "before the dense layers",
                    targets->name, shape_phrase(output).chars);
    for (int64_t row = 0; row < targets->tensor.shape.sizes[0]; row++) {
        int64_t label = column_integer(targets, row);
        if (label < 0 || label >= classes)
            return FAIL(error, GRAFT_INVALID,
                        "%s: row %" PRId64 " (counting from 0) has the label %" PRId64
                        ", but the model's %" PRId64 " outputs take labels from 0 to %" PRId64,
                        targets->name, row, label, classes, classes - 1);
    }
    return true;
}

bool data_check_targets(const graft_data *data, const graft_model_info *model, graft_error *error)
{
    const column *targets = &data->targets;
    if (!targets->name)
        return FAIL(error, GRAFT_INVALID, "%s comes without targets", data->inputs.name);
    bool classes = data_holds_classes(data, model->output);
    if (classes && model->classifies)
        return check_classes(targets, model->output, error);
    graft_shape sample = shape_rest(targets->tensor.shape);
    if (!model->classifies && shapes_fit(sample, model->output))
        return true;
    bool hint = model->classifies || (column_width(targets) == 1 && !classes);
    return FAIL(error, GRAFT_INVALID,
                "%s has %" PRId64 " %s values a sample, in shape %s, but the model has %" PRId64
                " outputs, in shape %s%s",
                targets->name, column_width(targets), type_name(targets->tensor.type),
                shape_phrase(sample).chars, graft_shape_count(&model->output),
                shape_phrase(model->output).chars,
                hint ? "; classes need one integer a sample, and more than one output" : "");
}
