/* Row-wise fusion. Where each row of a nest needs only the same row of the nests before it, one
 * workgroup takes the row through all of them, passing it on in shared memory. A workgroup's
 * barrier then replaces a dispatch's. The price is that each workgroup reads all the weights, so
 * only small layers join. */
#include "gpu/part.h"

enum {
    THREADS = 512,
    MOST_LINKS = 32,
    LINK_WORDS = 48 << 10, /* that a multiprocessor reads in about the time of a dispatch */
    MOST_ITERATIONS = 16 << 10,
};

typedef struct chain {
    nest *whole; /* stands for the links in the schedule */
    part *code;
    nest *first;
    int64_t rows, iterations;
    int fold_words, row_words;
} chain;

typedef struct array_use {
    int writers, reads;
    int readable, writable; /* the first wave in which it is */
    chain *maker;
    const nest_access *store;
    const nest *store_loops;
} array_use;

typedef struct search {
    const planner *work;
    arena *memory;
    array_use *uses;
} search;

static void write_chain(writer *out, const part *self)
{
    out->chain = self;
    for (int i = 0; i < self->links.count; i++) {
        text_add(out->code, "%s", i ? "BARRIER();\n" : "");
        write_fold(out, self->links.items[i]);
    }
    out->chain = NULL;
}

static int outermost_axis(const nest *loops)
{
    int axis = 1;
    while (axis < loops->first[AXIS_COLUMN] && loops->sizes[axis] == 1)
        axis++;
    return axis;
}

nest *nest_by_rows(arena *memory, const nest *source, int64_t rows)
{
    bool matrix = source->product && !source->guard_count && source->rank == 4;
    if ((source->product && !matrix) || source->transforms || source->body || source->plan)
        return NULL;
    nest *loops = nest_copy(memory, source);
    int axis = matrix ? loops->first[AXIS_ROW] : outermost_axis(loops);
    bool one_row = loops->roles[axis] == AXIS_COLUMN && !loops->sum_is_inner;
    rows = rows ? rows : one_row ? 1 : loops->sizes[axis];
    if (loops->sizes[axis] % rows)
        return NULL;
    loops->sizes[0] = rows;
    loops->sizes[axis] /= rows;
    for (int i = 0; i < loops->accesses.count; i++)
        loops->accesses.items[i].strides[0] =
            loops->accesses.items[i].strides[axis] * loops->sizes[axis];
    if (matrix)
        nest_unfold_product(memory, loops);
    else
        nest_tidy(loops);
    return loops;
}

/* Many rows take small workgroups, so that a multiprocessor has them all under way at once. */
static int threads_for(const planner *work, int64_t rows)
{
    int threads = (int)min64(THREADS, work->limits->threads);
    while (threads > SUBGROUP &&
           divide_up(rows, work->limits->units) * threads > 2 * (int64_t)THREADS)
        threads /= 2;
    return threads;
}

/* Anything but a product does more with each word. */
int64_t link_words(const planner *work, const nest *rows)
{
    int64_t words = nest_count(rows, AXIS_ROW) * nest_count(rows, AXIS_COLUMN) * rows->piece_length;
    return max64(words * (rows->flops > 0 ? 1 : 4),
                 (int64_t)QUAD * threads_for(work, rows->sizes[0])) *
           divide_up(rows->sizes[0], work->limits->units);
}

static nest *by_rows(const search *state, const nest *source, int64_t rows)
{
    nest *loops = nest_by_rows(state->memory, source, rows);
    return loops && link_words(state->work, loops) <= LINK_WORDS ? loops : NULL;
}

bool can_be_link(const planner *work, const nest *loops)
{
    return by_rows(&(search){work, work->list->memory}, loops, 0);
}

int64_t row_pitch(const nest_list *list, const nest *loops, const nest_access *access)
{
    int64_t elements =
        (int64_t)(list->array_bytes.items[access->array] / graft_type_size(access->type));
    int64_t pitch = loops->sizes[0] > 1 ? access->strides[0] : elements;
    int64_t least;
    int64_t greatest;
    access_span(loops, access, 1, &least, &greatest);
    return least >= 0 && greatest < pitch ? pitch : 0;
}

