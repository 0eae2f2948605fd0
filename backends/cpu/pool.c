#include "cpu/pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum { CACHE_LINE = 64, SPINS_A_YIELD = 128, NEIGHBOURS = 3 };
static const double SPIN_SECONDS = 500e-6;

typedef struct worker {
    /* The phase in the upper half, and how many tasks of the share were taken in it. A new job thus
     * needs no word written for each thread. */
    alignas(2 * CACHE_LINE) _Atomic uint64_t taken;
    _Atomic bool busy;
    pthread_t thread;
    pool *owner;
} worker;

struct pool {
    /* Odd while a job is open. A worker declares itself busy and then checks that the job is still
     * open, so the caller never waits for a thread that is asleep or off its core. */
    alignas(CACHE_LINE) _Atomic uint64_t phase;
    void (*work)(void *user, int64_t task, int thread);
    void *user;
    int64_t tasks;
    _Atomic int sleepers;
    _Atomic bool quit;
    int threads, started;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    worker workers[];
};

uint64_t flush_subnormals(void)
{
    uint64_t mode = 0;
#if defined(__x86_64__)
    mode = _mm_getcsr();
    _mm_setcsr(0x9fc0); /* flush to zero, subnormals are zero, no traps, round to nearest */
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    restore_float_mode(1u << 24);
#endif
    return mode;
}

void restore_float_mode(uint64_t mode)
{
#if defined(__x86_64__)
    _mm_setcsr((unsigned)mode);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
#endif
}

/* Yielding now and then lets the awaited thread run when there are more threads than cores. */
static bool spin(unsigned turn)
{
#ifdef __x86_64__
    _mm_pause();
#endif
    if (turn % SPINS_A_YIELD)
        return false;
    sched_yield();
    return true;
}

/* Says whether it found any task left in the share. */
static bool drain_share(pool *workers, int share, int thread, uint64_t phase)
{
    const int64_t first = divide_up(workers->tasks * share, workers->threads);
    const int64_t end = divide_up(workers->tasks * (share + 1), workers->threads);
    _Atomic uint64_t *taken = &workers->workers[share].taken;
    bool found = false;
    for (;;) {
        uint64_t seen = atomic_load_explicit(taken, memory_order_relaxed);
        const uint64_t now = seen >> 32 == (phase & UINT32_MAX) ? seen : phase << 32;
        const int64_t task = first + (int64_t)(now & UINT32_MAX);
        if (task >= end && now == seen)
            return found;
        /* An empty share is stamped too, so no stamp grows old enough to come round again. */
        if (atomic_compare_exchange_weak(taken, &seen, now + (task < end)) && task < end) {
            workers->work(workers->user, task, thread);
            found = true;
        }
    }
}

/* A worker gives up after a few finished shares in a row. The caller looks at them all. */
static void drain(pool *workers, int thread, uint64_t phase)
{
    for (int i = 0, misses = 0; i < workers->threads && (!thread || misses <= NEIGHBOURS); i++)
        misses =
            drain_share(workers, (thread + i) % workers->threads, thread, phase) ? 0 : misses + 1;
}

static uint64_t await_change(pool *workers, uint64_t seen)
{
    double deadline = clock_seconds() + SPIN_SECONDS;
    for (unsigned turn = 1; workers->phase == seen; turn++) {
        if (!spin(turn) || clock_seconds() < deadline)
            continue;
        pthread_mutex_lock(&workers->lock);
        workers->sleepers++;
        while (workers->phase == seen)
            pthread_cond_wait(&workers->wake, &workers->lock);
        workers->sleepers--;
        pthread_mutex_unlock(&workers->lock);
    }
    return workers->phase;
}

static void *serve(void *argument)
{
    worker *self = argument;
    pool *workers = self->owner;
    flush_subnormals();
    for (uint64_t seen = 0; !workers->quit;) {
        seen = await_change(workers, seen);
        if (seen % 2 == 0)
            continue;
        self->busy = true;
        if (workers->phase == seen)
            drain(workers, (int)(self - workers->workers), seen);
        self->busy = false;
    }
    return NULL;
}

static void announce(pool *workers, uint64_t step)
{
    workers->phase += step;
    if (workers->sleepers) {
        pthread_mutex_lock(&workers->lock);
        pthread_cond_broadcast(&workers->wake);
        pthread_mutex_unlock(&workers->lock);
    }
}

/* If a worker cannot start, the others take its share. */
static void start_workers(pool *workers)
{
    for (workers->started = 1; workers->started < workers->threads; workers->started++) {
        worker *next = &workers->workers[workers->started];
        next->owner = workers;
        if (!thread_start(&next->thread, serve, next))
            break;
    }
}

pool *pool_create(int threads, graft_error *error)
{
    size_t bytes = sizeof(pool) + (size_t)threads * sizeof(worker);
    pool *workers = aligned_alloc(alignof(pool), bytes);
    if (!workers) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    memset(workers, 0, bytes);
    workers->threads = threads;
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->wake, NULL);
    return workers;
}

void pool_free(pool *workers)
{
    if (!workers)
        return;
    workers->quit = true;
    announce(workers, 2);
    for (int i = 1; i < workers->started; i++)
        pthread_join(workers->workers[i].thread, NULL);
    pthread_mutex_destroy(&workers->lock);
    pthread_cond_destroy(&workers->wake);
    free(workers);
}

void pool_run(pool *workers, int64_t tasks, void (*work)(void *user, int64_t task, int thread),
              void *user)
{
    if (!workers->started)
        start_workers(workers);
    workers->work = work;
    workers->user = user;
    workers->tasks = tasks;
    announce(workers, 1);
    drain(workers, 0, workers->phase);
    workers->phase++;
    for (int i = 1; i < workers->started; i++)
        for (unsigned turn = 1; workers->workers[i].busy; turn++)
            spin(turn);
}
