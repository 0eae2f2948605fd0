#include "base/shape.h"
#include "base/words.h"
#include "io/file.h"
#include "io/workers.h"
#include "plugin/device.h"

#include <stdlib.h>

static bool check_params(const graft_array_params *params, graft_error *error)
{
    if (!params)
        return FAIL(error, GRAFT_INVALID, "an array needs parameters");
    if ((unsigned)params->type > GRAFT_UINT8 || (unsigned)params->layout > GRAFT_OUTPUTS_LAST)
        return FAIL(error, GRAFT_INVALID, "an array has an unknown type or layout");
    return shape_check(params->shape, error);
}

static uint64_t first_byte(const graft_array *array)
{
    return (uint64_t)array->view.offset * graft_type_size(array->view.type);
}

static bool upload(graft_array *array, const void *values, graft_error *error)
{
    graft_device *device = array->device;
    array->changes++;
    return DEVICE_CALL(device, error, write, array->storage, first_byte(array), values,
                       array->bytes, &device->latest) &&
           graft_device_wait(device, error);
}

static bool fill(graft_array *array, const void *values, graft_error *error)
{
    if (values)
        return graft_array_write(array, values, array->bytes, error);
    void *zeros = allocate(array->bytes, 1, error);
    bool done = zeros && upload(array, zeros, error);
    free(zeros);
    return done;
}

/* It has no storage yet. */
static graft_array *describe(graft_device *device, const graft_array_params *params, int64_t margin,
                             graft_error *error)
{
    if (!device_usable(device, error) || !check_params(params, error))
        return NULL;
    graft_array *array = allocate(1, sizeof *array, error);
    if (!array)
        return NULL;
    graft_type type = params->type ? params->type : GRAFT_FLOAT32;
    int64_t bytes = graft_shape_count(&params->shape) * (int64_t)graft_type_size(type);
    *array = (graft_array){.references = 1,
                           .device = device_retain(device),
                           .view = view_dense(params->shape, type, params->layout),
                           .layout = params->layout,
                           .bytes = (uint64_t)bytes,
                           .storage_bytes = (uint64_t)round_up(
                               bytes + 2 * margin * (int64_t)graft_type_size(type), 4)};
    array->view.offset = margin;
    return array;
}

graft_array *array_create(graft_device *device, const graft_array_params *params, int64_t margin,
                          graft_error *error)
{
    graft_array *array = describe(device, params, margin, error);
    graft_backend_storage *storage = NULL;
    if (!array || !array->bytes)
        return array;
    if (DEVICE_CALL(device, error, allocate, array->storage_bytes, &storage)) {
        array->storage = storage;
        if (fill(array, params->values, error))
            return array;
    }
    graft_array_free(array);
    return NULL;
}

graft_array *graft_array_create(graft_device *device, const graft_array_params *params,
                                graft_error *error)
{
    PLAIN_FLOATS;
    return array_create(device, params, 0, error);
}

static bool wrap(graft_array *array, const graft_array_params *params, const graft_foreign *foreign,
                 graft_error *error)
{
    graft_device *device = array->device;
    graft_backend_storage *storage = NULL;
    if (params->values)
        return FAIL(error, GRAFT_INVALID, "an array in the host's memory takes no `values`");
    if (!device->backend->wrap)
        return FAIL(error, GRAFT_UNSUPPORTED, "%s cannot use the host's memory", device->id);
    if (array->bytes && !DEVICE_CALL(device, error, wrap, foreign->api, foreign->handles,
                                     array->storage_bytes, &storage))
        return false;
    array->storage = storage;
    array->foreign = *foreign;
    return true;
}

graft_array *graft_array_wrap(graft_device *device, const graft_array_params *params,
                              const graft_foreign *foreign, graft_error *error)
{
    PLAIN_FLOATS;
    graft_array *array = foreign_check(foreign, error) ? describe(device, params, 0, error) : NULL;
    if (!array || wrap(array, params, foreign, error))
        return array;
    graft_array_free(array);
    return NULL;
}

graft_array *array_retain(graft_array *array)
{
    array->references++;
    return array;
}

void graft_array_free(graft_array *array)
{
    if (!array || --array->references)
        return;
    if (array->storage) {
        graft_device_wait(array->device, NULL);
        array->device->backend->free(array->device->handle, array->storage);
    }
    foreign_release(&array->foreign);
    graft_device_free(array->device);
    free(array);
}

graft_shape graft_array_shape(const graft_array *array)
{
    return array ? array->view.shape : (graft_shape){0};
}

graft_type graft_array_type(const graft_array *array)
{
    return array ? array->view.type : (graft_type)0;
}

static bool check_copy(const graft_array *array, const void *values, size_t bytes,
                       graft_error *error)
{
    if (!array || (bytes && !values))
        return FAIL(error, GRAFT_INVALID, "a copy needs an array and host memory");
    return bytes == array->bytes ||
           FAIL(error, GRAFT_INVALID, "a %s array of shape %s has %zu bytes, not %zu",
                type_name(array->view.type), shape_phrase(array->view.shape).chars,
                (size_t)array->bytes, bytes);
}

static bool is_row_major(const graft_array *array)
{
    graft_view flat = array->view;
    return view_reshape(&flat, GRAFT_SHAPE(graft_shape_count(&flat.shape)));
}

typedef struct conversion {
    graft_view to_view, from_view;
    char *to;
    const char *from;
} conversion;

static void convert_part(void *user, int64_t first, int64_t count)
{
    conversion part = *(const conversion *)user;
    const int64_t skipped = first * (int64_t)graft_type_size(part.to_view.type);
    part.to_view.shape.sizes[0] = count;
    view_copy(&part.to_view, part.to + skipped * part.to_view.strides[0], &part.from_view,
              part.from + skipped * part.from_view.strides[0]);
}

/* Between the array's order and row-major order, both on the host. */
static void convert(const graft_array *array, bool inward, void *to, const void *from)
{
    enum { ELEMENTS_A_THREAD = 1 << 18 };
    const graft_shape shape = array->view.shape;
    const graft_view views[] = {view_dense(shape, array->view.type, GRAFT_ROW_MAJOR), array->view};
    workers_divide(shape.sizes[0],
                   divide_up(ELEMENTS_A_THREAD, graft_shape_count(&shape) / shape.sizes[0]),
                   convert_part, &(conversion){views[inward], views[!inward], to, from});
}

bool graft_array_write(graft_array *array, const void *values, size_t bytes, graft_error *error)
{
    PLAIN_FLOATS;
    if (!check_copy(array, values, bytes, error))
        return false;
    if (!bytes || is_row_major(array))
        return !bytes || upload(array, values, error);
    void *arranged = allocate_unfilled(bytes, error);
    if (arranged)
        convert(array, true, arranged, values);
    bool done = arranged && upload(array, arranged, error);
    free(arranged);
    return done;
}

static bool download(graft_array *array, void *values, graft_error *error)
{
    graft_device *device = array->device;
    return DEVICE_CALL(device, error, read, array->storage, first_byte(array), values, array->bytes,
                       &device->latest) &&
           graft_device_wait(device, error);
}

bool graft_array_read(graft_array *array, void *values, size_t bytes, graft_error *error)
{
    PLAIN_FLOATS;
    if (!check_copy(array, values, bytes, error))
        return false;
    if (!bytes || is_row_major(array))
        return !bytes || download(array, values, error);
    void *arranged = allocate_unfilled(bytes, error);
    bool done = arranged && download(array, arranged, error);
    if (done)
        convert(array, false, values, arranged);
    free(arranged);
    return done;
}
