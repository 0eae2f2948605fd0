#include "train/samples.h"

#include "data/cell.h"
#include "data/columns.h"
#include "plugin/device.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { UNKNOWN = -1 };

typedef struct encoder {
    arena memory;
    samples *out;
    const model_state *state;
    const graft_data *data;
    const graft_device *device;
    graft_error *error;
} encoder;

/* From a column of the data to the categories of a model's column. */
typedef struct translation {
    const graft_column *from;
    int *codes; /* for each of the data's categories */
    /* The model's categories that are numbers, by their bits. */
    vocabulary numbers;
    LIST(int) number_codes;
} translation;

static phrase number_key(double number)
{
    phrase key = {""};
    uint32_t bits = float_bits((float)number + 0.0f);
    for (size_t i = 0; i < 2 * sizeof bits; i++, bits >>= 4)
        key.chars[i] = (char)('a' + (bits & 15));
    return key;
}

static int translate_number(const translation *map, double number)
{
    int found = vocabulary_find(&map->numbers, number_key(number).chars);
    return found < 0 || !map->number_codes.items ? UNKNOWN : map->number_codes.items[found];
}

static translation translation_create(arena *memory, const graft_column *from,
                                      const graft_column *to)
{
    translation map = {from, ARENA_NEW(memory, int, from->category_count), {memory}};
    vocabulary words = {memory};
    double number;
    for (size_t i = 0; i < to->category_count; i++) {
        vocabulary_add(&words, to->categories[i]);
        if (word_is_number(to->categories[i], &number) &&
            vocabulary_add(&map.numbers, number_key(number).chars) == map.number_codes.count)
            LIST_ADD(memory, map.number_codes, (int)i);
    }
    for (size_t i = 0; i < from->category_count; i++) {
        map.codes[i] = vocabulary_find(&words, from->categories[i]);
        if (map.codes[i] < 0 && word_is_number(from->categories[i], &number))
            map.codes[i] = translate_number(&map, number);
    }
    return map;
}

static int translate(const translation *map, double value)
{
    return map->from->category_count ? map->codes[(size_t)value] : translate_number(map, value);
}

static const char *spell(arena *memory, const graft_column *column, double value)
{
    return column->category_count ? words_phrase(memory, &column->categories[(size_t)value], 1)
                                  : arena_format(memory, "%.9g", value);
}

static bool check_numbers(const encoder *run, const data_part *part, const graft_column *column)
{
    return !column->category_count ||
           FAIL(run->error, GRAFT_INVALID,
                "%s: column \"%s\" holds text, such as \"%s\", but the model takes numbers there",
                part->name, column->name, column->categories[0]);
}

static bool check_all_numbers(const encoder *run, const data_part *part)
{
    for (size_t i = 0; i < part->columns.count; i++)
        if (!check_numbers(run, part, &part->columns.items[i]))
            return false;
    return !part->lines || part_check_complete(part, run->error);
}

/* Flat samples fit any shape of their size. Other shapes must agree, or axes might be swapped. */
static bool shapes_fit(graft_shape a, graft_shape b)
{
    a = shape_squeeze(a);
    b = shape_squeeze(b);
    return graft_shape_count(&a) == graft_shape_count(&b) &&
           (a.rank < 2 || b.rank < 2 || shape_equal(a, b));
}

static graft_tensor flattened(const graft_tensor *tensor)
{
    return (graft_tensor){GRAFT_SHAPE(tensor->shape.sizes[0], sample_width(tensor)), tensor->type,
                          tensor->values};
}

static bool make_tensor(const encoder *run, graft_tensor *tensor, void **own, graft_type type,
                        int64_t width)
{
    *tensor = (graft_tensor){GRAFT_SHAPE(run->out->count, width), type};
    tensor->values = *own = allocate(tensor_bytes(tensor), 1, NULL);
    return *own ||
           FAIL(run->error, GRAFT_OUT_OF_MEMORY, "%s: out of host memory: its samples need %s",
                run->data->inputs.name, bytes_phrase(tensor_bytes(tensor)).chars);
}

