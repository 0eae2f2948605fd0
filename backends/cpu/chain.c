#include "cpu/chain.h"

#include <math.h>
#include <stdlib.h>

enum {
    LONGEST = 64,            /* in nests, since all of a chain's arrays are alive together */
    LOOK_AHEAD = 24,         /* nests in a row that do not join */
    SLICE_BYTES = 256 << 10, /* that one nest should touch: a part of L2 */
    SCAN_BYTES = 64 << 10,   /* the same in a scan, where reads and writes are of the same lines */
    LARGEST_SLICE = 1 << 20, /* in bytes, past which two chains are better than one */
    MIXED = -1,
};

/* What the nests seen in one attempt do to an array. */
typedef struct array_use {
    int attempt;
    int64_t period; /* the bytes in which the chain's samples lie one after another, or MIXED */
    int accesses;
    bool written, local;
    bool read_later, written_later; /* by nests that must follow the chain */
} array_use;

typedef struct extent {
    int64_t samples;
    double thinnest; /* the smallest efficient slice, as a part of the whole */
    double bytes, work;
} extent;

typedef struct builder {
    const machine *cpu;
    nest_list *root;
    array_use *uses;
    int *all_accesses; /* to each array */
    int attempt;
    LIST(nest *) members;
    extent size;
} builder;

static array_use *use_of(builder *work, const nest_access *access)
{
    array_use *use = &work->uses[access->array];
    if (use->attempt != work->attempt)
        *use = (array_use){work->attempt};
    return use;
}

#define EACH_ARRAY_ACCESS(access, loops)                                                           \
    FOR_EACH (access, (loops)->accesses)                                                           \
        if ((access)->array != GRAFT_NO_ARRAY)

/* Each iteration of the lead axis must stay within its own stretch of the period. Other axes, and
 * the steps of a scan, may move by whole periods. */
static int64_t period_of(const nest *loops, const nest_access *access)
{
    const int lead = ((const job *)loops->plan)->lead;
    const int64_t stretch = access->strides[lead];
    const int64_t period = stretch * loops->sizes[lead];
    if (stretch <= 0)
        return MIXED;
    int64_t low = access->offset;
    int64_t width = max64(access->choices - 1, 0) * access->choice_stride;
    for (int axis = 0; axis <= loops->rank; axis++) {
        const int64_t stride = axis < loops->rank ? access->strides[axis] : access->step;
        const int64_t reach =
            stride * ((axis < loops->rank ? loops->sizes[axis] : loops->steps) - 1);
        if (axis != lead && stride % period) {
            low += min64(reach, 0);
            width += llabs(reach);
        }
    }
    return low >= 0 && low % period + width < stretch
               ? period * (int64_t)graft_type_size(access->type)
               : MIXED;
}

static int64_t common_divisor(int64_t a, int64_t b)
{
    return b ? common_divisor(b, a % b) : a;
}

/* A light job may run in thinner slices: a barrier would cost it more. */
static extent extended(extent size, const nest *loops)
{
    const job *plan = loops->plan;
    const int64_t length = loops->sizes[plan->lead];
    double bytes = 0;
    EACH_ARRAY_ACCESS (access, loops)
        bytes += (double)(llabs(access->strides[plan->lead]) * length) * sizeof(float);
    const int64_t least = divide_up(plan->least_slice, plan->work < 8 * PARALLEL_CYCLES ? 4 : 1);
    return (extent){common_divisor(length, size.samples),
                    fmax(size.thinnest, (double)least / (double)length),
                    fmax(size.bytes, fmin(bytes, loops->bytes)), size.work + plan->work};
}

static int64_t thinnest_slice(extent size)
{
    return max64(1, (int64_t)ceil(size.thinnest * (double)size.samples - 1e-6));
}

static bool is_worth_slicing(const builder *work, extent size)
{
    const int64_t slices = size.samples / thinnest_slice(size);
    const int threads = work->cpu->threads;
    /* Uneven shares cost more than the barriers that they save. */
    const int64_t longest_share = divide_up(size.samples, threads);
    return size.samples > 1 && slices >= threads &&
           8 * longest_share * threads <= 9 * size.samples &&
           size.bytes / (double)slices <= LARGEST_SLICE;
}

static bool can_slice(const nest *loops)
{
    return !loops->body && ((const job *)loops->plan)->least_slice;
}

