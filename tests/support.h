/* What the tests share. Each test program works in an empty folder of its own. */
#ifndef TESTS_SUPPORT_H
#define TESTS_SUPPORT_H

#include "base/arena.h"

#include <graft/graft.h>

#include <jansson.h>

/* After setjmp.h, stdarg.h and stddef.h, which it needs. */
#include <cmocka.h>

int enter_sandbox(void **state);
int leave_sandbox(void **state);
#define RUN_TESTS(...)                                                                             \
    int main(void)                                                                                 \
    {                                                                                              \
        const struct CMUnitTest tests[] = {__VA_ARGS__};                                           \
        return cmocka_run_group_tests(tests, enter_sandbox, leave_sandbox);                        \
    }
#define TEST(name) cmocka_unit_test(name)

/* Where each test's calls leave their errors. */
extern graft_error last_error;
/* The shell has this as $BUILD, and the build's graft on its PATH. */
extern const char build_folder[];
/* Lives until the program ends. */
extern arena test_memory;
#define FORMAT(...) arena_format(&test_memory, __VA_ARGS__)

void stop_test(const char *file, int line, const char *format, ...) PRINTF(3)
    __attribute__((noreturn));
#define require(condition, ...) ((condition) ? (void)0 : stop_test(__FILE__, __LINE__, __VA_ARGS__))
#define assert_done(call) require(call, "%s: %s", #call, last_error.message)
#define assert_contains(content, part)                                                             \
    require(strstr(content, part), "\"%s\" lacks \"%s\"", content, part)
#define assert_refused(call, part)                                                                 \
    (require(!(call), "%s succeeded", #call), assert_contains(last_error.message, part))
#define assert_near(actual, expected, tolerance)                                                   \
    require(__builtin_fabs((double)(actual) - (double)(expected)) <= (tolerance),                  \
            "%s is %.9g; expected %.9g", #actual, (double)(actual), (double)(expected))

/* Makes the folders on the way. */
void write_bytes(const char *path, const void *bytes, size_t size);
void write_text(const char *path, const char *content);
char *read_bytes(const char *path, size_t *size);

typedef struct finished {
    int status;
    const char *out, *err;
} finished;

finished shell(const char *format, ...) PRINTF(1);
/* Requires that the command succeeds. */
finished shell_done(const char *format, ...) PRINTF(1);
/* Lives until the next call. */
json_t *parse_json(const char *content);
double json_field(const json_t *object, const char *key);

/* `config` is a config file's text, or NULL. */
graft_device *try_device(const char *name, const char *config);
graft_device *open_device(const char *name, const char *config);
graft_array *float_array(graft_device *device, graft_shape shape, const float *values);
/* Compiles the graph and runs it. */
void run_times(graft_device *device, graft_graph *graph, uint64_t count);
/* A float32 node's values, by a program of their own, which also makes the graph's assignments. */
float *evaluate(graft_device *device, graft_graph *graph, graft_node *node);
/* Seeded, in [-1, 1). */
float *random_floats(int64_t count);

/* Pictures of 1 x 6 x 6 bytes in three classes that are easy to tell apart. */
graft_data *toy_data(int64_t samples);
/* Saves them as x.npy and y.npy. */
void save_toy_data(int64_t samples);
#define TOY_LAYERS "flatten dense(8) relu dense(3)"
#define TOY_JOB "--layers '" TOY_LAYERS "' --inputs x.npy --targets y.npy --batch 16 --lr 0.02"
graft_model *train_model(graft_device *device, const char *layers, const graft_data *data,
                         graft_train_params params);
float *predict_outputs(graft_device *device, graft_model *model, const graft_data *data);

#endif
