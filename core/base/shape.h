/* Shapes and strides. */
#ifndef BASE_SHAPE_H
#define BASE_SHAPE_H

#include "base/base.h"

#include <graft/array.h>

/* Far above any memory, and low enough that byte counts and sums of them cannot overflow. */
#define MOST_ELEMENTS ((int64_t)1 << 48)

bool shape_check(graft_shape shape, graft_error *error);
bool shape_equal(graft_shape a, graft_shape b);
/* Without its axes of size 1. */
graft_shape shape_squeeze(graft_shape shape);
/* With and without a first axis. The rank must allow it. */
graft_shape shape_prepend(int64_t size, graft_shape shape);
graft_shape shape_rest(graft_shape shape);

/* A view of all of an array that lies densely in this layout. */
graft_view view_dense(graft_shape shape, graft_type type, graft_layout layout);
/* Gives the view another shape of the same count, if strides can express it. */
bool view_reshape(graft_view *view, graft_shape shape);
/* Copies every element between two views of one shape, on the host. */
void view_copy(const graft_view *to_view, void *to, const graft_view *from_view, const void *from);

const char *type_name(graft_type type);

#endif
