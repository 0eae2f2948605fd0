/* A scan of elementwise work and sums along rows of one length. A few threads, the lanes, share a
 * row and keep their elements of it in registers through all the steps. A value that the row has
 * only one of is computed by every lane. */
#include "gpu/part.h"

enum {
    MOST_ELEMENTS = 32, /* of a row, in one lane */
    MOST_AHEAD = 4,     /* steps whose items are on their way */
    MOST_REGISTERS = 144,
    MOST_LANES = 256,
    MERGED_AT_ONCE = 8,
    STEPS_A_LAUNCH = 16 << 10,
};

/* fold.slots is the length of a row, and fold.width how many neighbours a lane takes at once. */
static int elements_of(const fold_shape *shape)
{
    return (int)divide_up(shape->slots, (int64_t)shape->lanes * shape->width) * shape->width;
}

/* The axis that runs along the row; it has size 1 in a nest of single values. */
static int row_axis(const nest *link)
{
    return link->fold_count ? link->rank - 1 : link->first[AXIS_COLUMN];
}

static bool is_same_item(const nest *a_link, const nest_access *a, const nest *b_link,
                         const nest_access *b)
{
    return a->array == b->array && a->step == b->step && a->offset == b->offset &&
           a->strides[0] == b->strides[0] &&
           a->strides[row_axis(a_link)] == b->strides[row_axis(b_link)];
}

/* Returns the first access to the same item, or NULL for no item. */
static const nest_access *first_item(const part *loop, const nest *link, const nest_access *access,
                                     int *number)
{
    if (!access->step || access->written || access->choices || access->array == GRAFT_NO_ARRAY)
        return NULL;
    *number = 0;
    for (int index = 0;; index++) {
        const nest *other = loop->links.items[index]->loops;
        for (int i = 0; i < other->accesses.count; i++, ++*number)
            if (is_same_item(link, access, other, &other->accesses.items[i]))
                return &other->accesses.items[i];
    }
}

static const nest *link_of(const part *loop, const nest_access *access)
{
    for (int i = 0; i < loop->links.count; i++) {
        const nest *link = loop->links.items[i]->loops;
        if (access >= link->accesses.items && access < link->accesses.items + link->accesses.count)
            return link;
    }
    return NULL;
}

static const char *variable(const writer *out, const nest_access *access, int lane)
{
    const kept_row *row = find_row(out->chain, access->array);
    if (row)
        return arena_format(out->memory, "kept%d_%d", (int)(row - out->chain->rows.items),
                            row->pitch > 1 ? out->element + lane : 0);
    const nest *link = link_of(out->chain, access);
    int item;
    return link && first_item(out->chain, link, access, &item)
               ? arena_format(out->memory, "item%d_%d_%d", item, out->turn,
                              access->strides[row_axis(link)] ? out->element + lane : 0)
               : NULL;
}

/* Opens a block with the coordinates of one of the lane's elements. Past the end of the row, or of
 * the rows, a thread redoes the last and drops the result. */
static void open_element(writer *out, const part *self, int axis, int element, bool wide)
{
    const fold_shape *shape = &self->fold;
    out->element = element;
    out->may_store = "own_row == i0 && inside";
    if (!wide) {
        text_add(out->code, "{\nconst bool inside = lane == 0u;\n");
        return;
    }
    const int start = element * shape->lanes;
    text_add(out->code, "{\nconst uint own = %du + lane * %du;\n", start, shape->width);
    if (start + shape->lanes * shape->width <= shape->slots)
        text_add(out->code, "const bool inside = true;\nconst uint i%d = own;\n", axis);
    else
        text_add(out->code, "const bool inside = own < %s;\nconst uint i%d = min(own, %s);\n",
                 number(out, shape->slots), axis, number(out, shape->slots - shape->width));
}

/* Loads an access's elements for this lane into the variables <name>_0, <name>_1, ... */
static void write_loads(writer *out, const part *self, const nest *link, const nest_access *access,
                        const char *name)
{
    const int axis = row_axis(link);
    const bool wide = access->strides[axis];
    const int width = wide ? self->fold.width : 1;
    formula load = {0};
    formula_leaf(out->memory, &load, GRAFT_OP_LOAD,
                 access->type == GRAFT_UINT8 ? GRAFT_UINT8 : GRAFT_UINT32,
                 (int)(access - link->accesses.items), 0);
    writer plain = *out;
    plain.chain = NULL;
    plain.variable = NULL;
    for (int element = 0; element < (wide ? elements_of(&self->fold) : 1); element += width) {
        open_element(&plain, self, axis, element, wide);
        term_names *values = write_formula(&plain, out->code, link, &load, axis, width);
        for (int lane = 0; lane < width; lane++)
            text_add(out->code, "%s_%d = %s;\n", name, element + lane, values[0][lane]);
        text_add(out->code, "}\n");
    }
}

