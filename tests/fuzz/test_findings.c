/* The fuzzers' entry points without libFuzzer: their seeds, and what they once found. */
#include "targets.h"

#include <glob.h>
#include <stdlib.h>

static bool run_file(const fuzz_target *target, const char *path)
{
    span input;
    input.data = read_bytes(path, &input.bytes);
    return target->run(input);
}

static void every_seed_is_accepted(void **state)
{
    fuzz_start("reference");
    for (const fuzz_target *target = fuzz_targets; target->name; target++) {
        const int count = write_seeds(target);
        assert_true(count > 0);
        for (int i = 0; i < count; i++)
            require(run_file(target, FORMAT("seeds/%d", i)), "seed %d of %s: %s", i, target->name,
                    last_error.message);
    }
    fuzz_stop();
}

/* $GRAFT_FUZZ_RUNS may name build-fuzz/runs, to put the fuzzers' whole corpora through as well. */
static void findings_stay_fixed(void **state)
{
    const char *runs = getenv("GRAFT_FUZZ_RUNS");
    size_t count = 0;
    fuzz_start("cpu");
    for (const fuzz_target *target = fuzz_targets; target->name; target++) {
        glob_t files = {0};
        glob(FORMAT(FINDINGS "/%s-*", target->name), 0, NULL, &files);
        if (runs)
            glob(FORMAT("%s/%s/corpus/*", runs, target->name), GLOB_APPEND, NULL, &files);
        for (size_t i = 0; i < files.gl_pathc; i++, count++) {
            if (runs)
                print_message("# %s\n", files.gl_pathv[i]);
            run_file(target, files.gl_pathv[i]);
        }
        globfree(&files);
    }
    fuzz_stop();
    assert_true(count > 0);
}

RUN_TESTS(TEST(every_seed_is_accepted), TEST(findings_stay_fixed))
