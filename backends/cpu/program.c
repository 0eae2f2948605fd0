/* Programs: waves of tasks for the thread pool. */
#include "common/host_memory.h"
#include "cpu/cpu.h"

#include <stdlib.h>

/* Under this much work, waking the other threads costs more than it saves. */
enum { PARALLEL_CYCLES = 12000 };

typedef struct task {
    const job *work;
    int64_t first, end; /* units */
    double place;       /* how far through its job it is */
} task;

typedef struct wave {
    LIST(task) tasks;
    LIST(struct scan *) scans;
    double work;
} wave;

/* Between steps, it moves the offsets of its body's accesses. */
typedef struct scan {
    const nest *loops;
    wave *waves;
    LIST(nest_access *) moving;
} scan;

struct graft_backend_program {
    arena memory;
    graft_backend_device *device;
    const graft_command_list *list;
    graft_error *error; /* while it is being made */
    nest_list nests;
    wave *waves;
    void **arrays;
    char *heap;
    workspace *spaces;
    int64_t scratch_words, value_count; /* the most that any job needs */
};

static int by_place(const void *first, const void *second)
{
    const task *a = first;
    const task *b = second;
    return a->place != b->place ? (a->place > b->place) - (a->place < b->place)
                                : (a->work->work < b->work->work) - (a->work->work > b->work->work);
}

/* Jobs are interleaved, so that each thread's share holds the same part of every job. */
static void add_tasks(graft_backend_program *program, const job *work, wave *to)
{
    int64_t tasks = min64(work->tasks, (int64_t)program->device->cpu.threads * 64);
    for (int64_t i = 0; i < tasks; i++)
        LIST_ADD(&program->memory, to->tasks,
                 (task){work, work->units * i / tasks, work->units * (i + 1) / tasks,
                        ((double)i + 0.5) / (double)tasks});
    to->work += work->work;
    program->scratch_words =
        max64(program->scratch_words, max64(work->input.scratch_words, work->output.scratch_words));
    program->value_count =
        max64(program->value_count, max64(work->input.code.count, work->output.code.count));
}

/* A thread's memory shares no cache line, nor pair of lines, with another's. */
static void *own_lines(arena *memory, size_t bytes)
{
    const size_t apart = (size_t)2 * HOST_ALIGNMENT;
    char *start = arena_allocate(memory, bytes + 2 * apart, 1);
    return start + apart - (uintptr_t)start % apart;
}

static void add_workspaces(graft_backend_program *program)
{
    const graft_backend_device *device = program->device;
    program->spaces = ARENA_NEW(&program->memory, workspace, device->cpu.threads);
    for (int i = 0; i < device->cpu.threads; i++) {

        program->spaces[i] = (workspace){
            .arrays = program->arrays,
            .values =
                own_lines(&program->memory, (size_t)program->value_count * sizeof(uint32_t *)),
            .scratch =
                own_lines(&program->memory, (size_t)program->scratch_words * sizeof(uint32_t)),
            .blocks = device->blocks + (int64_t)i * BLOCK_WORDS,
        };
    }
}

static wave *make_waves(graft_backend_program *program, const nest_list *nests, scan *owner)
{
    arena *memory = &program->memory;
    wave *waves = ARENA_NEW(memory, wave, nests->wave_count);
    for (int index = 0; index < nests->nests.count; index++) {
        const nest *loops = nests->nests.items[index];
        for (int i = 0; owner && i < loops->accesses.count; i++)
            if (loops->accesses.items[i].step)
                LIST_ADD(memory, owner->moving, &loops->accesses.items[i]);
        if (!loops->body) {
            add_tasks(program, loops->plan, &waves[loops->wave]);
            continue;
        }
        scan *inner = ARENA_NEW(memory, scan, 1);
        inner->loops = loops;
        inner->waves = make_waves(program, loops->body, inner);
        LIST_ADD(memory, waves[loops->wave].scans, inner);
    }
    for (int i = 0; i < nests->wave_count; i++)
        if (waves[i].tasks.count)
            qsort(waves[i].tasks.items, (size_t)waves[i].tasks.count, sizeof(task), by_place);
    return waves;
}

