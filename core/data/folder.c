/* Pictures as a data set: one file, a folder of them, or a folder for each class. */
#include "data/load.h"
#include "io/workers.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { MOST_DEPTH = 16, FILES_A_THREAD = 8 };

typedef struct listing {
    word_list files, others;
} listing;

static bool is_picture_name(const char *path)
{
    static const char *const endings[] = {".png", ".jpg", ".jpeg", ".pgm", ".ppm", ".pnm"};
    for (size_t i = 0; i < LENGTH(endings); i++)
        if (path_ends_with(path, endings[i]))
            return true;
    return false;
}

/* Hidden files and folders are passed over, and so is what macOS adds to zip files. */
static bool is_class_folder(const char *path)
{
    return path_ends_with(path, "/") && !path_ends_with(path, "/__MACOSX/");
}

static bool list_pictures(loader *load, const char *folder, int depth, listing *out)
{
    word_list paths;
    if (depth > MOST_DEPTH)
        return FAIL(load->error, GRAFT_INVALID, "%s: folders are nested over %d deep", folder,
                    MOST_DEPTH);
    if (!list_folder(load, folder, "*", &paths))
        return false;
    for (int i = 0; i < paths.count; i++) {
        word_list *list = is_picture_name(paths.items[i]) ? &out->files : &out->others;
        if (!is_class_folder(paths.items[i]))
            LIST_ADD(load->memory, *list, paths.items[i]);
        else if (!list_pictures(load, paths.items[i], depth + 1, out))
            return false;
    }
    return true;
}

static bool list_class(loader *load, const char *folder, word_list *classes, listing *out)
{
    const int before = out->files.count;
    if (!list_pictures(load, folder, 1, out))
        return false;
    const char *end = folder + strlen(folder) - 1;
    const char *start = (const char *)memrchr(folder, '/', (size_t)(end - folder)) + 1;
    const char *name = arena_format(load->memory, "%.*s", (int)(end - start), start);
    name = word_compose(load->memory, (csv_cell){name, strlen(name)});
    if (!name || (out->files.count == before && !load->pattern))
        return FAIL(load->error, GRAFT_INVALID, "%s: this class's %s", folder,
                    name ? "folder holds no PNG, JPEG, PGM or PPM picture" : "name is not UTF-8");
    size_t count = (size_t)(out->files.count - before);
    int32_t *labels = buffer_extend(&load->values[1], count * sizeof *labels, load->error);
    for (size_t i = 0; labels && i < count; i++)
        labels[i] = classes->count;
    LIST_ADD(load->memory, *classes, name);
    return labels;
}

typedef struct decoding {
    word_list files;
    graft_picture_params wanted;
    graft_tensor all; /* with room for the most channels that a picture may have */
    atomic_int next;
    atomic_bool coloured, stopped;
    struct setback {
        int file; /* from 1; 0 if there was none */
        graft_error error;
    } setbacks[MOST_WORKERS];
} decoding;

static bool decode_file(decoding *run, int index, graft_error *error)
{
    graft_tensor *picture = graft_picture_load(run->files.items[index], &run->wanted, error);
    if (!picture)
        return false;
    const int64_t *sizes = picture->shape.sizes;
    const int64_t *room = run->all.shape.sizes + 1;
    bool fits =
        (sizes[1] == room[1] && sizes[2] == room[2]) ||
        FAIL(error, GRAFT_INVALID,
             "%s is %" PRId64 "x%" PRId64 ", but %s is %" PRId64 "x%" PRId64
             "; give one size with --resize HxW",
             run->files.items[index], sizes[1], sizes[2], run->files.items[0], room[1], room[2]);
    uint8_t *to = (uint8_t *)run->all.values + index * sample_width(&run->all);
    for (int64_t channel = 0; fits && channel < room[0]; channel += sizes[0])
        memcpy(to + channel * room[1] * room[2], picture->values, tensor_bytes(picture));
    if (sizes[0] > 1)
        run->coloured = true;
    graft_picture_free(picture);
    return fits;
}

/* Files are handed out in order, so the first bad one is always among those that are tried. */
static void decode_files(void *user, int worker)
{
    decoding *run = user;
    for (int index; !run->stopped && (index = run->next++) < run->files.count;) {
        if (!decode_file(run, index, &run->setbacks[worker].error)) {
            run->setbacks[worker].file = index + 1;
            run->stopped = true;
        }
    }
}

static bool decode_in_parallel(decoding *run, graft_error *error)
{
    workers_run((int)min64(workers_available(), divide_up(run->files.count, FILES_A_THREAD)),
                decode_files, run);
    const struct setback *first = NULL;
    for (const struct setback *next = run->setbacks; next < run->setbacks + MOST_WORKERS; next++)
        if (next->file && (!first || next->file < first->file))
            first = next;
    return !first || FAIL(error, first->error.status, "%s", first->error.message);
}

