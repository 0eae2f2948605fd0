/* Compiles a formula for the tile interpreter: work that does not vary along a tile's rows or
 * columns is done once, and buffers are reused so that they stay in L1. */
#include "cpu/kernel.h"

typedef struct assembler {
    arena *memory;
    const nest *loops;
    routine out;
    int *expanded; /* each term's SPREAD_ALL copy, or 0 */
} assembler;

static spread access_spread(const assembler *work, int slot)
{
    const int64_t *strides = work->loops->accesses.items[slot].strides;
    return strides[work->out.column_axis] ? SPREAD_ALL
           : strides[work->out.row_axis]  ? SPREAD_ROWS
                                          : SPREAD_NONE;
}

/* Any operation takes SPREAD_NONE as it is. */
static int operand(assembler *work, int term, spread wanted)
{
    int place = work->out.places[term];
    if (wanted != SPREAD_ALL || work->out.code.items[place].spread != SPREAD_ROWS)
        return place;
    if (!work->expanded[term])
        work->expanded[term] = LIST_ADD(
            work->memory, work->out.code,
            (instruction){
                .op = OP_EXPAND, .spread = SPREAD_ALL, .input_count = 1, .inputs = {place}});
    return work->expanded[term];
}

static int add_term(assembler *work, const graft_term *term)
{
    instruction next = {.op = (int)term->op,
                        .type = term->type,
                        .input_count = term->input_count,
                        .slot = term->slot,
                        .may_point = true};
    for (int lane = 0; lane < WIDEST_VECTOR; lane++)
        next.constant[lane] = term->bits;
    if (names_access(term->op) || term->op == GRAFT_OP_RESULT)
        next.spread = term->op == GRAFT_OP_RESULT ? SPREAD_ALL : access_spread(work, term->slot);
    for (int i = 0; i < term->input_count; i++) {
        const instruction *input = &work->out.code.items[work->out.places[term->inputs[i]]];
        next.spread = input->spread > next.spread ? input->spread : next.spread;
        next.input_type = input->type;
    }
    /* A gather with one index a row copies whole rows. */
    for (int i = 0; i < term->input_count; i++)
        next.inputs[i] =
            operand(work, term->inputs[i], term->op == GRAFT_OP_GATHER ? SPREAD_NONE : next.spread);
    return LIST_ADD(work->memory, work->out.code, next);
}

/* Philox makes four words at once. Later terms that want another of them follow it directly. */
static void add_other_words(assembler *work, const graft_term *terms, int first, int count)
{
    const int leader = work->out.places[first];
    for (int term = first + 1; term < count; term++) {
        if (terms[term].op != GRAFT_OP_PHILOX ||
            memcmp(terms[term].inputs, terms[first].inputs, sizeof terms->inputs) != 0)
            continue;
        instruction other = work->out.code.items[leader];
        other.op = OP_OTHER_WORD;
        other.slot = terms[term].slot;
        work->out.code.items[leader].other_words++;
        work->out.places[term] = LIST_ADD(work->memory, work->out.code, other);
    }
}

static void assign_buffers(assembler *work, const int *kept, int kept_count)
{
    instruction *code = work->out.code.items;
    int count = work->out.code.count;
    int *last_use = ARENA_NEW(work->memory, int, count);
    for (int index = 0; index < count; index++)
        for (int i = 0; i < code[index].input_count; i++)
            last_use[code[index].inputs[i]] = index;
    for (int i = 0; i < kept_count; i++)
        last_use[work->out.places[kept[i]]] = count;

    int *free_buffers = ARENA_NEW(work->memory, int, count);
    int free_count = 0;
    for (int index = 0; index < count; index++) {
        if (code[index].op == OP_STORE || code[index].op == GRAFT_OP_CONSTANT)
            continue;
        if (code[index].spread != SPREAD_NONE && free_count) {
            code[index].buffer = free_buffers[--free_count];
        } else {
            code[index].buffer = work->out.scratch_words;
            work->out.scratch_words +=
                WIDEST_VECTOR + (code[index].spread == SPREAD_NONE ? 0 : TILE);
        }
        for (int i = 0; i < code[index].input_count; i++) {
            int input = code[index].inputs[i];
            if (last_use[input] == index && code[input].spread != SPREAD_NONE) {
                free_buffers[free_count++] = code[input].buffer;
                last_use[input] = -1;
            }
        }
    }
}

/* A product that only one sum uses becomes part of that sum, and its own term a mere constant. */
static graft_term *join_products(arena *memory, const formula *code, const int *kept,
                                 int kept_count)
{
    graft_term *terms =
        arena_copy(memory, code->terms.items, (size_t)code->terms.count * sizeof *terms);
    int *uses = ARENA_NEW(memory, int, code->terms.count);
    for (int index = 0; index < code->terms.count; index++)
        for (int i = 0; i < terms[index].input_count; i++)
            uses[terms[index].inputs[i]]++;
    for (int i = 0; i < code->stores.count + kept_count; i++)
        uses[i < kept_count ? kept[i] : code->stores.items[i - kept_count].term]++;
    for (graft_term *sum = terms; sum < terms + code->terms.count; sum++) {
        for (int side = 0; side < 2 && sum->op == GRAFT_OP_ADD && sum->type == GRAFT_FLOAT32;
             side++) {
            graft_term *product = &terms[sum->inputs[side]];
            if (product->op != GRAFT_OP_MULTIPLY || uses[sum->inputs[side]] > 1)
                continue;
            *sum = (graft_term){(graft_op)OP_MULTIPLY_ADD,
                                GRAFT_FLOAT32,
                                3,
                                {product->inputs[0], product->inputs[1], sum->inputs[1 - side]}};
            *product = (graft_term){GRAFT_OP_CONSTANT, GRAFT_FLOAT32};
        }
    }
    return terms;
}

routine routine_compile(arena *memory, const nest *loops, const formula *code, int row_axis,
                        int column_axis, const int *kept, int kept_count)
{
    assembler work = {memory,
                      loops,
                      {.places = ARENA_NEW(memory, int, code->terms.count),
                       .row_axis = row_axis,
                       .column_axis = column_axis},
                      ARENA_NEW(memory, int, code->terms.count)};
    const graft_term *terms = join_products(memory, code, kept, kept_count);
    if (code->terms.count < 1)
        return work.out;

    for (int term = 0; term < code->terms.count; term++) {
        if (work.out.places[term])
            continue;
        work.out.places[term] = add_term(&work, &terms[term]);
        if (terms[term].op == GRAFT_OP_PHILOX)
            add_other_words(&work, terms, term, code->terms.count);
    }
    for (int i = 0; i < kept_count; i++)
        work.out.places[kept[i]] = operand(&work, kept[i], SPREAD_ALL);
    for (int i = 0; i < code->stores.count; i++) {
        graft_store store = code->stores.items[i];
        int source = operand(&work, store.term, SPREAD_ALL);
        /* An earlier store might overwrite the memory that it points at. */
        work.out.code.items[source].may_point =
            i == 0 || work.out.code.items[source].op == GRAFT_OP_RESULT;
        LIST_ADD(memory, work.out.code,
                 (instruction){.op = OP_STORE,
                               .spread = SPREAD_ALL,
                               .input_count = 1,
                               .inputs = {source},
                               .slot = store.view});
    }
    assign_buffers(&work, kept, kept_count);
    return work.out;
}
