/* A padding or a join reaches the plugin as a map that chooses by position. Cut where the choices
 * change, it becomes a few maps that choose nothing and read straight from memory. */
#include "cpu/plan.h"

enum { MOST_CUTS = 12 }; /* on the way to one region */

/* An integer term that is linear in the position. */
typedef struct linear {
    bool known;
    int64_t offset, strides[GRAFT_MAX_RANK];
    int64_t least, greatest;
} linear;

typedef struct region {
    arena *memory;
    graft_expression code; /* of terms and views of its own */
    graft_term *terms;
    graft_view *views;
    linear *lines;
    int cut_axis;
    int64_t cut; /* 0 if no choice changes along one axis alone */
} region;

static linear bounded(const graft_shape *shape, linear line)
{
    line.least = line.greatest = line.offset;
    for (int axis = 0; axis < shape->rank; axis++) {
        line.strides[axis] *= shape->sizes[axis] > 1;
        *(line.strides[axis] < 0 ? &line.least : &line.greatest) +=
            (shape->sizes[axis] - 1) * line.strides[axis];
    }
    line.known &= line.least > INT32_MIN && line.greatest < INT32_MAX;
    return line;
}

static linear combined(const graft_shape *shape, linear a, int64_t sign, const linear *b)
{
    a.known &= b->known;
    a.offset += sign * b->offset;
    for (int axis = 0; axis < shape->rank; axis++)
        a.strides[axis] += sign * b->strides[axis];
    return a.known ? bounded(shape, a) : (linear){0};
}

/* Whether the sign is the same throughout. If not, it notes where that changes. */
static bool keeps_sign(region *part, const linear *line)
{
    if (line->least >= 0 || line->greatest < 0)
        return true;
    for (int axis = 0; axis < part->code.shape.rank && !part->cut; axis++) {
        const int64_t stride = line->strides[axis];
        if (stride * (part->code.shape.sizes[axis] - 1) == line->greatest - line->least) {
            part->cut_axis = axis;
            part->cut = divide_up(-line->offset, stride);
        }
    }
    return false;
}

/* A negative number, taken as unsigned, is above every other. */
static void settle_comparison(region *part, graft_term *term)
{
    const linear *a = &part->lines[term->inputs[0]];
    const linear *b = &part->lines[term->inputs[1]];
    const linear gap = combined(&part->code.shape, *a, -1, b);
    const bool wraps = part->terms[term->inputs[0]].type == GRAFT_UINT32;
    if (!gap.known || (wraps && (b->least < 0 || !keeps_sign(part, a))))
        return;
    const bool huge = wraps && a->least < 0;
    if (huge || keeps_sign(part, &gap))
        *term = (graft_term){GRAFT_OP_CONSTANT, term->type, .bits = !huge && gap.least < 0};
}

static void settle_gather(region *part, graft_term *term)
{
    const linear *index = &part->lines[term->inputs[0]];
    graft_view *view = &part->views[part->code.view_count];
    *view = part->views[term->slot];
    if (!index->known || index->least < 0 || index->greatest >= view->choices)
        return;
    view->offset += index->offset * view->choice_stride;
    for (int axis = 0; axis < view->shape.rank; axis++)
        view->strides[axis] += index->strides[axis] * view->choice_stride;
    view->choices = view->choice_stride = 0;
    *term = (graft_term){GRAFT_OP_LOAD, term->type, .slot = part->code.view_count++};
}

static linear line_of(const region *part, const graft_term *term)
{
    const graft_shape *shape = &part->code.shape;
    if (term->type != GRAFT_INT32 && term->type != GRAFT_UINT32)
        return (linear){0};
    if (term->op == GRAFT_OP_CONSTANT)
        return bounded(shape, (linear){true, (int32_t)term->bits});
    if (term->op == GRAFT_OP_INDEX) {
        const graft_view *view = &part->views[term->slot];
        linear line = {!view->step, view->offset};
        memcpy(line.strides, view->strides, sizeof line.strides);
        return bounded(shape, line);
    }
    if (term->op == GRAFT_OP_ADD || term->op == GRAFT_OP_SUBTRACT)
        return combined(shape, part->lines[term->inputs[0]], term->op == GRAFT_OP_ADD ? 1 : -1,
                        &part->lines[term->inputs[1]]);
    return term->op == GRAFT_OP_CAST ? part->lines[term->inputs[0]] : (linear){0};
}

