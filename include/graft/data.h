/* Data sets in host memory: samples and, optionally, their targets. */
#ifndef GRAFT_DATA_H
#define GRAFT_DATA_H

#include <graft/array.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct graft_data graft_data;
struct graft_model;

/* Row-major values in host memory. */
typedef struct graft_tensor {
    graft_shape shape;
    graft_type type; /* default GRAFT_FLOAT32 */
    const void *values;
} graft_tensor;

/* A table's column. */
typedef struct graft_column {
    const char *name;      /* from the header, or else its number from 1 */
    int64_t place;         /* in its table, from 0 */
    size_t category_count; /* 0 for numbers */
    const char *const *categories;
    double fill; /* in a model: the number, or the category's index, that a missing input takes */
} graft_column;

typedef struct graft_columns {
    size_t count; /* 0 for arrays and pictures */
    const graft_column *items;
    bool named;          /* the table had a header */
    int64_t table_width; /* its count of columns, those left out included */
} graft_columns;

typedef enum graft_header { GRAFT_HEADER_AUTO, GRAFT_HEADER_YES, GRAFT_HEADER_NO } graft_header;

typedef struct graft_data_params {
    /* IDX, .npy, .npz ("FILE.npz:NAME" for one of its arrays), a table, CIFAR's .bin files, a
     * picture, or a folder of pictures. A single file may be gzipped. */
    const char *inputs;
    const char *targets; /* an array or a table; NULL for prediction, or if the inputs hold them */

    /* Tables. Lists are column names or numbers from 1, separated by commas. */
    const char *target;      /* the columns to predict; or an array of the .npz */
    const char *ignore;      /* columns to leave out */
    const char *categorical; /* columns that are text, even where they look like numbers */
    const char *encoding;    /* an iconv name; default UTF-8 */
    graft_header header;
    bool numbers_only; /* text or a missing value among the inputs is an error */

    int height, width; /* to resize pictures to */

    /* Reads what this trained model takes: its columns only, and pictures at its size. */
    const struct graft_model *model;
    bool labelled; /* with `model`: its target columns are read too */
} graft_data_params;

/* Both refuse counts that differ and values that are not finite. */
GRAFT_API graft_data *graft_data_load(const graft_data_params *params, graft_error *error);
/* Copies the values. `targets` may be NULL; class indices need an integer type. */
GRAFT_API graft_data *graft_data_create(const graft_tensor *inputs, const graft_tensor *targets,
                                        graft_error *error);
GRAFT_API void graft_data_free(graft_data *data);

/* All that these return is owned by the data set. */

/* The targets are NULL when it has none. A table is float32 [rows, columns], where text is its
 * index among the column's sorted values and a missing value is NaN. */
GRAFT_API const graft_tensor *graft_data_inputs(const graft_data *data);
GRAFT_API const graft_tensor *graft_data_targets(const graft_data *data);
/* A few lines for people, on how the files were read. */
GRAFT_API const char *graft_data_summary(const graft_data *data);
/* The picture that a sample came from, or NULL. */
GRAFT_API const char *graft_data_file(const graft_data *data, int64_t sample);

/* Whole numbers from 0 to 2^32 - 1, which float32 would round. */
typedef struct graft_integer_table {
    int64_t rows, columns;
    const uint32_t *values; /* [rows, columns] */
    const int64_t *lines;   /* of each row in the file, from 1 */
} graft_integer_table;

/* Reads the listed columns of a UTF-8 table, in the list's order: "x, y, z, w". A table with no
 * header must have just that many. */
GRAFT_API graft_integer_table *graft_integer_table_load(const char *path, const char *columns,
                                                        graft_error *error);
GRAFT_API void graft_integer_table_free(graft_integer_table *integers);

/* Writes a .npy file. An existing file is replaced whole or not at all. */
GRAFT_API bool graft_tensor_save(const graft_tensor *tensor, const char *path, graft_error *error);
/* Writes any bytes in the same way. */
GRAFT_API bool graft_file_save(const char *path, const void *bytes, size_t size,
                               graft_error *error);
/* Tells early whether saving to `path` can work, and whether it would destroy one of `sources`,
 * whose entries may be NULL. */
GRAFT_API bool graft_file_check_output(const char *path, const char *const *sources, size_t count,
                                       graft_error *error);

#ifdef __cplusplus
}
#endif

#endif
