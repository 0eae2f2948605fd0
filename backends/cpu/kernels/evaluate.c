/* The tile interpreter: it moves tiles in and out of memory, and runs a routine over them. */
#include "cpu/kernels/vector.h"

/* An access, as one instruction sees it. A value that does not vary over the whole tile is handled
 * as a single row: of the tile's rows, or of one vector. */
typedef struct window {
    void *array;
    bool bytes;
    int64_t first, row_stride, column_stride;
    int64_t rows, columns, pitch;
} window;

INLINE window open_window(const nest *loops, const routine *code, const workspace *space,
                          const tile *at, const instruction *next)
{
    const nest_access *access = &loops->accesses.items[next->slot];
    window view = {space->arrays[max64(access->array, 0)] /* an index has none, and reads none */,
                   access->type == GRAFT_UINT8,
                   element_at(loops, access, at->point),
                   access->strides[code->row_axis],
                   access->strides[code->column_axis],
                   at->rows,
                   at->columns,
                   at->pitch};
    if (next->spread != SPREAD_ALL) {
        view.columns = next->spread == SPREAD_ROWS ? at->rows : LANES;
        view.column_stride = view.row_stride;
        view.rows = 1;
        view.pitch = round_up(view.columns, LANES);
    }
    return view;
}

INLINE uint32_t word_at(const window *view, int64_t number)
{
    return view->bytes ? ((const uint8_t *)view->array)[number]
                       : ((const uint32_t *)view->array)[number];
}

INLINE void load_row(const window *view, int64_t first, uint32_t *out)
{
    const int64_t columns = view->columns;
    const int64_t stride = view->column_stride;
    if (!stride) {
        fill_words(out, word_at(view, first), view->pitch);
    } else if (view->bytes) {
        const uint8_t *from = (const uint8_t *)view->array + first;
        if (stride == 1)
            EACH_LANE (i, columns)
                out[i] = from[i];
        else
            for (int64_t i = 0; i < columns; i++)
                out[i] = from[i * stride];
    } else if (stride == 1) {
        copy_words(out, (const uint32_t *)view->array + first, columns);
    } else {
        for (int64_t i = 0; i < columns; i++)
            out[i] = ((const uint32_t *)view->array)[first + i * stride];
    }
}

INLINE const uint32_t *load(const window *view, bool may_point, uint32_t *out)
{
    if (may_point && !view->bytes && view->column_stride == 1 && view->columns == view->pitch &&
        (view->rows == 1 || view->row_stride == view->pitch))
        return (const uint32_t *)view->array + view->first;
    for (int64_t row = 0; row < view->rows; row++)
        load_row(view, view->first + row * view->row_stride, out + row * view->pitch);
    return out;
}

static void gather(const window *view, const nest_access *access, const uint32_t *indices,
                   spread index_spread, spread own_spread, uint32_t *out)
{
    bool each_element = index_spread == own_spread && own_spread != SPREAD_NONE;
    for (int64_t row = 0; row < view->rows; row++) {
        int64_t first = view->first + row * view->row_stride;
        for (int64_t i = 0; i < (each_element ? view->columns : 1); i++) {
            int32_t index = (int32_t)indices[each_element   ? row * view->pitch + i
                                             : index_spread ? row
                                                            : 0];
            int64_t chosen =
                first + max64(0, min64(index, access->choices - 1)) * access->choice_stride;
            if (each_element)
                out[row * view->pitch + i] = word_at(view, chosen + i * view->column_stride);
            else
                load_row(view, chosen, out + row * view->pitch);
        }
    }
}

static void number_elements(const window *view, uint32_t *out)
{
    const uint32_t stride = (uint32_t)view->column_stride;
    for (int64_t row = 0; row < view->rows; row++) {
        const uint32_t first = (uint32_t)(view->first + row * view->row_stride);
        for (int64_t column = 0; column < view->pitch; column += LANES, out += LANES)
            EACH_LANE (i, LANES)
                out[i] = first + ((uint32_t)column + (uint32_t)i) * stride;
    }
}

static void store(const window *view, const uint32_t *values, bool varies)
{
    const int64_t columns = view->columns;
    const int64_t stride = view->column_stride;
    for (int64_t row = 0; row < view->rows; row++, values += varies ? view->pitch : 0) {
        int64_t first = view->first + row * view->row_stride;
        uint32_t *target = (uint32_t *)view->array + (view->bytes ? 0 : first);
        if (view->bytes)
            for (int64_t i = 0; i < columns; i++)
                ((uint8_t *)view->array)[first + i * stride] = (uint8_t)values[i * varies];
        else if (stride != 1)
            for (int64_t i = 0; i < columns; i++)
                target[i * stride] = values[i * varies];
        else if (varies)
            copy_words(target, values, columns);
        else
            fill_words(target, *values, columns);
    }
}

INLINE void run_arithmetic(const routine *code, const workspace *space, const tile *at,
                           const instruction *next, uint32_t *out)
{
    const uint32_t *inputs[GRAFT_MAX_TERM_INPUTS] = {out, out, out};
    int64_t steps[GRAFT_MAX_TERM_INPUTS] = {0};
    for (int i = 0; i < next->input_count; i++) {
        inputs[i] = space->values[next->inputs[i]];
        steps[i] = code->code.items[next->inputs[i]].spread == SPREAD_NONE ? 0 : LANES;
    }
    compute(next, out, inputs, steps,
            next->spread == SPREAD_ALL    ? at->rows * at->pitch
            : next->spread == SPREAD_ROWS ? round_up(at->rows, LANES)
                                          : LANES);
}

INLINE const uint32_t *run_transfer(const nest *loops, const routine *code, const workspace *space,
                                    const tile *at, const instruction *next, uint32_t *out)
{
    window view = open_window(loops, code, space, at, next);
    if (next->op == GRAFT_OP_LOAD)
        return load(&view, next->may_point, out);
    const uint32_t *input = space->values[next->inputs[0]];
    spread input_spread = code->code.items[next->inputs[0]].spread;
    if (next->op == GRAFT_OP_INDEX)
        number_elements(&view, out);
    else if (next->op == GRAFT_OP_GATHER)
        gather(&view, &loops->accesses.items[next->slot], input, input_spread, next->spread, out);
    else
        store(&view, input, input_spread != SPREAD_NONE);
    return out;
}

void evaluate(const nest *loops, const routine *code, workspace *space, const tile *at)
{
    for (int index = 0; index < code->code.count; index++) {
        const instruction *next = &code->code.items[index];
        uint32_t *out = space->scratch + next->buffer;
        const uint32_t *value = out;
        switch (next->op) {
        case GRAFT_OP_CONSTANT: value = next->constant; break;
        case GRAFT_OP_LOAD:
        case GRAFT_OP_GATHER:
        case GRAFT_OP_INDEX:
        case OP_STORE: value = run_transfer(loops, code, space, at, next, out); break;
        case GRAFT_OP_RESULT:
            value = load(&(window){(void *)at->results[next->slot], false, 0, at->result_pitch, 1,
                                   at->rows, at->pitch, at->pitch},
                         true, out);
            break;
        case OP_OTHER_WORD: break;
        case OP_EXPAND:
            for (int64_t row = 0; row < at->rows; row++)
                fill_words(out + row * at->pitch, space->values[next->inputs[0]][row], at->pitch);
            break;
        default: run_arithmetic(code, space, at, next, out);
        }
        space->values[index] = value;
    }
}
