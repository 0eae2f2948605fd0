#include "io/workers.h"

#include "base/base.h"

#include <pthread.h>
#include <sched.h>

typedef struct worker {
    void (*work)(void *user, int index);
    void *user;
    int index;
    bool started;
    pthread_t thread;
} worker;

int workers_available(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed)
               ? 1
               : (int)min64(CPU_COUNT(&allowed), MOST_WORKERS);
}

static void *begin(void *user)
{
    const worker *self = user;
    self->work(self->user, self->index);
    return NULL;
}

void workers_run(int count, void (*work)(void *user, int index), void *user)
{
    worker workers[MOST_WORKERS];
    for (int i = 0; i < count; i++) {
        workers[i] = (worker){work, user, i};
        workers[i].started = i && thread_start(&workers[i].thread, begin, &workers[i]);
    }
    for (int i = 0; i < count; i++) {
        if (workers[i].started)
            pthread_join(workers[i].thread, NULL);
        else
            work(user, i);
    }
}