static bool uses_array(const nest *loops, int array, int before)
{
    for (int i = 0; i < before; i++)
        if (loops->accesses.items[i].array == array)
            return true;
    return false;
}

kept_row *find_row(const part *code, int array)
{
    for (int i = 0; i < code->rows.count; i++)
        if (code->rows.items[i].array == array)
            return &code->rows.items[i];
    return NULL;
}

int count_arrays(const nest *loops, const nest *besides)
{
    int count = 0;
    for (int i = 0; i < loops->accesses.count; i++) {
        int array = loops->accesses.items[i].array;
        count += array != GRAFT_NO_ARRAY && !uses_array(loops, array, i) &&
                 !(besides && uses_array(besides, array, besides->accesses.count));
    }
    return count;
}

int64_t link_iterations(const part *link)
{
    return link->groups * (divide_up(link->loops->piece_length, link->fold.lanes) + 64);
}

static bool may_join(const search *state, const chain *run, const part *link)
{
    const nest *loops = link->loops;
    const gpu_limits *limits = state->work->limits;
    int64_t words = run->row_words + max64(run->fold_words, link->shared_words);
    for (int i = 0; i < loops->accesses.count; i++) {
        const nest_access *access = &loops->accesses.items[i];
        const array_use *use = access->array == GRAFT_NO_ARRAY ? NULL : &state->uses[access->array];
        if (use && (access->written || use->maker != run)) {
            if ((access->written ? use->writable : use->readable) > run->whole->wave)
                return false;
        } else if (use) {
            int64_t pitch = row_pitch(state->work->list, use->store_loops, use->store);
            if (!pitch || use->writers > 1 || pitch != row_pitch(state->work->list, loops, access))
                return false;
            words += find_row(run->code, access->array) ? 0 : round_up(pitch, QUAD);
        }
    }
    return run->code->links.count < MOST_LINKS &&
           run->iterations + link_iterations(link) <= MOST_ITERATIONS &&
           words * (int64_t)sizeof(float) <= limits->shared_bytes &&
           count_arrays(run->whole, NULL) + count_arrays(loops, run->whole) <= limits->bindings;
}

static void join(search *state, chain *run, part *link)
{
    const nest *loops = link->loops;
    for (int i = 0; i < loops->accesses.count; i++) {
        const nest_access *access = &loops->accesses.items[i];
        if (access->array == GRAFT_NO_ARRAY)
            continue;
        array_use *use = &state->uses[access->array];
        if (access->written) {
            use->maker = run;
            use->store = access;
            use->store_loops = loops;
        } else if (use->maker == run && use->store_loops != loops) {
            use->reads--;
            if (!find_row(run->code, access->array)) {
                kept_row row = {access->array, row_pitch(state->work->list, loops, access),
                                run->row_words, true};
                LIST_ADD(state->memory, run->code->rows, row);
                run->row_words += (int)round_up(row.pitch, QUAD);
            }
            continue;
        }
        LIST_ADD(state->memory, run->whole->accesses, *access);
    }
    run->whole->label = run->code->links.count ? arena_format(state->memory, "%s > %s",
                                                              run->whole->label, loops->label)
                                               : loops->label;
    run->fold_words = (int)max64(run->fold_words, link->shared_words);
    run->iterations += link_iterations(link);
    run->code->work += link->work;
    run->whole->flops += loops->flops;
    run->whole->bytes += loops->bytes;
    LIST_ADD(state->memory, run->code->links, link);
}

/* The chain that makes the input for which the nest waits longest. */
static chain *awaited_chain(const search *state, const nest *loops)
{
    const array_use *latest = NULL;
    for (int i = 0; i < loops->accesses.count; i++) {
        const nest_access *access = &loops->accesses.items[i];
        if (access->array != GRAFT_NO_ARRAY && !access->written &&
            (!latest || state->uses[access->array].readable > latest->readable))
            latest = &state->uses[access->array];
    }
    return latest ? latest->maker : NULL;
}

