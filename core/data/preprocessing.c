#include "data/preprocessing.h"

#include "data/layout.h"

#include <math.h>

int64_t columns_width(const graft_columns *columns)
{
    int64_t width = 0;
    for (size_t i = 0; i < columns->count; i++)
        width += max64(1, (int64_t)columns->items[i].category_count);
    return width;
}

static bool scaling_fits(const graft_scaling *scaling, graft_shape sample)
{
    return scaling->count < 2 || (scaling->axis >= 0 && scaling->axis < sample.rank &&
                                  sample.sizes[scaling->axis] == (int64_t)scaling->count);
}

bool preprocessing_fits(const graft_model_info *info)
{
    const int64_t outputs = graft_shape_count(&info->output);
    const graft_columns *targets = &info->targets;
    const bool targets_fit =
        info->class_names
            ? targets->count == 1 && info->labels == 1 && columns_width(targets) == info->classes
            : !targets->count ||
                  (columns_width(targets) == (int64_t)targets->count &&
                   columns_width(targets) == (info->labels ? info->labels : outputs));
    return targets_fit && scaling_fits(&info->input_scale, info->input) &&
           scaling_fits(&info->target_scale, GRAFT_SHAPE(outputs)) &&
           (!info->columns.count ||
            columns_width(&info->columns) == graft_shape_count(&info->input));
}

graft_scaling scaling_copy(arena *memory, const graft_scaling *scaling)
{
    const size_t bytes = scaling->count * sizeof(double);
    return (graft_scaling){scaling->count, scaling->axis,
                           arena_copy(memory, scaling->offsets, bytes),
                           arena_copy(memory, scaling->ranges, bytes)};
}

/* Gives NULL for good once an append fails. */
static json_t *append(json_t *array, json_t *item)
{
    if (!json_array_append_new(array, item))
        return array;
    json_decref(array);
    return NULL;
}

static json_t *numbers_to_json(const double *numbers, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        array = append(array, json_real(numbers[i]));
    return array;
}

static bool add_scaling(json_t *description, const char *key, const graft_scaling *scaling)
{
    return !scaling->count ||
           !json_object_set_new(description, key,
                                json_pack("{s:i, s:o, s:o}", "axis", scaling->axis, "offsets",
                                          numbers_to_json(scaling->offsets, scaling->count),
                                          "ranges",
                                          numbers_to_json(scaling->ranges, scaling->count)));
}

static json_t *column_to_json(const graft_column *column)
{
    json_t *categories = json_array();
    for (size_t i = 0; i < column->category_count; i++)
        categories = append(categories, json_string(column->categories[i]));
    return json_pack("{s:s, s:I, s:o, s:f}", "name", column->name, "place",
                     (json_int_t)column->place, "categories", categories, "fill", column->fill);
}

static bool add_columns(json_t *description, const char *key, const graft_columns *columns)
{
    if (!columns->count)
        return true;
    json_t *items = json_array();
    for (size_t i = 0; i < columns->count; i++)
        items = append(items, column_to_json(&columns->items[i]));
    return !json_object_set_new(description, key,
                                json_pack("{s:b, s:I, s:o}", "header", columns->named, "width",
                                          (json_int_t)columns->table_width, "columns", items));
}

bool preprocessing_to_json(const graft_model_info *info, json_t *description)
{
    return add_columns(description, "input_table", &info->columns) &&
           (!info->resizes || !json_object_set_new(description, "resizes", json_true())) &&
           add_scaling(description, "input_scale", &info->input_scale) &&
           add_columns(description, "target_table", &info->targets) &&
           add_scaling(description, "target_scale", &info->target_scale);
}

static bool scaling_from_json(arena *memory, json_t *object, graft_scaling *scaling)
{
    json_t *offsets;
    json_t *ranges;
    if (!object)
        return true;
    if (json_unpack(object, "{s:i, s:o, s:o}", "axis", &scaling->axis, "offsets", &offsets,
                    "ranges", &ranges))
        return false;
    scaling->count = json_array_size(offsets);
    double *numbers = ARENA_NEW(memory, double, 2 * scaling->count);
    scaling->offsets = numbers;
    scaling->ranges = numbers + scaling->count;
    for (size_t i = 0; i < scaling->count; i++) {
        numbers[i] = json_number_value(json_array_get(offsets, i));
        numbers[scaling->count + i] = json_number_value(json_array_get(ranges, i));
        if (!json_is_number(json_array_get(offsets, i)) || !isfinite((float)scaling->offsets[i]) ||
            !isnormal((float)scaling->ranges[i]))
            return false;
    }
    return scaling->count && json_array_size(ranges) == scaling->count;
}

static bool column_from_json(arena *memory, json_t *object, int64_t width, graft_column *column)
{
    json_t *categories;
    json_int_t place;
    if (json_unpack(object, "{s:s, s:I, s:o, s:F}", "name", &column->name, "place", &place,
                    "categories", &categories, "fill", &column->fill) ||
        place < 0 || place >= width || !isfinite((float)column->fill))
        return false;
    const size_t count = json_array_size(categories);
    vocabulary words = {.memory = memory};
    for (size_t i = 0; i < count; i++) {
        const char *word = json_string_value(json_array_get(categories, i));
        if (!word || vocabulary_add(&words, word) < (int)i)
            return false;
    }
    *column = (graft_column){arena_format(memory, "%s", column->name), place, count,
                             words.words.items, column->fill};
    return !count || (column->fill >= 0 && column->fill < (double)count);
}

static bool columns_from_json(arena *memory, json_t *object, graft_columns *columns)
{
    int named;
    json_int_t width;
    json_t *list;
    if (!object)
        return true;
    if (json_unpack(object, "{s:b, s:I, s:o}", "header", &named, "width", &width, "columns",
                    &list) ||
        width > MOST_COLUMNS)
        return false;
    graft_column *items = ARENA_NEW(memory, graft_column, json_array_size(list));
    *columns = (graft_columns){json_array_size(list), items, named, width};
    for (size_t i = 0; i < columns->count; i++)
        if (!column_from_json(memory, json_array_get(list, i), width, &items[i]))
            return false;
    return columns->count;
}

bool preprocessing_from_json(arena *memory, json_t *description, graft_model_info *info)
{
    info->resizes = json_is_true(json_object_get(description, "resizes"));
    return columns_from_json(memory, json_object_get(description, "input_table"), &info->columns) &&
           columns_from_json(memory, json_object_get(description, "target_table"),
                             &info->targets) &&
           scaling_from_json(memory, json_object_get(description, "input_scale"),
                             &info->input_scale) &&
           scaling_from_json(memory, json_object_get(description, "target_scale"),
                             &info->target_scale);
}
