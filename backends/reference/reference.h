/* The executable specification: plain loops in double precision. It shares no arithmetic with the
 * other plugins, so that it shares none of their mistakes. */
#ifndef REFERENCE_REFERENCE_H
#define REFERENCE_REFERENCE_H

#include "base/base.h"

typedef struct frame {
    void *const *arrays;
    int64_t step; /* of the scan that is running, or 0 */
} frame;

/* A double holds every value of every type exactly. */
double reference_load(const frame *memory, const graft_view *view, const int64_t *point);
/* The sum of a * b over `count` steps from the two points, each along its own axis. */
double reference_dot(const frame *memory, const graft_view *a, const int64_t *a_point, int a_axis,
                     const graft_view *b, const int64_t *b_point, int b_axis, int64_t count);
/* Fills `terms` and does the stores, for one point. */
void reference_evaluate(const frame *memory, const graft_expression *expression,
                        const int64_t *point, const double *results, double *terms);
/* `terms` has room for the longer of the command's expressions. */
void reference_run(const frame *memory, const graft_command *command, double *terms);

#endif
