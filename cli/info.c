/* graft info */
#include "cli/cli.h"

#include <inttypes.h>
#include <string.h>

static json_t *scaling_json(const graft_scaling *scaling)
{
    if (!scaling->count)
        return json_null();
    json_t *offsets = json_array();
    json_t *ranges = json_array();
    for (size_t i = 0; i < scaling->count; i++) {
        json_array_append_new(offsets, json_number(scaling->offsets[i]));
        json_array_append_new(ranges, json_number(scaling->ranges[i]));
    }
    return json_pack("{s:i, s:o, s:o}", "axis", scaling->axis, "offsets", offsets, "ranges",
                     ranges);
}

static json_t *columns_json(const graft_columns *columns, bool filled)
{
    json_t *list = columns->count ? json_array() : NULL;
    for (size_t i = 0; i < columns->count; i++) {
        const graft_column *column = &columns->items[i];
        const size_t count = column->category_count;
        json_t *fill = !filled ? NULL
                       : count ? json_text(column->categories[(size_t)column->fill])
                               : json_number(column->fill);
        json_array_append_new(
            list, json_pack("{s:o, s:o*, s:o*}", "name", json_text(column->name), "categories",
                            count ? json_names(column->categories, count) : NULL, "fill", fill));
    }
    return list;
}

static json_t *model_json(const graft_model_info *model, bool has_loss)
{
    json_t *layers = json_array();
    for (size_t i = 0; i < model->layer_count; i++) {
        const graft_layer_info *layer = &model->layer_infos[i];
        json_array_append_new(layers,
                              json_pack("{s:o, s:s, s:o, s:I}", "name", json_text(layer->name),
                                        "layer", layer->text, "output", json_shape(layer->output),
                                        "parameters", (json_int_t)layer->parameters));
    }
    return json_pack("{s:s, s:o, s:o, s:o, s:I, s:o*, s:b, s:o, s:o*, s:o, s:s?, s:b, s:o*}",
                     "layer_list", model->layers, "layers", layers, "input",
                     json_shape(model->input), "output", json_shape(model->output), "parameters",
                     (json_int_t)model->parameters, "columns", columns_json(&model->columns, true),
                     "resizes", model->resizes, "scale", scaling_json(&model->input_scale),
                     "targets", columns_json(&model->targets, false), "target_scale",
                     scaling_json(&model->target_scale), "loss", has_loss ? model->loss : NULL,
                     "classifies", model->classifies, "classes", json_classes(model));
}

typedef struct widths {
    int name, layer;
} widths;

static void print_row(widths width, const char *name, const char *text, graft_shape shape,
                      int64_t parameters)
{
    print_name("", name);
    printf("%*s %-*s  ", width.name - (int)strlen(name), "", width.layer, text);
    int used = 0;
    for (int axis = 0; axis < shape.rank; axis++)
        used += printf("%s%" PRId64, axis ? "x" : "", shape.sizes[axis]);
    if (parameters)
        printf("%*s %12" PRId64, used < 16 ? 16 - used : 0, "", parameters);
    putchar('\n');
}

static void print_formula(const graft_scaling *scaling, size_t place)
{
    place = scaling->count > 1 ? place : 0;
    if (!scaling->count)
        fputs("as it is", stdout);
    else if (scaling->offsets[place] != 0)
        printf("(x - %.7g) / %.7g", scaling->offsets[place], scaling->ranges[place]);
    else
        printf("x / %.7g", scaling->ranges[place]);
}

static void print_names(const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        print_name(i ? ", " : "", names[i]);
}

static void print_columns(const graft_columns *columns, const graft_scaling *scaling, bool filled)
{
    size_t place = 0;
    for (const graft_column *next = columns->items; next < columns->items + columns->count;
         next++) {
        print_name(columns->named ? "  " : "  column ", next->name);
        fputs(next->category_count ? ": one of " : ": ", stdout);
        if (next->category_count)
            print_names(next->categories, next->category_count);
        else
            print_formula(scaling, place++);
        place += next->category_count;
        if (filled && next->category_count)
            print_name("; if missing, ", next->categories[(size_t)next->fill]);
        else if (filled)
            printf("; if missing, %.7g", next->fill);
        putchar('\n');
    }
}

static void print_preprocessing(const graft_model_info *model)
{
    const graft_scaling *scaling = &model->input_scale;
    printf("preprocessing:%s", model->resizes ? " pictures are resized to the input;" : "");
    if (model->columns.count) {
        puts(" a table's columns");
        print_columns(&model->columns, scaling, true);
    } else if (scaling->count > 1) {
        printf(" along axis %d\n", scaling->axis);
        for (size_t place = 0; place < scaling->count; place++) {
            printf("  %zu: ", place);
            print_formula(scaling, place);
            putchar('\n');
        }
    } else {
        fputs(scaling->count ? " " : " none", stdout);
        if (scaling->count)
            print_formula(scaling, 0);
        putchar('\n');
    }
}

static void widen(int *width, const char *text)
{
    if ((int)strlen(text) > *width)
        *width = (int)strlen(text);
}

static void print_model(const graft_model_info *model, bool has_loss)
{
    widths width = {8, (int)strlen("layer")};
    for (size_t i = 0; i < model->layer_count; i++) {
        widen(&width.name, model->layer_infos[i].name);
        widen(&width.layer, model->layer_infos[i].text);
    }
    printf("%-*s %-*s  %-16s %12s\n", width.name, "name", width.layer, "layer", "output",
           "parameters");
    print_row(width, "", "input", model->input, 0);
    for (size_t i = 0; i < model->layer_count; i++) {
        const graft_layer_info *layer = &model->layer_infos[i];
        print_row(width, layer->name, layer->text, layer->output, layer->parameters);
    }
    printf("\nparameters: %" PRId64 "\n", model->parameters);
    print_preprocessing(model);
    if (has_loss)
        printf("loss: %s, on %s\n", model->loss, model->classifies ? "classes" : "numbers");
    if (model->targets.count) {
        puts("targets:");
        print_columns(&model->targets, &model->target_scale, false);
    }
}

static int info(const invocation *given)
{
    graft_error error;
    graft_model *model = graft_model_load(given->operands[0], &error);
    if (!model)
        return failure(&error);
    const bool has_loss = graft_model_knows_targets(model);
    int status = given->json ? print_json(model_json(graft_model_describe(model), has_loss)) : 0;
    if (!given->json)
        print_model(graft_model_describe(model), has_loss);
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
