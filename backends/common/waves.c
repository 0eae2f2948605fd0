/* Barriers and memory: a barrier stands only between waves. */
#include "common/nest.h"

#include "base/words.h"

#include <stdio.h>

void nest_sort_by_wave(nest_list *list)
{
    int *starts = ARENA_NEW(list->memory, int, list->wave_count + 1);
    nest **unsorted =
        arena_copy(list->memory, list->nests.items, (size_t)list->nests.count * sizeof(nest *));
    for (int i = 0; i < list->nests.count; i++)
        starts[unsorted[i]->wave + 1]++;
    for (int wave = 0; wave < list->wave_count; wave++)
        starts[wave + 1] += starts[wave];
    for (int i = 0; i < list->nests.count; i++)
        list->nests.items[starts[unsorted[i]->wave]++] = unsorted[i];
}

/* The nests that write an array write different elements of it, and so need no order among
 * themselves. A scan also reads the states that it takes over. */
void nest_schedule(nest_list *list)
{
    int *readable = ARENA_NEW(list->memory, int, list->array_bytes.count);
    int *writable = ARENA_NEW(list->memory, int, list->array_bytes.count);
    list->wave_count = 0;
    for (int index = 0; index < list->nests.count; index++) {
        nest *loops = list->nests.items[index];
        const nest_access *accesses = loops->accesses.items;
        loops->wave = 0;
        for (int i = 0; i < loops->accesses.count; i++)
            if (accesses[i].array != GRAFT_NO_ARRAY)
                loops->wave = (int)max64(
                    loops->wave, (accesses[i].written ? writable : readable)[accesses[i].array]);
        for (int i = 0; i < loops->accesses.count; i++) {
            if (accesses[i].array == GRAFT_NO_ARRAY)
                continue;
            int *next = &(accesses[i].written ? readable : writable)[accesses[i].array];
            *next = (int)max64(*next, loops->wave + 1);
        }
        list->wave_count = (int)max64(list->wave_count, loops->wave + 1);
    }
    nest_sort_by_wave(list);
}

void nest_postpone(nest_list *list, double most_flops, double most_bytes)
{
    enum { SMALLEST_UPDATE = 1024 }; /* a counter stays, so that the next repeat can start early */
    /* For each array: how many waves from the end it is next read, and next written. */
    int *read = ARENA_NEW(list->memory, int, list->array_bytes.count);
    int *written = ARENA_NEW(list->memory, int, list->array_bytes.count);
    bool *needed =
        ARENA_NEW(list->memory, bool, list->array_bytes.count); /* by a nest that stays */
    for (int index = list->nests.count - 1; index >= 0; index--) {
        nest *loops = list->nests.items[index];
        const nest *sum = loops->pieces ? loops->pieces : loops;
        const bool sums = sum->product || sum->fold_count;
        bool moves = sum->flops <= most_flops && sum->bytes <= most_bytes && !loops->body &&
                     (sums || sum->bytes > SMALLEST_UPDATE);
        int from_end = loops->pieces || !sums ? 1 : 2;
        FOR_EACH (access, loops->accesses) {
            if (access->array == GRAFT_NO_ARRAY)
                continue;
            from_end = (int)max64(from_end, 1 + (access->written ? read : written)[access->array]);
            moves &= !access->written || !needed[access->array];
        }
        if (moves)
            loops->wave = (int)max64(loops->wave, list->wave_count - from_end);
        FOR_EACH (access, loops->accesses) {
            if (access->array == GRAFT_NO_ARRAY)
                continue;
            int *next = &(access->written ? written : read)[access->array];
            *next = (int)max64(*next, list->wave_count - loops->wave);
            needed[access->array] |= !access->written && !moves;
        }
    }
    nest_sort_by_wave(list);
}

