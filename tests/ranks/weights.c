#include "weights.h"

#include "support.h"

#include <math.h>

double weights_apart(const char *first, const char *second)
{
    graft_model *models[] = {graft_model_load(first, &last_error),
                             graft_model_load(second, &last_error)};
    assert_done(models[0] && models[1]);
    const char *file = read_bytes(first, NULL);
    json_t *header = json_loads(file + sizeof(uint64_t), JSON_DISABLE_EOF_CHECK, NULL);
    double largest = -1;
    for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at)) {
        const graft_tensor *a = graft_model_tensor(models[0], json_object_iter_key(at));
        const graft_tensor *b = graft_model_tensor(models[1], json_object_iter_key(at));
        for (int64_t i = 0; a && a->type == GRAFT_FLOAT32 && i < graft_shape_count(&a->shape); i++)
            largest = fmax(largest, fabs((double)((const float *)a->values)[i] -
                                         (double)((const float *)b->values)[i]));
    }
    json_decref(header);
    graft_model_free(models[0]);
    graft_model_free(models[1]);
    require(largest >= 0, "%s has no weights", first);
    return largest;
}
