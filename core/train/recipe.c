#include "train/recipe.h"

#include "data/columns.h"
#include "data/preprocessing.h"
#include "plugin/device.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { MOST_CATEGORIES = 4096, LARGEST_EXACT = 1 << 24 };

typedef struct cook {
    arena scratch;
    const recipe *given;
    graft_columns columns;
    model_state *state;
    samples *all;
    graft_error *error;
} cook;

typedef struct tally {
    int64_t present;
    double sum;
    int64_t *counts; /* by category */
} tally;

static tally *tally_columns(cook *run, const data_part *inputs)
{
    const size_t width = inputs->columns.count;
    tally *tallies = ARENA_NEW(&run->scratch, tally, width);
    for (size_t i = 0; i < width; i++)
        if (inputs->columns.items[i].category_count)
            tallies[i].counts =
                ARENA_NEW(&run->scratch, int64_t, inputs->columns.items[i].category_count);
    for (int64_t at = 0; at < run->given->training.count; at++) {
        const float *row = (const float *)inputs->tensor.values +
                           (size_t)selected(run->given->training, at) * width;
        for (size_t i = 0; i < width; i++) {
            if (isnan(row[i]))
                continue;
            tallies[i].present++;
            tallies[i].sum += (double)row[i];
            if (tallies[i].counts)
                tallies[i].counts[(size_t)row[i]]++;
        }
    }
    return tallies;
}

/* "Male" and "male" are probably one category, but "a" and "A" may well be two. */
static void warn_of_twins(cook *run, const data_part *part, const graft_column *column)
{
    vocabulary keys = {.memory = &run->scratch};
    for (size_t i = 0; i < column->category_count && keys.words.count == (int)i; i++) {
        const int twin = vocabulary_add(&keys, word_key(&run->scratch, column->categories[i]));
        if (twin < (int)i)
            host_log(
                &run->given->device->plugin->host, GRAFT_LOG_WARNING,
                "%s: column \"%s\": \"%s\" and \"%s\" look alike, but count as two categories; "
                "if they are one, spell them the same",
                part->name, column->name, words_phrase(&run->scratch, &column->categories[twin], 1),
                words_phrase(&run->scratch, &column->categories[i], 1));
    }
}

/* A gap is filled with the column's mean, or its commonest category. */
static bool choose_columns(void *context)
{
    cook *run = context;
    const data_part *inputs = &run->given->data->inputs;
    const tally *tallies = tally_columns(run, inputs);
    graft_column *items = ARENA_NEW(&run->scratch, graft_column, inputs->columns.count);
    run->columns = (graft_columns){0, items, inputs->columns.named, inputs->columns.table_width};
    for (size_t i = 0; i < inputs->columns.count; i++) {
        graft_column column = inputs->columns.items[i];
        if (column.category_count > MOST_CATEGORIES)
            return FAIL(run->error, GRAFT_INVALID,
                        "%s: column \"%s\" has %zu different values, over the limit of %d "
                        "categories; leave it out with --ignore",
                        inputs->name, column.name, column.category_count, MOST_CATEGORIES);
        if (!tallies[i].present)
            continue;
        warn_of_twins(run, inputs, &column);
        size_t commonest = 0;
        for (size_t j = 1; j < column.category_count; j++)
            commonest = tallies[i].counts[j] > tallies[i].counts[commonest] ? j : commonest;
        column.fill =
            column.category_count ? (double)commonest : tallies[i].sum / (double)tallies[i].present;
        items[run->columns.count++] = column;
    }
    return run->columns.count ||
           FAIL(run->error, GRAFT_INVALID, "%s: no input column has a value", inputs->name);
}

static bool is_whole(const graft_tensor *tensor)
{
    const int64_t count = tensor->type == GRAFT_FLOAT32 ? graft_shape_count(&tensor->shape) : 0;
    for (int64_t i = 0; i < count; i++)
        if (tensor_at(tensor, i) != floor(tensor_at(tensor, i)))
            return false;
    return true;
}

