/* Copies between layouts in host memory. */
#include "base/shape.h"

enum { SIDE = 4, SMALL_PLANE = 2048 };

typedef uint32_t quad __attribute__((vector_size(4 * SIDE), aligned(4), may_alias));

/* Steps are in bytes. */
typedef struct axis {
    int64_t size, to, from;
} axis;

static void transpose_square(char *to, int64_t to_step, const char *from, int64_t from_step)
{
    quad rows[SIDE];
    for (int i = 0; i < SIDE; i++)
        rows[i] = *(const quad *)(from + i * from_step);
    for (int turn = 0; turn < 2; turn++) {
        const quad mixed[] = {__builtin_shufflevector(rows[0], rows[2], 0, 4, 1, 5),
                              __builtin_shufflevector(rows[0], rows[2], 2, 6, 3, 7),
                              __builtin_shufflevector(rows[1], rows[3], 0, 4, 1, 5),
                              __builtin_shufflevector(rows[1], rows[3], 2, 6, 3, 7)};
        for (int i = 0; i < SIDE; i++)
            rows[i] = mixed[i];
    }
    for (int i = 0; i < SIDE; i++)
        *(quad *)(to + i * to_step) = rows[i];
}

/* The last square along either axis overlaps the one before. */
static void copy_squares(axis outer, axis inner, char *to, const char *from)
{
    for (int64_t next_row = 0; next_row < outer.size; next_row += SIDE) {
        const int64_t row = min64(next_row, outer.size - SIDE);
        for (int64_t next = 0; next < inner.size; next += SIDE) {
            const int64_t i = min64(next, inner.size - SIDE);
            transpose_square(to + row * outer.to + i * inner.to, outer.to,
                             from + row * outer.from + i * inner.from, inner.from);
        }
    }
}

static void copy_elements(axis outer, axis inner, int64_t bytes, char *to, const char *from)
{
    for (int64_t row = 0; row < outer.size; row++, to += outer.to, from += outer.from) {
        if (inner.to == bytes && inner.from == bytes)
            memcpy(to, from, (size_t)(inner.size * bytes));
        else if (bytes == 1)
            for (int64_t i = 0; i < inner.size; i++)
                to[i * inner.to] = from[i * inner.from];
        else
            for (int64_t i = 0; i < inner.size; i++)
                memcpy(to + i * inner.to, from + i * inner.from, sizeof(uint32_t));
    }
}

/* Halving the longer axis until a piece is small keeps both sides of a transposition in cache. */
static void copy_plane(axis outer, axis inner, int64_t bytes, char *to, const char *from)
{
    if (outer.size * inner.size > SMALL_PLANE && inner.from != bytes) {
        axis *longer = outer.size > inner.size ? &outer : &inner;
        const int64_t whole = longer->size;
        const int64_t half = longer->size = round_up(whole / 2, 16);
        copy_plane(outer, inner, bytes, to, from);
        longer->size = whole - half;
        copy_plane(outer, inner, bytes, to + half * longer->to, from + half * longer->from);
    } else if (bytes == 4 && inner.to == 4 && outer.from == 4 &&
               min64(outer.size, inner.size) >= SIDE) {
        copy_squares(outer, inner, to, from);
    } else if (inner.size < SIDE) {
        copy_elements(inner, outer, bytes, to, from);
    } else {
        copy_elements(outer, inner, bytes, to, from);
    }
}

static void copy_planes(const axis *axes, int count, int64_t bytes, char *to, const char *from)
{
    if (count == 2) {
        copy_plane(axes[0], axes[1], bytes, to, from);
        return;
    }
    for (int64_t i = 0; i < axes->size; i++)
        copy_planes(axes + 1, count - 1, bytes, to + i * axes->to, from + i * axes->from);
}

static void swap_axes(axis *a, axis *b)
{
    const axis kept = *a;
    *a = *b;
    *b = kept;
}

/* Merges the axes that are even on both sides. The target's fastest then goes last, and the
 * source's before it. */
void view_copy(const graft_view *to_view, void *to, const graft_view *from_view, const void *from)
{
    const int64_t bytes = (int64_t)graft_type_size(to_view->type);
    axis axes[GRAFT_MAX_RANK + 2] = {{1}, {1}};
    int count = 2;
    for (int i = 0; i < to_view->shape.rank; i++) {
        axis next = {to_view->shape.sizes[i], to_view->strides[i] * bytes,
                     from_view->strides[i] * bytes};
        if (next.size == 1)
            continue;
        const axis *last = &axes[count - 1];
        if (count > 2 && last->to == next.to * next.size && last->from == next.from * next.size)
            next.size *= axes[--count].size;
        axes[count++] = next;
    }
    for (int i = 2; i < count; i++)
        if (axes[i].to < axes[count - 1].to)
            swap_axes(&axes[i], &axes[count - 1]);
    for (int i = 2; i < count - 1; i++)
        if (axes[i].from < axes[count - 2].from)
            swap_axes(&axes[i], &axes[count - 2]);
    if (graft_shape_count(&to_view->shape))
        copy_planes(axes, count, bytes, to, from);
}
