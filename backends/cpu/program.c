/* Programs: waves of tasks for the thread pool. */
#include "common/host_memory.h"
#include "cpu/chain.h"
#include "cpu/cpu.h"

#include <stdlib.h>

enum { TASK_CYCLES = 1 << 14, TASKS_A_THREAD = 64 };

/* Some units of a job, or some slices of a chain. */
typedef struct task {
    const job *work;
    const chain *links;
    int64_t first, end;
    double place;  /* how far through its job it is */
    double cycles; /* of the whole job */
} task;

typedef struct wave {
    LIST(task) tasks;
    LIST(struct scan *) scans;
    double work;
} wave;

typedef struct scan {
    const nest *loops;
    wave *waves;
} scan;

/* A cache line or more, as each thread writes to its own. */
typedef struct thread_state {
    workspace space;
    char *locals;
} thread_state;

/* The start of a thread's buffer. */
typedef struct thread_lists {
    term_offsets terms;
    int64_t wishes[MOST_WISHES + WIDEST_VECTOR];
} thread_lists;

/* Whether threads speed up a light program depends on how far apart their cores lie, which the
 * system may change at any time. So now and then it runs a few times each way, and keeps to the
 * faster. */
enum { LIGHT_CYCLES = 1 << 19, TRIAL_REPEATS = 12, REPEATS_BETWEEN_TRIALS = 2048 };

typedef struct pace {
    bool on_trial, alone;
    int repeats;
    double shortest[2]; /* together, and alone */
} pace;

struct graft_backend_program {
    arena memory;
    graft_backend_device *device;
    const graft_command_list *list;
    graft_error *error; /* while it is being made */
    nest_list nests;
    wave *waves;
    char *heap;
    pace speed;
    thread_state **threads;
    int64_t scratch_words, value_count, block_words, local_bytes; /* the most that any job needs */
};

static int by_place(const void *first, const void *second)
{
    const task *a = first;
    const task *b = second;
    return a->place != b->place ? (a->place > b->place) - (a->place < b->place)
                                : (a->cycles < b->cycles) - (a->cycles > b->cycles);
}

static void make_room(graft_backend_program *program, const job *work)
{
    program->scratch_words =
        max64(program->scratch_words, max64(work->input.scratch_words, work->output.scratch_words));
    program->value_count =
        max64(program->value_count, max64(work->input.code.count, work->output.code.count));
    program->block_words = max64(program->block_words, work->block_words);
}

/* Jobs are interleaved, so that each thread's share holds the same part of every job. */
static void add_tasks(graft_backend_program *program, const nest *loops, wave *to)
{
    task model = {0};
    int64_t units;
    if (loops->body) {
        model.links = loops->plan;
        model.cycles = model.links->work;
        units = divide_up(model.links->samples, model.links->slice);
        for (int i = 0; i < 2 * model.links->links.count; i++)
            make_room(program, &model.links->links.items[i / 2].slices[i % 2]);
        program->local_bytes = max64(program->local_bytes, model.links->local_bytes);
    } else {
        model.work = loops->plan;
        model.cycles = model.work->work;
        units = model.work->units;
        make_room(program, model.work);
    }
    const int64_t threads = program->device->cpu.threads;
    const int64_t wanted = 1 + (int64_t)(model.cycles / TASK_CYCLES);
    const int64_t tasks = min64(units, min64(model.cycles > PARALLEL_CYCLES / 2.0
                                                 ? round_up(wanted, min64(threads, 2 * wanted))
                                                 : 1,
                                             threads * TASKS_A_THREAD));
    for (int64_t i = 0; i < tasks; i++) {
        model.first = units * i / tasks;
        model.end = units * (i + 1) / tasks;
        model.place = ((double)i + 0.5) / (double)tasks;
        LIST_ADD(&program->memory, to->tasks, model);
    }
    to->work += model.cycles;
}

static wave *make_waves(graft_backend_program *program, const nest_list *nests)
{
    arena *memory = &program->memory;
    wave *waves = ARENA_NEW(memory, wave, nests->wave_count);
    for (int index = 0; index < nests->nests.count; index++) {
        const nest *loops = nests->nests.items[index];
        if (loops->plan) {
            add_tasks(program, loops, &waves[loops->wave]);
            continue;
        }
        scan *inner = ARENA_NEW(memory, scan, 1);
        *inner = (scan){loops, make_waves(program, loops->body)};
        LIST_ADD(memory, waves[loops->wave].scans, inner);
    }
    for (int i = 0; i < nests->wave_count; i++)
        if (waves[i].tasks.count)
            qsort(waves[i].tasks.items, (size_t)waves[i].tasks.count, sizeof(task), by_place);
    return waves;
}