static bool is_zero_or_one(const graft_tensor *tensor)
{
    for (int64_t i = 0; i < graft_shape_count(&tensor->shape); i++)
        if (tensor_at(tensor, i) != 0 && tensor_at(tensor, i) != 1)
            return false;
    return true;
}

static int by_value(const void *first, const void *second)
{
    float a = *(const float *)first;
    float b = *(const float *)second;
    return (a > b) - (a < b);
}

/* The column with its sorted, distinct whole numbers as categories. */
static bool number_classes(cook *run, const data_part *targets, graft_column *column)
{
    const size_t count = (size_t)targets->tensor.shape.sizes[0];
    float *values = arena_copy(&run->scratch, targets->tensor.values, count * sizeof *values);
    qsort(values, count, sizeof *values, by_value);
    if (fmaxf(-values[0], values[count - 1]) >= LARGEST_EXACT)
        return FAIL(run->error, GRAFT_INVALID,
                    "%s: column \"%s\" has classes past 2^24; name it in --categorical",
                    targets->name, column->name);
    word_list names = {0};
    for (size_t i = 0; i < count; i++) {
        if (i && values[i] == values[i - 1])
            continue;
        const char *name = arena_format(&run->scratch, "%d", (int)values[i]);
        LIST_ADD(&run->scratch, names, name);
    }
    column->categories = names.items;
    column->category_count = (size_t)names.count;
    return true;
}

static bool take_classes(cook *run, const data_part *targets, const graft_column *column)
{
    graft_model_info *info = &run->state->info;
    const int64_t outputs = graft_shape_count(&info->output);
    const int64_t classes = (int64_t)column->category_count;
    if (shape_squeeze(info->output).rank > 1)
        return fail_targets(targets, info->output, run->error);
    if (classes != max64(outputs, 2))
        return FAIL(run->error, GRAFT_INVALID,
                    "%s: \"%s\" has %" PRId64 " class%s (%s), but the model has %" PRId64
                    " output%s; %s",
                    targets->name, column->name, classes, classes == 1 ? "" : "es",
                    words_phrase(&run->scratch, column->categories, column->category_count),
                    outputs, outputs == 1 ? "" : "s",
                    classes < 2 ? "training needs two classes or more"
                                : arena_format(&run->scratch,
                                               "end the layers in dense(%" PRId64 ")%s", classes,
                                               targets->columns.items->category_count
                                                   ? ""
                                                   : ", or in dense(1) to predict a number"));
    info->targets =
        columns_copy(&run->state->memory, &(graft_columns){1, column, targets->columns.named,
                                                           targets->columns.table_width});
    return true;
}

/* Integers that are not one for each output are classes: one, or one for each time step. */
static bool holds_indices(const data_part *targets, graft_shape output)
{
    const int64_t width = sample_width(&targets->tensor);
    const int64_t outputs = graft_shape_count(&output);
    const bool integers =
        targets->lines ? is_whole(&targets->tensor) : targets->tensor.type != GRAFT_FLOAT32;
    return integers && width < outputs &&
           (width * output.sizes[output.rank - 1] == outputs ||
            (width == 1 && shape_squeeze(output).rank == 1));
}

/* Sets the count of labels a sample, and the target columns. */
static bool interpret_targets(cook *run, const loss_kind *loss, int64_t *labels)
{
    const model_state *old = run->given->old;
    const data_part *targets = &run->given->data->targets;
    graft_model_info *info = &run->state->info;
    if (old && old->info.targets.count) {
        info->targets = columns_copy(&run->state->memory, &old->info.targets);
        *labels = old->info.labels;
        return true;
    }
    const bool indices = holds_indices(targets, info->output);
    const bool binary = loss && loss->binary && graft_shape_count(&info->output) == 1 &&
                        sample_width(&targets->tensor) == 1;
    *labels = indices ? sample_width(&targets->tensor) : binary && is_zero_or_one(&targets->tensor);
    if (targets->columns.count == 1) {
        graft_column column = *targets->columns.items;
        const bool numbered = old && (old->info.classifies || (old->undecided && indices)) &&
                              categories_are_numbers(&column);
        if (!column.category_count && !numbered &&
            (indices || (binary && is_whole(&targets->tensor))) &&
            !number_classes(run, targets, &column))
            return false;
        if (column.category_count) {
            *labels = 1;
            return numbered || take_classes(run, targets, &column);
        }
    }
    info->targets = columns_copy(&run->state->memory, &targets->columns);
    return true;
}

