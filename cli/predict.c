/* graft predict */
#include "cli/inference.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct table {
    const inference *loaded;
    const graft_predictions *results;
} table;

/* A spreadsheet would run a cell that begins like a formula, unless an apostrophe comes first. */
static void write_cell(FILE *out, const char *prefix, const char *text)
{
    char *end;
    strtod(text, &end);
    const bool formula = !*prefix && *text && strchr("=+-@\t\r", *text) && *end;
    const bool quoted = text[strcspn(text, ",;\"\t\r\n")];
    fprintf(out, "%s%s%s", quoted ? "\"" : "", formula ? "'" : "", prefix);
    for (; *text; text++)
        fprintf(out, *text == '"' ? "\"%c" : "%c", *text);
    fputs(quoted ? "\"" : "", out);
}

/* A single output that stands for two classes is shown as a probability for each. */
static int64_t shown_outputs(const inference *loaded)
{
    return loaded->info->classifies && loaded->info->probabilities && loaded->outputs == 1
               ? 2
               : loaded->outputs;
}

static double shown_output(const inference *loaded, const graft_predictions *results,
                           int64_t sample, int64_t index)
{
    const float *values = results->probabilities + sample * loaded->outputs;
    if (shown_outputs(loaded) == loaded->outputs)
        return (double)values[index];
    return (double)(index ? *values : 1 - *values);
}

static void write_header(FILE *out, const inference *loaded)
{
    const graft_model_info *info = loaded->info;
    const int64_t count = shown_outputs(loaded);
    fputs(graft_data_file(loaded->data, 0) ? "file," : "", out);
    for (int64_t step = 0; step < info->labels; step++)
        fprintf(out, info->labels > 1 ? "label%" PRId64 "," : "label,", step);
    const char letter = info->probabilities ? 'p' : 'y';
    for (int64_t i = 0; i < count; i++) {
        if (info->class_names && count == info->classes)
            write_cell(out, (char[]){letter, '_', '\0'}, info->class_names[i]);
        else if (!info->classifies && info->targets.named && (int64_t)info->targets.count == count)
            write_cell(out, "", info->targets.items[i].name);
        else if (info->labels > 1)
            fprintf(out, "%c%" PRId64 "_%" PRId64, letter, i / info->classes, i % info->classes);
        else
            fprintf(out, "%c%" PRId64, letter, i);
        fputc(i + 1 < count ? ',' : '\n', out);
    }
}

static void write_csv(FILE *out, const void *user)
{
    const inference *loaded = ((const table *)user)->loaded;
    const graft_predictions *results = ((const table *)user)->results;
    const graft_model_info *info = loaded->info;
    const int64_t count = shown_outputs(loaded);
    write_header(out, loaded);
    for (int64_t row = 0; row < loaded->samples; row++) {
        if (graft_data_file(loaded->data, row)) {
            write_cell(out, "", graft_data_file(loaded->data, row));
            fputc(',', out);
        }
        for (int64_t i = row * info->labels; results->labels && i < (row + 1) * info->labels; i++) {
            if (info->class_names)
                write_cell(out, "", info->class_names[results->labels[i]]);
            else
                fprintf(out, "%" PRId32, results->labels[i]);
            fputc(',', out);
        }
        for (int64_t i = 0; i < count; i++)
            fprintf(out, "%.9g%c", shown_output(loaded, results, row, i),
                    i + 1 < count ? ',' : '\n');
    }
}

static json_t *label_json(const graft_model_info *info, const int32_t *labels)
{
    if (info->labels == 1)
        return info->class_names ? json_text(info->class_names[*labels]) : json_integer(*labels);
    json_t *steps = json_array();
    for (int64_t step = 0; step < info->labels; step++)
        json_array_append_new(steps, json_integer(labels[step]));
    return steps;
}

static json_t *predictions_json(const inference *loaded, const graft_predictions *results)
{
    const graft_model_info *info = loaded->info;
    json_t *files = graft_data_file(loaded->data, 0) ? json_array() : NULL;
    json_t *labels = results->labels ? json_array() : NULL;
    json_t *rows = json_array();
    for (int64_t sample = 0; sample < loaded->samples; sample++) {
        json_t *row = json_array();
        for (int64_t i = 0; i < shown_outputs(loaded); i++)
            json_array_append_new(row, json_number(shown_output(loaded, results, sample, i)));
        json_array_append_new(rows, row);
        if (labels)
            json_array_append_new(labels,
                                  label_json(info, results->labels + sample * info->labels));
        if (files)
            json_array_append_new(files, json_text(graft_data_file(loaded->data, sample)));
    }
    return json_pack("{s:o, s:o*, s:o*, s:o*, s:o}", "device",
                     json_text(graft_device_id(loaded->device)), "files", files, "classes",
                     json_classes(info), "labels", labels,
                     info->probabilities ? "probabilities" : "outputs", rows);
}

static int save_npy(const char *path, const inference *loaded, const float *outputs)
{
    graft_shape sample = loaded->info->output;
    graft_tensor tensor = {.shape = {sample.rank + 1, {loaded->samples}}, .values = outputs};
    memcpy(tensor.shape.sizes + 1, sample.sizes, (size_t)sample.rank * sizeof sample.sizes[0]);
    graft_error error;
    return graft_tensor_save(&tensor, path, &error) ? 0 : failure(&error);
}

static int deliver(const invocation *given, const inference *loaded,
                   const graft_predictions *results)
{
    const char *path = flag_value(given, "output");
    if (!path && results->probabilities && given->json)
        return print_json(predictions_json(loaded, results));
    if (!path && results->probabilities) {
        write_csv(stdout, &(table){loaded, results});
        return 0;
    }
    int status = !results->probabilities ? save_npy(path, loaded, results->outputs)
                                         : save_text(path, write_csv, &(table){loaded, results});
    if (status || !given->json)
        return status;
    return print_json(json_pack("{s:o, s:I, s:o}", "device",
                                json_text(graft_device_id(loaded->device)), "samples",
                                (json_int_t)loaded->samples, "output", json_text(path)));
}

static int infer(const invocation *given, const inference *loaded)
{
    const char *path = flag_value(given, "output");
    graft_error error;
    if (path &&
        !graft_file_check_output(
            path, (const char *[]){given->operands[0], flag_value(given, "inputs")}, 2, &error))
        return failure(&error);
    const bool raw = path && ends_with(path, ".npy");
    float *values = calloc((size_t)loaded->samples, (size_t)loaded->outputs * sizeof *values);
    int32_t *labels = calloc((size_t)(loaded->samples * loaded->info->labels) + 1, sizeof *labels);
    graft_predictions results = {raw ? values : NULL, raw ? NULL : values,
                                 loaded->info->classifies && !raw ? labels : NULL};
    int status = !values || !labels ? out_of_memory()
                 : graft_predict(loaded->device, loaded->model, loaded->data, &results, &error)
                     ? deliver(given, loaded, &results)
                     : failure(&error);
    free(values);
    free(labels);
    return status;
}

static int predict(const invocation *given)
{
    return with_inference(given, infer);
}

const command predict_command = {
    .name = "predict",
    .operands = "MODEL",
    .summary = "Run a model on new samples",
    .fewest_operands = 1,
    .most_operands = 1,
    .flags = {INPUT_FLAGS,
              {"output", "FILE",
               ".npy for the last layer's raw values, else CSV (default: CSV on stdout)"}},
    .run = predict};
