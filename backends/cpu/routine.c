/* Compiles a formula for the tile interpreter: work that does not vary along a tile's rows or
 * columns is done once, memory is used where it lies, and buffers are reused to stay in L1. */
#include "cpu/kernel.h"

typedef struct assembler {
    arena *memory;
    const kernel_set *kernels;
    const nest *loops;
    graft_term *terms;
    int term_count;
    int *uses; /* of each term */
    routine out;
    int *last_use; /* of each instruction */
} assembler;

/* A gather with one choice is a load. */
static void count_uses(assembler *work, const formula *code, const int *kept, int kept_count)
{
    for (int i = 0; i < code->stores.count + kept_count; i++)
        work->uses[i < kept_count ? kept[i] : code->stores.items[i - kept_count].term]++;
    for (int index = work->term_count - 1; index >= 0; index--) {
        graft_term *term = &work->terms[index];
        if (term->op == GRAFT_OP_GATHER && work->loops->accesses.items[term->slot].choices == 1)
            *term = (graft_term){GRAFT_OP_LOAD, term->type, .slot = term->slot};
        for (int i = 0; work->uses[index] && i < term->input_count; i++)
            work->uses[term->inputs[i]]++;
    }
}

static int append(assembler *work, instruction next)
{
    work->out.code.items[work->out.code.count] = next;
    return work->out.code.count++;
}

static bool is_contiguous(const assembler *work, const nest_access *access)
{
    return access->type != GRAFT_UINT8 && access->strides[work->out.column_axis] == 1;
}

/* It fills one cache line. */
static uint32_t *constant_vector(arena *memory, uint32_t bits)
{
    uint32_t *room = ARENA_NEW(memory, uint32_t, 2 * (size_t)WIDEST_VECTOR);
    room += -(uintptr_t)room / sizeof *room % WIDEST_VECTOR;
    for (int i = 0; i < WIDEST_VECTOR; i++)
        room[i] = bits;
    return room;
}

static int add_term(assembler *work, const graft_term *term)
{
    instruction next = {.op = (int)term->op,
                        .spread = term->op == GRAFT_OP_RESULT ? SPREAD_ALL : 0,
                        .input_count = term->input_count,
                        .slot = term->slot};
    if (term->op == GRAFT_OP_CONSTANT) {
        next.constant = constant_vector(work->memory, term->bits);
    } else if (names_access(term->op)) {
        next.access = &work->loops->accesses.items[term->slot];
        next.spread = (next.access->strides[work->out.row_axis] ? SPREAD_ROWS : 0) |
                      (next.access->strides[work->out.column_axis] ? SPREAD_COLUMNS : 0);
        next.in_place = term->op == GRAFT_OP_LOAD && is_contiguous(work, next.access);
    } else if (term->input_count && term->op != GRAFT_OP_PHILOX) {
        next.compute = work->kernels->operation_for(
            next.op, work->terms[term->inputs[term->input_count - 1]].type, term->type);
    }
    for (int i = 0; i < term->input_count; i++) {
        next.inputs[i] = work->out.places[term->inputs[i]];
        next.spread |= work->out.code.items[next.inputs[i]].spread;
    }
    next.slow = term->op >= GRAFT_OP_EXP && term->op <= GRAFT_OP_ATAN && next.spread == SPREAD_ALL;
    /* A cast between kinds of words changes no bit. */
    if (term->op == GRAFT_OP_CAST && !next.compute)
        return next.inputs[0];
    work->out.gathers_rows |= term->op == GRAFT_OP_GATHER && next.spread == SPREAD_ALL &&
                              work->out.code.items[next.inputs[0]].spread == SPREAD_ROWS;
    return append(work, next);
}

/* Philox makes four words at once. Later terms that want another of them follow it directly. */
static void add_other_words(assembler *work, int first)
{
    const graft_term *terms = work->terms;
    const int leader = work->out.places[first];
    for (int term = first + 1; term < work->term_count; term++) {
        if (terms[term].op != GRAFT_OP_PHILOX || !work->uses[term] ||
            memcmp(terms[term].inputs, terms[first].inputs, sizeof terms->inputs) != 0)
            continue;
        int same = leader;
        while (same < work->out.code.count && work->out.code.items[same].slot != terms[term].slot)
            same++;
        work->out.places[term] = same;
        if (same < work->out.code.count)
            continue;
        instruction other = work->out.code.items[leader];
        other.op = OP_OTHER_WORD;
        other.slot = terms[term].slot;
        work->out.code.items[leader].other_words++;
        append(work, other);
    }
}

static void add_stores(assembler *work, const formula *code)
{
    for (int i = 0; i < code->stores.count; i++) {
        const int source = work->out.places[code->stores.items[i].term];
        /* An earlier store might overwrite the memory that it points at. */
        work->out.code.items[source].in_place &= i == 0;
        append(work,
               (instruction){.op = OP_STORE,
                             .spread = SPREAD_ALL,
                             .access = &work->loops->accesses.items[code->stores.items[i].view],
                             .input_count = 1,
                             .inputs = {source}});
    }
}

/* An operation takes in those that only it uses. What varies less is better done once. */
static void join_inputs(const assembler *work, instruction *outer, int *uses)
{
    for (int side = 0; outer->compute && side < outer->input_count; side++) {
        const instruction *inner = &work->out.code.items[outer->inputs[side]];
        operation *both = uses[outer->inputs[side]] == 1 && inner->spread == outer->spread
                              ? work->kernels->joined(outer->compute, side, inner->compute)
                              : NULL;
        if (!both)
            continue;
        uses[outer->inputs[side]] = 0;
        instruction joint = *inner;
        joint.compute = both;
        joint.slow = false;
        for (int i = 0; i < outer->input_count; i++)
            if (i != side)
                joint.inputs[joint.input_count++] = outer->inputs[i];
        *outer = joint;
        side = -1;
    }
}

