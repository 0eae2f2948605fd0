/* The `scale` key. */
#include "data/preprocessing.h"
#include "train/recipe.h"

#include <math.h>

typedef enum scale_kind { SCALE_AUTO, SCALE_NONE, SCALE_STANDARD, SCALE_RANGE } scale_kind;

typedef struct scale_rule {
    scale_kind kind;
    double offset, range;
} scale_rule;

static bool scale_parse(const char *scale, scale_rule *rule, graft_error *error)
{
    static const char *const names[] = {"auto", "none", "standard", "MIN:MAX"};
    *rule = (scale_rule){SCALE_RANGE};
    const char *colon = scan_number(scale, &rule->offset);
    if (!colon) {
        int found = FIND_NAME("scale", scale, names, error);
        rule->kind = (scale_kind)max64(found, 0);
        return found == SCALE_RANGE
                   ? FAIL(error, GRAFT_INVALID, "put numbers in place of MIN:MAX, such as 0:255")
                   : found >= 0;
    }
    colon += strspn(colon, " ");
    if (*colon != ':' || !parse_number(colon + 1, &rule->range, NULL))
        return FAIL(error, GRAFT_INVALID, "the scale \"%s\" is not MIN:MAX, such as 0:255", scale);
    rule->range -= rule->offset;
    if (rule->range == 0)
        return FAIL(error, GRAFT_INVALID, "the scale \"%s\" has no width: MIN equals MAX", scale);
    return (isnormal((float)rule->range) && isfinite((float)rule->offset)) ||
           FAIL(error, GRAFT_INVALID, "the scale \"%s\" is past the range of float32", scale);
}

bool scale_check(const char *scale, graft_error *error)
{
    return scale_parse(scale, &(scale_rule){0}, error);
}

static graft_scaling uniform(arena *memory, size_t count, double offset, double range)
{
    double *numbers = ARENA_NEW(memory, double, 2 * count);
    for (size_t i = 0; i < count; i++) {
        numbers[i] = offset;
        numbers[count + i] = range;
    }
    return (graft_scaling){count, 0, numbers, numbers + count};
}

/* Adds up x - centre, or its square, for each value of a sample. */
static void add_distances(const graft_tensor *values, selection rows, const double *centres,
                          bool squared, double *restrict sums)
{
    const graft_tensor all = *values;
    const int64_t width = all.shape.sizes[1];
    for (int64_t row = 0; row < rows.count; row++) {
        const int64_t start = selected(rows, row) * width;
        for (int64_t i = 0; i < width; i++) {
            const double distance = tensor_at(&all, start + i) - centres[i];
            sums[i] += squared ? distance * distance : distance;
        }
    }
}

/* The mean of the same for each of `places` along an axis whose step is `run` values. */
static double *mean_distances(arena *memory, const graft_tensor *values, selection rows,
                              int64_t places, int64_t run, const double *means)
{
    const int64_t width = values->shape.sizes[1];
    double *centres = ARENA_NEW(memory, double, width);
    double *sums = ARENA_NEW(memory, double, width);
    double *result = ARENA_NEW(memory, double, places);
    for (int64_t i = 0; means && i < width; i++)
        centres[i] = means[i / run % places];
    add_distances(values, rows, centres, means, sums);
    for (int64_t i = 0; i < width; i++)
        result[i / run % places] += sums[i];
    for (int64_t i = 0; i < places; i++)
        result[i] /= (double)rows.count * (double)width / (double)places;
    return result;
}

/* The mean and the standard deviation. What never varies is only shifted. */
static graft_scaling standard(arena *memory, const graft_tensor *values, selection rows,
                              graft_shape sample, int axis)
{
    const int64_t places = sample.sizes[axis];
    int64_t run = 1;
    for (int later = axis + 1; later < sample.rank; later++)
        run *= sample.sizes[later];
    double *means = mean_distances(memory, values, rows, places, run, NULL);
    double *deviations = mean_distances(memory, values, rows, places, run, means);
    for (int64_t i = 0; i < places; i++) {
        deviations[i] = sqrt(deviations[i]);
        if (!isnormal((float)deviations[i]) || deviations[i] < fabs(means[i]) * 0x1p-24)
            deviations[i] = 1;
    }
    return (graft_scaling){(size_t)places, axis, means, deviations};
}