static bool is_unchanged(const data_part *part, const graft_columns *wanted, const int *found)
{
    for (size_t i = 0; i < wanted->count; i++)
        if (found[i] != (int)i || wanted->items[i].category_count)
            return false;
    return part->columns.count == wanted->count && tensor_find_nonfinite(&part->tensor) < 0;
}

typedef struct column_plan {
    translation map;
    int64_t strangers, first_stranger;
} column_plan;

static void encode_rows(const data_part *part, const graft_columns *wanted, const int *found,
                        column_plan *plans, float *to)
{
    const float *from = part->tensor.values;
    for (int64_t row = 0; row < part->tensor.shape.sizes[0]; row++, from += part->columns.count) {
        for (size_t i = 0; i < wanted->count; i++) {
            const graft_column *column = &wanted->items[i];
            const float value = from[found[i]];
            if (!column->category_count) {
                *to++ = isnan(value) ? (float)column->fill : value;
                continue;
            }
            int code = isnan(value) ? (int)column->fill : translate(&plans[i].map, (double)value);
            if (code != UNKNOWN)
                to[code] = 1;
            else if (!plans[i].strangers++)
                plans[i].first_stranger = row;
            to += column->category_count;
        }
    }
}

static void warn_of_strangers(encoder *run, const data_part *part, int place,
                              const column_plan *plan)
{
    const int64_t row = plan->first_stranger;
    const double value = tensor_at(&part->tensor, row * (int64_t)part->columns.count + place);
    host_log(&run->device->plugin->host, GRAFT_LOG_WARNING,
             "%s: column \"%s\": \"%s\" was not seen in training, and counts as no category; such "
             "rows in all: %" PRId64,
             part_row(part, row).chars, plan->map.from->name,
             spell(&run->memory, plan->map.from, value), plan->strangers);
}

/* `out` is left alone if the table already is what the model takes. */
static bool encode_table(encoder *run, const data_part *part, const graft_columns *wanted,
                         const int *found, graft_tensor *out, void **own)
{
    if (!found)
        return false;
    column_plan *plans = ARENA_NEW(&run->memory, column_plan, wanted->count);
    int64_t width = 0;
    for (size_t i = 0; i < wanted->count; i++) {
        const graft_column *given = &part->columns.items[found[i]];
        if (!wanted->items[i].category_count && !check_numbers(run, part, given))
            return false;
        plans[i].map = translation_create(&run->memory, given, &wanted->items[i]);
        width += max64(1, (int64_t)wanted->items[i].category_count);
    }
    if (is_unchanged(part, wanted, found))
        return true;
    if (!make_tensor(run, out, own, GRAFT_FLOAT32, width))
        return false;
    encode_rows(part, wanted, found, plans, *own);
    for (size_t i = 0; i < wanted->count; i++)
        if (plans[i].strangers)
            warn_of_strangers(run, part, found[i], &plans[i]);
    return true;
}

static bool encode_inputs(void *context)
{
    encoder *run = context;
    const graft_model_info *info = &run->state->info;
    const data_part *inputs = &run->data->inputs;
    const graft_shape sample = shape_rest(inputs->tensor.shape);
    const bool by_column = inputs->lines && info->columns.count;
    samples *out = run->out;
    out->inputs = flattened(&inputs->tensor);
    if ((!by_column || layers_take_indices(run->state->calls)) && !check_all_numbers(run, inputs))
        return false;
    if (by_column && !encode_table(run, inputs, &info->columns,
                                   columns_match(&run->memory, &info->columns, inputs->name,
                                                 &inputs->columns, run->error),
                                   &out->inputs, &out->own_inputs))
        return false;
    if (!by_column && !shapes_fit(sample, info->input))
        return FAIL(run->error, GRAFT_INVALID,
                    "%s: its samples have shape %s, but the model takes %s", inputs->name,
                    shape_phrase(sample).chars, shape_phrase(info->input).chars);
    return layers_check_indices(run->state->calls, &out->inputs, run->error) ||
           FAIL_AT(run->error, "%s", inputs->name);
}

