/* Storage, through the vtable itself. */
#include "conformance/suite.h"

#include <inttypes.h>

enum { ROUNDS = 24 };

/* The session frees it. */
static graft_array *new_bytes(session *work, int64_t bytes)
{
    trial *test = work->trials;
    test->memory = &work->memory;
    int index = LIST_ADD(test->memory, test->arrays, (watched){0});
    return test->arrays.items[index].array = graft_array_create(
               work->device,
               &(graft_array_params){.shape = GRAFT_SHAPE(bytes), .type = GRAFT_UINT8},
               work->error);
}

static uint8_t *noise(session *work, uint64_t bytes)
{
    uint32_t *words = ARENA_NEW(&work->memory, uint32_t, bytes / 4 + 1);
    for (uint64_t i = 0; i <= bytes / 4; i++)
        words[i] = trial_random(work->trials, 0);
    return (uint8_t *)words;
}

static bool same_bytes(session *work, const uint8_t *actual, const uint8_t *expected,
                       uint64_t bytes, const char *what)
{
    for (uint64_t i = 0; i < bytes; i++)
        if (actual[i] != expected[i])
            return FAIL(work->error, GRAFT_FAILED,
                        "%s: byte %" PRIu64 " of %" PRIu64 " is %d; expected %d", what, i, bytes,
                        actual[i], expected[i]);
    return true;
}

/* Overlapping writes and reads at any offset, all in flight together. */
static bool copy_pieces(session *work)
{
    graft_device *device = work->device;
    const uint32_t bytes = (uint32_t)work->chosen->settings[0];
    graft_array *array = new_bytes(work, bytes);
    uint8_t *model = arena_allocate(&work->memory, bytes, 1);
    const int rounds = work->chosen->settings[1];
    struct {
        uint8_t *actual, *expected;
        uint32_t length;
    } reads[ROUNDS] = {{0}};
    bool done = array;
    for (int round = 0; done && round < rounds; round++) {
        uint32_t offset = trial_random(work->trials, bytes);
        uint32_t length = 1 + trial_random(work->trials, bytes - offset);
        const uint8_t *fresh = noise(work, length);
        memcpy(model + offset, fresh, length);
        done = DEVICE_CALL(device, work->error, write, array->storage, offset, fresh, length,
                           &device->latest);

        offset = round + 1 < rounds ? trial_random(work->trials, bytes) : 0;
        reads[round].length =
            round + 1 < rounds ? 1 + trial_random(work->trials, bytes - offset) : bytes;
        reads[round].expected = arena_copy(&work->memory, model + offset, reads[round].length);
        reads[round].actual = arena_allocate(&work->memory, reads[round].length, 1);
        graft_token before = device->latest;
        done = done &&
               DEVICE_CALL(device, work->error, read, array->storage, offset, reads[round].actual,
                           reads[round].length, &device->latest) &&
               (device->latest >= before ||
                FAIL(work->error, GRAFT_FAILED, "a token is smaller than the one before"));
    }
    done = done && graft_device_wait(device, work->error);
    for (int round = 0; done && round < rounds; round++)
        done = same_bytes(work, reads[round].actual, reads[round].expected, reads[round].length,
                          "a read after writes at offsets");
    return done;
}

/* Arrays of many sizes, some of them empty, must not share memory. */
static bool keep_apart(session *work)
{
    enum { ARRAYS = 300 };
    const uint8_t *contents[ARRAYS];
    for (int i = 0; i < ARRAYS; i++) {
        uint32_t bytes = i % 50 ? trial_random(work->trials, i % 20 ? 600 : 3 << 20) : 0;
        graft_array *array = new_bytes(work, bytes);
        contents[i] = noise(work, bytes);
        if (!array || !graft_array_write(array, contents[i], bytes, work->error))
            return false;
        if (i % 3 == 2) {
            graft_array_free(work->trials->arrays.items[i - 1].array);
            work->trials->arrays.items[i - 1].array = NULL;
        }
    }
    for (int i = 0; i < ARRAYS; i++) {
        graft_array *array = work->trials->arrays.items[i].array;
        const uint8_t *actual = array ? trial_read(work->trials, array, work->error) : NULL;
        if (array &&
            (!actual || !same_bytes(work, actual, contents[i], array->bytes, "one array of many")))
            return false;
    }
    return true;
}

enum { COUNT = 20000 };

static void build_accumulator(trial *test, const int *settings)
{
    const int32_t *zeros = ARENA_NEW(test->memory, int32_t, COUNT);
    graft_node *input = given(test, GRAFT_INT32, GRAFT_SHAPE(COUNT), GRAFT_ROW_MAJOR, zeros);
    graft_node *total = given(test, GRAFT_INT32, GRAFT_SHAPE(COUNT), GRAFT_ROW_MAJOR, zeros);
    graft_assign(test->arrays.items[1].array, graft_add(total, input));
}

/* Write, run, read, and again, with one wait at the very end. */
static bool order_copies_and_runs(session *work)
{
    graft_device *device = work->device;
    trial *test = work->trials;
    const uint64_t bytes = COUNT * sizeof(uint32_t);

    uint32_t *actual = ARENA_NEW(&work->memory, uint32_t, ROUNDS * COUNT);
    uint32_t *expected = ARENA_NEW(&work->memory, uint32_t, ROUNDS * COUNT);
    bool done = trial_start(work, test, device, false);
    for (int64_t round = 0; done && round < ROUNDS; round++) {
        const uint32_t *input = (const uint32_t *)noise(work, bytes);
        uint32_t runs = 1 + (uint32_t)round % 3;
        for (int64_t i = 0; i < COUNT; i++)
            expected[round * COUNT + i] =
                (round ? expected[(round - 1) * COUNT + i] : 0) + runs * input[i];
        done =
            DEVICE_CALL(device, work->error, write, test->arrays.items[0].array->storage,
                        sizeof(uint32_t) * (uint64_t)test->margin, input, bytes, &device->latest) &&
            graft_program_run(test->program, runs, work->error) &&
            DEVICE_CALL(device, work->error, read, test->arrays.items[1].array->storage,
                        sizeof(uint32_t) * (uint64_t)test->margin, actual + round * COUNT, bytes,
                        &device->latest);
    }
    return done && graft_device_wait(device, work->error) &&
           same_bytes(work, (const uint8_t *)actual, (const uint8_t *)expected, ROUNDS * bytes,
                      "reads between runs");
}

const conform_case storage_cases[] = {
    {"storage/one-byte", NULL, {1, 2}, copy_pieces},
    {"storage/offsets", NULL, {4099, ROUNDS}, copy_pieces},
    {"storage/large", NULL, {(13 << 20) + 1, 4}, copy_pieces},
    {"storage/huge", NULL, {(140 << 20) + 3, 1}, copy_pieces},
    {"storage/many-and-empty", NULL, {0}, keep_apart},
    {"ordering/copies-and-runs", build_accumulator, {0}, order_copies_and_runs},
    {0},
};
