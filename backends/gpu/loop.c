/* A scan whose rows are independent is a chain in a loop: a workgroup takes one row through all the
 * steps, with its states in shared memory. */
#include "gpu/part.h"

enum {
    MOST_LINKS = 64,
    WORDS_A_WAVE =
        64 << 10, /* past this a step is quicker as dispatches, which share the weights */
    MOST_ITERATIONS = 48 << 10,
};

void write_steps(const writer *out, const part *loop)
{
    text_add(out->code,
             "const uint end = min(FIRST_STEP + %s, %s);\nROLLED for (; step < end; step++) {\n",
             number(out, loop->steps), number(out, loop->loops->steps));
}

static void move_states(writer *out, const part *self, bool to_memory)
{
    FOR_EACH (row, self->rows) {
        if (!row->carried)
            continue;
        const char *pitch = number(out, row->pitch);
        const char *word = memory_at(
            out, row->array, arena_format(out->memory, "group * %s + at", pitch), false, to_memory);
        text_add(out->code, "for (uint at = THREAD; at < %s; at += %du)\n", pitch, self->threads);
        if (to_memory)
            text_add(out->code, "%s = FLOAT_BITS(SHARED(%du + at));\n", word, row->base);
        else
            text_add(out->code, "SHARED(%du + at) = BITS_FLOAT(%s);\n", row->base, word);
    }
}

static void write_loop(writer *out, const part *self)
{
    move_states(out, self, false);
    out->chain = self;
    write_steps(out, self);
    bool scratch_in_use = false;
    for (int i = 0; i < self->links.count; i++) {
        const part *link = self->links.items[i];
        bool waits = !i || out->limits->straight_barriers ||
                     link->loops->wave != self->links.items[i - 1]->loops->wave ||
                     (scratch_in_use && link->shared_words);
        scratch_in_use = (scratch_in_use && !waits) || link->shared_words;
        text_add(out->code, "%s", waits ? "BARRIER();\n" : "");
        write_fold(out, link);
    }
    text_add(out->code, "}\nBARRIER();\n");
    out->chain = NULL;
    move_states(out, self, true);
}

/* Whether the body both reads and writes the array. A state is read first. */
static bool is_kept(const nest *scan, int array, bool *carried)
{
    int read = -1;
    int written = -1;
    for (int index = scan->body->nests.count - 1; index >= 0; index--) {
        const nest *loops = scan->body->nests.items[index];
        for (int i = 0; i < loops->accesses.count; i++)
            if (loops->accesses.items[i].array == array)
                *(loops->accesses.items[i].written ? &written : &read) = index;
    }
    *carried = read <= written;
    return array != GRAFT_NO_ARRAY && read >= 0 && written >= 0;
}

static bool keep_rows(const planner *work, part *loop, const nest *link)
{
    for (int i = 0; i < link->accesses.count; i++) {
        const nest_access *access = &link->accesses.items[i];
        kept_row row = {access->array};
        if (!is_kept(loop->loops, access->array, &row.carried))
            continue;
        row.pitch = row_pitch(work->list, link, access);
        const kept_row *known = find_row(loop, access->array);
        if (!row.pitch || access->type == GRAFT_UINT8 || (known && known->pitch != row.pitch))
            return false;
        if (!known)
            LIST_ADD(work->list->memory, loop->rows, row);
    }
    return true;
}

static bool hold_in_shared(const planner *work, part *loop)
{
    int64_t words = 0;
    int64_t largest = 0;
    for (int i = 0; i < loop->links.count; i++) {
        words += link_words(work, loop->links.items[i]->loops);
        largest = max64(largest, link_words(work, loop->links.items[i]->loops));
    }
    loop->threads = (int)min64(largest > 32 << 10  ? 1024
                               : largest > 8 << 10 ? 512
                                                   : 128,
                               work->limits->threads);
    int64_t iterations = 0;
    int64_t shared = 0;
    for (int i = 0; i < loop->links.count; i++) {
        const part *link = loop->links.items[i] =
            plan_link(work, (nest *)loop->links.items[i]->loops, loop->threads);
        iterations += link_iterations(link);
        shared = max64(shared, link->shared_words);
    }
    for (int i = 0; i < loop->rows.count && shared < INT32_MAX; i++) {
        loop->rows.items[i].base = (int)shared;
        shared += round_up(loop->rows.items[i].pitch, QUAD);
    }
    loop->write = write_loop;
    loop->shared_words = (int)min64(shared, INT32_MAX);
    loop->steps = MOST_ITERATIONS / max64(iterations, 1);
    return words <= (int64_t)WORDS_A_WAVE * loop->loops->body->wave_count && loop->steps &&
           shared * (int64_t)sizeof(float) <= work->limits->shared_bytes;
}

static bool try_rows(const planner *work, nest *scan, int64_t rows, bool in_registers)
{
    arena *memory = work->list->memory;
    part loop = {.loops = scan, .groups = rows, .heavy = true};
    for (int i = 0; i < scan->body->nests.count; i++) {
        part *link = ARENA_NEW(memory, part, 1);
        link->loops = nest_by_rows(memory, scan->body->nests.items[i], rows);
        if (!link->loops || !keep_rows(work, &loop, link->loops))
            return false;
        LIST_ADD(memory, loop.links, link);
        loop.work +=
            16.0 * (double)link_words(work, link->loops) * (double)min64(rows, work->limits->units);
    }
    int bindings = count_arrays(scan, NULL);
    for (int i = 0; i < loop.rows.count; i++)
        bindings -= !loop.rows.items[i].carried;
    if (bindings > work->limits->bindings ||
        !(in_registers ? hold_in_registers : hold_in_shared)(work, &loop))
        return false;
    loop.steps = min64(loop.steps, scan->steps);
    loop.work *= (double)loop.steps;
    add_part(work, scan, loop);
    return true;
}

/* The rows are those of some nest of the body, all its elements, or just one. */
bool plan_loop(const planner *work, nest *scan)
{
    const nest_list *body = scan->body;
    if (body->nests.count > MOST_LINKS)
        return false;
    for (int in_registers = 1; in_registers >= 0; in_registers--) {
        int64_t tried = 1;
        for (int i = 0; i < body->nests.count; i++) {
            const nest *loops = body->nests.items[i];
            const nest *natural = nest_by_rows(body->memory, loops, 0);
            int64_t rows = natural ? natural->sizes[0] : 1;
            if (in_registers && rows == 1)
                rows = nest_count(loops, AXIS_ROW) * nest_count(loops, AXIS_COLUMN);
            if (rows > 1 && rows != tried && try_rows(work, scan, tried = rows, in_registers))
                return true;
        }
        if (try_rows(work, scan, 1, in_registers))
            return true;
    }
    return false;
}
