/* Streams: their order, their bounded memory, and every way that they can fail. */
#include "support.h"

#include <stdatomic.h>

enum { NONE, FILL, COMPUTE, DRAIN, CHUNKS = 40 };

/* The program adds each chunk's one number to a total, and gives that. */
typedef struct summing {
    graft_device *device;
    graft_array *input, *output, *total;
    graft_stream_params params;
    int64_t chunks, failing_chunk;
    int failing_stage;
    bool silent; /* the failing callback leaves the error empty */
    atomic_int drained;
    int most_under_way, wrong;
} summing;

static bool pass(const summing *work, int stage, const graft_chunk *chunk, graft_error *error)
{
    if (stage != work->failing_stage || chunk->index != work->failing_chunk)
        return true;
    if (!work->silent)
        error_set(error, GRAFT_IO, "stage %d broke", stage);
    return false;
}

static bool fill(void *user, graft_chunk *chunk, graft_error *error)
{
    summing *work = user;
    work->most_under_way = (int)max64(work->most_under_way, chunk->index + 1 - work->drained);
    chunk->size = chunk->index < work->chunks;
    *(float *)chunk->inputs[0] = (float)chunk->index + 1;
    return pass(work, FILL, chunk, error);
}

static bool compute(void *user, graft_chunk *chunk, graft_error *error)
{
    const summing *work = user;
    return pass(work, COMPUTE, chunk, error) &&
           graft_program_run(work->params.programs[0], 1, error);
}

static bool drain(void *user, graft_chunk *chunk, graft_error *error)
{
    summing *work = user;
    const int64_t sum = (chunk->index + 1) * (chunk->index + 2) / 2;
    work->wrong += chunk->index != work->drained || *(float *)chunk->outputs[0] != (float)sum;
    work->drained++;
    return pass(work, DRAIN, chunk, error);
}

static void begin(summing *work, const char *device, const char *config)
{
    *work = (summing){open_device(device, config), .chunks = CHUNKS};
    work->input = float_array(work->device, GRAFT_SHAPE(1), NULL);
    work->output = float_array(work->device, GRAFT_SHAPE(1), NULL);
    work->total = float_array(work->device, GRAFT_SHAPE(1), NULL);
    graft_graph *graph = graft_graph_create(NULL);
    graft_node *sum = graft_add(graft_input(graph, work->total), graft_input(graph, work->input));
    graft_assign(work->total, sum);
    graft_assign(work->output, sum);
    work->params = (graft_stream_params){{graft_program_create(work->device, graph, NULL, NULL)},
                                         {work->input},
                                         {work->output},
                                         .fill = fill,
                                         .compute = compute,
                                         .drain = drain,
                                         .user = work};
    graft_graph_free(graph);
}

static bool run(summing *work, int depth, int failing_stage)
{
    work->params.depth = depth;
    work->failing_stage = failing_stage;
    work->drained = work->most_under_way = 0;
    assert_done(graft_array_write(work->total, &(float){0}, sizeof(float), &last_error));
    const bool done = graft_stream_run(&work->params, &last_error);
    assert_int_equal(work->wrong, 0);
    return done;
}

static void end(summing *work)
{
    graft_program_free(work->params.programs[0]);
    graft_array_free(work->input);
    graft_array_free(work->output);
    graft_array_free(work->total);
    graft_device_free(work->device);
}

static void chunks_come_in_order_and_no_more_than_the_depth_at_once(void **state)
{
    summing work;
    begin(&work, "cpu", NULL);
    for (int depth = 1; depth <= 64; depth += depth) {
        for (work.chunks = 0; work.chunks <= CHUNKS; work.chunks += 1 + 3 * work.chunks) {
            assert_done(run(&work, depth, NONE));
            assert_int_equal(work.drained, work.chunks);
            assert_in_range(work.most_under_way, 1, depth);
        }
    }
    end(&work);
}

/* The reference plugin has no lanes. After each failure the same program must stream again. */
static void a_failing_callback_stops_the_stream_with_its_error(void **state)
{
    static const char *const devices[] = {"cpu", "reference", "vulkan"};
    for (size_t i = 0; i < LENGTH(devices); i++) {
        summing work;
        begin(&work, devices[i], NULL);
        for (int stage = FILL; stage <= DRAIN; stage++) {
            for (int depth = 1; depth <= 4; depth += 3) {
                work.failing_chunk = (int64_t)(depth + stage) % 3 * 5;
                assert_refused(run(&work, depth, stage), FORMAT("stage %d broke", stage));
                assert_int_equal(last_error.status, GRAFT_IO);
                assert_in_range(work.drained, 0, work.failing_chunk + 1);
                assert_done(run(&work, depth, NONE));
                assert_int_equal(work.drained, CHUNKS);
            }
        }
        work.silent = true;
        assert_refused(run(&work, 2, DRAIN), "a callback stopped the stream");
        assert_int_equal(last_error.status, GRAFT_CANCELLED);
        end(&work);
    }
}

static void bad_streams_are_refused(void **state)
{
    summing work;
    begin(&work, "cpu", NULL);
    assert_refused(graft_stream_run(NULL, &last_error), "a stream needs");
    assert_refused(run(&work, -1, NONE), "a depth of 1 to 1024");
    assert_refused(run(&work, 1025, NONE), "a depth of 1 to 1024");
    work.params.outputs[1] = work.input;
    assert_refused(run(&work, 2, NONE), "names one array twice");
    graft_device *other = open_device("reference", NULL);
    graft_array *strangers[] = {float_array(work.device, GRAFT_SHAPE(1), NULL),
                                float_array(work.device, GRAFT_SHAPE(0), NULL),
                                float_array(other, GRAFT_SHAPE(1), NULL)};
    for (size_t i = 0; i < LENGTH(strangers); i++) {
        work.params.outputs[1] = strangers[i];
        assert_refused(run(&work, 2, NONE), i ? "not empty, and on one device" : "must use all");
        graft_array_free(strangers[i]);
    }
    work.params.outputs[1] = NULL;
    assert_done(run(&work, 2, NONE));
    graft_device_free(other);
    end(&work);
}

static void a_depth_that_does_not_fit_is_an_error(void **state)
{
    graft_device *device = open_device("vulkan", "[vulkan]\nmemory_limit = 64M\n");
    graft_array *array = float_array(device, GRAFT_SHAPE(1 << 20), NULL);
    graft_graph *graph = graft_graph_create(NULL);
    graft_assign(array, graft_shift(graft_input(graph, array), 1));
    summing work = {0};
    graft_stream_params params = {{graft_program_create(device, graph, NULL, NULL)},
                                  {array},
                                  .depth = 32,
                                  .fill = fill,
                                  .user = &work};
    assert_false(graft_stream_run(&params, &last_error));
    assert_int_equal(last_error.status, GRAFT_OUT_OF_MEMORY);
    params.depth = 2;
    assert_done(graft_stream_run(&params, &last_error));
    graft_program_free(params.programs[0]);
    graft_graph_free(graph);
    graft_array_free(array);
    graft_device_free(device);
}

RUN_TESTS(TEST(chunks_come_in_order_and_no_more_than_the_depth_at_once),
          TEST(a_failing_callback_stops_the_stream_with_its_error), TEST(bad_streams_are_refused),
          TEST(a_depth_that_does_not_fit_is_an_error))
