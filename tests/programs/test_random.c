/* Random streams, against the published vectors and plain loops. */
#include "refusals.h"

#include <math.h>

static const graft_distribution bits = {GRAFT_BITS};
static const uint32_t marsaglia[] = {123456789, 362436069, 521288629, 88675123};

static uint32_t next_xorshift(uint32_t *state)
{
    const uint32_t mixed = state[0] ^ state[0] << 11;
    memmove(state, state + 1, 3 * sizeof *state);
    return state[3] ^= state[3] >> 19 ^ mixed ^ mixed >> 8;
}

/* As in Salmon and others' paper, and sharing nothing with the library. */
static uint32_t philox_number(uint64_t seed, uint32_t stream, uint64_t number)
{
    uint32_t words[] = {(uint32_t)(number >> 2), (uint32_t)(number >> 34), stream, 0};
    for (uint32_t round = 0; round < 10; round++) {
        const uint64_t first = (uint64_t)0xd2511f53 * words[0];
        const uint64_t second = (uint64_t)0xcd9e8d57 * words[2];
        words[0] = (uint32_t)(second >> 32) ^ words[1] ^ ((uint32_t)seed + round * 0x9e3779b9);
        words[2] =
            (uint32_t)(first >> 32) ^ words[3] ^ ((uint32_t)(seed >> 32) + round * 0xbb67ae85);
        words[1] = (uint32_t)second;
        words[3] = (uint32_t)first;
    }
    return words[number & 3];
}

static graft_random *create(graft_device *device, graft_random_params params)
{
    graft_random *random = graft_random_create(device, &params, &last_error);
    assert_done(random);
    return random;
}

static void *read_all(graft_array *array)
{
    const graft_shape shape = graft_array_shape(array);
    uint32_t *values = ARENA_NEW(&test_memory, uint32_t, graft_shape_count(&shape));
    assert_done(graft_array_read(array, values, (size_t)graft_shape_count(&shape) * sizeof *values,
                                 &last_error));
    graft_array_free(array);
    return values;
}

static graft_array *new_array(graft_device *device, graft_distribution wanted, int64_t count)
{
    const graft_type type = wanted.kind == GRAFT_BITS ? GRAFT_UINT32 : GRAFT_FLOAT32;
    return graft_array_create(device, &(graft_array_params){GRAFT_SHAPE(count), type}, NULL);
}

static void *draw(graft_device *device, graft_random *random, graft_distribution wanted,
                  int64_t count)
{
    graft_array *array = new_array(device, wanted, count);
    assert_done(graft_random_fill(random, array, wanted, &last_error));
    return read_all(array);
}

static void every_backend_gives_the_published_vectors(void **state)
{
    static const char *const devices[] = {"cpu", "reference", "vulkan", "opencl"};
    static const uint32_t philox[] = {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8};
    static const uint32_t xorshift[] = {3701687786, 458299110, 2500872618};
    for (size_t i = 0; i < LENGTH(devices); i++) {
        graft_device *device = open_device(devices[i], NULL);
        graft_random *random = graft_random_create(device, NULL, NULL);
        assert_memory_equal(draw(device, random, bits, 4), philox, sizeof philox);
        assert_int_equal(*(uint32_t *)draw(device, random, bits, 4), philox_number(0, 0, 4));
        graft_random_free(random);
        random = create(device, (graft_random_params){GRAFT_XORSHIFT128, 0, 1, marsaglia});
        assert_memory_equal(draw(device, random, bits, 3), xorshift, sizeof xorshift);
        graft_random_free(random);
        graft_device_free(device);
    }
}