/* Loads the items of the step that lies `ahead` into the variables of the writer's turn. */
static void write_items(writer *out, const part *self, int ahead, bool declares)
{
    for (int index = 0; index < self->links.count; index++) {
        const nest *link = self->links.items[index]->loops;
        for (int i = 0; i < link->accesses.count; i++) {
            const nest_access *access = &link->accesses.items[i];
            int item;
            if (first_item(self, link, access, &item) != access)
                continue;
            const char *name = arena_format(out->memory, "item%d_%d", item, out->turn);
            int count = access->strides[row_axis(link)] ? elements_of(&self->fold) : 1;
            for (int element = 0; element < count && declares; element++)
                text_add(out->code, "uint %s_%d;\n", name, element);
            text_add(out->code,
                     "{\nconst uint coming = min(step + %du, %s);\n{\nconst uint step = coming;\n",
                     ahead, number(out, self->loops->steps - 1));
            write_loads(out, self, link, access, name);
            text_add(out->code, "}\n}\n");
        }
    }
}

static void write_states(writer *out, const part *self, bool to_memory)
{
    for (int index = 0; index < self->rows.count; index++) {
        const kept_row *row = &self->rows.items[index];
        const bool wide = row->pitch > 1;
        const int width = wide ? self->fold.width : 1;
        for (int element = 0; element < (wide ? elements_of(&self->fold) : 1); element++) {
            if (!to_memory)
                text_add(out->code, "uint kept%d_%d = 0u;\n", index, element);
            if (!row->carried)
                continue;
            open_element(out, self, 1, element - element % width, wide);
            const char *word =
                memory_at(out, row->array,
                          wide ? arena_format(out->memory, "i0 * %s + i1 + %du",
                                              number(out, row->pitch), element % width)
                               : "i0",
                          false, to_memory);
            if (to_memory)
                text_add(out->code, "if (%s)\n%s = kept%d_%d;\n}\n", out->may_store, word, index,
                         element);
            else
                text_add(out->code, "kept%d_%d = %s;\n}\n", index, element, word);
        }
    }
}

/* Every lane gets the whole result, added up in the same order. */
static void write_merge(writer *out, const part *self, const fold *kind, int index)
{
    text *code = out->code;
    for (int apart = 1; apart < self->fold.lanes; apart *= MERGED_AT_ONCE) {
        const int count = (int)min64(self->fold.lanes / apart, MERGED_AT_ONCE);
        text_add(code, "BARRIER();\nSHARED(THREAD) = r%d_0;\nBARRIER();\n{\n", index);
        text_add(code, "const uint first = THREAD / %du * %du + THREAD %% %du;\n", apart * count,
                 apart * count, apart);
        const bool quads = apart == 1 && count >= QUAD;
        for (int other = 0; other < count; other++) {
            if (quads && other % QUAD == 0)
                text_add(code, "const float4 four%d = SHARED4(first + %du);\n", other / QUAD,
                         other);
            const char *value =
                quads ? arena_format(out->memory, "four%d.%c", other / QUAD, "xyzw"[other % QUAD])
                      : arena_format(out->memory, "SHARED(first + %du)", other * apart);
            if (other < QUAD)
                text_add(code, "r%d_%d = %s;\n", index, other, value);
            else
                write_combine(code, kind, index, other % QUAD, value, NULL);
        }
        for (int other = 1; other < min64(count, QUAD); other++)
            write_combine(code, kind, index, 0, arena_format(out->memory, "r%d_%d", index, other),
                          NULL);
        text_add(code, "}\n");
    }
}

/* A fold has four accumulators, so that its additions need not wait for each other. */
static void write_sums(writer *out, const part *self, const nest *link)
{
    const int width = self->fold.width;
    for (int i = 0; i < link->fold_count * QUAD; i++)
        text_add(out->code, "float r%d_%d = %s;\n", i / QUAD, i % QUAD,
                 fold_starts[link->folds[i / QUAD].reducer]);
    for (int element = 0; element < elements_of(&self->fold); element += width) {
        open_element(out, self, row_axis(link), element, true);
        term_names *terms =
            write_formula(out, out->code, link, &link->input, row_axis(link), width);
        text_add(out->code, "if (inside) {\n");
        for (int i = 0; i < link->fold_count; i++)
            for (int lane = 0; lane < width; lane++)
                write_combine(out->code, &link->folds[i], i, (element + lane) % QUAD,
                              terms[link->folds[i].term][lane], NULL);
        text_add(out->code, "}\n}\n");
    }
    for (int i = 0; i < link->fold_count; i++) {
        for (int other = 1; other < QUAD; other++)
            write_combine(out->code, &link->folds[i], i, 0,
                          arena_format(out->memory, "r%d_%d", i, other), NULL);
        write_merge(out, self, &link->folds[i], i);
    }
}

