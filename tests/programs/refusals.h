/* Commands that must fail, and say why. */
#ifndef TESTS_PROGRAMS_REFUSALS_H
#define TESTS_PROGRAMS_REFUSALS_H

#include "support.h"

typedef struct refusal {
    const char *words; /* that follow the command */
    int status;
    const char *message;
} refusal;

static inline void expect_refusals(const char *command, const refusal *rows, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const finished run = shell("(%s %s)", command, rows[i].words);
        assert_contains(run.err, rows[i].message);
        assert_int_equal(run.status, rows[i].status);
    }
}

#endif
