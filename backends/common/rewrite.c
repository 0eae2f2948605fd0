/* Rewrites that change what a nest's formulas say. */
#include "common/nest.h"

int formula_add(arena *memory, formula *code, graft_op op, graft_type type, int a, int b, int c)
{
    return LIST_ADD(memory, code->terms,
                    (graft_term){op, type, 1 + (b >= 0) + (c >= 0), {a, b, c}, 0, 0});
}

int formula_leaf(arena *memory, formula *code, graft_op op, graft_type type, int slot,
                 uint32_t bits)
{
    return LIST_ADD(memory, code->terms,
                    (graft_term){.op = op, .type = type, .slot = slot, .bits = bits});
}

static void add_scaled(nest_access *to, const nest_access *from, int64_t factor)
{
    to->offset += from->offset * factor;
    for (int axis = 0; axis < NEST_RANK; axis++)
        to->strides[axis] += from->strides[axis] * factor;
}

/* The guarded part of the address becomes the index of a gather, which clamps it. */
int nest_load_operand(arena *memory, nest *loops, int operand)
{
    nest_access rest = loops->accesses.items[operand];
    if (!loops->guard_count)
        return formula_leaf(memory, &loops->input, GRAFT_OP_LOAD, rest.type, operand, 0);
    nest_access guarded = {.array = GRAFT_NO_ARRAY, .type = GRAFT_INT32};
    rest.choices = rest.choice_stride = 1;
    for (int i = 0; i < loops->guard_count; i++) {
        const guard *check = &loops->guards[i];
        add_scaled(&guarded, &loops->accesses.items[check->access],
                   check->operand_strides[operand]);
        rest.choices += (check->limit - 1) * check->operand_strides[operand];
    }
    add_scaled(&rest, &guarded, -1);
    int slot = rest.guarded = LIST_ADD(memory, loops->accesses, guarded);
    int index = formula_leaf(memory, &loops->input, GRAFT_OP_INDEX, GRAFT_INT32, slot, 0);
    int term = formula_add(memory, &loops->input, GRAFT_OP_GATHER, rest.type, index, -1, -1);
    loops->input.terms.items[term].slot = LIST_ADD(memory, loops->accesses, rest);
    return term;
}

int nest_guarded(arena *memory, nest *loops, int value, float otherwise)
{
    formula *code = &loops->input;
    int all = -1;
    for (int i = 0; i < loops->guard_count; i++) {
        const guard *check = &loops->guards[i];
        int place = formula_leaf(memory, code, GRAFT_OP_INDEX, GRAFT_UINT32, check->access, 0);
        int limit =
            formula_leaf(memory, code, GRAFT_OP_CONSTANT, GRAFT_UINT32, 0, (uint32_t)check->limit);
        int holds = formula_add(memory, code, GRAFT_OP_LESS, GRAFT_INT32, place, limit, -1);
        all = i ? formula_add(memory, code, GRAFT_OP_AND, GRAFT_INT32, all, holds, -1) : holds;
    }
    if (all < 0)
        return value;
    int outside =
        formula_leaf(memory, code, GRAFT_OP_CONSTANT, GRAFT_FLOAT32, 0, float_bits(otherwise));
    return formula_add(memory, code, GRAFT_OP_SELECT, GRAFT_FLOAT32, all, value, outside);
}

/* Continues the input formula with the output formula. */
static void inline_folds(arena *memory, nest *loops)
{
    formula joined = loops->input;
    int *moved = ARENA_NEW(memory, int, loops->output.terms.count);
    for (int index = 0; index < loops->output.terms.count; index++) {
        graft_term term = loops->output.terms.items[index];
        for (int i = 0; i < term.input_count; i++)
            term.inputs[i] = moved[term.inputs[i]];
        if (term.op == GRAFT_OP_RESULT) {
            const fold *source = &loops->folds[term.slot];
            moved[index] = source->reducer == GRAFT_REDUCE_ARGMAX ? source->position : source->term;
        } else {
            moved[index] = LIST_ADD(memory, joined.terms, term);
        }
    }
    for (int i = 0; i < loops->output.stores.count; i++) {
        graft_store store = loops->output.stores.items[i];
        LIST_ADD(memory, joined.stores, (graft_store){moved[store.term], store.view});
    }
    loops->output = joined;
    loops->input = (formula){0};
    loops->fold_count = 0;
}

static void mark_accesses(const formula *code, bool *used)
{
    for (int i = 0; i < code->terms.count; i++)
        if (names_access(code->terms.items[i].op))
            used[code->terms.items[i].slot] = true;
    for (int i = 0; i < code->stores.count; i++)
        used[code->stores.items[i].view] = true;
}

