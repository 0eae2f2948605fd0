/* The pass that finds the largest magnitude in each line of a product's operand, for the matrix
 * units. The windows of a padded convolution overlap, so there all lines of a picture, or all taps
 * of a channel, share one value, and each element is read once. */
#include "gpu/part.h"

static int with_word(arena *memory, formula *code, graft_op op, int term, uint32_t word)
{
    return formula_add(memory, code, op, GRAFT_UINT32, term,
                       formula_leaf(memory, code, GRAFT_OP_CONSTANT, GRAFT_UINT32, 0, word), -1);
}

/* Magnitudes order as their bits do, and negating those puts the smallest but zero on top. The
 * result's sign is set if that one is under 2^-28 of the largest. */
static void write_formulas(arena *memory, nest *scan)
{
    formula *in = &scan->input;
    int size = with_word(memory, in, GRAFT_OP_AND,
                         formula_leaf(memory, in, GRAFT_OP_LOAD, GRAFT_UINT32, 0, 0), INT32_MAX);
    scan->folds[scan->fold_count++] = (fold){REDUCE_LARGEST_WORD, size, 0};
    scan->folds[scan->fold_count++] =
        (fold){REDUCE_LARGEST_WORD, with_word(memory, in, GRAFT_OP_MULTIPLY, size, UINT32_MAX), 0};

    formula *out = &scan->output;
    int largest = formula_leaf(memory, out, GRAFT_OP_RESULT, GRAFT_UINT32, 0, 0);
    int range = formula_add(memory, out, GRAFT_OP_ADD, GRAFT_UINT32, largest,
                            formula_leaf(memory, out, GRAFT_OP_RESULT, GRAFT_UINT32, 1, 0), -1);
    int excess = with_word(memory, out, GRAFT_OP_ADD, range, (1u << 31) - (28u << 23));
    int marked = formula_add(memory, out, GRAFT_OP_OR, GRAFT_UINT32, largest,
                             with_word(memory, out, GRAFT_OP_AND, excess, 1u << 31), -1);
    LIST_ADD(memory, out->stores, (graft_store){marked, 1});
}

int plan_scales(const planner *work, nest *loops, int operand)
{
    arena *memory = work->list->memory;
    const nest_access source = loops->accesses.items[operand];
    nest *scan = ARENA_NEW(memory, nest, 1);
    scan->label = "scales";
    scan->steps = loops->steps;
    nest_access read = {
        .array = source.array, .type = GRAFT_UINT32, .offset = source.offset, .step = source.step};
    nest_access written = {
        .array = work->list->array_bytes.count, .type = GRAFT_UINT32, .written = true};
    nest_access scales = {.array = written.array, .type = GRAFT_UINT32};
    int64_t count = 1;
    for (int axis = loops->rank - 1; axis > 0; axis--) {
        if (!source.strides[axis] || is_guarded(loops, operand, axis))
            continue;
        bool summed = loops->roles[axis] == AXIS_SUM;
        scales.strides[axis] = written.strides[scan->rank] = summed ? 0 : count;
        count *= summed ? 1 : loops->sizes[axis];
        read.strides[scan->rank] = source.strides[axis];
        scan->roles[scan->rank] = summed ? AXIS_SUM : AXIS_ROW;
        scan->sizes[scan->rank++] = loops->sizes[axis];
    }
    for (const guard *check = loops->guards;
         operand == LEFT && check < loops->guards + loops->guard_count; check++) {
        read.offset -= loops->accesses.items[check->access].offset * check->operand_strides[LEFT];
        read.strides[scan->rank] = check->operand_strides[LEFT];
        scan->roles[scan->rank] = AXIS_SUM;
        scan->sizes[scan->rank++] = check->limit;
    }
    LIST_ADD(memory, work->list->array_bytes, (uint64_t)count * sizeof(float));
    LIST_ADD(memory, scan->accesses, read);
    LIST_ADD(memory, scan->accesses, written);
    write_formulas(memory, scan);
    nest_settle(memory, scan);
    plan_fold(work, scan);
    return LIST_ADD(memory, loops->accesses, scales);
}
