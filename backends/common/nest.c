/* A nest's axes. */
#include "common/nest.h"

#include <math.h>
#include <stdlib.h>

nest *nest_copy(arena *memory, const nest *source)
{
    nest *loops = arena_copy(memory, source, sizeof *source);
    loops->accesses.count = 0;
    for (int i = 0; i < source->accesses.count; i++)
        LIST_ADD(memory, loops->accesses, source->accesses.items[i]);
    return loops;
}

int64_t nest_count(const nest *loops, axis_role role)
{
    int64_t count = 1;
    for (int axis = 0; axis < loops->rank; axis++)
        count *= loops->roles[axis] == role ? loops->sizes[axis] : 1;
    return count;
}

void access_span(const nest *loops, const nest_access *access, int first_axis, int64_t *least,
                 int64_t *greatest)
{
    *least = access->offset;
    *greatest = access->offset + max64(access->choices - 1, 0) * access->choice_stride;
    if (!first_axis && access->step)
        *(access->step < 0 ? least : greatest) += (loops->steps - 1) * access->step;
    for (int axis = first_axis; axis < loops->rank; axis++)
        *(access->strides[axis] < 0 ? least : greatest) +=
            (loops->sizes[axis] - 1) * access->strides[axis];
}

/* Windows overlap, so an access touches no more than it spans. */
void nest_count_bytes(nest *loops)
{
    loops->bytes = 0;
    FOR_EACH (access, loops->accesses) {
        double touched = access->array != GRAFT_NO_ARRAY;
        for (int axis = 0; axis < loops->rank; axis++)
            touched *= access->strides[axis] || (access->choices && loops->roles[axis] != AXIS_SUM)
                           ? (double)loops->sizes[axis]
                           : 1;
        int64_t least;
        int64_t greatest;
        access_span(loops, access, 0, &least, &greatest);
        loops->bytes +=
            fmin(touched, (double)(greatest - least + 1)) * (double)graft_type_size(access->type);
    }
}

void nest_swap_axes(nest *loops, int a, int b)
{
    axis_role role = loops->roles[a];
    loops->roles[a] = loops->roles[b];
    loops->roles[b] = role;
    swap_at(loops->sizes, a, b);
    for (int i = 0; i < loops->accesses.count; i++)
        swap_at(loops->accesses.items[i].strides, a, b);
}

static void remove_axis(nest *loops, int axis)
{
    for (loops->rank--; axis < loops->rank; axis++)
        nest_swap_axes(loops, axis, axis + 1);
}

static void insert_axis(nest *loops, int axis, axis_role role)
{
    loops->sizes[loops->rank] = 1;
    loops->roles[loops->rank] = role;
    for (int i = 0; i < loops->accesses.count; i++)
        loops->accesses.items[i].strides[loops->rank] = 0;
    for (int at = loops->rank++; at > axis; at--)
        nest_swap_axes(loops, at, at - 1);
}

/* The access that moves the most memory, with a bonus for being read again and again; the loops
 * follow its order. */
static const nest_access *main_access(const nest *loops)
{
    const nest_access *best = loops->accesses.items;
    int64_t most = 0;
    for (int i = 0; i < loops->accesses.count && !loops->product; i++) {
        const nest_access *access = &loops->accesses.items[i];
        int64_t touched = 1;
        for (int axis = 0; axis < loops->rank; axis++)
            if (loops->roles[axis] != AXIS_PIECE && (access->strides[axis] || access->choices))
                touched *= loops->sizes[axis] * (loops->roles[axis] == AXIS_SUM ? 4 : 1);
        if (access->array != GRAFT_NO_ARRAY && touched + access->written > most) {
            most = touched + access->written;
            best = access;
        }
    }
    return best;
}

/* An axis that the access ignores goes outermost. */
static int64_t reach(const nest *loops, const nest_access *access, int axis)
{
    int64_t stride = access->strides[axis] +
                     (access->guarded ? loops->accesses.items[access->guarded].strides[axis] : 0);
    return stride ? llabs(stride) : INT64_MAX;
}

bool rises_along_sum(const nest *loops, int term)
{
    const graft_term *index = &loops->input.terms.items[term];
    if (index->op != GRAFT_OP_INDEX)
        return false;
    const int64_t *strides = loops->accesses.items[index->slot].strides;
    int64_t covered = 0;
    for (int axis = loops->rank - 1; axis >= loops->first[AXIS_SUM]; axis--) {
        if (strides[axis] <= covered)
            return false;
        covered += (loops->sizes[axis] - 1) * strides[axis];
    }
    return true;
}