/* A thread's memory shares no cache line, nor pair of lines, with another's. */
static void *own_lines(arena *memory, size_t bytes)
{
    const size_t apart = (size_t)2 * HOST_ALIGNMENT;
    char *start = arena_allocate(memory, bytes + 2 * apart, 1);
    return start + apart - (uintptr_t)start % apart;
}

static void add_threads(graft_backend_program *program, const uint64_t *offsets)
{
    arena *memory = &program->memory;
    const nest_list *nests = &program->nests;
    program->threads = ARENA_NEW(memory, thread_state *, program->device->cpu.threads);
    for (int thread = 0; thread < program->device->cpu.threads; thread++) {
        workspace *space =
            &(program->threads[thread] = own_lines(memory, sizeof(thread_state)))->space;
        space->arrays = own_lines(memory, (size_t)nests->array_bytes.count * sizeof(void *));
        space->values = own_lines(memory, (size_t)program->value_count * sizeof(value));
        space->scratch = own_lines(memory, (size_t)program->scratch_words * sizeof(uint32_t));
        for (int i = nests->binding_count; i < nests->array_bytes.count; i++)
            space->arrays[i] = program->heap + offsets[i];
    }
}

static int64_t blocks_bytes(const graft_backend_program *program)
{
    return round_up(program->block_words * (int64_t)sizeof(float), OVERREAD) + OVERREAD;
}

/* The device keeps one buffer a thread for all its programs. */
static bool grow_buffers(graft_backend_program *program)
{
    graft_backend_device *device = program->device;
    const int64_t bytes = round_up(
        (int64_t)sizeof(thread_lists) + blocks_bytes(program) + program->local_bytes, 4096);
    if (bytes <= device->buffer_bytes)
        return true;
    char *buffers = host_memory_new((uint64_t)(bytes * device->cpu.threads), program->error);
    if (!buffers)
        return false;
    free(device->buffers);
    device->buffers = buffers;
    device->buffer_bytes = bytes;
    return true;
}

static double total_work(const wave *waves, int count)
{
    double work = 0;
    for (const wave *next = waves; next < waves + count; next++) {
        work += next->work;
        for (int i = 0; i < next->scans.count; i++) {
            const scan *loop = next->scans.items[i];
            work +=
                (double)loop->loops->steps * total_work(loop->waves, loop->loops->body->wave_count);
        }
    }
    return work;
}