static bool build(void *context)
{
    graft_backend_program *program = context;
    nest_list *nests = &program->nests;
    nest_lower(nests, &program->memory, program->list, plan_nest, &program->device->cpu);
    nest_schedule(nests);
    program->waves = make_waves(program, nests, NULL);

    uint64_t *offsets = ARENA_NEW(&program->memory, uint64_t, nests->array_bytes.count);
    uint64_t total;
    if (!nest_place_arrays(nests, program->device->host, HOST_ALIGNMENT, UINT64_MAX / 2, offsets,
                           &total, program->error))
        return false;
    program->heap = host_memory_new(total + 1, program->error);
    if (!program->heap)
        return false;
    program->arrays = ARENA_NEW(&program->memory, void *, nests->array_bytes.count);
    for (int i = nests->binding_count; i < nests->array_bytes.count; i++)
        program->arrays[i] = program->heap + offsets[i];
    add_workspaces(program);
    return true;
}

graft_status cpu_create_program(graft_backend_device *device, const graft_command_list *list,
                                graft_backend_program **created, graft_error *error)
{
    graft_backend_program *program = allocate(1, sizeof *program, error);
    if (!program)
        return error->status;
    *program = (graft_backend_program){.device = device, .list = list, .error = error};
    if (!arena_guard(&program->memory, build, program, error)) {
        cpu_destroy_program(device, program);
        return error->status;
    }
    *created = program;
    return GRAFT_OK;
}

void cpu_destroy_program(graft_backend_device *device, graft_backend_program *program)
{
    arena_free(&program->memory);
    free(program->heap);
    free(program);
}

typedef struct running_wave {
    graft_backend_program *program;
    const task *tasks;
} running_wave;

static void run_task(void *user, int64_t index, int thread)
{
    const running_wave *running = user;
    const kernel_set *kernels = running->program->device->cpu.kernels;
    const task *next = &running->tasks[index];
    const nest *loops = next->work->loops;
    for (int64_t unit = next->first; unit < next->end; unit++)
        (loops->product      ? kernels->multiply
         : loops->transforms ? kernels->transform
                             : kernels->fold)(next->work, &running->program->spaces[thread], unit);
}

static void run_wave(graft_backend_program *program, const wave *next);

static void run_scan(graft_backend_program *program, const scan *loop)
{
    const int64_t steps = loop->loops->steps;
    for (int64_t step = 1; step <= steps; step++) {
        for (int i = 0; i < loop->loops->body->wave_count; i++)
            run_wave(program, &loop->waves[i]);
        for (int i = 0; i < loop->moving.count; i++)
            loop->moving.items[i]->offset +=
                loop->moving.items[i]->step * (step < steps ? 1 : 1 - steps);
    }
}

static void run_wave(graft_backend_program *program, const wave *next)
{
    running_wave running = {program, next->tasks.items};
    if (next->tasks.count > 1 && next->work > PARALLEL_CYCLES && program->device->cpu.threads > 1)
        pool_run(program->device->workers, next->tasks.count, run_task, &running);
    else
        for (int i = 0; i < next->tasks.count; i++)
            run_task(&running, i, 0);
    for (int i = 0; i < next->scans.count; i++)
        run_scan(program, next->scans.items[i]);
}

static void bind(graft_backend_program *program, graft_backend_storage *const *bindings)
{
    for (int i = 0; i < program->list->binding_count; i++)
        program->arrays[i] = bindings[i];
}

graft_status cpu_run(graft_backend_device *device, graft_backend_program *program,
                     graft_backend_storage *const *bindings, uint64_t count, graft_token *token,
                     graft_error *error)
{
    bind(program, bindings);
    uint64_t mode = flush_subnormals();
    for (; count; count--)
        for (int i = 0; i < program->nests.wave_count; i++)
            run_wave(program, &program->waves[i]);
    restore_float_mode(mode);
    *token = 0;
    return GRAFT_OK;
}

graft_status cpu_timings(graft_backend_device *device, graft_backend_program *program,
                         graft_backend_storage *const *bindings, graft_timing_callback *report,
                         void *user, graft_error *error)
{
    bind(program, bindings);
    for (int i = 0; i < program->nests.wave_count; i++) {
        uint64_t mode = flush_subnormals();
        double start = clock_seconds();
        run_wave(program, &program->waves[i]);
        double seconds = clock_seconds() - start;
        restore_float_mode(mode);
        nest_report_wave(&program->nests, i, seconds, report, user);
    }
    return GRAFT_OK;
}