static bool try_to_join(builder *work, nest *loops)
{
    if (!can_slice(loops))
        return false;
    const extent size = extended(work->size, loops);
    if (!is_worth_slicing(work, size))
        return false;
    EACH_ARRAY_ACCESS (access, loops) {
        const array_use *use = use_of(work, access);
        const int64_t period = period_of(loops, access);
        if ((access->written || use->written) &&
            (period == MIXED || (use->period && use->period != period)))
            return false;
    }
    EACH_ARRAY_ACCESS (access, loops) {
        array_use *use = use_of(work, access);
        const int64_t period = period_of(loops, access);
        use->period = use->period && use->period != period ? MIXED : period;
        use->written |= access->written;
        use->accesses++;
    }
    work->size = size;
    LIST_ADD(work->root->memory, work->members, loops);
    return true;
}

static void begin_attempt(builder *work)
{
    work->attempt++;
    work->members.count = 0;
    work->size = (extent){0};
}

/* In a scan, threads that wrote to the same cache line would take it from each other every step. */
static void add_locals(builder *work, const nest *loops, chain *made, bool whole_scan)
{
    EACH_ARRAY_ACCESS (access, loops) {
        array_use *use = use_of(work, access);
        uint64_t *bytes = &work->root->array_bytes.items[access->array];
        const bool inside = access->array >= work->root->binding_count &&
                            use->accesses == work->all_accesses[access->array] && !access->step;
        if (!access->written || use->local || (int64_t)*bytes > use->period ||
            !(inside || whole_scan))
            continue;
        use->local = true;
        const int64_t sample_bytes = use->period / made->samples;
        LIST_ADD(work->root->memory, made->locals,
                 (local_array){access->array, sample_bytes, made->local_bytes,
                               inside ? 0 : (int64_t)*bytes});
        made->local_bytes += round_up(made->slice * sample_bytes, OVERREAD) + OVERREAD;
        *bytes = inside ? 1 : *bytes;
    }
}

static chain_link make_link(builder *work, const nest *loops, const chain *made)
{
    const job *whole = loops->plan;
    chain_link link = {{*whole, *whole}, loops->sizes[whole->lead] / made->samples};
    const int64_t samples[] = {made->slice, (made->samples - 1) % made->slice + 1};
    for (int i = 0; i < 2; i++) {
        nest *part = arena_copy(work->root->memory, loops, sizeof *loops);
        part->sizes[whole->lead] = samples[i] * link.length;
        link.slices[i].loops = part;
        link.slices[i].bypasses_cache = false;
        cut_job(work->cpu, &link.slices[i], 1);
    }
    return link;
}

/* `steps` is 0 unless the members are a scan's whole body. */
static chain *make_chain(builder *work, int64_t steps)
{
    const extent size = work->size;
    const int64_t threads = work->cpu->threads;
    const int64_t for_cache = (int64_t)ceil(size.bytes / (steps ? SCAN_BYTES : SLICE_BYTES));
    double thinnest = size.thinnest;
    for (int i = 0; i < work->members.count; i++) {
        const job *plan = work->members.items[i]->plan;
        thinnest =
            fmax(thinnest, (double)plan->least_slice / (double)plan->loops->sizes[plan->lead]);
    }
    const int64_t most = size.samples / thinnest_slice((extent){size.samples, thinnest});
    const int64_t slices =
        max64(threads, min64(round_up(for_cache, threads), most / threads * threads));
    chain *made = ARENA_NEW(work->root->memory, chain, 1);
    *made = (chain){.samples = size.samples,
                    .slice = divide_up(size.samples, slices),
                    .steps = steps,
                    .work = size.work * (double)max64(steps, 1)};
    for (int i = 0; i < work->members.count; i++) {
        LIST_ADD(work->root->memory, made->links, make_link(work, work->members.items[i], made));
        add_locals(work, work->members.items[i], made, steps > 0);
    }
    return made;
}

static nest *close_chain(builder *work)
{
    arena *memory = work->root->memory;
    nest *whole = ARENA_NEW(memory, nest, 1);
    text label = {.memory = memory};
    *whole =
        (nest){.steps = 1, .body = ARENA_NEW(memory, nest_list, 1), .plan = make_chain(work, 0)};
    whole->body->array_bytes = work->root->array_bytes;
    for (int i = 0; i < work->members.count; i++) {
        nest *member = work->members.items[i];
        LIST_ADD(memory, whole->body->nests, member);
        if (!i || strcmp(member->label, work->members.items[i - 1]->label) != 0)
            text_add(&label, "%s%s", i ? " > " : "", member->label);
    }
    nest_close_scan(work->root, whole);
    whole->label = text_string(&label);
    for (int i = 0; i < work->members.count; i++)
        whole->bytes += work->members.items[i]->bytes;
    return whole;
}

