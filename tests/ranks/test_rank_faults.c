/* Whatever goes wrong on one rank ends them all, with its cause. */
#include "plugin/device.h"
#include "threads.h"
#include "weights.h"

#include <stdio.h>
#include <unistd.h>

static void unlike_ranks_are_refused(void **state)
{
    graft_data *data[] = {toy_data(20), toy_data(19), toy_data(20)};
    ((uint8_t *)graft_data_inputs(data[2])->values)[700] ^= 1;
    const member usual = {.layers = TOY_LAYERS, .data = data[0], .params = {.epochs = 2}};
    member *members = members_like(usual, 1);
    members->params.checkpoint = "state";
    train_together(members, 1, 0);
    save_together(members, 1, "weights");
    const struct {
        member odd;
        const char *message;
    } rows[] = {
        {{.layers = "flatten dense(3)"}, "\"layers\": flatten dense(3), against " TOY_LAYERS},
        {{.data = data[1]}, "the training data: 19 samples"},
        {{.data = data[2]}, "the training data: 20 samples with checksum"},
        {{.params.test = data[1]}, "the test data: 19 samples"},
        {{.params.lr = 0.1}, "\"lr\": 0.1, against 0.001"},
        {{.params.seed = 7}, "\"seed\": 7, against 0"},
        {{.params.no_shuffle = true}, "\"shuffle\": false, against true"},
        {{.params.initializer = "he"}, "\"initializer\": he, against none"},
        {{.params.init = "weights"}, "the starting weights: checksum"},
        {{.params.resume = "state"}, "the checkpoint: checksum"},
    };
    for (size_t i = 0; i < LENGTH(rows); i++) {
        members = members_like(usual, 3);
        members[2] = rows[i].odd;
        members[2].layers =
            members[2].layers ? members[2].layers : "flatten  dense( 8 )\nrelu dense(3)";
        members[2].data = members[2].data ? members[2].data : usual.data;
        members[2].params.epochs = 2;
        train_together(members, 3, 0);
        assert_all_failed(members, 3, GRAFT_INVALID,
                          FORMAT("rank 2: it differs from rank 0 in %s", rows[i].message));
    }
    for (size_t i = 0; i < LENGTH(data); i++)
        graft_data_free(data[i]);
}

static void only_rank_0_needs_the_outputs(void **state)
{
    graft_data *data = toy_data(20);
    member *members = members_like((member){.layers = TOY_LAYERS, .data = data}, 2);
    members[1].params = (graft_train_params){.checkpoint = "absent/state", .history = "unwritten"};
    train_together(members, 2, 0);
    save_together(members, 2, "model");
    assert_int_equal(access("unwritten", F_OK), -1);
    members[0].params.plot = "absent/plot";
    train_together(members, 2, 0);
    assert_all_failed(members, 2, GRAFT_IO, "rank 0: absent/plot: cannot write");
    graft_data_free(data);
}

static void a_share_that_overflows_is_named(void **state)
{
    static const float values[] = {1, 2, 3, 1e30f};
    const graft_tensor column = {GRAFT_SHAPE(4, 1), .values = values};
    graft_data *data = graft_data_create(&column, &column, &last_error);
    member *members = members_like(
        (member){.layers = "dense(1)", .data = data, .params = {.no_shuffle = true}}, 2);
    train_together(members, 2, 0);
    assert_all_failed(members, 2, GRAFT_DIVERGED, "rank 1: the loss became infinite in epoch 1");
    graft_data_free(data);
}

static void a_half_filled_transport_is_refused(void **state)
{
    assert_refused(graft_ranks_agree(&(graft_ranks){2, 2}, true, &last_error), "no rank 2 among 2");
    assert_refused(graft_train(NULL, NULL, NULL,
                               &(graft_train_params){.ranks = &(graft_ranks){0, 2}}, &last_error),
                   "need \"sum\" and \"broadcast\"");
    assert_true(graft_ranks_agree(NULL, true, NULL));
    assert_false(graft_ranks_agree(&(graft_ranks){0}, false, NULL));
}

/* Faults count down on the thread of the rank that is armed. */
static _Thread_local bool armed;
static long allocations_left = -1, calls_left = -1;
static graft_backend sound;

static void arm(void)
{
    armed = true;
}

void *plain_calloc(size_t count, size_t size) __asm__("__real_calloc");
void *counted_calloc(size_t count, size_t size) __asm__("__wrap_calloc");

