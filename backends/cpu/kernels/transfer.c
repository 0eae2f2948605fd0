/* Moves tiles in and out of memory: loads, gathers, indices and stores. */
#include "cpu/kernels/kernels.h"

/* An access, as one instruction sees it. A value that is the same in all rows has one row, and one
 * that is the same in all columns has one vector a row. */
typedef struct window {
    void *array;
    bool bytes;
    int64_t first, row_stride, column_stride;
    int64_t rows, columns;
} window;

INLINE window open_window(const job *work, const routine *code, const workspace *space,
                          const tile *at, const instruction *next)
{
    const nest_access *access = next->access;
    return (window){space->arrays[max64(access->array, 0)] /* an index has none, and reads none */,
                    access->type == GRAFT_UINT8,
                    element_at(work, space, access, at->point),
                    access->strides[code->row_axis],
                    access->strides[code->column_axis],
                    rows_of(next, at),
                    next->spread & SPREAD_COLUMNS ? at->columns : 1};
}

INLINE uint32_t word_at(const window *view, int64_t number)
{
    return view->bytes ? ((const uint8_t *)view->array)[number]
                       : ((const uint32_t *)view->array)[number];
}

/* Up to this stride, whole vectors are moved and their lanes sorted out in registers. */
INLINE bool is_near(int64_t stride)
{
    return LANES > 4 && stride > 1 && stride <= LANES * 3 / 4;
}

INLINE void load_spaced(const uint32_t *from, const int32_t stride, int64_t count, uint32_t *out)
{
    const ints places = LANE_NUMBERS * stride;
    for (int64_t left = (count - 1) * stride + 1; left > 0; out += LANES) {
        words lanes = permuted(*(const words *)from, places);
        for (int32_t start = LANES; start < min64(left, (int64_t)stride * LANES); start += LANES)
            lanes = (words)choose(places >= start,
                                  (floats)permuted(*(const words *)(from + start), places),
                                  (floats)lanes);
        *(words *)out = lanes;
        from += (int64_t)stride * LANES;
        left -= (int64_t)stride * LANES;
    }
}

INLINE void load_row(const window *view, int64_t first, uint32_t *out)
{
    const int64_t columns = view->columns;
    const int64_t stride = view->column_stride;
    if (!stride) {
        const words same = (words){0} + word_at(view, first);
        for (int64_t i = 0; i < columns; i += LANES)
            *(words *)(out + i) = same;
    } else if (view->bytes) {
        const uint8_t *from = (const uint8_t *)view->array + first;
        if (stride == 1)
            EACH_LANE (i, columns)
                out[i] = from[i];
        else
            for (int64_t i = 0; i < columns; i++)
                out[i] = from[i * stride];
    } else if (stride == 1) {
        for (int64_t i = 0; i < columns; i += LANES)
            *(words *)(out + i) = *(const words *)((const uint32_t *)view->array + first + i);
    } else if (stride == 2 && is_near(stride)) {
        load_spaced((const uint32_t *)view->array + first, 2, columns, out);
    } else if (is_near(stride)) {
        load_spaced((const uint32_t *)view->array + first, (int32_t)stride, columns, out);
    } else {
        const uint32_t *from = (const uint32_t *)view->array + first;
        _Pragma("GCC unroll 4") for (int64_t i = 0; i < columns; i++) out[i] = from[i * stride];
    }
}

/* Whether memory runs down the tile's columns, far enough to move it in squares. */
INLINE bool lies_across(const window *view)
{
    return view->row_stride == 1 && view->column_stride > 1 && !view->bytes &&
           view->rows > LANES / 4;
}