typedef enum standing { BEFORE, MEMBER, AFTER } standing;

static standing place_nest(builder *work, nest *loops)
{
    bool follows_chain = false;
    bool follows_later = false;
    EACH_ARRAY_ACCESS (access, loops) {
        const array_use *use = use_of(work, access);
        follows_chain |= use->written || (access->written && use->accesses);
        follows_later |= use->written_later || (access->written && use->read_later);
    }
    if (!follows_chain && !follows_later)
        return BEFORE;
    if (!follows_later && try_to_join(work, loops))
        return MEMBER;
    EACH_ARRAY_ACCESS (access, loops) {
        array_use *use = use_of(work, access);
        *(access->written ? &use->written_later : &use->read_later) = true;
    }
    return AFTER;
}

/* Grows a chain from nests[0]. If that pays, it moves up what the chain needs first, puts the chain
 * in the place of its members, and leaves NULL in the gaps. Returns how many places are settled. */
static int gather_chain(builder *work, nest **nests, int count)
{
    standing standings[LONGEST * (LOOK_AHEAD + 1)] = {MEMBER};
    begin_attempt(work);
    if (!try_to_join(work, nests[0]))
        return 1;
    int end = 1;
    for (int i = 1; i < count && i < end + LOOK_AHEAD && work->members.count < LONGEST; i++) {
        standings[i] = place_nest(work, nests[i]);
        /* A light start must not push heavier work out of the chain that it could start itself. */
        if (standings[i] == BEFORE && work->size.work < PARALLEL_CYCLES / 4.0 &&
            can_slice(nests[i]) && ((const job *)nests[i]->plan)->work > PARALLEL_CYCLES / 2.0)
            return 1;
        end = standings[i] == MEMBER ? i + 1 : end;
    }
    if (work->members.count < 2 || work->size.work < PARALLEL_CYCLES)
        return 1;
    nest **old = arena_copy(work->root->memory, nests, (size_t)end * sizeof(nest *));
    int settled = 0;
    for (int i = 0; i < end; i++)
        if (standings[i] == BEFORE)
            nests[settled++] = old[i];
    const int before = settled;
    nests[settled++] = close_chain(work);
    for (int i = 1; i < work->members.count; i++)
        nests[settled++] = NULL;
    for (int i = 0, next = settled; i < end; i++)
        if (standings[i] == AFTER)
            nests[next++] = old[i];
    for (int done = 0; done < before;)
        done += gather_chain(work, nests + done, before - done);
    return settled;
}

static void schedule(builder *work, nest_list *list);

static void schedule_scan(builder *work, nest *scan)
{
    nest_list *body = scan->body;
    begin_attempt(work);
    bool whole = true;
    for (int i = 0; whole && i < body->nests.count; i++)
        whole = try_to_join(work, body->nests.items[i]);
    if (whole && work->size.samples > 1 && work->size.work * (double)scan->steps > PARALLEL_CYCLES)
        scan->plan = make_chain(work, scan->steps);
    else
        schedule(work, body);
}

static void schedule(builder *work, nest_list *list)
{
    nest **nests = list->nests.items;
    for (int i = 0; i < list->nests.count; i++)
        if (nests[i]->body)
            schedule_scan(work, nests[i]);
    for (int done = 0; done < list->nests.count;)
        done += gather_chain(work, nests + done, list->nests.count - done);
    int kept = 0;
    for (int i = 0; i < list->nests.count; i++)
        if (nests[i])
            nests[kept++] = nests[i];
    list->nests.count = kept;
    list->array_bytes = work->root->array_bytes;
    nest_schedule(list);
}

void schedule_with_chains(const machine *cpu, nest_list *list)
{
    builder work = {cpu, list, ARENA_NEW(list->memory, array_use, list->array_bytes.count),
                    ARENA_NEW(list->memory, int, list->array_bytes.count)};
    for (int i = 0; i < list->nests.count; i++)
        EACH_ARRAY_ACCESS (access, list->nests.items[i])
            work.all_accesses[access->array]++;
    schedule(&work, list);
}