static bool build(void *context)
{
    graft_backend_program *program = context;
    nest_list *nests = &program->nests;
    plan_commands(&program->device->cpu, nests, &program->memory, program->list);
    schedule_with_chains(&program->device->cpu, nests);
    program->waves = make_waves(program, nests);
    const double work = total_work(program->waves, nests->wave_count);
    program->speed.alone = program->device->cpu.threads == 1;
    program->speed.on_trial =
        !program->speed.alone && work > PARALLEL_CYCLES && work < LIGHT_CYCLES;

    uint64_t *offsets = ARENA_NEW(&program->memory, uint64_t, nests->array_bytes.count);
    uint64_t total;
    if (!nest_place_arrays(nests, program->device->host, HOST_ALIGNMENT, UINT64_MAX / 2, offsets,
                           &total, program->error))
        return false;
    program->heap = host_memory_new(total + OVERREAD, program->error);
    if (!program->heap)
        return false;
    add_threads(program, offsets);
    return grow_buffers(program);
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

static void run_units(const kernel_set *kernels, const job *work, workspace *space, int64_t first,
                      int64_t end)
{
    for (int64_t unit = first; unit < end; unit++)
        kernels->run[work->kind](work, space, unit);
#ifdef __x86_64__
    if (work->bypasses_cache)
        __builtin_ia32_sfence();
#endif
}

/* Points the thread's arrays at its own copies of a slice, or back again. */
static void trade_locals(const chain *links, thread_state *own, int64_t first, bool back)
{
    for (int i = 0; i < links->locals.count; i++) {
        const local_array *local = &links->locals.items[i];
        const int64_t start = first * local->sample_bytes;
        const int64_t bytes =
            min64(links->slice * local->sample_bytes, local->copied_bytes - start);
        void **array = &own->space.arrays[local->array];
        char *copy = own->locals + local->place;
        char **shared = (char **)(copy + round_up(links->slice * local->sample_bytes, OVERREAD));
        if (!back)
            *shared = *array;
        if (bytes > 0)
            memcpy(back ? *shared + start : copy, back ? copy : *shared + start, (size_t)bytes);
        *array = back ? *shared : copy - start;
    }
}

static void run_slice(const kernel_set *kernels, const chain *links, thread_state *own,
                      int64_t first)
{
    const bool last = first + links->slice >= links->samples;
    trade_locals(links, own, first, false);
    for (int64_t step = 0; step < max64(links->steps, 1); step++) {
        own->space.step = links->steps ? step : own->space.step;
        FOR_EACH (link, links->links) {
            own->space.shift = first * link->length;
            run_units(kernels, &link->slices[last], &own->space, 0, link->slices[last].units);
        }
    }
    own->space.shift = 0;
    trade_locals(links, own, first, true);
}

typedef struct running_wave {
    graft_backend_program *program;
    const task *tasks;
    int64_t step;
} running_wave;

static inline void run_task(void *user, int64_t index, int thread)
{
    const running_wave *running = user;
    const kernel_set *kernels = running->program->device->cpu.kernels;
    const task *next = &running->tasks[index];
    thread_state *own = running->program->threads[thread];
    own->space.step = running->step;
    if (next->work)
        run_units(kernels, next->work, &own->space, next->first, next->end);
    else
        for (int64_t slice = next->first; slice < next->end; slice++)
            run_slice(kernels, next->links, own, slice * next->links->slice);
}

static void run_wave(graft_backend_program *program, const wave *next, int64_t step)
{
    running_wave running = {program, next->tasks.items, step};
    if (next->tasks.count > 1 && next->work > PARALLEL_CYCLES && !program->speed.alone)
        pool_run(program->device->workers, next->tasks.count, run_task, &running);
    else
        for (int i = 0; i < next->tasks.count; i++)
            run_task(&running, i, 0);
    for (int index = 0; index < next->scans.count; index++) {
        const scan *loop = next->scans.items[index];
        for (int64_t turn = 0; turn < loop->loops->steps; turn++)
            for (int i = 0; i < loop->loops->body->wave_count; i++)
                run_wave(program, &loop->waves[i], turn);
    }
}

static void run_once(graft_backend_program *program)
{
    pace *speed = &program->speed;
    const bool timed = speed->on_trial && speed->repeats < 2 * TRIAL_REPEATS;
    const double start = timed ? clock_seconds() : 0;
    for (int i = 0; i < program->nests.wave_count; i++)
        run_wave(program, &program->waves[i], 0);
    if (timed) {
        const double seconds = clock_seconds() - start;
        double *shortest = &speed->shortest[speed->alone];
        *shortest = speed->repeats % TRIAL_REPEATS && *shortest < seconds ? *shortest : seconds;
        if (speed->repeats == TRIAL_REPEATS - 1)
            speed->alone = !speed->alone;
        if (speed->repeats == 2 * TRIAL_REPEATS - 1)
            speed->alone = speed->shortest[true] < speed->shortest[false];
    }
    speed->repeats = (speed->repeats + 1) % REPEATS_BETWEEN_TRIALS;
}

static void bind(graft_backend_program *program, graft_backend_storage *const *bindings)
{
    const graft_backend_device *device = program->device;
    for (int thread = 0; thread < device->cpu.threads; thread++) {
        thread_state *own = program->threads[thread];
        for (int i = 0; i < program->list->binding_count; i++)
            own->space.arrays[i] = bindings[i];
        thread_lists *lists = (thread_lists *)(device->buffers + thread * device->buffer_bytes);
        own->space.terms = &lists->terms;
        own->space.listed = NULL;
        own->space.wishes = lists->wishes;
        own->space.blocks = (float *)(lists + 1);
        own->locals = (char *)own->space.blocks + blocks_bytes(program);
    }
}

graft_status cpu_run(graft_backend_device *device, graft_backend_program *program,
                     graft_backend_storage *const *bindings, uint64_t count, graft_token *token,
                     graft_error *error)
{
    bind(program, bindings);
    uint64_t mode = flush_subnormals();
    for (; count; count--)
        run_once(program);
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
        run_wave(program, &program->waves[i], 0);
        double seconds = clock_seconds() - start;
        restore_float_mode(mode);
        nest_report_wave(&program->nests, i, seconds, report, user);
    }
    return GRAFT_OK;
}