void *counted_calloc(size_t count, size_t size)
{
    return armed && !allocations_left-- ? NULL : plain_calloc(count, size);
}

#define FLAKY(entry, ...)                                                                          \
    return armed && !calls_left--                                                                  \
               ? (graft_status)FAIL_STATUS(error, GRAFT_FAILED, "the driver failed")               \
               : sound.entry(device, __VA_ARGS__, error)

static graft_status flaky_run(graft_backend_device *device, graft_backend_program *program,
                              graft_backend_storage *const *bindings, uint64_t count,
                              graft_token *token, graft_error *error)
{
    FLAKY(run, program, bindings, count, token);
}

static graft_status flaky_read(graft_backend_device *device, graft_backend_storage *storage,
                               uint64_t offset, void *data, uint64_t bytes, graft_token *token,
                               graft_error *error)
{
    FLAKY(read, storage, offset, data, bytes, token);
}

static graft_status flaky_write(graft_backend_device *device, graft_backend_storage *storage,
                                uint64_t offset, const void *data, uint64_t bytes,
                                graft_token *token, graft_error *error)
{
    FLAKY(write, storage, offset, data, bytes, token);
}

static graft_status flaky_lane(graft_backend_device *device, graft_backend_lane *lane,
                               graft_error *error)
{
    FLAKY(copy_lane, lane);
}

static member small_job(const graft_data *data)
{
    return (member){.layers = "flatten dense(3)",
                    .data = data,
                    .params = {.batch = 5, .epochs = 2, .validation = 0.2, .checkpoint = "state"}};
}

/* A checkpoint that a failed run leaves must be one that a sound run writes. */
static void sweep(long *countdown, int victim, graft_status status, const char *cause)
{
    graft_data *data = toy_data(10);
    graft_device *devices[] = {open_cpu(), open_cpu()};
    graft_backend *backend = &devices[victim]->plugin->backend;
    sound = *backend;
    backend->run = flaky_run;
    backend->read = flaky_read;
    backend->write = flaky_write;
    backend->copy_lane = flaky_lane;
    member *members = members_like(small_job(data), 2);
    for (int rank = 0; rank < 2; rank++)
        members[rank].device = devices[rank];
    for (int epochs = 1; epochs <= 2; epochs++) {
        members[0].params.epochs = members[1].params.epochs = epochs;
        train_together(members, 2, 0);
        save_together(members, 2, "model");
        assert_int_equal(rename("state", FORMAT("epoch%d", epochs)), 0);
    }
    members[victim].enter = arm;
    long limit = 0;
    for (;; limit++) {
        *countdown = limit;
        train_together(members, 2, 0);
        if (*countdown >= 0)
            break;
        assert_all_failed(members, 2, status, cause);
        assert_contains(members->error.message, FORMAT("rank %d: ", victim));
        if (!access("state", F_OK))
            assert_true(weights_apart("epoch1", "state") == 0 ||
                        weights_apart("epoch2", "state") == 0);
        remove("state");
    }
    *countdown = -1;
    assert_true(limit > 40);
    save_together(members, 2, "model");
    graft_device_free(devices[0]);
    graft_device_free(devices[1]);
    graft_data_free(data);
}

static void each_allocation_fails_on_one_rank(void **state)
{
    for (int victim = 0; victim < 2; victim++)
        sweep(&allocations_left, victim, GRAFT_OUT_OF_MEMORY, "memory");
}

static void each_device_call_fails_on_one_rank(void **state)
{
    for (int victim = 0; victim < 2; victim++)
        sweep(&calls_left, victim, GRAFT_FAILED, "cpu:0: the driver failed");
}

static void each_message_fails(void **state)
{
    graft_data *data = toy_data(10);
    member *members = members_like(small_job(data), 2);
    members->params.checkpoint = NULL;
    long call = 1;
    for (train_together(members, 2, call); !members->done; train_together(members, 2, ++call))
        assert_all_failed(members, 2, GRAFT_IO, "cannot reach the others: the cable is cut");
    assert_true(call > 30);
    save_together(members, 2, "model");
    graft_data_free(data);
}

RUN_TESTS(TEST(unlike_ranks_are_refused), TEST(only_rank_0_needs_the_outputs),
          TEST(a_share_that_overflows_is_named), TEST(a_half_filled_transport_is_refused),
          TEST(each_allocation_fails_on_one_rank), TEST(each_device_call_fails_on_one_rank),
          TEST(each_message_fails))
