/* From a command list to kernels. The light parts of a wave share one kernel, since each dispatch
 * costs time even without a barrier. */
#include "gpu/part.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MOST_PARTS = 16 };

typedef struct array_set {
    int arrays[MOST_BINDINGS + 1];
    int count; /* it stops counting one past the most that any device binds */
} array_set;

static void include(array_set *set, int array)
{
    for (int i = 0; i < set->count; i++)
        if (set->arrays[i] == array)
            return;
    if (array != GRAFT_NO_ARRAY && set->count <= MOST_BINDINGS)
        set->arrays[set->count++] = array;
}

static void include_loads(array_set *set, const graft_expression *expression)
{
    for (int i = 0; i < expression->term_count; i++)
        if (expression->terms[i].op == GRAFT_OP_LOAD || expression->terms[i].op == GRAFT_OP_GATHER)
            include(set, expression->views[expression->terms[i].slot].array);
}

/* Any store may get an array of its own, and a split sum needs one more beside the output's. */
bool gpu_supports(const gpu_limits *limits, const graft_command *command)
{
    if (command->body_count)
        return true;
    array_set reads = {0};
    include_loads(&reads, &command->output);
    int finishing = reads.count + (command->opcode != GRAFT_COMMAND_MAP);
    include_loads(&reads, &command->input);
    for (int i = 0; i < command->operand_count; i++)
        include(&reads, command->operands[i].array);
    return nest_supports(command) &&
           max64(reads.count, finishing) + command->output.store_count <= limits->bindings;
}

part *add_part(const planner *work, nest *loops, part draft)
{
    draft.loops = loops;
    loops->plan = arena_copy(work->list->memory, &draft, sizeof draft);
    LIST_ADD(work->list->memory, work->list->nests, loops);
    return loops->plan;
}

typedef struct making {
    gpu_plan *plan;
    const graft_host *host;
    const gpu_limits *limits;
    const graft_command_list *list;
    graft_error *error;
} making;

typedef struct bundle {
    const part *parts[MOST_PARTS];
    int count;
    array_set arrays;
    bool closed, sealed; /* to all but the smallest parts; to those too */
} bundle;

static bool try_bundling(const making *work, bundle *into, const part *next)
{
    if (into->count && next->threads != into->parts[0]->threads)
        next = fold_with_threads(&(planner){work->limits, &work->plan->nests}, next,
                                 into->parts[0]->threads);
    if (!next)
        return false;
    array_set arrays = into->arrays;
    bool far = false;
    for (int i = 0; i < next->loops->accesses.count; i++) {
        int array = next->loops->accesses.items[i].array;
        include(&arrays, array);
        far |= array != GRAFT_NO_ARRAY &&
               work->plan->nests.array_bytes.items[array] > work->limits->binding_bytes;
    }
    bool apart = far || (next->shared_words && work->limits->straight_barriers);
    bool alone = next->heavy || apart;
    /* A single workgroup's fold loses nothing beside a heavy product. */
    bool slips_in = into->count && into->parts[0]->write == write_product &&
                    !into->parts[0]->marks && next->groups == 1 && !into->sealed;
    if (into->count && (alone || (into->closed && !slips_in) || into->count == MOST_PARTS ||
                        arrays.count > work->limits->bindings))
        return false;
    into->arrays = arrays;
    into->closed |= alone;
    into->sealed |= apart;
    into->parts[into->count++] = next;
    return true;
}

static const char *declare_buffers(const writer *out, int *far_count)
{
    text near = {.memory = out->memory};
    text far = {.memory = out->memory};
    for (int i = 0; i < out->kernel->arguments.count; i++) {
        const gpu_argument *argument = &out->kernel->arguments.items[i];
        if (argument->far)
            text_add(&far, "FAR_BUFFER(b%d) ", i);
        else
            text_add(&near, "\nBUFFER(%d, b%d, %s)", i - *far_count, i,
                     argument->written ? "WRITE" : "READ");
        *far_count += argument->far;
    }
    text_add(&near, "\nCONSTANTS(uint unused; %s)", text_string(&far));
    return text_string(&near);
}