bool fail_targets(const data_part *targets, graft_shape output, graft_error *error)
{
    const int64_t width = sample_width(&targets->tensor);
    const int64_t outputs = graft_shape_count(&output);
    const bool classes = width == 1 && (targets->lines || targets->tensor.type != GRAFT_FLOAT32);
    if (classes && shape_squeeze(output).rank > 1)
        return FAIL(error, GRAFT_INVALID,
                    "%s holds one class a sample, but the layers give shape %s; add \"flatten\" "
                    "before the dense layers",
                    targets->name, shape_phrase(output).chars);
    return FAIL(error, GRAFT_INVALID,
                "%s has %" PRId64 " %s value%s a sample, in shape %s, but the model has %" PRId64
                " output%s, in shape %s%s",
                targets->name, width, targets->lines ? "target" : type_name(targets->tensor.type),
                width == 1 ? "" : "s", shape_phrase(shape_rest(targets->tensor.shape)).chars,
                outputs, outputs == 1 ? "" : "s", shape_phrase(output).chars,
                width == 1 || width == outputs ? "; classes need text or one integer a sample"
                                               : "");
}

static bool check_indices(const encoder *run, const data_part *targets)
{
    const graft_model_info *info = &run->state->info;
    for (int64_t i = 0; i < graft_shape_count(&targets->tensor.shape); i++) {
        double label = tensor_at(&targets->tensor, i);
        if (label < 0 || label >= (double)info->classes || label != floor(label))
            return FAIL(run->error, GRAFT_INVALID,
                        "%s has the label %.10g, but the model's %" PRId64
                        " outputs take labels from 0 to %" PRId64,
                        part_row(targets, i / info->labels).chars, label,
                        graft_shape_count(&info->output) / info->labels, info->classes - 1);
    }
    return true;
}

/* A model with no names has numbered classes: the data's names are those numbers, or in that order.
 */
static graft_column numbered_classes(encoder *run, const graft_column *given)
{
    const size_t count = (size_t)run->state->info.classes;
    if (!categories_are_numbers(given) && given->category_count == count)
        return *given;
    const char **names = ARENA_NEW(&run->memory, const char *, count);
    for (size_t i = 0; i < count; i++)
        names[i] = arena_format(&run->memory, "%zu", i);
    return (graft_column){"label", 0, count, names};
}

static bool encode_classes(encoder *run, const data_part *targets)
{
    const graft_model_info *info = &run->state->info;
    const graft_column *given =
        targets->columns.count ? targets->columns.items : &(graft_column){0};
    if (!given->category_count &&
        (!info->class_names || !categories_are_numbers(info->targets.items)))
        return check_all_numbers(run, targets) && check_indices(run, targets);
    if (info->labels > 1)
        return check_all_numbers(run, targets);
    const graft_column known =
        info->class_names ? *info->targets.items : numbered_classes(run, given);
    const translation map = translation_create(&run->memory, given, &known);
    if (!make_tensor(run, &run->out->targets, &run->out->own_targets, GRAFT_INT32, 1))
        return false;
    int32_t *labels = run->out->own_targets;
    for (int64_t row = 0; row < run->out->count; row++) {
        const double value = tensor_at(&targets->tensor, row);
        labels[row] = translate(&map, value);
        if (labels[row] == UNKNOWN)
            return FAIL(run->error, GRAFT_INVALID,
                        "%s has the class \"%s\", which is not among the model's %zu: %s",
                        run->data->files && !targets->lines ? run->data->files[row]
                                                            : part_row(targets, row).chars,
                        spell(&run->memory, given, value), known.category_count,
                        words_phrase(&run->memory, known.categories, known.category_count));
    }
    return true;
}

