/* graft eval */
#include "cli/inference.h"

#include <inttypes.h>
#include <stdlib.h>

enum { WIDEST_CONFUSION = 4096, WIDEST_PRINTED_CONFUSION = 40 };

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

static void print_confusion(const int64_t *confusion, const inference *loaded)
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

static int report_evaluation(const invocation *given, const inference *loaded,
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

static int evaluate(const invocation *given, const inference *loaded)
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
    return with_inference(given, evaluate);
}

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
