#include "train/job_keys.h"

#include "io/csv.h"
#include "io/picture.h"
#include "nn/optimizer.h"
#include "train/augment.h"
#include "train/recipe.h"

#include <float.h>
#include <stdlib.h>

#define CHECK(name, verdict)                                                                       \
    static bool name(job_settings *settings, const char *value, graft_error *error)                \
    {                                                                                              \
        return verdict;                                                                            \
    }
CHECK(check_scale, scale_check(value, error))
CHECK(check_loss, call_check(&loss_table, value, error))
CHECK(check_schedule, schedule_check(value, error))
CHECK(check_initializer, initializer_check(value, error))
CHECK(check_encoding, encoding_check(value, error))

static bool check_list(const call_table *table, const char *value, graft_error *error)
{
    arena memory = {0};
    bool parsed = calls_parse(&memory, table, value, error);
    arena_free(&memory);
    return parsed;
}
CHECK(check_layers, check_list(&layer_table, value, error))
CHECK(check_augment, check_list(&augment_table, value, error))

static bool check_optimizer(job_settings *settings, const char *value, graft_error *error)
{
    graft_optimizer *optimizer = graft_optimizer_parse(value, error);
    bool parsed = optimizer;
    graft_optimizer_free(optimizer);
    return parsed;
}

static bool set_header(job_settings *settings, const char *value, graft_error *error)
{
    bool named = false;
    bool guessed = !strcmp(value, "auto");
    if (!guessed && !parse_boolean(value, &named, error))
        return false;
    settings->data.header = guessed ? GRAFT_HEADER_AUTO
                            : named ? GRAFT_HEADER_YES
                                    : GRAFT_HEADER_NO;
    return true;
}

static bool set_resize(job_settings *settings, const char *value, graft_error *error)
{
    char *rest;
    const long height = strtol(value, &rest, 10);
    int64_t width = height;
    rest += strspn(rest, " ");
    if (height < 1 || height > LONGEST_SIDE ||
        (*rest &&
         ((*rest | ' ') != 'x' || !parse_integer(rest + 1, 1, LONGEST_SIDE, &width, NULL))))
        return FAIL(error, GRAFT_INVALID,
                    "\"%s\" is not a size such as 64x48, of at most %d a side", value,
                    LONGEST_SIDE);
    settings->data.height = (int)height;
    settings->data.width = (int)width;
    return true;
}

CHECK(check_checkpoint,
      (!path_ends_with(value, ".onnx") && !path_ends_with(value, ".npz")) ||
          FAIL(error, GRAFT_INVALID, "a checkpoint is safetensors; end its name in .safetensors"))
CHECK(check_plot, (!path_ends_with(value, ".png") && !path_ends_with(value, ".pdf")) ||
                      FAIL(error, GRAFT_INVALID, "the plot is SVG; end its name in .svg"))

#define PATH "FILE"
#define TRAIN(type, field) FIELD_##type, offsetof(job_settings, train.field)
#define DATA(field) FIELD_TEXT, offsetof(job_settings, data.field)
#define SMALLEST ((double)FLT_MIN)
#define LARGEST ((double)FLT_MAX)

