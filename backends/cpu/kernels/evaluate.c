/* The tile interpreter: it runs a routine over a tile. */
#include "cpu/kernels/kernels.h"

INLINE value in_memory(const job *work, const routine *code, const workspace *space, const tile *at,
                       const nest_access *access)
{
    return (value){(uint32_t *)space->arrays[access->array] +
                       element_at(work, space, access, at->point),
                   access->strides[code->row_axis], LANES};
}

INLINE uint32_t single_word(const job *work, const workspace *space, const tile *at,
                            const nest_access *access)
{
    const void *array = space->arrays[access->array];
    const int64_t number = element_at(work, space, access, at->point);
    return access->type == GRAFT_UINT8 ? ((const uint8_t *)array)[number]
                                       : ((const uint32_t *)array)[number];
}

/* Short rows leave lanes idle, so a slow function first moves its input's rows close together. */
static void compute_densely(const instruction *next, const value *input, value *out, const tile *at)
{
    for (int64_t row = 0; row < at->rows; row++)
        for (int64_t i = 0; i < at->columns; i += LANES)
            *(words *)(out->at + row * at->columns + i) =
                *(const words *)(input->at + row * input->row_step + i);
    next->compute(out, &(int){0}, out, 1, divide_up(at->rows * at->columns, LANES));
    out->row_step = at->columns;
}

/* Whole vectors go straight to memory, and only the end of each row through the buffer. */
static void compute_ragged(const instruction *next, const value *values, const value *buffer,
                           const value *memory, const tile *at)
{
    static const int in_order[GRAFT_MAX_TERM_INPUTS] = {0, 1, 2, 3, 4, 5};
    const int64_t whole = at->columns / LANES;
    value ends[GRAFT_MAX_TERM_INPUTS];
    for (int i = 0; i < next->input_count; i++) {
        ends[i] = values[next->inputs[i]];
        ends[i].at += whole * ends[i].column_step;
    }
    next->compute(ends, in_order, buffer, at->rows, 1);
    next->compute(values, next->inputs, memory, at->rows, whole);
    for (int64_t row = 0; row < at->rows; row++)
        store_some(memory->at + row * memory->row_step + whole * LANES,
                   *(const floats *)(buffer->at + row * buffer->row_step), at->columns % LANES);
}

void evaluate(const job *work, const routine *code, workspace *space, const tile *at)
{
    const bool ragged = at->columns != at->pitch;
    const bool direct = (!ragged || at->columns > 4 * (int64_t)LANES) && !work->bypasses_cache;
    const int64_t row_steps[] = {0, LANES, 0, at->pitch};
    value *const values = space->values;
    value *out = values;
    const instruction *const end = code->code.items + code->code.count;
    for (const instruction *next = code->code.items; next < end; next++, out++) {
        if (next->constant) {
            *out = (value){next->constant};
            continue;
        }
        if (next->in_place && next->op == GRAFT_OP_LOAD) {
            *out = in_memory(work, code, space, at, next->access);
            continue;
        }
        const bool wide = next->spread & SPREAD_COLUMNS;
        const int64_t rows = rows_of(next, at);
        const int64_t vectors = wide ? at->pitch / LANES : 1;
        *out = (value){space->scratch + next->buffer, row_steps[next->spread], wide ? LANES : 0};
        if (next->slow && 4 * at->columns <= 3 * at->pitch) {
            compute_densely(next, &values[next->inputs[0]], out, at);
        } else if (next->compute && next->access && direct && ragged) {
            const value buffer = *out;
            *out = in_memory(work, code, space, at, next->access);
            compute_ragged(next, values, &buffer, out, at);
        } else if (next->compute) {
            if (next->access && direct)
                *out = in_memory(work, code, space, at, next->access);
            next->compute(values, next->inputs, out, rows, vectors);
        } else if (next->op == GRAFT_OP_LOAD && !next->spread) {
            *(words *)out->at = (words){0} + single_word(work, space, at, next->access);
        } else if (next->op == GRAFT_OP_RESULT) {
            *out = (value){at->results[next->slot], at->result_pitch, LANES};
        } else if (next->op == GRAFT_OP_PHILOX) {
            random_words(next, values, out, rows, vectors);
        } else if (next->access && !(next->in_place && direct)) {
            if (next->forwards && direct)
                *out = in_memory(work, code, space, at, next[1].access);
            transfer(work, code, space, at, next, out);
        }
    }
}