static void check_streams(graft_device *device, graft_generator generator, int64_t streams,
                          const int64_t *counts)
{
    const uint64_t seed = 0x123456789abcdef0 + (uint64_t)streams;
    graft_random *random = create(device, (graft_random_params){generator, seed, streams});
    uint32_t *states = ARENA_NEW(&test_memory, uint32_t, 4 * streams);
    assert_int_equal(graft_random_read_state(random, states, (size_t)streams * 16, NULL),
                     generator == GRAFT_XORSHIFT128);
    for (uint64_t used = 0; *counts; used += (uint64_t)round_up(divide_up(*counts++, streams), 4)) {
        const uint32_t *found = draw(device, random, bits, *counts);
        for (int64_t i = 0; i < *counts; i++)
            assert_int_equal(found[i], generator == GRAFT_XORSHIFT128
                                           ? next_xorshift(states + i % streams * 4)
                                           : philox_number(seed, (uint32_t)(i % streams),
                                                           used + (uint64_t)(i / streams)));
    }
    graft_random_free(random);
}

static void ragged_draws_lose_and_repeat_nothing(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    for (int64_t streams = 1; streams < 3000; streams = 3 * streams + 1)
        for (int generator = 0; generator < 2; generator++)
            check_streams(device, (graft_generator)generator, streams,
                          (int64_t[]){1, 3 * streams, 3 * streams, 5 * streams + 2, 2501, 7, 0});
    graft_device_free(device);
    device = open_device("vulkan", NULL);
    for (int generator = 0; generator < 2; generator++)
        check_streams(device, (graft_generator)generator, 150, (int64_t[]){1001, 1001, 0});
    graft_device_free(device);
}

static void draws_in_one_graph_follow_each_other(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    for (int generator = 0; generator < 2; generator++) {
        const graft_random_params params = {(graft_generator)generator, 7, 2};
        graft_random *random = create(device, params);
        graft_random *twin = create(device, params);
        graft_graph *graph = graft_graph_create(NULL);
        graft_array *arrays[3];
        for (size_t i = 0; i < LENGTH(arrays); i++) {
            arrays[i] = new_array(device, bits, 8);
            graft_assign(arrays[i], graft_random_draw(random, graph, bits, GRAFT_SHAPE(8)));
        }
        run_times(device, graph, 2);
        const uint32_t *expected = draw(device, twin, bits, 48);
        for (size_t i = 0; i < LENGTH(arrays); i++)
            assert_memory_equal(read_all(arrays[i]), expected + 24 + 8 * i, 8 * sizeof *expected);
        graft_graph_free(graph);
        graft_random_free(twin);
        graft_random_free(random);
    }
    graft_device_free(device);
}

/* A draw that nothing uses costs nothing, but still moves the counter. */
static void the_counter_carries_into_its_high_word(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_random *random = create(device, (graft_random_params){.seed = 5});
    graft_graph *graph = graft_graph_create(NULL);
    graft_random_draw(random, graph, bits, GRAFT_SHAPE(INT32_MAX - 3));
    run_times(device, graph, 8);
    for (uint64_t first = (uint64_t)8 * (INT32_MAX - 3), round = 0; round < 2; round++) {
        const uint32_t *found = draw(device, random, bits, 64);
        for (uint64_t i = 0; i < 64; i++)
            assert_int_equal(found[i], philox_number(5, 0, first + 64 * round + i));
    }
    graft_graph_free(graph);
    graft_random_free(random);
    graft_device_free(device);
}

/* From the state (0, 0, 0, w), xorshift128 first gives w ^ w >> 19; so any bits can be had. */
static float *values_for(graft_device *device, graft_distribution wanted, const uint32_t *words,
                         int64_t count)
{
    uint32_t *states = ARENA_NEW(&test_memory, uint32_t, 4 * count);
    for (int64_t i = 0; i < count; i++)
        states[4 * i + 3] = words[i] ^ words[i] >> 19;
    graft_random *random =
        create(device, (graft_random_params){GRAFT_XORSHIFT128, 0, count, states});
    float *values = draw(device, random, wanted, count);
    graft_random_free(random);
    return values;
}

static double exact_normal(uint32_t word)
{
    const double tails = ((word & INT32_MAX) + 0.5) * 0x1p-31;
    double size = 0;
    for (int halving = 0; halving < 40; halving++)
        size += erfc((size + ldexp(4, -halving)) * M_SQRT1_2) > tails ? ldexp(4, -halving) : 0;
    return word >> 31 ? size : -size;
}