void nest_close_scan(nest_list *list, nest *scan)
{
    const nest_list *body = scan->body;
    list->array_bytes = body->array_bytes;
    scan->accesses.count = 0;
    scan->flops = scan->bytes = 0;
    for (int index = 0; index < body->nests.count; index++) {
        const nest *loops = body->nests.items[index];
        for (int i = 0; i < loops->accesses.count; i++)
            LIST_ADD(list->memory, scan->accesses, loops->accesses.items[i]);
        scan->flops += loops->flops * (double)scan->steps;
    }
}

void nest_report_wave(const nest_list *list, int wave, double seconds,
                      graft_timing_callback *report, void *user)
{
    char label[512] = "";
    graft_stage stage = {sizeof stage, label, seconds, 0, 0};
    for (int i = 0; i < list->nests.count; i++) {
        const nest *loops = list->nests.items[i];
        if (loops->wave != wave)
            continue;
        snprintf(label + strlen(label), sizeof label - strlen(label), "%s%s", *label ? " | " : "",
                 loops->label);
        stage.flops += loops->flops;
        stage.bytes += loops->bytes;
    }
    report(user, &stage);
}

static bool wave_uses(const nest_list *list, int wave, int array, bool only_writes)
{
    for (int index = 0; index < list->nests.count && list->nests.items[index]->wave <= wave;
         index++) {
        const nest *loops = list->nests.items[index];
        for (int i = 0; loops->wave == wave && i < loops->accesses.count; i++)
            if (loops->accesses.items[i].array == array &&
                (loops->accesses.items[i].written || !only_writes))
                return true;
    }
    return false;
}

bool nest_can_overlap(const nest_list *list)
{
    const uint64_t most_bytes = 4 << 20;
    uint64_t doubled = 0;
    for (int index = 0; index < list->nests.count && !list->nests.items[index]->wave; index++) {
        const nest *loops = list->nests.items[index];
        FOR_EACH (access, loops->accesses) {
            if (access->array >= list->binding_count)
                doubled += list->array_bytes.items[access->array];
            else if (access->array != GRAFT_NO_ARRAY &&
                     wave_uses(list, list->wave_count - 1, access->array, !access->written))
                return false;
        }
    }
    return list->wave_count > 1 && doubled <= most_bytes;
}

uint64_t nest_second_place(const nest_list *list, int array, uint64_t alignment)
{
    bool doubled =
        list->overlaps && array >= list->binding_count && wave_uses(list, 0, array, true);
    return doubled ? (uint64_t)round_up((int64_t)list->array_bytes.items[array], (int64_t)alignment)
                   : 0;
}

bool nest_place_arrays(const nest_list *list, const graft_host *host, uint64_t alignment,
                       uint64_t page, uint64_t *offsets, uint64_t *total, graft_error *error)
{
    int count = list->array_bytes.count - list->binding_count;
    graft_block *blocks = ARENA_NEW(list->memory, graft_block, count);
    for (int index = 0; index < list->nests.count; index++) {
        const nest *loops = list->nests.items[index];
        for (int i = 0; i < loops->accesses.count; i++) {
            int array = loops->accesses.items[i].array;
            if (array < list->binding_count)
                continue;
            graft_block *block = &blocks[array - list->binding_count];
            if (!block->bytes) {
                uint64_t second = nest_second_place(list, array, alignment);
                *block = (graft_block){second + list->array_bytes.items[array], loops->wave,
                                       second ? list->wave_count : 0, 0};
            }
            block->last = (int32_t)max64(block->last, loops->wave);
            if (block->bytes > page)
                return FAIL(error, GRAFT_OUT_OF_MEMORY,
                            "\"%s\" needs an array of %s, but the largest allocation is %s",
                            loops->label, bytes_phrase(block->bytes).chars,
                            bytes_phrase(page).chars);
        }
    }
    if (!host->plan_memory(blocks, (size_t)count, alignment, page, total))
        return FAIL_MEMORY(error);
    for (int i = 0; i < count; i++)
        offsets[list->binding_count + i] = blocks[i].offset;
    return true;
}
