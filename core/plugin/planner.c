/* The memory planner: largest block first, each at the lowest offset that is free in its time. */
#include "plugin/host.h"

#include <stdlib.h>

static int by_falling_size(const void *first, const void *second)
{
    const graft_block *a = *(graft_block *const *)first;
    const graft_block *b = *(graft_block *const *)second;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return a < b ? -1 : a > b;
}

static uint64_t next_fit(uint64_t offset, uint64_t bytes, uint64_t alignment, uint64_t page)
{
    offset = (offset + alignment - 1) / alignment * alignment;
    return offset % page + bytes > page ? (offset / page + 1) * page : offset;
}

bool plan_memory(graft_block *blocks, size_t count, uint64_t alignment, uint64_t page,
                 uint64_t *total)
{
    graft_block **order = allocate(count, sizeof(graft_block *), NULL);
    if (!order)
        return false;
    for (size_t i = 0; i < count; i++)
        order[i] = &blocks[i];
    qsort(order, count, sizeof(graft_block *), by_falling_size);

    /* The first `placed` entries are kept in order of their offsets. */
    *total = 0;
    for (size_t placed = 0; placed < count; placed++) {
        graft_block *block = order[placed];
        block->offset = 0;
        size_t slot = 0;
        for (; slot < placed && order[slot]->offset < block->offset + block->bytes; slot++) {
            const graft_block *other = order[slot];
            if (other->first <= block->last && block->first <= other->last &&
                other->offset + other->bytes > block->offset)
                block->offset =
                    next_fit(other->offset + other->bytes, block->bytes, alignment, page);
        }
        while (slot && order[slot - 1]->offset > block->offset)
            slot--;
        memmove(order + slot + 1, order + slot, (placed - slot) * sizeof(graft_block *));
        order[slot] = block;
        if (block->offset + block->bytes > *total)
            *total = block->offset + block->bytes;
    }
    free(order);
    return true;
}
