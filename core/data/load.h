/* The readers of data sets. They run under arena_guard on the data's memory. */
#ifndef DATA_LOAD_H
#define DATA_LOAD_H

#include "data/data.h"
#include "data/table.h"
#include "io/npz.h"
#include "io/picture.h"

#include <glob.h>

/* Holds whatever must be released if memory runs out. */
typedef struct loader {
    graft_data *data;
    arena *memory;
    const graft_data_params *params;
    const data_pattern *pattern; /* or NULL */
    graft_error *error;

    reader in;
    table sheet;
    npz archive;
    glob_t listing;
    buffer values[2], lines[2]; /* of the inputs and the targets, while they grow */
} loader;

/* Gives a part the values that grew in `values`, and leaves that empty. */
void part_adopt(data_part *out, buffer *values, graft_type type, graft_shape shape);
/* Makes the targets one int32 class a sample, from `load->values[1]`. `names` may be empty. */
void load_classes(loader *load, word_list names);
/* The paths that match a glob pattern inside a folder, sorted by their bytes. Folders end in "/".
 */
bool list_folder(loader *load, const char *folder, const char *pattern, word_list *paths);

/* From `load->in`, into the inputs and perhaps the targets; or into the targets. */
bool load_table(loader *load, data_part *out);
/* From `load->in`. */
bool load_picture(loader *load);
bool load_folder(loader *load, const char *folder);
/* The files that `path` stands for, if they are CIFAR's. */
bool cifar_find(loader *load, const char *path, word_list *files);
bool load_cifar(loader *load, word_list files);

#endif
