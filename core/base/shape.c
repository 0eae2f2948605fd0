#include "base/shape.h"

#include "base/words.h"

bool shape_check(graft_shape shape, graft_error *error)
{
    if (shape.rank < 0 || shape.rank > GRAFT_MAX_RANK)
        return FAIL(error, GRAFT_INVALID, "a shape has %d axes; the limit is %d", shape.rank,
                    GRAFT_MAX_RANK);
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t size = shape.sizes[axis];
        if (size < 0 || size > MOST_ELEMENTS / count)
            return FAIL(error, GRAFT_INVALID, "the shape %s is %s", shape_phrase(shape).chars,
                        size < 0 ? "negative" : "too large");
        count *= max64(size, 1);
    }
    return true;
}

bool shape_equal(graft_shape a, graft_shape b)
{
    return a.rank == b.rank && !memcmp(a.sizes, b.sizes, (size_t)a.rank * sizeof a.sizes[0]);
}

graft_shape shape_squeeze(graft_shape shape)
{
    graft_shape squeezed = {0};
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.sizes[axis] != 1)
            squeezed.sizes[squeezed.rank++] = shape.sizes[axis];
    return squeezed;
}

graft_shape shape_prepend(int64_t size, graft_shape shape)
{
    graft_shape longer = {shape.rank + 1, {size}};
    memcpy(longer.sizes + 1, shape.sizes, (size_t)shape.rank * sizeof size);
    return longer;
}

graft_shape shape_rest(graft_shape shape)
{
    graft_shape rest = {.rank = shape.rank - 1};
    memcpy(rest.sizes, shape.sizes + 1, (size_t)rest.rank * sizeof rest.sizes[0]);
    return rest;
}

graft_view view_dense(graft_shape shape, graft_type type, graft_layout layout)
{
    graft_view view = {.array = GRAFT_NO_ARRAY, .type = type, .shape = shape};
    int fastest[2] = {-1, -1};
    if (shape.rank >= 2 && layout != GRAFT_ROW_MAJOR) {
        fastest[0] = layout == GRAFT_OUTPUTS_LAST ? 0 : -1;
        fastest[1] = 1;
    }
    int64_t stride = 1;
    for (int i = 0; i < 2; i++) {
        if (fastest[i] >= 0) {
            view.strides[fastest[i]] = stride;
            stride *= shape.sizes[fastest[i]];
        }
    }
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        if (axis != fastest[0] && axis != fastest[1]) {
            view.strides[axis] = stride;
            stride *= shape.sizes[axis];
        }
    }
    return view;
}

bool view_reshape(graft_view *view, graft_shape shape)
{
    graft_view result = *view;
    result.shape = shape;
    memset(result.strides, 0, sizeof result.strides);
    /* From the fastest axis on, carve the new axes out of evenly strided runs of the old ones. */
    int old = view->shape.rank - 1;
    int64_t left = 1;
    int64_t stride = 0;
    for (int axis = shape.rank - 1; axis >= 0 && graft_shape_count(&shape); axis--) {
        for (; left % shape.sizes[axis] && old >= 0; old--) {
            if (view->shape.sizes[old] == 1)
                continue;
            if (left == 1)
                stride = view->strides[old];
            else if (view->strides[old] != stride * left)
                return false;
            left *= view->shape.sizes[old];
        }
        result.strides[axis] = shape.sizes[axis] == 1 ? 0 : stride;
        stride *= shape.sizes[axis];
        left /= shape.sizes[axis];
    }
    *view = result;
    return true;
}

const char *type_name(graft_type type)
{
    static const char *const names[] = {"an unknown type", "float32", "int32", "uint32", "uint8"};
    return names[(size_t)type < LENGTH(names) ? type : 0];
}