INLINE void load(const window *view, const value *out)
{
    if (!lies_across(view)) {
        for (int64_t row = 0; row < view->rows; row++)
            load_row(view, view->first + row * view->row_stride, out->at + row * out->row_step);
        return;
    }
    const float *from = (const float *)view->array + view->first;
    /* The processor cannot foresee lines that lie pages apart. */
    for (int64_t column = 0; view->column_stride >= 256 && column < view->columns; column++)
        __builtin_prefetch(from + (view->columns + column) * view->column_stride, 0, 2);
    for (int64_t column = 0; column < view->columns; column += LANES)
        for (int64_t row = 0; row < view->rows; row += LANES)
            transpose(from + column * view->column_stride + row, view->column_stride,
                      min64(LANES, view->columns - column), min64(LANES, view->rows - row),
                      (float *)out->at + row * out->row_step + column, out->row_step, LANES);
}

INLINE int64_t chosen_offset(const nest_access *access, uint32_t index)
{
    return max64(0, min64((int32_t)index, access->choices - 1)) * access->choice_stride;
}

/* With one index a row, it copies whole rows, and meanwhile asks for one to come. `known` counts
 * the rows of indices. */
static void gather_rows(window view, const nest_access *access, const value *indices, int64_t known,
                        const value *out)
{
    const int64_t ahead = known > view.rows ? known - view.rows : 8;
    for (int64_t row = 0; row < view.rows; row++) {
        const uint32_t *index = indices->at + row * indices->row_step;
        const int64_t first = view.first + row * view.row_stride + chosen_offset(access, *index);
        const int64_t later = row + ahead < known
                                  ? view.first + (row + ahead) * view.row_stride +
                                        chosen_offset(access, index[ahead * indices->row_step])
                                  : first;
        uint32_t *to = out->at + row * out->row_step;
        if (view.column_stride == 1 && !view.bytes) {
            const uint32_t *array = view.array;
            int64_t i = 0;
            for (; i + LANES <= view.columns; i += LANES) {
                __builtin_prefetch(array + later + i);
                *(words *)(to + i) = *(const words *)(array + first + i);
            }
            __builtin_prefetch(array + later + view.columns - 1);
            copy_words(to + i, array + first + i, view.columns - i);
            continue;
        }
        for (int64_t i = 0; view.column_stride == 1 && i < view.columns; i += 64)
            __builtin_prefetch((const uint8_t *)view.array + later + i);
        load_row(&view, first, to);
    }
}

/* Indices that lie close after the first, as in a resizing, move a vector at a time. */
static void gather_elements(window view, const nest_access *access, const value *indices,
                            const value *out)
{
    const bool dense = !view.bytes && !view.column_stride && access->choice_stride == 1;
    for (int64_t row = 0; row < view.rows; row++) {
        const uint32_t *index = indices->at + row * indices->row_step;
        const int64_t first = view.first + row * view.row_stride;
        uint32_t *to = out->at + row * out->row_step;
        for (int64_t i = 0; i < view.columns; i += LANES) {
            const words places = *(const words *)(index + i) - index[i];
            if (dense && index[i] + (int64_t)LANES <= min64(access->choices, INT32_MAX) &&
                !lane_bits(places >= LANES)) {
                *(words *)(to + i) =
                    permuted(*(const words *)((const uint32_t *)view.array + first + index[i]),
                             (ints)places);
                continue;
            }
            for (int64_t j = i; j < min64(i + LANES, view.columns); j++)
                to[j] = word_at(&view,
                                first + chosen_offset(access, index[j]) + j * view.column_stride);
        }
    }
}

INLINE void number_elements(const window *view, const value *out)
{
    const uint32_t stride = (uint32_t)view->column_stride;
    for (int64_t row = 0; row < view->rows; row++) {
        words numbers =
            (words)LANE_NUMBERS * stride + (uint32_t)(view->first + row * view->row_stride);
        for (int64_t i = 0; i < view->columns; i += LANES, numbers += stride * LANES)
            *(words *)(out->at + row * out->row_step + i) = numbers;
    }
}

