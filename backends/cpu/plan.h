/* Turns commands into jobs. How a sum is ordered depends on its shape alone, never on the threads:
 * `plan` functions settle the order, and `cut` functions then share out the work. */
#ifndef CPU_PLAN_H
#define CPU_PLAN_H

#include "cpu/kernel.h"

typedef struct machine {
    const kernel_set *kernels;
    int threads;
    blas_multiply *blas; /* NULL where the own kernels serve every product */
} machine;

enum { DEPTH = SPACE, DOWN, ACROSS }; /* a picture's spatial axes */

enum {
    ENOUGH_UNITS = 32,       /* to keep many cores busy; with fewer, a long sum is split */
    PARALLEL_CYCLES = 12000, /* under this much work, waking other threads costs more */
};

/* Each nest's plan becomes a job, but for scans, which keep their bodies. */
void plan_commands(const machine *cpu, nest_list *out, arena *memory,
                   const graft_command_list *list);

/* Each adds one or two nests to the list. */
void plan_folds(const machine *cpu, nest_list *list, nest *loops);
void plan_transform(const machine *cpu, nest_list *list, nest *loops);
void plan_product(const machine *cpu, nest_list *list, nest *loops);
/* A product whose guards are still in place. It adds a nest for each kind of border. */
void plan_without_padding(const machine *cpu, nest_list *list, nest *loops);
/* Also adds a nest that transforms the filters, to `early`. */
void plan_winograd(const machine *cpu, nest_list *list, nest_list *early, nest *loops,
                   const graft_command *command);
/* Returns the map that must follow, which may have no stores. */
graft_expression plan_scatter(const machine *cpu, nest_list *list, const graft_command *command,
                              int64_t steps);

typedef LIST(graft_expression) region_list;
/* Maps that together do what this one does. */
region_list cut_into_regions(arena *memory, const graft_expression *map);

/* Whether a product is faster with its vectors along this many of its rows. */
bool gains_by_turning(const machine *cpu, int64_t rows, int64_t columns, int64_t depth);
bool suits_winograd(const machine *cpu, const graft_command *command);

/* Into about this many pieces, best of a multiple of `unit` terms. Returns the nest that finishes
 * them, or NULL for a single piece. */
nest *split_sum(nest_list *list, nest *loops, int64_t pieces, int64_t unit);

/* Sets the units, for this many threads. */
void cut_job(const machine *cpu, job *work, int threads);
void cut_folds(job *work);
void cut_product(const machine *cpu, job *work, int threads);
void cut_winograd(const machine *cpu, job *work, int threads);

/* Compiles the output formula, cuts the job, and lists its nest. `term_cost` is in cycles for a
 * vector of terms. */
void add_job(const machine *cpu, nest_list *list, nest *loops, job *work, double term_cost);

static inline int64_t outer_count(const nest *loops, int end)
{
    int64_t count = 1;
    for (int axis = 0; axis < end; axis++)
        count *= loops->sizes[axis];
    return count;
}

/* The length of equal parts that are at most `longest` and a multiple of `unit`, as `longest` is.
 */
static inline int64_t even_part(int64_t total, int64_t longest, int64_t unit)
{
    return round_up(divide_up(total, divide_up(total, longest)), unit);
}

#endif
