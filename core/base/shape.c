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

/* Halving the longest axis until a piece is small keeps both sides of a transposition in cache. */
static void copy_piece(graft_shape shape, const graft_view *to_view, char *to,
                       const graft_view *from_view, const char *from)
{
    const int64_t size = (int64_t)graft_type_size(to_view->type);
    int longest = 0;
    int second = -1;
    for (int axis = 1; axis < shape.rank; axis++)
        if (shape.sizes[axis] > shape.sizes[longest])
            longest = axis;
    for (int axis = 0; axis < shape.rank; axis++)
        if (axis != longest && shape.sizes[axis] > 1)
            second = axis;
    if (second < 0) {
        for (int64_t i = 0; i < (shape.rank ? shape.sizes[longest] : 1); i++) {
            char *target = to + i * to_view->strides[longest] * size;
            const char *source = from + i * from_view->strides[longest] * size;
            if (size == 1)
                *target = *source;
            else
                memcpy(target, source, sizeof(uint32_t));
        }
        return;
    }
    int axis = graft_shape_count(&shape) > 4096 ? longest : second;
    int64_t whole = shape.sizes[axis];
    int64_t half = whole / 2;
    shape.sizes[axis] = half;
    copy_piece(shape, to_view, to, from_view, from);
    shape.sizes[axis] = whole - half;
    copy_piece(shape, to_view, to + half * to_view->strides[axis] * size, from_view,
               from + half * from_view->strides[axis] * size);
}

void view_copy(const graft_view *to_view, void *to, const graft_view *from_view, const void *from)
{
    if (graft_shape_count(&to_view->shape))
        copy_piece(to_view->shape, to_view, to, from_view, from);
}

const char *type_name(graft_type type)
{
    static const char *const names[] = {"an unknown type", "float32", "int32", "uint32", "uint8"};
    return names[(size_t)type < LENGTH(names) ? type : 0];
}
