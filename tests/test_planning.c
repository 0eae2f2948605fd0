/* Barriers and memory reuse, which no validation layer sees in full. */
#include "common/nest.h"
#include "plugin/host.h"
#include "support.h"

#include <stdlib.h>

static unsigned short seed[3];

static int draw(int below)
{
    return (int)(nrand48(seed) % below);
}

static void live_blocks_never_overlap(void **state)
{
    for (int round = 0; round < 300; round++) {
        graft_block blocks[40];
        const size_t count = (size_t)draw(41);
        const uint64_t page = round % 2 ? 2048 : 1 << 30;
        for (size_t i = 0; i < count; i++) {
            blocks[i] = (graft_block){.bytes = (uint64_t)draw(1000) + 1, .first = draw(12)};
            blocks[i].last = blocks[i].first + draw(4);
        }
        uint64_t total;
        assert_true(plan_memory(blocks, count, 64, page, &total));
        for (const graft_block *a = blocks; a < blocks + count; a++) {
            assert_true(a->offset % 64 == 0 && a->offset + a->bytes <= total &&
                        a->offset % page + a->bytes <= page);
            for (const graft_block *b = blocks; b < a; b++)
                assert_true(a->first > b->last || b->first > a->last ||
                            a->offset >= b->offset + b->bytes || b->offset >= a->offset + a->bytes);
        }
    }
}

static void a_pipeline_needs_two_buffers(void **state)
{
    graft_block blocks[30];
    for (int i = 0; i < (int)LENGTH(blocks); i++)
        blocks[i] = (graft_block){256, i, i + 1, 0};
    uint64_t total;
    assert_true(plan_memory(blocks, LENGTH(blocks), 64, 1 << 20, &total));
    assert_int_equal(total, 512);
}

enum { BINDINGS = 6, NESTS = 25 };

/* As from the compiler: an array is written once, and a virtual one is read only after that. */
static nest_list random_nests(nest **order)
{
    nest_list list = {.memory = &test_memory, .binding_count = BINDINGS};
    bool assigned[BINDINGS] = {false};
    for (int i = 0; i < BINDINGS; i++)
        LIST_ADD(&test_memory, list.array_bytes, 64);
    for (int index = 0; index < NESTS; index++) {
        nest *loops = order[index] = ARENA_NEW(&test_memory, nest, 1);
        for (int reads = draw(3); reads; reads--)
            LIST_ADD(&test_memory, loops->accesses,
                     (nest_access){.array = draw(list.array_bytes.count)});
        int target = draw(4 * BINDINGS);
        if (target < BINDINGS && !assigned[target])
            assigned[target] = true;
        else
            target = LIST_ADD(&test_memory, list.array_bytes, (uint64_t)draw(500) + 1);
        LIST_ADD(&test_memory, loops->accesses, (nest_access){.array = target, .written = true});
        LIST_ADD(&test_memory, list.nests, loops);
    }
    return list;
}

/* Without offsets, only the same array counts as shared memory. */
static bool conflict(const nest_list *list, const uint64_t *at_a, const nest *first,
                     const uint64_t *at_b, const nest *second)
{
    const uint64_t *bytes = list->array_bytes.items;
    FOR_EACH (a, first->accesses) {
        FOR_EACH (b, second->accesses) {
            bool placed = at_a && a->array >= BINDINGS && b->array >= BINDINGS;
            bool shared = placed ? at_a[a->array] < at_b[b->array] + bytes[b->array] &&
                                       at_b[b->array] < at_a[a->array] + bytes[a->array]
                                 : a->array == b->array;
            if (shared && (a->written || b->written))
                return true;
        }
    }
    return false;
}

static void barriers_stand_exactly_where_ranges_overlap(void **state)
{
    const graft_host host = {.plan_memory = plan_memory};
    for (int round = 0; round < 200; round++) {
        nest *order[NESTS];
        nest_list list = random_nests(order);
        uint64_t offsets[BINDINGS + NESTS];
        uint64_t total;
        nest_schedule(&list);
        assert_done(nest_place_arrays(&list, &host, 16, 1 << 20, offsets, &total, &last_error));
        for (int later = 0; later < NESTS; later++) {
            int needed = 0;
            for (int earlier = 0; earlier < later; earlier++) {
                if (conflict(&list, NULL, order[earlier], NULL, order[later]))
                    needed = (int)max64(needed, order[earlier]->wave + 1);
                assert_false(order[earlier]->wave == order[later]->wave &&
                             conflict(&list, offsets, order[earlier], offsets, order[later]));
            }
            assert_int_equal(order[later]->wave, needed);
            assert_true(!later ||
                        list.nests.items[later - 1]->wave <= list.nests.items[later]->wave);
        }
    }
}

static void overlapping_repeats_share_no_memory(void **state)
{
    const graft_host host = {.plan_memory = plan_memory};
    int overlapped = 0;
    for (int round = 0; round < 300; round++) {
        nest *order[NESTS];
        nest_list list = random_nests(order);
        uint64_t even[BINDINGS + NESTS];
        uint64_t odd[BINDINGS + NESTS];
        uint64_t total;
        nest_schedule(&list);
        list.overlaps = nest_can_overlap(&list);
        overlapped += list.overlaps;
        assert_done(nest_place_arrays(&list, &host, 16, 1 << 20, even, &total, &last_error));
        for (int array = BINDINGS; array < list.array_bytes.count; array++) {
            odd[array] = even[array] + nest_second_place(&list, array, 16);
            assert_true(odd[array] + list.array_bytes.items[array] <= total);
        }
        for (int pair = 0; list.overlaps && pair < NESTS * NESTS; pair++) {
            const nest *last = order[pair / NESTS];
            const nest *first = order[pair % NESTS];
            if (first->wave == 0 && last->wave == list.wave_count - 1)
                assert_false(conflict(&list, even, last, odd, first) ||
                             conflict(&list, odd, last, even, first));
        }
    }
    assert_in_range(overlapped, 30, 270);
}

RUN_TESTS(TEST(overlapping_repeats_share_no_memory), TEST(live_blocks_never_overlap),
          TEST(a_pipeline_needs_two_buffers), TEST(barriers_stand_exactly_where_ranges_overlap))