static void write_link(writer *out, const part *self, const nest *link)
{
    const int axis = link->first[AXIS_COLUMN];
    const bool wide = link->sizes[axis] > 1;
    const int width = wide ? self->fold.width : 1;
    text_add(out->code, "{\n");
    if (link->fold_count)
        write_sums(out, self, link);
    for (int element = 0; element < (wide ? elements_of(&self->fold) : 1); element += width) {
        open_element(out, self, axis, element, wide);
        write_formula(out, out->code, link, &link->output, axis, width);
        text_add(out->code, "}\n");
    }
    text_add(out->code, "}\n");
}

static void write_registers(writer *out, const part *self)
{
    const int lanes = self->fold.lanes;
    text_add(out->code,
             "const uint lane = THREAD %% %du;\nconst uint own_row = group * %du + THREAD / %du;\n"
             "const uint i0 = min(own_row, %s);\n",
             lanes, self->threads / lanes, lanes,
             number(out, self->links.items[0]->loops->sizes[0] - 1));
    out->chain = self;
    out->variable = variable;
    write_states(out, self, false);
    /* The body is written out several times, each with items of its own that it loads anew at its
     * end. They then have the other steps' time to arrive. */
    for (out->turn = 0; out->turn < self->turns; out->turn++)
        write_items(out, self, out->turn, true);
    write_steps(out, self);
    for (out->turn = 0; out->turn < self->turns; out->turn++) {
        if (out->turn)
            text_add(out->code, "if (++step == end)\nbreak;\n");
        for (int i = 0; i < self->links.count; i++)
            write_link(out, self, self->links.items[i]->loops);
        write_items(out, self, self->turns, false);
    }
    text_add(out->code, "}\n");
    write_states(out, self, true);
}

/* Whether the link runs along rows of this length, or is one value a row, and each kept element is
 * used only by the lane that holds it. Counts its items that are rows. */
static bool fits(const part *loop, const nest *link, int64_t length, int *items)
{
    const int axis = row_axis(link);
    const int64_t points =
        nest_count(link, AXIS_ROW) * nest_count(link, AXIS_COLUMN) * link->piece_length;
    if (points != link->sizes[axis] || (points != length && points != 1))
        return false;
    for (int i = 0; i < link->fold_count; i++)
        if (link->folds[i].reducer == GRAFT_REDUCE_ARGMAX)
            return false;
    for (int i = 0; i < link->accesses.count; i++) {
        const nest_access *access = &link->accesses.items[i];
        const kept_row *row = find_row(loop, access->array);
        int item;
        *items += first_item(loop, link, access, &item) == access && access->strides[axis];
        if (row &&
            (access->choices || access->offset || access->strides[axis] != (row->pitch > 1) ||
             (row->pitch > 1 && row->pitch != length)))
            return false;
    }
    return true;
}

bool hold_in_registers(const planner *work, part *loop)
{
    const int64_t rows = loop->groups;
    fold_shape shape = {.lanes = 1, .slots = 1};
    for (int i = 0; i < loop->links.count; i++) {
        const nest *link = loop->links.items[i]->loops;
        shape.slots = max64(shape.slots, link->sizes[row_axis(link)]);
    }
    int items = 0;
    int held = 0;
    for (int i = 0; i < loop->links.count; i++)
        if (!fits(loop, loop->links.items[i]->loops, shape.slots, &items))
            return false;
    for (int i = 0; i < loop->rows.count; i++)
        held += loop->rows.items[i].pitch > 1;
    shape.width = shape.slots % QUAD ? 1 : QUAD;
    const int most = (int)min64(MOST_LANES, work->limits->threads);
    const int room = (int)min64(MOST_ELEMENTS, MOST_REGISTERS / max64(held + items, 1));
    while (shape.lanes < most && (elements_of(&shape) > room ||
                                  (elements_of(&shape) > QUAD && shape.lanes < SUBGROUP &&
                                   rows * shape.lanes < work->limits->units * (int64_t)128)))
        shape.lanes *= 2;
    loop->write = write_registers;
    loop->fold = shape;
    loop->threads = (int)min64(shape.lanes > 1 ? max64(shape.lanes, SUBGROUP) : 128, most);
    loop->shared_words = loop->threads;
    loop->groups = divide_up(rows, loop->threads / shape.lanes);
    loop->steps = STEPS_A_LAUNCH;
    const int spare = (MOST_REGISTERS / elements_of(&shape) - held) / (int)max64(items, 1);
    loop->turns = work->limits->straight_barriers ? 1 : (int)max64(1, min64(spare, MOST_AHEAD));
    return elements_of(&shape) <= room;
}