/* Returns the chain that the nest starts, or NULL. */
static chain *place(search *state, nest *loops, bool *joined)
{
    chain *run = awaited_chain(state, loops);
    nest *rows = run ? by_rows(state, loops, run->rows) : NULL;
    part *link = rows ? plan_link(state->work, rows, run->code->threads) : NULL;
    *joined = link && may_join(state, run, link);
    if (*joined) {
        loops->wave = run->whole->wave;
        join(state, run, link);
        return NULL;
    }
    loops->wave = 0;
    for (int i = 0; i < loops->accesses.count; i++) {
        const nest_access *access = &loops->accesses.items[i];
        if (access->array != GRAFT_NO_ARRAY)
            loops->wave =
                (int)max64(loops->wave, access->written ? state->uses[access->array].writable
                                                        : state->uses[access->array].readable);
    }
    rows = by_rows(state, loops, 0);
    if (!rows)
        return NULL;
    run = ARENA_NEW(state->memory, chain, 1);
    *run = (chain){.whole = ARENA_NEW(state->memory, nest, 1),
                   .code = ARENA_NEW(state->memory, part, 1),
                   .first = loops,
                   .rows = rows->sizes[0]};
    run->whole->wave = loops->wave;
    run->whole->steps = loops->steps;
    run->code->threads = threads_for(state->work, run->rows);
    join(state, run, plan_link(state->work, rows, run->code->threads));
    return run;
}

static void note_uses(search *state, const nest *loops)
{
    for (int i = 0; i < loops->accesses.count; i++) {
        const nest_access *access = &loops->accesses.items[i];
        if (access->array == GRAFT_NO_ARRAY)
            continue;
        int *next = access->written ? &state->uses[access->array].readable
                                    : &state->uses[access->array].writable;
        *next = (int)max64(*next, loops->wave + 1);
    }
}

/* A chain of one link goes back to being its nest. */
static nest *close_chain(const search *state, chain *run)
{
    part *code = run->code;
    if (code->links.count == 1)
        return run->first;
    for (int i = 0; i < code->rows.count; i++) {
        kept_row *row = &code->rows.items[i];
        row->base += run->fold_words;
        row->escapes =
            state->uses[row->array].reads || row->array < state->work->list->binding_count;
    }
    code->write = write_chain;
    code->loops = run->whole;

    code->shared_words = run->fold_words + run->row_words;
    code->groups = run->rows;
    run->whole->plan = code;
    return run->whole;
}

void find_chains(const planner *work)
{
    nest_list *list = work->list;
    search state = {work, list->memory,
                    ARENA_NEW(list->memory, array_use, list->array_bytes.count)};
    for (int index = 0; index < list->nests.count; index++) {
        const nest *loops = list->nests.items[index];
        for (int i = 0; i < loops->accesses.count; i++) {
            const nest_access *access = &loops->accesses.items[i];
            if (access->array != GRAFT_NO_ARRAY)
                ++*(access->written ? &state.uses[access->array].writers
                                    : &state.uses[access->array].reads);
        }
    }
    chain **chains = ARENA_NEW(list->memory, chain *, list->nests.count);
    int kept = 0;
    for (int index = 0; index < list->nests.count; index++) {
        nest *loops = list->nests.items[index];
        bool joined;
        chains[kept] = place(&state, loops, &joined);
        note_uses(&state, loops);
        list->wave_count = (int)max64(list->wave_count, loops->wave + 1);
        if (!joined)
            list->nests.items[kept++] = loops;
    }
    list->nests.count = kept;
    for (int i = 0; i < kept; i++)
        list->nests.items[i] = chains[i] ? close_chain(&state, chains[i]) : list->nests.items[i];
    nest_sort_by_wave(list);
}
