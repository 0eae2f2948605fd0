/* graft eval and graft predict */
#include "cli/cli.h"
#include "cli/names.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { WIDEST_CONFUSION = 4096, WIDEST_PRINTED_CONFUSION = 40 };

typedef struct subject {
    graft_model *model;
    const graft_model_info *info;
    graft_data *data;
    graft_device *device;
    int64_t samples, outputs;
} subject;

static int choose_files(const invocation *given, graft_data_params *files)
{
    static const char *const headers[] = {
        [GRAFT_HEADER_AUTO] = "auto", [GRAFT_HEADER_YES] = "yes", [GRAFT_HEADER_NO] = "no"};
    *files = (graft_data_params){.inputs = flag_value(given, "inputs"),
                                 .targets = flag_value(given, "targets"),
                                 .target = flag_value(given, "target"),
                                 .ignore = flag_value(given, "ignore"),
                                 .encoding = flag_value(given, "encoding"),
                                 .labelled = given->command == &eval_command};
    const char *header = flag_value(given, "header");
    while (header && strcasecmp(header, headers[files->header]) != 0)
        if (++files->header == LENGTH(headers))
            return usage_error(given, "--header takes yes, no or auto");
    return files->inputs ? 0 : usage_error(given, "--inputs is missing");
}

static int with_subject(const invocation *given,
                        int (*work)(const invocation *given, const subject *loaded))
{
    graft_error error;
    graft_data_params files;
    int status = choose_files(given, &files);
    if (status)
        return status;
    subject loaded = {.model = graft_model_load(given->operands[0], &error)};
    files.model = loaded.model;
    loaded.data = loaded.model ? graft_data_load(&files, &error) : NULL;
    if (loaded.data && files.labelled && !graft_data_targets(loaded.data))
        status = usage_error(given, "--targets is missing, or --target for a column of the inputs");
    else if (loaded.data && graft_model_fit_inputs(loaded.model, loaded.data, &error) &&
             (!files.labelled || graft_model_infer_targets(loaded.model, loaded.data, &error)))
        loaded.device = graft_device_open(&given->device, &error);
    if (loaded.device) {
        announce_device(given, loaded.device);
        fputs(given->quiet ? "" : graft_data_summary(loaded.data), stderr);
        loaded.info = graft_model_describe(loaded.model);
        loaded.samples = graft_data_inputs(loaded.data)->shape.sizes[0];
        loaded.outputs = graft_shape_count(&loaded.info->output);
    }
    progress_display display = {0};
    if (!given->quiet && progress_on_terminal())
        graft_model_watch(loaded.model, progress_show_samples, &display);
    status = status ? status : loaded.device ? work(given, &loaded) : failure(&error);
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

static void print_confusion(const int64_t *confusion, const subject *loaded)
{
    const int64_t classes = loaded->info->classes;
    const int64_t most = loaded->samples * loaded->info->labels;
    int width = 2 + snprintf(NULL, 0, "%" PRId64, most > classes ? most : classes);
    printf("\nconfusion matrix (rows: true class; columns: predicted)\n%*s", width, "");
    for (int64_t guess = 0; guess < classes; guess++)
        printf("%*" PRId64, width, guess);
    for (int64_t truth = 0; truth < classes; truth++) {
        printf("\n%*" PRId64 ":", width - 1, truth);
        for (int64_t guess = 0; guess < classes; guess++)
            printf("%*" PRId64, width, confusion[truth * classes + guess]);
        if (loaded->info->class_names)
            print_name("  ", loaded->info->class_names[truth]);
    }
    putchar('\n');
}

static int report_evaluation(const invocation *given, const subject *loaded,
                             graft_evaluation result, const int64_t *confusion)
{
    const graft_model_info *info = loaded->info;
    if (given->json)
        return print_json(json_pack(
            "{s:o, s:I, s:o, s:o*, s:o*, s:o*}", "device",
            json_text(graft_device_id(loaded->device)), "samples", (json_int_t)loaded->samples,
            "loss", json_number(result.loss), "accuracy",
            info->classifies ? json_number(result.accuracy) : NULL, "classes", json_classes(info),
            "confusion", confusion ? confusion_json(confusion, info->classes) : NULL));
    printf("samples %" PRId64 "\nloss %.4g\n", loaded->samples, result.loss);
    if (info->classifies)
        printf("accuracy %.4f\n", result.accuracy);
    if (confusion)
        print_confusion(confusion, loaded);
    else if (info->classifies)
        printf("the confusion matrix is too wide to print; --json gives it up to %d classes\n",
               WIDEST_CONFUSION);
    return 0;
}

static int evaluate(const invocation *given, const subject *loaded)
{
    const int64_t classes = loaded->info->classes;
    bool tabulated =
        classes && classes <= (given->json ? WIDEST_CONFUSION : WIDEST_PRINTED_CONFUSION);
    int64_t *confusion = tabulated ? calloc((size_t)(classes * classes), sizeof *confusion) : NULL;
    if (tabulated && !confusion)
        return out_of_memory();
    graft_error error;
    graft_evaluation result;
    int status =
        graft_evaluate(loaded->device, loaded->model, loaded->data, &result, confusion, &error)
            ? report_evaluation(given, loaded, result, confusion)
            : failure(&error);
    free(confusion);
    return status;
}

static int eval(const invocation *given)
{
    return with_subject(given, evaluate);
}

typedef struct table {
    const subject *loaded;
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
static int64_t shown_outputs(const subject *loaded)
{
    return loaded->info->classifies && loaded->info->probabilities && loaded->outputs == 1
               ? 2
               : loaded->outputs;
}

static double shown_output(const subject *loaded, const graft_predictions *results, int64_t sample,
                           int64_t index)
{
    const float *values = results->probabilities + sample * loaded->outputs;
    if (shown_outputs(loaded) == loaded->outputs)
        return (double)values[index];
    return (double)(index ? *values : 1 - *values);
}

static void write_header(FILE *out, const subject *loaded)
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
    const subject *loaded = ((const table *)user)->loaded;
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

static json_t *predictions_json(const subject *loaded, const graft_predictions *results)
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

static int save_npy(const char *path, const subject *loaded, const float *outputs)
{
    graft_shape sample = loaded->info->output;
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
    return with_subject(given, infer);
}

// clang-format off
#define INPUT_FLAGS \
    {"inputs", "FILE", "a table, a picture or a folder of them, IDX, .npy, .npz or CIFAR"}, \
    {"encoding", "NAME", "a table's text encoding (UTF-8)"}, \
    {"header", "yes|no", "whether a table names its columns (auto)"}, \
    {"ignore", "COLUMNS", "columns to leave out, for a model that was not trained on a table"}
// clang-format on

const command eval_command = {
    .name = "eval",
    .operands = "MODEL",
    .summary = "Measure a model's loss, accuracy and confusion matrix",
    .fewest_operands = 1,
    .most_operands = 1,
    .flags = {INPUT_FLAGS,
              {"targets", "FILE", "their classes or numbers, unless the inputs hold them"},
              {"target", "COLUMNS", "the table's columns that hold them (the model's)"}},
    .run = eval};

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