/* Categories stay 0 and 1. */
static void spare_categories(graft_scaling *scaling, const graft_columns *columns)
{
    size_t at = 0;
    FOR_EACH (next, *columns) {
        for (size_t i = 0; i < next->category_count; i++, at++) {
            ((double *)scaling->offsets)[at] = 0;
            ((double *)scaling->ranges)[at] = 1;
        }
        at += !next->category_count;
    }
}

/* The features of a sequence are its last axis; the channels of anything else are its first. */
static int feature_axis(const model_state *state)
{
    const bool convolves = state->calls && !strcmp(state->calls->kind->name, "conv1d");
    return state->info.input.rank == 2 && !convolves;
}

static graft_scaling scale_inputs(const recipe *given, model_state *state, const samples *all,
                                  scale_rule rule)
{
    const graft_columns *columns = &state->info.columns;
    const size_t width = (size_t)columns_width(columns);
    graft_scaling scaling = {0};
    if (rule.kind == SCALE_STANDARD)
        scaling = standard(&state->memory, &all->inputs, given->training, state->info.input,
                           feature_axis(state));
    if (rule.kind == SCALE_RANGE)
        scaling =
            uniform(&state->memory, width > columns->count ? width : 1, rule.offset, rule.range);
    if (scaling.offsets && scaling.ranges && width > columns->count)
        spare_categories(&scaling, columns);
    return scaling;
}

/* As an autoencoder's or a denoiser's are. Masks of 0 and 1 are not. */
static bool targets_are_like_inputs(const graft_data *data)
{
    const graft_tensor *inputs = &data->inputs.tensor;
    const graft_tensor *targets = &data->targets.tensor;
    if (inputs->type != GRAFT_UINT8 || targets->type != GRAFT_UINT8 || targets->shape.rank < 2 ||
        !shape_equal(inputs->shape, targets->shape))
        return false;
    const uint8_t *bytes = targets->values;
    for (int64_t i = 0, count = graft_shape_count(&targets->shape); i < count; i++)
        if (bytes[i] > 1)
            return true;
    return false;
}

bool scale_choose(const recipe *given, model_state *state, const samples *all, graft_error *error)
{
    graft_model_info *info = &state->info;
    const graft_data *data = given->data;
    scale_rule rule;
    if (!scale_parse(given->params->scale, &rule, error))
        return false;
    if (layers_take_indices(state->calls))
        return rule.kind <= SCALE_NONE ||
               FAIL(error, GRAFT_INVALID,
                    "an embedding takes indices, which cannot be scaled; drop \"scale\"");
    const bool keeps = given->old && (rule.kind == SCALE_AUTO || given->params->resume);
    if (rule.kind == SCALE_AUTO)
        rule = data->inputs.lines                        ? (scale_rule){SCALE_STANDARD}
               : data->inputs.tensor.type == GRAFT_UINT8 ? (scale_rule){SCALE_RANGE, 0, UINT8_MAX}
                                                         : (scale_rule){SCALE_NONE};
    info->input_scale = keeps ? scaling_copy(&state->memory, &given->old->info.input_scale)
                              : scale_inputs(given, state, all, rule);
    if (info->classifies || info->probabilities)
        return true;
    if (given->old)
        info->target_scale = scaling_copy(&state->memory, &given->old->info.target_scale);
    else if (rule.kind == SCALE_STANDARD && data->inputs.lines && data->targets.lines &&
             !state->activated)
        info->target_scale = standard(&state->memory, &all->targets, given->training,
                                      shape_rest(all->targets.shape), 0);
    else if (rule.kind == SCALE_RANGE && targets_are_like_inputs(data))
        info->target_scale = uniform(&state->memory, 1, rule.offset, rule.range);
    return true;
}
