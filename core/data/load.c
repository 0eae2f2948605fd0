/* Tells what kind of data a path names, and reads it. */
#include "data/load.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

void part_adopt(data_part *out, buffer *values, graft_type type, graft_shape shape)
{
    out->tensor = (graft_tensor){shape, type, values->data};
    *values = (buffer){0};
}

void load_classes(loader *load, word_list names)
{
    data_part *targets = &load->data->targets;
    targets->name = load->data->inputs.name;
    part_adopt(targets, &load->values[1], GRAFT_INT32, GRAFT_SHAPE(data_count(load->data), 1));
    if (!names.count)
        return;
    graft_column *column = ARENA_NEW(load->memory, graft_column, 1);
    *column = (graft_column){"label", 0, (size_t)names.count, names.items};
    targets->columns = (graft_columns){1, column, true, 1};
    text_add(&load->data->summary, "  %d classes: %s\n", names.count,
             words_phrase(load->memory, names.items, (size_t)names.count));
}

bool list_folder(loader *load, const char *folder, const char *pattern, word_list *paths)
{
    text escaped = {.memory = load->memory};
    for (const char *at = folder; *at; at++)
        text_add(&escaped, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
    text_add(&escaped, "%s%s", *folder && !path_ends_with(folder, "/") ? "/" : "", pattern);
    globfree(&load->listing);
    int status = glob(escaped.chars, GLOB_ERR | GLOB_MARK | GLOB_NOSORT, NULL, &load->listing);
    if (status == GLOB_NOSPACE)
        return FAIL_MEMORY(load->error);
    if (status == GLOB_ABORTED)
        return fail_system(*folder ? folder : pattern, "list", errno, load->error);
    *paths = (word_list){0};
    for (size_t i = 0; i < load->listing.gl_pathc; i++) {
        const char *path = arena_format(load->memory, "%s", load->listing.gl_pathv[i]);
        LIST_ADD(load->memory, *paths, path);
    }
    words_sort(paths->items, (size_t)paths->count);
    return true;
}

static void describe_array(loader *load, const data_part *values)
{
    text_add(&load->data->summary, "%s: %s %s\n", values->name, type_name(values->tensor.type),
             shape_phrase(values->tensor.shape).chars);
}

/* The names that NumPy, Keras and their users give to inputs and their targets. */
static const char *const usual_names[][2] = {
    {"x_test", "y_test"},
    {"test_images", "test_labels"},
    {"x", "y"},
    {"x_train", "y_train"},
    {"train_images", "train_labels"},
    {"inputs", "targets"},
    {"images", "labels"},
    {"features", "labels"},
    {"data", "labels"},
    {"data", "target"},
    {"arr_0", "arr_1"},
};
enum { HELD_OUT_NAMES = 2 };

static int find_array(const npz *archive, const char *name, graft_error *error)
{
    return find_name("array", name, archive->names, archive->count, sizeof(char *), error);
}

/* `side` is 0 for inputs and 1 for targets. `partner`, if not NULL, is the inputs' array. */
static int find_usual(const loader *load, int side, const char *partner)
{
    bool held_out = load->pattern && load->pattern->held_out;
    for (size_t i = 0; i < LENGTH(usual_names); i++) {
        const char *const *pair =
            usual_names[(i + (held_out ? 0 : HELD_OUT_NAMES)) % LENGTH(usual_names)];
        int found = find_array(&load->archive, pair[side], NULL);
        if (found >= 0 && (!partner || !find_name("", partner, pair, 1, sizeof *pair, NULL)))
            return found;
    }
    return -1;
}

static bool read_array(loader *load, int index, data_part *out)
{
    npz *archive = &load->archive;
    if (index < 0)
        return FAIL_AT(load->error, "%s", archive->path);
    out->name = arena_format(load->memory, "%s:%s", archive->path, archive->names[index]);
    if (!npz_read(archive, (size_t)index, &out->tensor, load->error))
        return false;
    describe_array(load, out);
    return true;
}

static bool load_archive(loader *load, const char *path, const char *name, data_part *out)
{
    npz *archive = &load->archive;
    npz_close(archive);
    if (!npz_open(archive, path, load->error))
        return false;
    const graft_data_params *params = load->params;
    const bool is_targets = out == &load->data->targets;
    name = name || !is_targets ? name : params->target;
    int index = name                  ? find_array(archive, name, load->error)
                : archive->count == 1 ? 0
                                      : find_usual(load, is_targets, NULL);
    if (index < 0 && !name)
        error_set(load->error, GRAFT_INVALID, "choose one of its arrays (%s), as in %s:%s",
                  words_phrase(load->memory, archive->names, archive->count), path,
                  archive->names[0]);
    if (!read_array(load, index, out))
        return false;
    if (is_targets || params->targets || (load->pattern && !params->labelled && !params->target))
        return true;
    index = params->target ? find_array(archive, params->target, load->error)
                           : find_usual(load, 1, archive->names[index]);
    return (index < 0 && !params->target) || read_array(load, index, &load->data->targets);
}

static bool load_file(loader *load, const char *path, data_part *out)
{
    struct stat status;
    const char *colon = strrchr(path, ':');
    const char *before = colon ? arena_format(load->memory, "%.*s", (int)(colon - path), path) : "";
    if (path_ends_with(before, ".npz") && stat(path, &status))
        return load_archive(load, before, colon + 1, out);
    uint8_t magic[MAGIC_BYTES];
    reader_close(&load->in);
    if (!reader_open(&load->in, path, load->error) || !reader_peek(&load->in, magic, load->error))
        return false;
    if (npz_recognise(magic))
        return load_archive(load, path, NULL, out);
    if (picture_recognise(magic) && out == &load->data->inputs)
        return load_picture(load);
    if (!tensor_recognise(magic))
        return load_table(load, out);
    if (!tensor_read(&load->in, &out->tensor, load->error))
        return false;
    describe_array(load, out);
    return true;
}

/* Pictures in files are resized as they are read; this is for those in arrays. */
static bool resize_inputs(loader *load)
{
    const data_pattern *pattern = load->pattern;
    graft_tensor *inputs = &load->data->inputs.tensor;
    int64_t size[] = {load->params->height, load->params->width};
    const bool pictures = inputs->type == GRAFT_UINT8 && inputs->shape.rank >= 3;
    if (!size[0] && pictures && pattern && pattern->resizes && pattern->sample.rank >= 2)
        memcpy(size, pattern->sample.sizes + pattern->sample.rank - 2, sizeof size);
    if (!size[0])
        return true;
    if (!pictures)
        return FAIL(load->error, GRAFT_INVALID,
                    "%s: only pictures of bytes can be resized, not %s %s", load->data->inputs.name,
                    type_name(inputs->type), shape_phrase(inputs->shape).chars);
    if (!part_check_channels(&load->data->inputs, load->error))
        return false;
    load->data->resized = true;
    graft_tensor resized = *inputs;
    memcpy(resized.shape.sizes + resized.shape.rank - 2, size, sizeof size);
    if (shape_equal(resized.shape, inputs->shape))
        return true;
    uint8_t *values = shape_check(resized.shape, load->error)
                          ? allocate(tensor_bytes(&resized), 1, load->error)
                          : NULL;
    bool done = values && pictures_resize(inputs, (int)size[0], (int)size[1], values, load->error);
    free((void *)inputs->values);
    *inputs = (graft_tensor){resized.shape, GRAFT_UINT8, values};
    text_add(&load->data->summary, "  resized to %" PRId64 "x%" PRId64 "\n", size[0], size[1]);
    return done;
}

static bool load_inputs(loader *load)
{
    const char *path = load->data->inputs.name =
        arena_format(load->memory, "%s", load->params->inputs);
    word_list cifar;
    struct stat status;
    if (!cifar_find(load, path, &cifar))
        return false;
    return cifar.count ? load_cifar(load, cifar)
           : !stat(path, &status) && S_ISDIR(status.st_mode)
               ? load_folder(load, path)
               : load_file(load, path, &load->data->inputs);
}

static bool fail_option(const loader *load, const char *key)
{
    return FAIL(load->error, GRAFT_INVALID, "%s is not a table, so \"%s\" has no column to name",
                load->params->inputs, key);
}

static bool check_options(const loader *load)
{
    const graft_data_params *params = load->params;
    const graft_data *data = load->data;
    if (params->ignore && !data->inputs.lines)
        return fail_option(load, "ignore");
    if (params->target && !data->targets.lines && !load->archive.zip)
        return fail_option(load, "target");
    return !params->categorical || load->pattern || data->inputs.lines || data->targets.lines ||
           fail_option(load, "categorical");
}

static bool load_all(void *context)
{
    loader *load = context;
    data_part *targets = &load->data->targets;
    if (!load_inputs(load))
        return false;
    if (load->params->targets) {
        free((void *)targets->tensor.values);
        *targets = (data_part){arena_format(load->memory, "%s", load->params->targets)};
        if (!load_file(load, targets->name, targets))
            return false;
    }
    return check_options(load) && data_finish(load->data, load->error) && resize_inputs(load);
}

graft_data *data_load(const graft_data_params *params, const data_pattern *pattern,
                      graft_error *error)
{
    if (!params || !params->inputs || !params->height != !params->width ||
        min64(params->height, params->width) < 0 ||
        max64(params->height, params->width) > LONGEST_SIDE) {
        error_set(error, GRAFT_INVALID,
                  "a data set needs inputs; to be resized, both a height and a width, up to %d",
                  LONGEST_SIDE);
        return NULL;
    }
    graft_data *data = allocate(1, sizeof *data, error);
    if (!data)
        return NULL;
    data->summary.memory = &data->memory;
    loader load = {data, &data->memory, params, pattern, error};
    bool done = arena_guard(&data->memory, load_all, &load, error);
    reader_close(&load.in);
    table_close(&load.sheet);
    npz_close(&load.archive);
    globfree(&load.listing);
    for (int side = 0; side < 2; side++) {
        free(load.values[side].data);
        free(load.lines[side].data);
    }
    if (done)
        return data;
    graft_data_free(data);
    return NULL;
}

graft_data *graft_data_load(const graft_data_params *params, graft_error *error)
{
    PLAIN_FLOATS;
    const graft_model_info *info = params ? graft_model_describe(params->model) : NULL;
    if (!info)
        return data_load(params, NULL, error);
    data_pattern pattern = model_pattern(info);
    pattern.held_out = true;
    return data_load(params, &pattern, error);
}