static void blank_unused_accesses(arena *memory, nest *loops)
{
    bool *used = ARENA_NEW(memory, bool, loops->accesses.count);
    mark_accesses(&loops->input, used);
    mark_accesses(&loops->output, used);
    if (loops->product)
        used[LEFT] = used[RIGHT] = true;
    for (int i = 0; i < loops->guard_count; i++)
        used[loops->guards[i].access] = true;
    for (int i = 0; i < loops->accesses.count; i++)
        if (!used[i])
            loops->accesses.items[i] = (nest_access){.array = GRAFT_NO_ARRAY};
}

void nest_settle(arena *memory, nest *loops)
{
    loops->product = false;
    loops->guard_count = 0;
    if (loops->fold_count && nest_count(loops, AXIS_SUM) == 1)
        inline_folds(memory, loops);
    blank_unused_accesses(memory, loops);
    nest_tidy(loops);
}

void nest_unfold_product(arena *memory, nest *loops)
{
    int left = nest_guarded(memory, loops, nest_load_operand(memory, loops, LEFT), 0);
    int right = formula_leaf(memory, &loops->input, GRAFT_OP_LOAD, GRAFT_FLOAT32, RIGHT, 0);
    int term =
        formula_add(memory, &loops->input, GRAFT_OP_MULTIPLY, GRAFT_FLOAT32, left, right, -1);
    loops->folds[loops->fold_count++] = (fold){GRAFT_REDUCE_SUM, term, 0};
    nest_settle(memory, loops);
}

void nest_sum_nothing(arena *memory, nest *loops)
{
    for (int axis = 0; axis < loops->rank; axis++)
        if (loops->roles[axis] == AXIS_SUM)
            loops->sizes[axis] = 1;
    const int zero = formula_leaf(memory, &loops->input, GRAFT_OP_CONSTANT, GRAFT_FLOAT32, 0, 0);
    loops->folds[loops->fold_count++] = (fold){GRAFT_REDUCE_SUM, zero, 0};
}

/* The finishing nest keeps the kept axes and the output formula, and sums over the pieces. */
static nest *copy_for_finishing(arena *memory, const nest *loops)
{
    nest *finish = nest_copy(memory, loops);
    finish->label = arena_format(memory, "%s, pieces", loops->label);
    finish->rank = loops->first[AXIS_SUM];
    finish->roles[0] = AXIS_SUM;
    finish->flops = 0;
    finish->pieces = loops;
    finish->input = (formula){0};

    if (loops->product)
        finish->folds[finish->fold_count++] = (fold){GRAFT_REDUCE_SUM, 0, 0};
    return finish;
}

/* Has the pieces store one result, and returns the finishing nest's term that loads it. */
static int pass_result(arena *memory, nest *loops, nest *finish, nest_access *partial, int slot,
                       graft_type type)
{
    partial->type = type;
    partial->written = true;
    graft_store store = {formula_leaf(memory, &loops->output, GRAFT_OP_RESULT, type, slot, 0), 0};
    store.view = LIST_ADD(memory, loops->accesses, *partial);
    LIST_ADD(memory, loops->output.stores, store);
    partial->written = false;
    int source = LIST_ADD(memory, finish->accesses, *partial);
    partial->offset += partial->strides[0] * loops->sizes[0];
    return formula_leaf(memory, &finish->input, GRAFT_OP_LOAD, type, source, 0);
}

nest *nest_split(nest_list *list, nest *loops, int64_t piece_length)
{
    arena *memory = list->memory;
    loops->piece_length = piece_length;
    loops->sizes[0] = divide_up(nest_count(loops, AXIS_SUM), piece_length);
    nest *finish = copy_for_finishing(memory, loops);
    nest_access partial = {.array = list->array_bytes.count};
    int64_t stride = 1;
    for (int axis = finish->rank - 1; axis >= 0; axis--) {
        partial.strides[axis] = stride;
        stride *= loops->sizes[axis];
    }
    loops->output = (formula){0};
    for (int i = 0; i < finish->fold_count; i++) {
        fold *joined = &finish->folds[i];
        int value = i;
        if (joined->reducer == GRAFT_REDUCE_ARGMAX) {
            /* Pieces are compared by their maxima, which take a fold of their own. */
            value = loops->fold_count++;
            loops->folds[value] = (fold){GRAFT_REDUCE_MAX, joined->term, 0};
            joined->position = pass_result(memory, loops, finish, &partial, i, GRAFT_INT32);
        }
        joined->term =
            pass_result(memory, loops, finish, &partial, value,
                        joined->reducer == REDUCE_LARGEST_WORD ? GRAFT_UINT32 : GRAFT_FLOAT32);
    }
    LIST_ADD(memory, list->array_bytes, (uint64_t)partial.offset * sizeof(float));
    blank_unused_accesses(memory, loops);
    nest_count_bytes(loops);
    nest_settle(memory, finish);
    return finish;
}