static void store_across(window view, const value *from)
{
    for (int64_t column = 0; column < view.columns; column += LANES) {
        for (int64_t row = 0; row < view.rows; row += LANES) {
            const int64_t rows = min64(LANES, view.rows - row);
            transpose((const float *)from->at + row * from->row_step + column, from->row_step, rows,
                      min64(LANES, view.columns - column),
                      (float *)view.array + view.first + column * view.column_stride + row,
                      view.column_stride, rows);
        }
    }
}

#ifdef __AVX512F__
static void store_spaced(const window *view, const value *from)
{
    const int32_t stride = (int32_t)view->column_stride;
    const int64_t length = (view->columns - 1) * stride + 1;
    __mmask16 masks[LANES];
    ints places[LANES];
    for (int32_t part = 0; part < stride; part++) {
        const ints spots = LANE_NUMBERS + part * LANES;
        places[part] = spots * (65536 / stride + 1) >> 16;
        masks[part] = (__mmask16)lane_bits(places[part] * stride == spots);
    }
    for (int64_t row = 0; row < view->rows; row++) {
        const uint32_t *values = from->at + row * from->row_step;
        uint32_t *to = (uint32_t *)view->array + view->first + row * view->row_stride;
        for (int64_t done = 0; done < length; values += from->column_step)
            for (int32_t part = 0; part < stride && done < length; part++, done += LANES)
                _mm512_mask_storeu_epi32(
                    to + done, masks[part] & (__mmask16)((1u << min64(length - done, LANES)) - 1),
                    (__m512i)permuted(*(const words *)values, places[part]));
    }
}
#endif

static void store_scattered(window view, const value *from)
{
    const int64_t stride = view.column_stride;
    const int64_t varies = from->column_step != 0;
    for (int64_t row = 0; row < view.rows; row++) {
        const uint32_t *values = from->at + row * from->row_step;
        const int64_t first = view.first + row * view.row_stride;
        if (view.bytes && stride == 1 && varies)
            EACH_LANE (i, view.columns)
                ((uint8_t *)view.array)[first + i] = (uint8_t)values[i];
        else if (view.bytes)
            for (int64_t i = 0; i < view.columns; i++)
                ((uint8_t *)view.array)[first + i * stride] = (uint8_t)values[i * varies];
        else
            _Pragma("GCC unroll 4") for (int64_t i = 0; i < view.columns; i++)(
                (uint32_t *)view.array)[first + i * stride] = values[i * varies];
    }
}

INLINE void store(const window *view, const value *from, bool past_cache)
{
    if (lies_across(view) && from->column_step) {
        store_across(*view, from);
        return;
    }
#ifdef __AVX512F__
    if (!view->bytes && is_near(view->column_stride) && view->columns >= LANES / 2) {
        store_spaced(view, from);
        return;
    }
#endif
    if (view->bytes || (view->column_stride != 1 && view->columns > 1)) {
        store_scattered(*view, from);
        return;
    }
    const value source = *from;
    for (int64_t row = 0; row < view->rows; row++) {
        uint32_t *target = (uint32_t *)view->array + view->first + row * view->row_stride;
        if (source.column_step && past_cache)
            stream_words(target, source.at + row * source.row_step, view->columns);
        else if (source.column_step)
            copy_words(target, source.at + row * source.row_step, view->columns);
        else
            fill_words(target, source.at[row * source.row_step], view->columns);
    }
}

void transfer(const job *work, const routine *code, const workspace *space, const tile *at,
              const instruction *next, const value *out)
{
    const window view = open_window(work, code, space, at, next);
    const value *input = &space->values[next->inputs[0]];
    if (next->op == GRAFT_OP_LOAD)
        load(&view, out);
    else if (next->op == OP_STORE)
        store(&view, input, work->bypasses_cache);
    else if (next->op == GRAFT_OP_INDEX)
        number_elements(&view, out);
    else if (input->column_step)
        gather_elements(view, next->access, input, out);
    else
        gather_rows(view, next->access, input, input->row_step ? at->rows + at->rows_ahead : 0,
                    out);
}