static bool add_kernel(const making *work, const bundle *parts)
{
    gpu_plan *plan = work->plan;
    const part *first = parts->parts[0];
    gpu_kernel kernel = {.threads = first->threads, .takes_step = first->loops->steps};
    text body = {.memory = &plan->memory};
    text_add(&body, "%s", kernel.takes_step ? "uint step = FIRST_STEP;\n" : "");
    writer writing = {&plan->memory, &body, &kernel, NULL, &plan->nests, work->limits};
    writer *out = &writing;
    int64_t groups = 0;
    int64_t shared_words = 1;
    bool transforms = false;

    for (int i = 0; i < parts->count; i++) {
        const part *next = parts->parts[i];
        text_add(&body, "%s", i ? "else " : "");
        if (i + 1 < parts->count || groups + next->groups > work->limits->groups_an_axis)
            text_add(&body, "if (GROUP < %s) ", number(out, groups + next->groups));
        text_add(&body, "{\nconst uint group = GROUP - %s;\n", number(out, groups));
        next->write(out, next);
        text_add(&body, "}\n");
        groups += next->groups;
        shared_words = max64(shared_words, next->shared_words);
        kernel.work += next->work;
        transforms |= next->loops->transforms;
    }
    kernel.groups[1] = (uint32_t)divide_up(groups, work->limits->groups_an_axis);
    kernel.groups[0] = (uint32_t)divide_up(groups, kernel.groups[1]);

    int far_count = 0;
    const char *buffers = declare_buffers(out, &far_count);
    if (far_count > (work->limits->addresses ? MOST_ADDRESSES : 0))
        return FAIL(work->error, GRAFT_UNSUPPORTED,
                    "\"%s\" has %d arrays over the device's limit of %s", first->loops->label,
                    far_count, bytes_phrase(work->limits->binding_bytes).chars);
    text source = {.memory = &plan->memory};
    const bool matrices = first->write == write_matrix;
    const field language[] = {
        CONDITION("addresses", far_count),
        CONDITION("unrolls", !work->limits->slow_compiler),
        CONDITION("matrices", matrices),
        CONDITION("khr", work->limits->matrices == MATRIX_KHR),
        CONDITION("bfloat", work->limits->bfloat16),
        {"operand", work->limits->bfloat16 ? "bfloat16_t" : "float16_t"},
        NUMBER("quads", shared_words / 2),
    };
    fill(&source, work->limits->prelude, language, LENGTH(language));
    fill(&source, shader_scalar_h, NULL, 0);
    fill(&source, transforms ? shader_butterfly_h : "", NULL, 0);
    fill(&source, matrices ? shader_matrix_glsl : "", language, LENGTH(language));
    size_t own = source.length;
    text_add(&source, "KERNEL(%d, %" PRId64 ", %s)\n%s}\n", kernel.threads,
             matrices ? 1 : divide_up(shared_words, QUAD), buffers, body.chars);
    kernel.source = source.chars;
    if (work->host->log)
        work->host->log(work->host,
                        arena_format(&plan->memory,
                                     "kernel of wave %d, %" PRId64 " groups, for %s%s\n%s",
                                     first->loops->wave, groups, first->loops->label,
                                     parts->count > 1 ? " and others" : "", source.chars + own));

    LIST_ADD(&plan->memory, plan->kernels, kernel);
    return true;
}

/* The slowest workgroups should start first. Folds come last, as they fit any size of workgroup. */
static int by_falling_group_work(const void *first, const void *second)
{
    const part *a = (*(nest *const *)first)->plan;
    const part *b = (*(nest *const *)second)->plan;
    if ((a->write == write_fold) != (b->write == write_fold))
        return a->write == write_fold ? 1 : -1;
    double difference = b->work / (double)b->groups - a->work / (double)a->groups;
    return difference != 0 ? (difference > 0) - (difference < 0)
                           : strcmp(a->loops->label, b->loops->label);
}

static void add_launch(gpu_plan *plan, int kernel, int wave, bool waits, int64_t step)
{
    const int count = plan->launches.count;
    waits |= count && plan->launches.items[count - 1].wave != wave;
    LIST_ADD(&plan->memory, plan->launches, (gpu_launch){kernel, wave, waits, (uint32_t)step});
    plan->work += plan->kernels.items[kernel].work;
}

