/* What the plans of all jobs share. */
#include "cpu/plan.h"

#include <stdlib.h>

/* The trailing row axes along which every access of the output formula moves evenly. */
static int64_t count_even_rows(const job *work)
{
    const nest *loops = work->loops;
    int64_t rows = loops->sizes[work->output.row_axis];
    for (int axis = work->output.row_axis - 1; axis >= loops->first[AXIS_ROW]; axis--) {
        for (int i = 0; i < work->output.code.count; i++) {
            const nest_access *access = work->output.code.items[i].access;
            if (access && access->strides[axis] != rows * access->strides[work->output.row_axis])
                return rows;
        }
        rows *= loops->sizes[axis];
    }
    return rows;
}

void cut_job(const machine *cpu, job *work, int threads)
{
    if (work->loops->product)
        work->even_rows = count_even_rows(work);
    if (work->kind == JOB_FOLD)
        cut_folds(work);
    else if (work->kind == JOB_PRODUCT)
        cut_product(cpu, work, threads);
    else if (work->kind == JOB_WINOGRAD)
        cut_winograd(cpu, work, threads);
}

/* The kept axis that lies outermost in what the nest writes. */
static int find_lead(const nest *loops)
{
    const formula *code = &loops->output;
    if (!code->stores.count)
        return 0;
    const int64_t *strides = loops->accesses.items[code->stores.items[0].view].strides;
    int lead = loops->piece_length < nest_count(loops, AXIS_SUM);
    for (int axis = 1; axis < loops->first[AXIS_SUM]; axis++)
        lead = llabs(strides[axis]) > llabs(strides[lead]) ? axis : lead;
    return lead;
}

/* Stores come first, and stand for the loads of their arrays. */
static void find_streams(job *work)
{
    const routine *code = &work->output;
    const nest_access *accesses = work->loops->accesses.items;
    for (int index = code->code.count - 1; index >= 0; index--) {
        const instruction *next = &code->code.items[index];
        bool wanted = (next->op == OP_STORE || next->op == GRAFT_OP_LOAD) &&
                      next->access->strides[code->column_axis] == 1 &&
                      next->access->strides[code->row_axis] > 0 &&
                      next->access->type != GRAFT_UINT8;
        for (int i = 0; wanted && i < work->stream_count; i++)
            wanted = accesses[work->streams[i]].array != next->access->array;
        if (wanted && work->stream_count < (int)LENGTH(work->streams))
            work->streams[work->stream_count++] = (int)(next->access - accesses);
    }
}

/* If pieces can be whole iterations of the first summed axis, the piece axis takes those over.
 * Pieces of a sum over samples can then run in a chain. */
nest *split_sum(nest_list *list, nest *loops, int64_t pieces, int64_t unit)
{
    const int first = loops->first[AXIS_SUM];
    const int64_t length = loops->piece_length;
    int64_t even = pieces;
    while (even < 2 * pieces && loops->sizes[first] % even)
        even++;
    if (pieces < 2 || (even == 2 * pieces && round_up(divide_up(length, pieces), unit) >= length))
        return NULL;
    if (even == 2 * pieces)
        return nest_split(list, loops, round_up(divide_up(length, pieces), unit));
    nest *finish = nest_split(list, loops, length / even);
    loops->sizes[first] /= even;
    for (int i = 0; i < loops->accesses.count; i++) {
        int64_t *strides = loops->accesses.items[i].strides;
        strides[0] += strides[first] * loops->sizes[first];
    }
    return finish;
}

void add_job(const machine *cpu, nest_list *list, nest *loops, job *work, double term_cost)
{
    work->loops = loops;
    work->lead = find_lead(loops);
    if (!loops->transforms)
        work->output =
            routine_compile(list->memory, cpu->kernels, loops, &loops->output,
                            nest_last(loops, AXIS_ROW), loops->first[AXIS_COLUMN], NULL, 0);
    find_streams(work);
    const int inner = loops->first[AXIS_COLUMN];
    const double lanes = (double)(loops->sum_is_inner && !loops->product
                                      ? min64(cpu->kernels->lanes, loops->sizes[loops->rank - 1])
                                      : min64(cpu->kernels->lanes, loops->sizes[inner]));
    work->work = (double)outer_count(loops, inner + 1) / lanes *
                 ((double)loops->piece_length * term_cost + 1.5 * work->output.code.count);
    cut_job(cpu, work, cpu->threads);
    loops->plan = work;
    LIST_ADD(list->memory, list->nests, loops);
}