static bool choose_loss(cook *run)
{
    const model_state *old = run->given->old;
    model_state *state = run->state;
    const loss_kind *loss;
    int64_t labels = 0;
    if (!loss_parse(&state->memory, run->given->params->loss, &loss, run->error))
        return false;
    const loss_kind *earlier = NULL;
    if (old && !loss_parse(&state->memory, old->info.loss, &earlier, run->error))
        return false;
    if (run->given->data->targets.name && !interpret_targets(run, loss ? loss : earlier, &labels))
        return false;
    if (!loss && old && old->info.labels == labels)
        loss = earlier;
    if (!loss && labels && labels == graft_shape_count(&state->info.output) &&
        !loss_parse(&state->memory, "binary_cross_entropy", &loss, run->error))
        return false;
    state_settle(state, loss ? loss : loss_default(labels > 0), labels);
    return true;
}

static bool complete_state(void *context)
{
    cook *run = context;
    const recipe *given = run->given;
    model_state *state = run->state;
    run->scratch.escape = state->memory.escape;
    state->info.columns =
        columns_copy(&state->memory, given->old ? &given->old->info.columns : &run->columns);
    if (!given->old && given->data->targets.lines)
        warn_of_twins(run, &given->data->targets, given->data->targets.columns.items);
    state->info.resizes = given->data->resized || (given->old && given->old->info.resizes);
    return choose_loss(run) &&
           samples_encode_inputs(run->all, state, given->data, given->device, run->error) &&
           samples_encode_targets(run->all, state, given->data, run->error) &&
           scale_choose(given, state, run->all, run->error);
}

bool recipe_follow(const recipe *given, model_state **state, samples *all, graft_error *error)
{
    const bool takes_pictures =
        given->params->augment || !strcmp(given->model->calls->kind->name, "conv2d");
    if (takes_pictures && !part_check_channels(&given->data->inputs, error))
        return false;
    cook run = {.given = given, .all = all, .error = error};
    const bool new_table = !given->old && given->data->inputs.lines;
    if (!new_table || arena_guard(&run.scratch, choose_columns, &run, error))
        run.state = state_create(given->model,
                                 given->old  ? given->old->info.input
                                 : new_table ? GRAFT_SHAPE(columns_width(&run.columns))
                                             : shape_rest(given->data->inputs.tensor.shape),
                                 error);
    *state = run.state;
    bool done = run.state && arena_guard(&run.state->memory, complete_state, &run, error);
    arena_free(&run.scratch);
    return done;
}

static bool decide_targets(void *context)
{
    cook *run = context;
    run->scratch.escape = run->state->memory.escape;
    return choose_loss(run) &&
           samples_encode_targets(run->all, run->state, run->given->data, run->error);
}

bool graft_model_infer_targets(graft_model *model, const graft_data *data, graft_error *error)
{
    PLAIN_FLOATS;
    if (!model || !model->state || !data)
        return FAIL(error, GRAFT_INVALID, "this needs a trained or loaded model, and data");
    model_state *state = model->state;
    if (!state->undecided)
        return true;
    const model_state before = *state;
    samples all = {0};
    cook run = {.given = &(recipe){model, &before, data, .params = &(graft_train_params){0}},
                .state = state,
                .all = &all,
                .error = error};
    model_evict(model);
    state->undecided = !arena_guard(&state->memory, decide_targets, &run, error);
    if (state->undecided) {
        state->info = before.info;
        state->loss = before.loss;
    }
    samples_free(&all);
    arena_free(&run.scratch);
    return !state->undecided;
}