/* Adds the kernels for the nests of one wave, but for its scans. */
static bool add_kernels(const making *work, const nest_list *list, int wave, int *next)
{
    LIST(nest *) nests = {0};
    for (; *next < list->nests.count && list->nests.items[*next]->wave == wave; ++*next)
        if (!list->nests.items[*next]->body)
            LIST_ADD(list->memory, nests, list->nests.items[*next]);
    if (nests.count)
        qsort(nests.items, (size_t)nests.count, sizeof(nest *), by_falling_group_work);
    LIST(bundle) bundles = {0};
    for (int i = 0; i < nests.count; i++) {
        int index = (int)max64(0, bundles.count - 4);
        while (index < bundles.count &&
               !try_bundling(work, &bundles.items[index], nests.items[i]->plan))
            index++;
        if (index == bundles.count) {
            LIST_ADD(list->memory, bundles, (bundle){0});
            try_bundling(work, &bundles.items[index], nests.items[i]->plan);
        }
    }
    for (int i = 0; i < bundles.count; i++)
        if (!add_kernel(work, &bundles.items[i]))
            return false;
    return true;
}

/* A scan that cannot loop by itself is launched anew for each wave of each step. */
static bool add_scan(const making *work, const nest *scan)
{
    gpu_plan *plan = work->plan;
    const part *loop = scan->plan;
    const int waves = loop ? 1 : scan->body->wave_count;
    int *starts = ARENA_NEW(&plan->memory, int, waves + 1);
    starts[0] = plan->kernels.count;
    for (int wave = 0, next = 0; wave < waves; starts[++wave] = plan->kernels.count)
        if (!(loop ? add_kernel(work, &(bundle){{loop}, 1})
                   : add_kernels(work, scan->body, wave, &next)))
            return false;
    for (int64_t step = 0; step < scan->steps; step += loop ? loop->steps : 1)
        for (int wave = 0; wave < waves; wave++)
            for (int kernel = starts[wave]; kernel < starts[wave + 1]; kernel++)
                add_launch(plan, kernel, scan->wave, (step || wave) && kernel == starts[wave],
                           step);
    return true;
}

static bool add_waves(const making *work)
{
    gpu_plan *plan = work->plan;
    const nest_list *list = &plan->nests;
    for (int wave = 0, next = 0; wave < list->wave_count; wave++) {
        int first = next;
        int kernel = plan->kernels.count;
        if (!add_kernels(work, list, wave, &next))
            return false;
        for (; kernel < plan->kernels.count; kernel++)
            add_launch(plan, kernel, wave, false, 0);
        for (; first < next; first++)
            if (list->nests.items[first]->body && !add_scan(work, list->nests.items[first]))
                return false;
    }
    return true;
}

static void keep_nest(void *user, nest_list *list, nest *loops)
{
    LIST_ADD(list->memory, list->nests, loops);
}

static bool can_pool(void *limits, nest_list *list, const nest *loops)
{
    return product_can_pool(&(planner){limits, list}, loops);
}

/* Counters and element numbers are 32 bits wide, with room to run past an edge. */
static bool check_size(const nest *loops, graft_error *error)
{
    int64_t depth = nest_count(loops, AXIS_SUM);
    int64_t largest = max64(depth, nest_count(loops, AXIS_BATCH) * nest_count(loops, AXIS_ROW) *
                                       nest_count(loops, AXIS_COLUMN));
    for (int i = 0; i < loops->accesses.count; i++) {
        int64_t least;
        int64_t greatest;
        access_span(loops, &loops->accesses.items[i], 0, &least, &greatest);
        largest = max64(largest, greatest);
    }
    return largest < (int64_t)15 << 28 ||
           FAIL(error, GRAFT_UNSUPPORTED,
                "\"%s\" spans %" PRId64 " elements; a GPU command takes up to 4 billion",
                loops->label, largest);
}

