#include "train/fit.h"

#include <inttypes.h>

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
    if (data->inputs.lines && !part_check_complete(&data->inputs, error))
        return false;
    return shapes_fit(sample, model->input) ||
           FAIL(error, GRAFT_INVALID, "%s: its samples have shape %s, but the model takes %s",
                data->inputs.name, shape_phrase(sample).chars, shape_phrase(model->input).chars);
}

bool data_holds_classes(const graft_data *data, graft_shape output)
{
    return data->targets.name && data->targets.tensor.type != GRAFT_FLOAT32 &&
           sample_width(&data->targets.tensor) == 1 && graft_shape_count(&output) > 1;
}

static bool check_classes(const data_part *targets, graft_shape output, graft_error *error)
{
    int64_t classes = graft_shape_count(&output);
    if (output.sizes[output.rank - 1] != classes && shape_squeeze(output).rank > 1)
        return FAIL(error, GRAFT_INVALID,
                    "%s holds one class a sample, but the layers give shape %s; add \"flatten\" "
                    "before the dense layers",
                    targets->name, shape_phrase(output).chars);
    for (int64_t row = 0; row < targets->tensor.shape.sizes[0]; row++) {
        int64_t label = (int64_t)tensor_at(&targets->tensor, row);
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
    const data_part *targets = &data->targets;
    if (!targets->name)
        return FAIL(error, GRAFT_INVALID, "%s comes without targets", data->inputs.name);
    bool classes = data_holds_classes(data, model->output);
    if (classes && model->classifies)
        return check_classes(targets, model->output, error);
    graft_shape sample = shape_rest(targets->tensor.shape);
    if (!model->classifies && shapes_fit(sample, model->output))
        return true;
    bool hint = model->classifies || (sample_width(&targets->tensor) == 1 && !classes);
    return FAIL(error, GRAFT_INVALID,
                "%s has %" PRId64 " %s values a sample, in shape %s, but the model has %" PRId64
                " outputs, in shape %s%s",
                targets->name, sample_width(&targets->tensor), type_name(targets->tensor.type),
                shape_phrase(sample).chars, graft_shape_count(&model->output),
                shape_phrase(model->output).chars,
                hint ? "; classes need one integer a sample, and more than one output" : "");
}
