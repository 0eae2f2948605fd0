/* Building and running one case on one device. */
#include "conformance/suite.h"

#include <inttypes.h>

enum { MARGIN = 64, MARGIN_BYTE = 0xff };

/* SplitMix64: the suite's inputs must not depend on a generator under test. */
uint32_t trial_random(trial *test, uint32_t below)
{
    uint64_t bits = test->random += 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    uint32_t word = (uint32_t)((bits ^ bits >> 31) >> 32);
    return below ? word % below : word;
}

static uint64_t margin_bytes(const graft_array *array)
{
    return (uint64_t)array->view.offset * graft_type_size(array->view.type);
}

static uint64_t margin_start(const graft_array *array, int side)
{
    return side ? margin_bytes(array) + array->bytes : 0;
}

/* As floats the margins are NaN, so reading them spoils a result, even times zero. */
static graft_array *watch(trial *test, const graft_array_params *params, watched entry)
{
    graft_error *error = &test->graph->error;
    int index = LIST_ADD(test->memory, test->arrays, entry);
    graft_array *array =
        error->status ? NULL : array_create(test->device, params, test->margin, error);
    test->arrays.items[index].array = array;
    uint8_t margin[sizeof(float) * 2 * MARGIN];
    memset(margin, MARGIN_BYTE, sizeof margin);
    graft_device *device = test->device;
    for (int side = 0; array && array->storage && side < 2; side++)
        if (!DEVICE_CALL(device, error, write, array->storage, margin_start(array, side), margin,
                         margin_bytes(array), &device->latest) ||
            !graft_device_wait(device, error))
            return NULL;
    return array;
}

graft_node *given(trial *test, graft_type type, graft_shape shape, graft_layout layout,
                  const void *values)
{
    const void *copy =
        arena_copy(test->memory, values, (size_t)graft_shape_count(&shape) * graft_type_size(type));
    return graft_input(test->graph, watch(test, &(graft_array_params){shape, type, layout, copy},
                                          (watched){.values = copy}));
}

float *uniform_values(trial *test, graft_shape shape, double lowest, double highest)
{
    float *values = ARENA_NEW(test->memory, float, graft_shape_count(&shape));
    for (int64_t i = 0; i < graft_shape_count(&shape); i++)
        values[i] = (float)(lowest + (highest - lowest) * trial_random(test, 0) * 0x1p-32);
    return values;
}

graft_node *uniform(trial *test, graft_shape shape, graft_layout layout)
{
    return given(test, GRAFT_FLOAT32, shape, layout, uniform_values(test, shape, -1, 1));
}

graft_node *random_words(trial *test, graft_type type, graft_shape shape)
{
    uint32_t *words = ARENA_NEW(test->memory, uint32_t, graft_shape_count(&shape));
    for (int64_t i = 0; i < graft_shape_count(&shape); i++)
        words[i] = trial_random(test, 0);
    return given(test, type, shape, GRAFT_ROW_MAJOR, words);
}

static void add_output(trial *test, watched entry, graft_node *node, graft_layout layout)
{
    if (node)
        graft_assign(
            watch(test, &(graft_array_params){node->shape, node->type, layout, NULL}, entry), node);
}

void expect(trial *test, const char *name, graft_node *node, graft_layout layout)
{
    add_output(test, (watched){.name = name}, node, layout);
    graft_node *bound =
        test->is_reference && !test->graph->error.status ? error_bound(test, node) : NULL;
    if (bound) {
        graft_array *bounds = graft_array_create(
            test->device, &(graft_array_params){.shape = node->shape}, &test->graph->error);
        test->arrays.items[test->arrays.count - 1].bounds = bounds;
        graft_assign(bounds, bound);
    }
}

void expect_known(trial *test, const char *name, graft_node *node, const void *values)
{
    add_output(test, (watched){.name = name, .values = values}, node, GRAFT_ROW_MAJOR);
}

bool trial_start(session *work, trial *test, graft_device *device, bool unfused)
{
    const char *name = work->chosen->name;
    *test = (trial){.memory = &work->memory,
                    .device = device,
                    .graph = graft_graph_create(work->error),
                    .random = hash_bytes(HASH_START, name, strlen(name)),
                    .margin = strstr(name, "unaligned") ? MARGIN + 1 : MARGIN,
                    .rounds_operands = work->device->precision == GRAFT_PRECISION_BFLOAT16,
                    .is_reference = test == &work->trials[TRIALS - 1]};
    if (!test->graph)
        return false;
    work->chosen->build(test, work->chosen->settings);
    test->program =
        graft_program_create(device, test->graph, &(graft_program_params){unfused}, work->error);
    return test->program;
}

void trial_free(trial *test)
{
    graft_program_free(test->program);
    graft_graph_free(test->graph);
    for (int i = 0; i < test->arrays.count; i++) {
        graft_array_free(test->arrays.items[i].array);
        graft_array_free(test->arrays.items[i].bounds);
    }
    *test = (trial){0};
}

static bool check_margins(const watched *entry, graft_error *error)
{
    graft_array *array = entry->array;
    graft_device *device = array->device;
    uint8_t margin[sizeof(float) * 2 * MARGIN];
    for (int side = 0; array->storage && side < 2; side++) {
        if (!DEVICE_CALL(device, error, read, array->storage, margin_start(array, side), margin,
                         margin_bytes(array), &device->latest) ||
            !graft_device_wait(device, error))
            return false;
        for (uint64_t i = 0; i < margin_bytes(array); i++)
            if (margin[i] != MARGIN_BYTE)
                return FAIL(error, GRAFT_FAILED,
                            "%s: guard bytes were overwritten, %" PRIu64 " bytes %s the array",
                            entry->name ? entry->name : "an input",
                            side ? i : margin_bytes(array) - i,
                            side ? "past the end of" : "before");
    }
    return true;
}

bool trial_run(trial *test, uint64_t count, graft_error *error)
{
    for (int i = 0; i < test->arrays.count; i++) {
        graft_array *array = test->arrays.items[i].array;
        if (!test->arrays.items[i].name)
            continue;
        uint32_t *poison = ARENA_NEW(test->memory, uint32_t, array->bytes / 4 + 1);
        for (uint64_t word = 0; word <= array->bytes / 4; word++)
            poison[word] = POISON;
        if (!graft_array_write(array, poison, array->bytes, error))
            return false;
    }
    bool done = graft_program_run(test->program, count, error);
    for (int i = 0; done && i < test->arrays.count; i++)
        done = check_margins(&test->arrays.items[i], error);
    return done;
}

void *trial_read(trial *test, graft_array *array, graft_error *error)
{
    void *values = arena_allocate(test->memory, array->bytes, 1);
    return graft_array_read(array, values, array->bytes, error) ? values : NULL;
}
