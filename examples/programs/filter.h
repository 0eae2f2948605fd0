/* A high-pass filter for grey pictures of one size. */
#ifndef PROGRAMS_FILTER_H
#define PROGRAMS_FILTER_H

#include <graft/program.h>

typedef struct filter {
    graft_array *input, *output; /* uint8 [height, width] */
    graft_program *program;
} filter;

/* It zeroes the bins nearer to DC than `radius`, and scales the largest magnitude that is left to
 * 255. Free it even after a failure. */
bool filter_create(filter *self, graft_device *device, int64_t height, int64_t width, double radius,
                   graft_error *error);
void filter_free(filter *self);
/* The two may be the same memory. */
bool filter_run(const filter *self, const uint8_t *picture, uint8_t *result, graft_error *error);

#endif
