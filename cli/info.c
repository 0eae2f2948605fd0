/* graft info */
#include "cli/cli.h"

#include <inttypes.h>
#include <string.h>

static json_t *model_json(const graft_model_info *model)
{
    json_t *layers = json_array();
    for (size_t i = 0; i < model->layer_count; i++) {
        const graft_layer_info *layer = &model->layer_infos[i];
        json_array_append_new(layers,
                              json_pack("{s:s, s:s, s:o, s:I}", "name", layer->name, "layer",
                                        layer->text, "output", json_shape(layer->output),
                                        "parameters", (json_int_t)layer->parameters));
    }
    return json_pack("{s:s, s:o, s:o, s:o, s:I, s:{s:f, s:f}, s:s, s:b}", "layer_list",
                     model->layers, "layers", layers, "input", json_shape(model->input), "output",
                     json_shape(model->output), "parameters", (json_int_t)model->parameters,
                     "scale", "offset", model->input_offset, "range", model->input_range, "loss",
                     model->loss, "classifies", model->classifies);
}

static void print_row(int width, const char *name, const char *text, graft_shape shape,
                      int64_t parameters)
{
    printf("%-8s %-*s  ", name, width, text);
    int used = 0;
    for (int axis = 0; axis < shape.rank; axis++)
        used += printf("%s%" PRId64, axis ? "x" : "", shape.sizes[axis]);
    if (parameters)
        printf("%*s %12" PRId64, used < 16 ? 16 - used : 0, "", parameters);
    putchar('\n');
}

static void print_model(const graft_model_info *model)
{
    int width = (int)strlen("layer");
    for (size_t i = 0; i < model->layer_count; i++)
        if ((int)strlen(model->layer_infos[i].text) > width)
            width = (int)strlen(model->layer_infos[i].text);
    printf("%-8s %-*s  %-16s %12s\n", "name", width, "layer", "output", "parameters");
    print_row(width, "", "input", model->input, 0);
    for (size_t i = 0; i < model->layer_count; i++) {
        const graft_layer_info *layer = &model->layer_infos[i];
        print_row(width, layer->name, layer->text, layer->output, layer->parameters);
    }
    printf("\nparameters: %" PRId64 "\npreprocessing: ", model->parameters);
    if (model->input_offset != 0)
        printf("(x - %.9g) / %.9g\n", model->input_offset, model->input_range);
    else if (model->input_range != 1)
        printf("x / %.9g\n", model->input_range);
    else
        puts("none");
    printf("loss: %s, on %s\n", model->loss, model->classifies ? "classes" : "numbers");
}

static int info(const invocation *given)
{
    graft_error error;
    graft_model *model = graft_model_load(given->operands[0], &error);
    if (!model)
        return failure(&error);
    int status = given->json ? print_json(model_json(graft_model_describe(model))) : 0;
    if (!given->json)
        print_model(graft_model_describe(model));
    graft_model_free(model);
    return status;
}

const command info_command = {
    .name = "info",
    .operands = "MODEL",
    .summary = "Show a model's layers, shapes, parameter counts and preprocessing",
    .fewest_operands = 1,
    .most_operands = 1,
    .run = info};