/* A model's own size and channels, where it takes pictures. */
static graft_picture_params wanted_form(const loader *load)
{
    graft_picture_params wanted = {0, load->params->height, load->params->width};
    graft_shape sample = load->pattern ? load->pattern->sample : (graft_shape){0};
    sample = sample.rank == 2 ? shape_prepend(1, sample) : sample;
    if (sample.rank != 3 || (sample.sizes[0] != 1 && sample.sizes[0] != 3))
        return wanted;
    return (graft_picture_params){(int)sample.sizes[0], (int)sample.sizes[1], (int)sample.sizes[2]};
}

static void keep_one_channel(graft_tensor *all)
{
    const size_t area = (size_t)(all->shape.sizes[2] * all->shape.sizes[3]);
    uint8_t *values = (uint8_t *)all->values;
    for (size_t i = 1; i < (size_t)all->shape.sizes[0]; i++)
        memcpy(values + i * area, values + 3 * i * area, area);
    all->shape.sizes[1] = 1;
    void *shrunk = realloc(values, tensor_bytes(all));
    all->values = shrunk ? shrunk : values;
}

static void describe_pictures(loader *load, word_list files)
{
    graft_data *data = load->data;
    const int64_t *sizes = data->inputs.tensor.shape.sizes;
    data->files = files.items;
    data->resized = true;
    text_add(&data->summary, "%s: %d picture%s, as %" PRId64 "x%" PRId64 " %s\n", data->inputs.name,
             files.count, files.count == 1 ? "" : "s", sizes[2], sizes[3],
             sizes[1] == 1 ? "grey" : "RGB");
}

static bool read_pictures(loader *load, word_list files)
{
    decoding run = {files, wanted_form(load)};
    graft_tensor *first = graft_picture_load(files.items[0], &run.wanted, load->error);
    if (!first)
        return false;
    run.all = (graft_tensor){shape_prepend(files.count, first->shape), GRAFT_UINT8};
    run.all.shape.sizes[1] = run.wanted.channels ? run.wanted.channels : 3;
    graft_picture_free(first);
    run.all.values = allocate(tensor_bytes(&run.all), 1, NULL);
    load->data->inputs.tensor = run.all;
    if (!run.all.values)
        return FAIL(load->error, GRAFT_OUT_OF_MEMORY,
                    "%s: out of host memory: its pictures need %s; make them smaller with --resize",
                    load->data->inputs.name, bytes_phrase(tensor_bytes(&run.all)).chars);
    if (!decode_in_parallel(&run, load->error))
        return false;
    if (!run.wanted.channels && !run.coloured)
        keep_one_channel(&load->data->inputs.tensor);
    describe_pictures(load, files);
    return true;
}

bool load_folder(loader *load, const char *folder)
{
    word_list paths;
    word_list classes = {0};
    word_list loose = {0};
    listing found = {0};
    if (!list_folder(load, folder, "*", &paths))
        return false;
    for (int i = 0; i < paths.count; i++) {
        word_list *list = is_picture_name(paths.items[i]) ? &loose : &found.others;
        if (!is_class_folder(paths.items[i]))
            LIST_ADD(load->memory, *list, paths.items[i]);
        else /* Without its slash, so that "cat" sorts before "cat-2". */
            LIST_ADD(load->memory, classes,
                     arena_format(load->memory, "%.*s", (int)strlen(paths.items[i]) - 1,
                                  paths.items[i]));
    }
    words_sort(classes.items, (size_t)classes.count);
    word_list names = {0};
    for (int i = 0; i < classes.count; i++)
        if (!list_class(load, arena_format(load->memory, "%s/", classes.items[i]), &names, &found))
            return false;
    if (found.files.count && loose.count)
        return FAIL(load->error, GRAFT_INVALID,
                    "%s lies beside the classes' folders; move it into one", loose.items[0]);
    if (!found.files.count && !loose.count)
        return FAIL(load->error, GRAFT_INVALID,
                    "%s: the folder holds no PNG, JPEG, PGM or PPM picture", folder);
    if (!read_pictures(load, loose.count ? loose : found.files))
        return false;
    if (!loose.count)
        load_classes(load, names);
    if (found.others.count)
        text_add(&load->data->summary, "  other files skipped: %s\n",
                 words_phrase(load->memory, found.others.items, (size_t)found.others.count));
    return true;
}

bool load_picture(loader *load)
{
    data_part *inputs = &load->data->inputs;
    if (!picture_read(&load->in, wanted_form(load), &inputs->tensor, load->error))
        return false;
    inputs->tensor.shape = shape_prepend(1, inputs->tensor.shape);
    describe_pictures(load, (word_list){&inputs->name, 1});
    return true;
}