static void settle_terms(region *part, graft_store *stores)
{
    int *same = ARENA_NEW(part->memory, int, part->code.term_count);
    for (int index = 0; index < part->code.term_count; index++) {
        graft_term *term = &part->terms[index];
        for (int i = 0; i < term->input_count; i++)
            term->inputs[i] = same[term->inputs[i]];
        same[index] = index;
        if (term->op == GRAFT_OP_LESS)
            settle_comparison(part, term);
        else if (term->op == GRAFT_OP_GATHER)
            settle_gather(part, term);
        else if (term->op == GRAFT_OP_SELECT &&
                 part->terms[term->inputs[0]].op == GRAFT_OP_CONSTANT)
            same[index] = term->inputs[part->terms[term->inputs[0]].bits ? 1 : 2];
        part->lines[index] = line_of(part, term);
    }
    for (int i = 0; i < part->code.store_count; i++)
        stores[i].term = same[stores[i].term];
}

/* Unused terms become constants, so that their views no longer count. */
static void blank_unused(region *part)
{
    bool *used = ARENA_NEW(part->memory, bool, part->code.term_count);
    for (int i = 0; i < part->code.store_count; i++)
        used[part->code.stores[i].term] = true;
    for (int index = part->code.term_count - 1; index >= 0; index--) {
        graft_term *term = &part->terms[index];
        if (!used[index])
            *term = (graft_term){GRAFT_OP_CONSTANT, term->type};
        for (int i = 0; i < term->input_count; i++)
            used[term->inputs[i]] = true;
    }
}

static region open_region(arena *memory, const graft_expression *whole, int axis, int64_t start,
                          int64_t end)
{
    region part = {memory, *whole,
                   arena_copy(memory, whole->terms, (size_t)whole->term_count * sizeof(graft_term)),
                   ARENA_NEW(memory, graft_view, whole->view_count + whole->term_count),
                   ARENA_NEW(memory, linear, whole->term_count)};
    graft_store *stores =
        arena_copy(memory, whole->stores, (size_t)whole->store_count * sizeof *stores);
    part.code.shape.sizes[axis] = end - start;
    part.code.terms = part.terms;
    part.code.views = part.views;
    part.code.stores = stores;
    for (int i = 0; i < whole->view_count; i++) {
        part.views[i] = whole->views[i];
        part.views[i].shape = part.code.shape;
        part.views[i].offset += start * part.views[i].strides[axis];
    }
    settle_terms(&part, stores);
    blank_unused(&part);
    return part;
}

static bool changes_nothing(const graft_expression *code)
{
    for (int i = 0; i < code->store_count; i++) {
        const graft_term *term = &code->terms[code->stores[i].term];
        if (term->op != GRAFT_OP_LOAD ||
            code->views[term->slot].array != code->views[code->stores[i].view].array)
            return false;
    }
    return true;
}

static void add_regions(region part, int cuts, region_list *out)
{
    if (changes_nothing(&part.code))
        return;
    if (!part.cut || cuts == MOST_CUTS || out->count >= 4 * MOST_CUTS) {
        LIST_ADD(part.memory, *out, part.code);
        return;
    }
    const int64_t edges[] = {0, part.cut, part.code.shape.sizes[part.cut_axis]};
    for (int i = 0; i < 2; i++)
        add_regions(open_region(part.memory, &part.code, part.cut_axis, edges[i], edges[i + 1]),
                    cuts + 1, out);
}

region_list cut_into_regions(arena *memory, const graft_expression *map)
{
    region_list out = {0};
    bool gathers = false;
    for (int i = 0; i < map->term_count; i++)
        gathers |= map->terms[i].op == GRAFT_OP_GATHER;
    if (gathers && map->shape.rank)
        add_regions(open_region(memory, map, 0, 0, map->shape.sizes[0]), 0, &out);
    else
        LIST_ADD(memory, out, *map);
    return out;
}