static bool check_sizes(const nest_list *list, graft_error *error)
{
    for (int i = 0; i < list->nests.count; i++) {
        const nest *loops = list->nests.items[i];
        if (!(loops->body ? check_sizes(loops->body, error) : check_size(loops, error)))
            return false;
    }
    return true;
}

static void plan_list(const planner *work);

static void plan_scan(const planner *work, nest *scan)
{
    if (plan_loop(work, scan))
        return;
    scan->body->array_bytes = work->list->array_bytes;
    plan_list(&(planner){work->limits, scan->body});
    nest_close_scan(work->list, scan);
    LIST_ADD(work->list->memory, work->list->nests, scan);
}

void plan_finish(const planner *work, nest *finish)
{
    if (finish && work->before_chains)
        LIST_ADD(work->list->memory, work->list->nests, finish);
    else if (finish)
        plan_fold(work, finish);
}

/* Before chains are found, only the products that are too large for one. */
static void plan_nests(const planner *work)
{
    nest_list *list = work->list;
    nest **nests = list->nests.items;
    int count = list->nests.count;
    list->nests.count = 0;
    for (int i = 0; i < count; i++) {
        nest *loops = nests[i];
        if (loops->plan || (work->before_chains && (!loops->product || can_be_link(work, loops))))
            LIST_ADD(list->memory, list->nests, loops);
        else if (loops->body)
            plan_scan(work, loops);
        else if (loops->transforms)
            plan_transform(work, loops);
        else
            (loops->product ? plan_product : plan_fold)(work, loops);
    }
}

static void plan_list(const planner *work)
{
    plan_nests(&(planner){work->limits, work->list, true});
    find_chains(work);
    plan_nests(work);
    nest_schedule(work->list);
}

static bool make(void *context)
{
    const making *work = context;
    gpu_plan *plan = work->plan;
    nest_list *list = &plan->nests;
    nest_lower_for(list, &plan->memory, work->list,
                   (nest_taker){keep_nest, (void *)work->limits, can_pool});
    if (!check_sizes(list, work->error))
        return false;
    plan_list(&(planner){work->limits, list});

    nest_postpone(list, LIGHT_FLOPS, LIGHT_BYTES);
    if (!add_waves(work))
        return false;
    for (int i = 0; i < plan->kernels.count; i++) {
        gpu_kernel *kernel = &plan->kernels.items[i];
        for (kernel->twin = plan->kernels.items; strcmp(kernel->twin->source, kernel->source) != 0;)
            kernel->twin++;
    }
    list->overlaps = work->limits->overlaps && nest_can_overlap(list);
    plan->page = work->limits->largest_allocation;
    plan->offsets = ARENA_NEW(&plan->memory, uint64_t, list->array_bytes.count);
    uint64_t total;
    if (!nest_place_arrays(list, work->host, work->limits->alignment, plan->page, plan->offsets,
                           &total, work->error))
        return false;
    for (uint64_t start = 0; start < total; start += plan->page)
        LIST_ADD(&plan->memory, plan->heap_bytes,
                 total - start < plan->page ? total - start : plan->page);
    return true;
}

bool gpu_plan_make(gpu_plan *plan, const graft_host *host, const gpu_limits *limits,
                   const graft_command_list *list, graft_error *error)
{
    gpu_limits chosen = *limits;

    chosen.bfloat16 &= list->precision == GRAFT_PRECISION_BFLOAT16;
    making work = {plan, host, &chosen, list, error};
    return arena_guard(&plan->memory, make, &work, error);
}

bool gpu_plan_allocate(gpu_plan *plan, graft_backend_device *device,
                       graft_status (*allocate_heap)(graft_backend_device *, uint64_t,
                                                     graft_backend_storage **, graft_error *),
                       graft_backend_storage ***heaps, graft_error *error)
{
    *heaps = ARENA_NEW(&plan->memory, graft_backend_storage *, plan->heap_bytes.count + 1);
    if (!*heaps)
        return FAIL_MEMORY(error);
    for (int i = 0; i < plan->heap_bytes.count; i++)
        if (allocate_heap(device, plan->heap_bytes.items[i], &(*heaps)[i], error))
            return FAIL_AT(error, "the program's working memory");
    return true;
}
