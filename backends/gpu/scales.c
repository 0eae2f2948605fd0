/* The pass that finds the largest magnitude in each line of a product's operand, for the matrix
 * units. The windows of a padded convolution overlap, so there all lines of a picture, or all taps
 * of a channel, share one value, and each element is read once. */
#include "gpu/part.h"

#include <math.h>

static int constant(arena *memory, formula *code, float value)
{
    return formula_leaf(memory, code, GRAFT_OP_CONSTANT, GRAFT_FLOAT32, 0, float_bits(value));
}

static int negated(arena *memory, formula *code, int term)
{
    return formula_add(memory, code, GRAFT_OP_MULTIPLY, GRAFT_FLOAT32, term,
                       constant(memory, code, -1), -1);
}

/* `value` if no value but zero lies under `ratio` of the largest, else `otherwise`. */
static int if_within(arena *memory, formula *code, float ratio, int value, int otherwise)
{
    enum { LARGEST, SMALLEST }; /* the formula's first two terms */
    int lowest = formula_add(memory, code, GRAFT_OP_MULTIPLY, GRAFT_FLOAT32, LARGEST,
                             constant(memory, code, ratio), -1);
    int within = formula_add(memory, code, GRAFT_OP_LESS, GRAFT_INT32, lowest, SMALLEST, -1);
    return formula_add(memory, code, GRAFT_OP_SELECT, GRAFT_FLOAT32, within, value, otherwise);
}

/* shaders/matrix.glsl says how the result tells the line's range. */
static void write_formulas(arena *memory, nest *scan)
{
    formula *in = &scan->input;
    int value = formula_leaf(memory, in, GRAFT_OP_LOAD, GRAFT_FLOAT32, 0, 0);
    int zero = constant(memory, in, 0);
    int is_zero = formula_add(memory, in, GRAFT_OP_EQUAL, GRAFT_INT32, value, zero, -1);
    int size = formula_add(memory, in, GRAFT_OP_MAXIMUM, GRAFT_FLOAT32, value,
                           negated(memory, in, value), -1);
    int nonzero = formula_add(memory, in, GRAFT_OP_SELECT, GRAFT_FLOAT32, is_zero,
                              constant(memory, in, INFINITY), size);
    scan->folds[scan->fold_count++] = (fold){GRAFT_REDUCE_MAX, size, 0};
    scan->folds[scan->fold_count++] = (fold){GRAFT_REDUCE_MIN, nonzero, 0};

    formula *out = &scan->output;
    int largest = formula_leaf(memory, out, GRAFT_OP_RESULT, GRAFT_FLOAT32, 0, 0);
    formula_leaf(memory, out, GRAFT_OP_RESULT, GRAFT_FLOAT32, 1, 0);
    int minus = negated(memory, out, largest);
    int risky = if_within(memory, out, 0x1p-44f, minus, constant(memory, out, -INFINITY));
    int marked = if_within(memory, out, 0x1p-28f, largest, risky);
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
        .array = source.array, .type = GRAFT_FLOAT32, .offset = source.offset, .step = source.step};
    nest_access written = {
        .array = work->list->array_bytes.count, .type = GRAFT_FLOAT32, .written = true};
    nest_access scales = {.array = written.array, .type = GRAFT_FLOAT32};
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