// clang-format off
const key_row job_keys[KEYS] = {
    [KEY_LAYERS] = {{"layers", "LIST", "the layers, such as \"flatten dense(128) relu dense(10)\""},
        .check = check_layers},
    [KEY_MODEL] = {{"model", PATH, "a saved model to train further, in place of layers"}},
    [KEY_INIT] = {{"init", PATH, "starting weights: a state_dict in safetensors or .npz"},
        TRAIN(TEXT, init)},
    [KEY_RESUME] = {{"resume", PATH, "a checkpoint to go on from, up to --epochs in all"},
        TRAIN(TEXT, resume)},
    [KEY_INPUTS] = {{"inputs", PATH, "a table, a folder of pictures, IDX, .npy, .npz or CIFAR"},
        DATA(inputs)},
    [KEY_TARGETS] = {{"targets", PATH, "their classes or numbers, unless the inputs hold them"},
        DATA(targets)},
    [KEY_TEST_INPUTS] = {{"test-inputs", PATH, "held-out samples, evaluated after training"}},
    [KEY_TEST_TARGETS] = {{"test-targets", PATH, "their targets"}},
    [KEY_TARGET] = {{"target", "COLUMNS", "the table's columns to predict, by name or number"},
        DATA(target)},
    [KEY_IGNORE] = {{"ignore", "COLUMNS", "columns to leave out"}, DATA(ignore)},
    [KEY_CATEGORICAL] = {{"categorical", "COLUMNS", "columns whose numbers are only names"},
        DATA(categorical)},
    [KEY_ENCODING] = {{"encoding", "NAME", "a table's text encoding (UTF-8)"},
        DATA(encoding), .check = check_encoding},
    [KEY_HEADER] = {{"header", "yes|no", "whether a table names its columns (auto)"},
        .check = set_header},
    [KEY_RESIZE] = {{"resize", "HxW", "the size to bring pictures to"}, .check = set_resize},
    [KEY_AUGMENT] = {{"augment", "LIST", "random changes to pictures, such as \"flip crop(4)\""},
        TRAIN(TEXT, augment), MUST_STAY, .check = check_augment},
    [KEY_SCALE] = {{"scale", "HOW", "auto (the default), none, standard or MIN:MAX"},
        TRAIN(TEXT, scale), MUST_STAY, .check = check_scale},
    [KEY_INITIALIZER] = {{"initializer", "NAME", "he, xavier, normal(0, 0.02), ... (PyTorch's)"},
        TRAIN(TEXT, initializer), .check = check_initializer},
    [KEY_FREEZE] = {{"freeze", "NAMES", "layers and weights not to train, such as \"0, 2.bias\""},
        TRAIN(TEXT, freeze), MUST_STAY},
    [KEY_LOSS] = {{"loss", "NAME", "auto, cross_entropy, binary_cross_entropy, mse, sse, mae, huber"},
        TRAIN(TEXT, loss), MUST_STAY, .check = check_loss},
    [KEY_OPTIMIZER] = {{"optimizer", "NAME", "adam (the default), \"sgd(momentum=0.9)\", ..."},
        TRAIN(TEXT, optimizer), MUST_STAY, .check = check_optimizer},
    [KEY_LR] = {{"lr", "RATE", "the learning rate (0.001)"},
        TRAIN(NUMBER, lr), MAY_CHANGE, SMALLEST, LARGEST},
    [KEY_SCHEDULE] = {{"schedule", "NAME", "how the rate changes: constant, cosine, step(10), ..."},
        TRAIN(TEXT, schedule), MUST_STAY, .check = check_schedule},
    [KEY_CLIP] = {{"clip", "NORM", "the largest norm of the gradient (no limit)"},
        TRAIN(NUMBER, clip), MUST_STAY, 0, LARGEST},
    [KEY_BATCH] = {{"batch", "N", "samples a step (128; fewer for a small table)"},
        TRAIN(WHOLE, batch), MUST_STAY, 1, INT32_MAX},
    [KEY_EPOCHS] = {{"epochs", "N", "passes over the data (10)"},
        TRAIN(WHOLE, epochs), MAY_CHANGE, 1, INT32_MAX},
    [KEY_SHUFFLE] = {{"shuffle", "yes|no", "a new order each epoch (yes)"},
        TRAIN(NEGATED, no_shuffle), MUST_STAY},
    [KEY_SEED] = {{"seed", "N", "for the weights, the order, dropout and validation (0)"},
        TRAIN(WHOLE, seed), MUST_STAY},
    [KEY_VALIDATION] = {{"validation", "FRACTION", "samples to hold out; the best epoch is kept"},
        TRAIN(NUMBER, validation), MUST_STAY, 0, 0.99},
    [KEY_PATIENCE] = {{"patience", "N", "stop after N epochs with no better validation loss"},
        TRAIN(WHOLE, patience), MAY_CHANGE, 1, INT32_MAX},
    [KEY_TARGET_ERROR] = {{"target-error", "LOSS", "stop when an epoch's mean loss is this low"},
        TRAIN(NUMBER, target_error), MAY_CHANGE, 0, LARGEST},
    [KEY_OUTPUT] = {{"output", PATH, "where to save the model: .safetensors, .onnx, or .npz for weights"}},
    [KEY_CHECKPOINT] = {{"checkpoint", PATH, "the run's state, saved each epoch and on Ctrl-C"},
        TRAIN(TEXT, checkpoint), .check = check_checkpoint},
    [KEY_HISTORY] = {{"history", PATH, "a CSV file of each epoch's time and losses"},
        TRAIN(TEXT, history)},
    [KEY_PLOT] = {{"plot", PATH, "an SVG file of the curves"}, TRAIN(TEXT, plot), .check = check_plot},
};
// clang-format on

const graft_job_key *graft_job_key_at(size_t index)
{
    return index < KEYS ? &job_keys[index].key : NULL;
}

bool key_is_path(job_key key)
{
    return !strcmp(job_keys[key].key.argument, PATH);
}

static bool set_number(const key_row *row, const char *value, double *number, graft_error *error)
{
    if (!parse_number(value, number, error))
        return false;
    if (row->highest < LARGEST && (*number < row->lowest || *number > row->highest))
        return FAIL(error, GRAFT_INVALID, "%s is not a fraction such as 0.1", value);
    return (*number >= row->lowest && *number <= row->highest) ||
           FAIL(error, GRAFT_INVALID, "\"%s\" must be a positive float32, not %s", row->key.name,
                value);
}

bool key_apply(job_key key, const char *value, job_settings *settings, graft_error *error)
{
    const key_row *row = &job_keys[key];
    void *field = (char *)settings + row->offset;
    bool yes = true;
    switch (row->type) {
    case FIELD_NUMBER: return set_number(row, value, field, error);
    case FIELD_WHOLE:
        return parse_integer(value, (int64_t)row->lowest,
                             row->highest > 0 ? (int64_t)row->highest : INT64_MAX, field, error);
    case FIELD_NEGATED:
        if (!parse_boolean(value, &yes, error))
            return false;
        *(bool *)field = !yes;
        break;
    case FIELD_TEXT: *(const char **)field = value; break;
    case FIELD_NONE: break;
    }
    return !row->check || row->check(settings, value, error);
}
