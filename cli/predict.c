/* graft eval and graft predict */
#include "cli/cli.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { WIDEST_CONFUSION = 4096, WIDEST_PRINTED_CONFUSION = 40 };

typedef struct subject {
    graft_model *model;
    graft_data *data;
    graft_device *device;
    int64_t samples, outputs;
    bool classifies;
} subject;

static int with_subject(const invocation *given,
                        int (*work)(const invocation *given, const subject *loaded))
{
    graft_error error;
    graft_data_params files = {flag_value(given, "inputs"), flag_value(given, "targets")};
    if (!files.inputs)
        return usage_error(given, "--inputs is missing");
    subject loaded = {.model = graft_model_load(given->operands[0], &error)};
    loaded.data = loaded.model ? graft_data_load(&files, &error) : NULL;
    loaded.device = loaded.data ? graft_device_open(&given->device, &error) : NULL;
    if (loaded.device) {
        announce_device(given, loaded.device);
        loaded.samples = graft_data_inputs(loaded.data)->shape.sizes[0];
        loaded.outputs = graft_shape_count(&graft_model_describe(loaded.model)->output);
        loaded.classifies = graft_model_describe(loaded.model)->classifies;
    }
    int status = loaded.device ? work(given, &loaded) : failure(&error);
    graft_model_free(loaded.model);
    graft_data_free(loaded.data);
    graft_device_free(loaded.device);
    return status;
}

static json_t *confusion_json(const int64_t *confusion, int64_t classes)
{
    json_t *rows = json_array();
    for (int64_t truth = 0; truth < classes; truth++) {
        json_t *row = json_array();
        for (int64_t guess = 0; guess < classes; guess++)
            json_array_append_new(row, json_integer(confusion[truth * classes + guess]));
        json_array_append_new(rows, row);
    }
    return rows;
}

static void print_confusion(const int64_t *confusion, int64_t classes, int64_t samples)
{
    int width = 2 + snprintf(NULL, 0, "%" PRId64, samples > classes ? samples : classes);
    printf("\nconfusion matrix (rows: true class; columns: predicted)\n%*s", width, "");
    for (int64_t guess = 0; guess < classes; guess++)
        printf("%*" PRId64, width, guess);
    for (int64_t truth = 0; truth < classes; truth++) {
        printf("\n%*" PRId64 ":", width - 1, truth);
        for (int64_t guess = 0; guess < classes; guess++)
            printf("%*" PRId64, width, confusion[truth * classes + guess]);
    }
    putchar('\n');
}

static int evaluate(const invocation *given, const subject *loaded)
{
    bool tabulated = loaded->classifies &&
                     loaded->outputs <= (given->json ? WIDEST_CONFUSION : WIDEST_PRINTED_CONFUSION);
    int64_t *confusion =
        tabulated ? calloc((size_t)(loaded->outputs * loaded->outputs), sizeof *confusion) : NULL;
    if (tabulated && !confusion)
        return out_of_memory();
    graft_error error;
    graft_evaluation result;
    int status =
        graft_evaluate(loaded->device, loaded->model, loaded->data, &result, confusion, &error)
            ? 0
            : failure(&error);
    if (!status && given->json) {
        status = print_json(json_pack(
            "{s:o, s:I, s:o, s:o*, s:o*}", "device", json_text(graft_device_id(loaded->device)),
            "samples", (json_int_t)loaded->samples, "loss", json_number(result.loss), "accuracy",
            loaded->classifies ? json_number(result.accuracy) : NULL, "confusion",
            tabulated ? confusion_json(confusion, loaded->outputs) : NULL));
    } else if (!status) {
        printf("samples %" PRId64 "\nloss %.4g\n", loaded->samples, result.loss);
        if (loaded->classifies)
            printf("accuracy %.4f\n", result.accuracy);
        if (tabulated)
            print_confusion(confusion, loaded->outputs, loaded->samples);
        else if (loaded->classifies)
            printf("the confusion matrix is too wide to print; --json gives it up to %d classes\n",
                   WIDEST_CONFUSION);
    }
    free(confusion);
    return status;
}