static bool check_probabilities(const encoder *run, const data_part *targets)
{
    const graft_tensor *values = &run->out->targets;
    for (int64_t i = 0; i < graft_shape_count(&values->shape); i++)
        if (tensor_at(values, i) < 0 || tensor_at(values, i) > 1)
            return FAIL(run->error, GRAFT_INVALID,
                        "%s has the target %.9g, but %s needs values from 0 to 1",
                        part_row(targets, i / sample_width(values)).chars, tensor_at(values, i),
                        run->state->info.loss);
    return true;
}

static bool encode_targets(void *context)
{
    encoder *run = context;
    const graft_model_info *info = &run->state->info;
    const data_part *targets = &run->data->targets;
    samples *out = run->out;
    if (!targets->name)
        return FAIL(run->error, GRAFT_INVALID,
                    "%s comes without targets; give --targets, or name a --target column",
                    run->data->inputs.name);
    out->targets = flattened(&targets->tensor);
    if (info->classifies ? sample_width(&targets->tensor) != info->labels
                         : !shapes_fit(shape_rest(targets->tensor.shape), info->output))
        return fail_targets(targets, info->output, run->error);
    if (info->classifies)
        return encode_classes(run, targets);
    if (!check_all_numbers(run, targets))
        return false;
    if (targets->lines && info->targets.count &&
        !encode_table(run, targets, &info->targets,
                      targets_match(&run->memory, &info->targets, targets->name, &targets->columns,
                                    run->error),
                      &out->targets, &out->own_targets))
        return false;
    return !info->probabilities || check_probabilities(run, targets);
}

static bool encode(encoder run, bool (*work)(void *context))
{
    run.out->count = data_count(run.data);
    bool done = arena_guard(&run.memory, work, &run, run.error);
    arena_free(&run.memory);
    return done;
}

bool samples_encode_inputs(samples *out, const model_state *state, const graft_data *data,
                           const graft_device *device, graft_error *error)
{
    return encode((encoder){{0}, out, state, data, device, error}, encode_inputs);
}

bool samples_encode_targets(samples *out, const model_state *state, const graft_data *data,
                            graft_error *error)
{
    return encode((encoder){{0}, out, state, data, NULL, error}, encode_targets);
}

void rows_copy(void *to, const graft_tensor *from, selection some)
{
    const size_t bytes = (size_t)from->shape.sizes[1] * graft_type_size(from->type);
    for (int64_t i = 0; i < some.count; i++)
        memcpy((char *)to + (size_t)i * bytes,
               (const char *)from->values + (size_t)selected(some, i) * bytes, bytes);
}

static void *copy_some(graft_tensor *to, const graft_tensor *from, selection some,
                       graft_error *error)
{
    *to = (graft_tensor){GRAFT_SHAPE(some.count, from->shape.sizes[1]), from->type};
    void *values = allocate(tensor_bytes(to), 1, error);
    if (values)
        rows_copy(values, from, some);
    to->values = values;
    return values;
}

bool samples_copy(samples *out, const samples *all, selection some, graft_error *error)
{
    out->count = some.count;
    out->own_inputs = copy_some(&out->inputs, &all->inputs, some, error);
    out->own_targets = copy_some(&out->targets, &all->targets, some, error);
    return out->own_inputs && out->own_targets;
}

static graft_tensor rows_part(const graft_tensor *all, int64_t first, int64_t count)
{
    const int64_t width = all->shape.sizes[1];
    return (graft_tensor){GRAFT_SHAPE(count, width), all->type,
                          (const char *)all->values +
                              (size_t)(first * width) * graft_type_size(all->type)};
}

samples samples_part(const samples *all, int64_t first, int64_t count)
{
    return (samples){count, rows_part(&all->inputs, first, count),
                     rows_part(&all->targets, first, count)};
}

uint32_t samples_checksum(const samples *set)
{
    if (!set->count)
        return 0;
    const uLong sum = crc32_z(0, set->inputs.values, tensor_bytes(&set->inputs));
    return (uint32_t)crc32_z(sum, set->targets.values, tensor_bytes(&set->targets));
}

void samples_free(samples *set)
{
    free(set->own_inputs);
    free(set->own_targets);
}