static void distributions_are_functions_of_the_bits(void **state)
{
    enum { COUNT = 4096 };
    uint32_t words[COUNT] = {1, 0x80000000, INT32_MAX, UINT32_MAX, 0x3fffffff, 0x40000000};
    for (uint32_t i = 6; i < COUNT; i++)
        words[i] = (philox_number(1, 0, i) >> (i % 2 ? 0 : i / 2 % 32) | 1) ^ i / 64 << 31;
    for (int gpu = 0; gpu < 2; gpu++) {
        graft_device *device = open_device(gpu ? "vulkan" : "cpu", NULL);
        const float *uniforms = values_for(device, (graft_distribution){0}, words, COUNT);
        const float *normals = values_for(device, (graft_distribution){GRAFT_NORMAL}, words, COUNT);
        for (int i = 0; i < COUNT; i++) {
            assert_near(uniforms[i], (words[i] >> 8) * 0x1p-24, 0);
            assert_near(normals[i], exact_normal(words[i]), 8e-6);
        }
        for (int quarters = gpu; quarters <= 4; quarters += 1 + 4 * gpu) {
            const graft_distribution coin = {GRAFT_BERNOULLI, quarters / 4.0};
            const float *flips = values_for(device, coin, words, COUNT);
            for (int i = 0; i < COUNT; i++)
                assert_near(flips[i], (int)(words[i] >> 30) < quarters, 0);
        }
        graft_device_free(device);
    }
}

/* Raw seeds would differ in only a few bits of the first outputs. */
static void neighbouring_seeds_and_streams_start_far_apart(void **state)
{
    enum { STREAMS = 1000 };
    graft_device *device = open_device("cpu", NULL);
    const uint32_t *first[2];
    for (uint64_t seed = 0; seed < 2; seed++) {
        graft_random *random =
            create(device, (graft_random_params){GRAFT_XORSHIFT128, seed, STREAMS});
        first[seed] = draw(device, random, bits, STREAMS);
        graft_random_free(random);
    }
    int by_seed = 0;
    int by_stream = 0;
    for (int i = 0; i < STREAMS; i++) {
        by_seed += __builtin_popcount(first[0][i] ^ first[1][i]);
        by_stream += __builtin_popcount(first[0][i] ^ first[0][(i + 1) % STREAMS]);
    }
    assert_near(by_seed, 16 * STREAMS, 400);
    assert_near(by_stream, 16 * STREAMS, 400);
    graft_device_free(device);
}

static void bad_generators_and_draws_are_refused(void **state)
{
    static const uint32_t states[8] = {1};
    static const struct {
        graft_random_params params;
        const char *message;
    } rows[] = {{{GRAFT_XORSHIFT128, 0, 2, states}, "stream 1: the state is all zero"},
                {{GRAFT_XORSHIFT128, 0, 0, states}, "1 to 2^28 streams"},
                {{GRAFT_XORSHIFT128, 1, 1, states}, "no seed"},
                {{GRAFT_PHILOX, 0, 1, states}, "only xorshift128"},
                {{.streams = -1}, "not -1"}};
    graft_device *device = open_device("cpu", NULL);
    for (size_t i = 0; i < LENGTH(rows); i++)
        assert_refused(graft_random_create(device, &rows[i].params, &last_error), rows[i].message);
    assert_null(graft_random_create(NULL, NULL, NULL));
    graft_random *random = create(device, (graft_random_params){0});
    graft_array *array = float_array(device, GRAFT_SHAPE(4), NULL);
    assert_refused(graft_random_fill(random, array, bits, &last_error), "cannot assign uint32");
    assert_refused(graft_random_fill(random, array,
                                     (graft_distribution){GRAFT_BERNOULLI, (double)NAN},
                                     &last_error),
                   "a chance is from 0 to 1");
    assert_int_equal(*(uint32_t *)draw(device, random, bits, 1), philox_number(0, 0, 0));
    graft_array_free(array);
    graft_random_free(random);
    graft_device_free(device);
}