static void join_pairs(assembler *work, const int *kept, int kept_count)
{
    instruction *code = work->out.code.items;
    const int count = work->out.code.count;
    int *uses = ARENA_NEW(work->memory, int, count);
    int *moved = ARENA_NEW(work->memory, int, count);
    for (int i = 0; i < kept_count; i++)
        uses[work->out.places[kept[i]]] += 2;
    for (int index = 0; index < count; index++)
        for (int i = 0; i < code[index].input_count; i++)
            uses[code[index].inputs[i]]++;
    for (int index = 0; index < count; index++)
        join_inputs(work, &code[index], uses);
    work->out.code.count = 0;
    for (int index = 0; index < count; index++) {
        for (int i = 0; i < code[index].input_count; i++)
            code[index].inputs[i] = moved[code[index].inputs[i]];
        moved[index] = work->out.code.count;
        if (uses[index] || !code[index].compute)
            code[work->out.code.count++] = code[index];
    }
    for (int term = 0; term < work->term_count; term++)
        work->out.places[term] = moved[work->out.places[term]];
}

static void find_last_uses(assembler *work, const int *kept, int kept_count)
{
    const instruction *code = work->out.code.items;
    work->last_use = ARENA_NEW(work->memory, int, work->out.code.count);
    for (int index = 0; index < work->out.code.count; index++)
        for (int i = 0; i < code[index].input_count; i++)
            work->last_use[code[index].inputs[i]] = index;
    for (int i = 0; i < kept_count; i++)
        work->last_use[work->out.places[kept[i]]] = work->out.code.count;
}

/* Arithmetic writes straight to memory, unless the array's old content is needed after it. */
static void store_early(assembler *work, instruction *store)
{
    instruction *code = work->out.code.items;
    const int source = store->inputs[0];
    const int needed = SPREAD_COLUMNS | (work->loops->sizes[work->out.row_axis] > 1);
    if (!code[source].compute || code[source].access || (needed & ~code[source].spread) ||
        !is_contiguous(work, store->access))
        return;
    for (int i = 0; i < work->out.code.count; i++)
        if (names_access((graft_op)code[i].op) && code[i].access->array == store->access->array &&
            work->last_use[i] > source)
            return;
    code[source].access = store->access;
    store->in_place = true;
}

/* Gathered rows that are only stored need not stop in a buffer. */
static void forward_rows(assembler *work, instruction *store)
{
    instruction *code = work->out.code.items;
    instruction *gather = &code[store->inputs[0]];
    if (gather->op == GRAFT_OP_GATHER && gather + 1 == store &&
        work->last_use[store->inputs[0]] == store - code &&
        code[gather->inputs[0]].spread == SPREAD_ROWS && is_contiguous(work, gather->access) &&
        is_contiguous(work, store->access) && gather->access->array != store->access->array)
        gather->forwards = store->in_place = true;
}

static bool fills_a_buffer(const instruction *next)
{
    return next->op != OP_STORE && next->op != GRAFT_OP_RESULT && !next->constant &&
           !next->in_place;
}

static void assign_buffers(assembler *work)
{
    instruction *code = work->out.code.items;
    int *free_buffers = ARENA_NEW(work->memory, int, work->out.code.count);
    int free_count = 0;
    for (int index = 0; index < work->out.code.count; index++) {
        instruction *next = &code[index];
        if (fills_a_buffer(next) && next->spread && free_count) {
            next->buffer = free_buffers[--free_count];
        } else if (fills_a_buffer(next)) {
            next->buffer = work->out.scratch_words;
            work->out.scratch_words += WIDEST_VECTOR + (next->spread ? TILE : 0);
        }
        for (int i = 0; i < next->input_count; i++) {
            const int input = next->inputs[i];
            if (work->last_use[input] == index && code[input].spread &&
                fills_a_buffer(&code[input])) {
                free_buffers[free_count++] = code[input].buffer;
                work->last_use[input] = -1;
            }
        }
    }
}

routine routine_compile(arena *memory, const kernel_set *kernels, const nest *loops,
                        const formula *code, int row_axis, int column_axis, const int *kept,
                        int kept_count)
{
    const int count = code->terms.count;
    assembler work = {memory, kernels, loops,
                      .out = {.row_axis = row_axis, .column_axis = column_axis}};
    work.terms = ARENA_NEW(memory, graft_term, count);
    for (int term = 0; term < count; term++)
        work.terms[term] = code->terms.items[term];
    work.term_count = count;
    work.uses = ARENA_NEW(memory, int, count);
    work.out.places = ARENA_NEW(memory, int, count);
    work.out.code.items = ARENA_NEW(memory, instruction, count + code->stores.count);
    count_uses(&work, code, kept, kept_count);
    for (int term = 0; term < count; term++) {
        if (work.out.places[term] || !work.uses[term])
            continue;
        work.out.places[term] = add_term(&work, &work.terms[term]);
        if (work.terms[term].op == GRAFT_OP_PHILOX)
            add_other_words(&work, term);
    }
    add_stores(&work, code);
    join_pairs(&work, kept, kept_count);
    find_last_uses(&work, kept, kept_count);
    for (int i = work.out.code.count - code->stores.count; i < work.out.code.count; i++) {
        store_early(&work, &work.out.code.items[i]);
        forward_rows(&work, &work.out.code.items[i]);
    }
    assign_buffers(&work);
    return work.out;
}