static int eval(const invocation *given)
{
    return flag_value(given, "targets") ? with_subject(given, evaluate)
                                        : usage_error(given, "--targets is missing");
}

typedef struct table {
    const subject *loaded;
    const graft_predictions *results;
} table;

static void write_csv(FILE *out, const void *user)
{
    const subject *loaded = ((const table *)user)->loaded;
    const graft_predictions *results = ((const table *)user)->results;
    bool chances = !strcmp(graft_model_describe(loaded->model)->loss, "cross_entropy");
    fputs(results->labels ? "label," : "", out);
    for (int64_t i = 0; i < loaded->outputs; i++)
        fprintf(out, "%s%" PRId64 "%c", chances ? "p" : "y", i,
                i + 1 < loaded->outputs ? ',' : '\n');
    for (int64_t row = 0; row < loaded->samples; row++) {
        if (results->labels)
            fprintf(out, "%" PRId32 ",", results->labels[row]);
        for (int64_t i = 0; i < loaded->outputs; i++)
            fprintf(out, "%.9g%c", (double)results->probabilities[row * loaded->outputs + i],
                    i + 1 < loaded->outputs ? ',' : '\n');
    }
}

static json_t *predictions_json(const subject *loaded, const graft_predictions *results)
{
    json_t *labels = results->labels ? json_array() : NULL;
    json_t *rows = json_array();
    for (int64_t sample = 0; sample < loaded->samples; sample++) {
        json_t *row = json_array();
        for (int64_t i = 0; i < loaded->outputs; i++)
            json_array_append_new(
                row, json_number((double)results->probabilities[sample * loaded->outputs + i]));
        json_array_append_new(rows, row);
        if (labels)
            json_array_append_new(labels, json_integer(results->labels[sample]));
    }
    bool chances = !strcmp(graft_model_describe(loaded->model)->loss, "cross_entropy");
    return json_pack("{s:o, s:o*, s:o}", "device", json_text(graft_device_id(loaded->device)),
                     "labels", labels, chances ? "probabilities" : "outputs", rows);
}

static int save_npy(const char *path, const subject *loaded, const float *outputs)
{
    graft_shape sample = graft_model_describe(loaded->model)->output;
    graft_tensor tensor = {.shape = {sample.rank + 1, {loaded->samples}}, .values = outputs};
    memcpy(tensor.shape.sizes + 1, sample.sizes, (size_t)sample.rank * sizeof sample.sizes[0]);
    graft_error error;
    return graft_tensor_save(&tensor, path, &error) ? 0 : failure(&error);
}

static int deliver(const invocation *given, const subject *loaded, const graft_predictions *results)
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

static int infer(const invocation *given, const subject *loaded)
{
    const char *path = flag_value(given, "output");
    graft_error error;
    if (path &&
        !graft_file_check_output(
            path, (const char *[]){given->operands[0], flag_value(given, "inputs")}, 2, &error))
        return failure(&error);
    const char *dot = path ? strrchr(path, '.') : NULL;
    bool raw = dot && !strcasecmp(dot, ".npy");
    float *values = calloc((size_t)loaded->samples, (size_t)loaded->outputs * sizeof *values);
    int32_t *labels = calloc((size_t)loaded->samples, sizeof *labels);
    graft_predictions results = {raw ? values : NULL, raw ? NULL : values,
                                 loaded->classifies && !raw ? labels : NULL};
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
    return with_subject(given, infer);
}

#define INPUTS_FLAG                                                                                \
    {                                                                                              \
        "inputs", "FILE", "the samples: IDX or .npy, plain or gzipped"                             \
    }

const command eval_command = {
    "eval", "MODEL", "Measure a model's loss, accuracy and confusion matrix",
    1,      1,       {INPUTS_FLAG, {"targets", "FILE", "their classes or target numbers"}},
    false,  eval};

const command predict_command = {
    "predict",
    "MODEL",
    "Run a model on new samples",
    1,
    1,
    {INPUTS_FLAG,
     {"output", "FILE", ".npy for the last layer's raw values, else CSV (default: CSV on stdout)"}},
    false,
    predict};