bool formula_runs_along_sum(const nest *loops, const formula *code)
{
    const int column = loops->first[AXIS_COLUMN];
    int votes = 0;
    for (int i = 0; i < code->terms.count + code->stores.count; i++) {
        const graft_term *term = i < code->terms.count ? &code->terms.items[i] : NULL;
        if (term && !names_access(term->op))
            continue;
        const nest_access *access =
            &loops->accesses
                 .items[term ? term->slot : code->stores.items[i - code->terms.count].view];
        if (access->array != GRAFT_NO_ARRAY &&
            (access->strides[column] || loops->sizes[column] == 1))
            votes += reach(loops, access, loops->rank - 1) < reach(loops, access, column) ||
                             access->choice_stride == 1
                         ? 1
                         : -1;
    }
    return votes > 0;
}

int transform_radices(int64_t length, int radices[MOST_PASSES])
{
    static const int choices[] = {7, 5, 3, 4, 2};
    int count = 0;
    for (size_t i = 0; i < LENGTH(choices); i++)
        for (; length % choices[i] == 0; length /= choices[i])
            radices[count++] = choices[i];
    return count;
}

static void sort_axes(nest *loops, const nest_access *lead)
{
    for (int sorted = 1; sorted < loops->rank; sorted++) {
        for (int axis = sorted; axis > 0; axis--) {
            bool in_order = loops->roles[axis - 1] == loops->roles[axis]
                                ? reach(loops, lead, axis - 1) >= reach(loops, lead, axis)
                                : loops->roles[axis - 1] < loops->roles[axis];
            if (in_order)
                break;
            nest_swap_axes(loops, axis - 1, axis);
        }
    }
}

static void merge_axes(nest *loops)
{
    for (int inner = loops->rank - 1; inner > 0; inner--) {
        bool even = loops->roles[inner - 1] == loops->roles[inner];
        for (int i = 0; even && i < loops->accesses.count; i++) {
            const int64_t *strides = loops->accesses.items[i].strides;
            even = strides[inner - 1] == strides[inner] * loops->sizes[inner];
        }
        if (even) {
            loops->sizes[inner] *= loops->sizes[inner - 1];
            remove_axis(loops, inner - 1);
        }
    }
}

static void drop_idle_guards(nest *loops)
{
    int kept = 0;
    for (int i = 0; i < loops->guard_count; i++) {
        nest_access *access = &loops->accesses.items[loops->guards[i].access];
        int64_t least;
        int64_t greatest;
        access_span(loops, access, 0, &least, &greatest);
        if (least < 0 || greatest >= loops->guards[i].limit)
            loops->guards[kept++] = loops->guards[i];
        else
            memset(access->strides, 0, sizeof access->strides); /* lest it keep axes apart */
    }
    loops->guard_count = kept;
}

void nest_tidy(nest *loops)
{
    drop_idle_guards(loops);
    for (int axis = loops->rank - 1; axis >= 0; axis--) {
        if (!loops->product && loops->roles[axis] != AXIS_SUM && loops->roles[axis] != AXIS_PIECE)
            loops->roles[axis] = AXIS_ROW;
        if (loops->sizes[axis] == 1)
            remove_axis(loops, axis);
    }
    const nest_access *lead = main_access(loops);
    sort_axes(loops, lead);
    merge_axes(loops);

    int kept = 0;
    while (kept < loops->rank && loops->roles[kept] != AXIS_SUM)
        kept++;
    bool has_column = kept && loops->roles[kept - 1] != AXIS_PIECE;
    if (!loops->product && has_column)
        loops->roles[kept - 1] = AXIS_COLUMN;
    loops->sum_is_inner =
        kept < loops->rank &&
        (!has_column || reach(loops, lead, loops->rank - 1) < reach(loops, lead, kept - 1));

    int axis = 0;
    for (axis_role role = 0; role < AXIS_ROLES; role++) {
        loops->first[role] = axis;
        if (role != AXIS_BATCH && (axis == loops->rank || loops->roles[axis] != role))
            insert_axis(loops, axis, role);
        while (axis < loops->rank && loops->roles[axis] == role)
            axis++;
    }
    loops->first[AXIS_ROLES] = axis;
    loops->piece_length = nest_count(loops, AXIS_SUM);
    nest_count_bytes(loops);
}