#define RANDOM "graft random --device cpu --quiet "

static void the_command_reads_states_and_writes_each_format(void **state)
{
    write_text("state.csv",
               "\xef\xbb\xbfw;z;y;x;note\r\n88675123;521288629;362436069;123456789;a\r\n"
               "1;0;0;0;b\r\n");
    assert_string_equal(shell_done(RANDOM "--state state.csv --distribution bits --count 5").out,
                        "3701687786\n1\n458299110\n1\n2500872618\n");
    const char *line = RANDOM "--seed 18446744073709551615 --count 2";
    const float expected = (float)(philox_number(UINT64_MAX, 0, 1) >> 8) * 0x1p-24f;
    const json_t *values = json_object_get(parse_json(shell_done("%s --json", line).out), "values");
    assert_near((float)json_real_value(json_array_get(values, 1)), expected, 0);
    shell_done("%s --output a.npy && %s --output a.csv", line, line);
    assert_contains(read_bytes("a.csv", NULL), FORMAT("\n%.9g\n", (double)expected));
    size_t size;
    const char *bytes = read_bytes("a.npy", &size);
    assert_memory_equal(bytes + size - sizeof expected, &expected, sizeof expected);
}

static void the_commands_chunks_join_up(void **state)
{
    enum { COUNT = 450001, STREAMS = 3 };
    const char *line =
        FORMAT(RANDOM "--distribution bits --seed 9 --streams %d --count %d", STREAMS, COUNT);
    shell_done("%s --format raw >a && %s --output a.bin && cmp a a.bin", line, line);
    size_t size;
    const char *bytes = read_bytes("a", &size);
    assert_int_equal(size, 4 * COUNT);
    for (uint64_t i = 0; i < COUNT; i += 100) {
        const uint32_t expected = philox_number(9, (uint32_t)(i % STREAMS), i / STREAMS);
        assert_memory_equal(bytes + 4 * i, &expected, 4);
    }
}

static void the_command_explains_bad_input(void **state)
{
    static const refusal rows[] = {
        {"--state zero.csv", 1, "zero.csv:3: the state is all zero"},
        {"--state ragged.csv", 1, "ragged.csv:3"},
        {"--state large.csv", 1, "large.csv:2"},
        {"--state zero.csv --streams 3", 1, "it has 2 states, but 3 streams"},
        {"--state zero.csv --output zero.csv", 1, "would overwrite an input"},
        {"--count 1e7 >/dev/full", 1, "cannot write the numbers"},
        {"--state zero.csv --generator philox", 2, "--state is for xorshift128"},
        {"--generator twister", 2, "takes philox|xorshift128"},
        {"--count 1.5", 2, "a whole number"},
        {"--seed -1", 2, "--seed takes"},
        {"--distribution bernoulli --p 2", 2, "from 0 to 1"},
        {"--format npy", 2, "needs --output"},
    };
    write_text("zero.csv", "x,y,z,w\n1,2,3,4\n0,0,0,0\n");
    write_text("ragged.csv", "x,y,z,w\n1,2,3,4\n1,2,3\n");
    write_text("large.csv", "x,y,z,w\n1,2,3,4294967296\n");
    expect_refusals(RANDOM "--count 4", rows, LENGTH(rows));
}

RUN_TESTS(TEST(every_backend_gives_the_published_vectors),
          TEST(ragged_draws_lose_and_repeat_nothing), TEST(draws_in_one_graph_follow_each_other),
          TEST(the_counter_carries_into_its_high_word),
          TEST(distributions_are_functions_of_the_bits),
          TEST(neighbouring_seeds_and_streams_start_far_apart),
          TEST(bad_generators_and_draws_are_refused),
          TEST(the_command_reads_states_and_writes_each_format), TEST(the_commands_chunks_join_up),
          TEST(the_command_explains_bad_input))
