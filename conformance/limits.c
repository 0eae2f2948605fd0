/* Work past the smallest limits that devices have. The answers are small whole numbers, so they are
 * exact in any order of summation, and the host knows them. */
#include "conformance/suite.h"

static int32_t pattern(int64_t index)
{
    return (int32_t)(index % 251 % 7) - 3;
}

static graft_node *patterned(trial *test, graft_shape shape)
{
    float *values = ARENA_NEW(test->memory, float, graft_shape_count(&shape));
    for (int64_t i = 0; i < graft_shape_count(&shape); i++)
        values[i] = (float)pattern(i);
    return given(test, GRAFT_FLOAT32, shape, GRAFT_ROW_MAJOR, values);
}

/* settings: the element count. */
static void long_map(trial *test, const int *settings)
{
    float *expected = ARENA_NEW(test->memory, float, settings[0]);
    for (int64_t i = 0; i < settings[0]; i++)
        expected[i] = (float)(pattern(i) + 5);
    expect_known(test, "the sum", graft_shift(patterned(test, GRAFT_SHAPE(settings[0])), 5),
                 expected);
}

static void sum_of_ones(trial *test, const int *settings)
{
    static const float expected = 1 << 24;
    graft_node *one = given(test, GRAFT_FLOAT32, GRAFT_SHAPE(1), GRAFT_ROW_MAJOR, &(float){1});
    expect_known(test, "the sum",
                 graft_reduce(graft_broadcast(one, GRAFT_SHAPE(1 << 24)), GRAFT_REDUCE_SUM, 1),
                 &expected);
}

/* The weights take more than the 128 MiB that one Vulkan binding is sure to reach. */
static void huge_weights(trial *test, const int *settings)
{
    enum { ROWS = 3, DEPTH = 8200, COLUMNS = 4100 };
    float *expected = ARENA_NEW(test->memory, float, ROWS *COLUMNS);
    for (int64_t k = 0; k < DEPTH; k++) {
        const int32_t factors[ROWS] = {pattern(k), pattern(DEPTH + k),
                                       pattern((int64_t)2 * DEPTH + k)};
        for (int64_t column = 0; column < COLUMNS; column++)
            for (int64_t row = 0; row < ROWS; row++)
                expected[row * COLUMNS + column] +=
                    (float)(factors[row] * pattern(k * COLUMNS + column));
    }
    graft_node *x = patterned(test, GRAFT_SHAPE(ROWS, DEPTH));
    expect_known(test, "the product", graft_matmul(x, patterned(test, GRAFT_SHAPE(DEPTH, COLUMNS))),
                 expected);
}

/* More arrays than any device binds at once. */
static void many_arrays(trial *test, const int *settings)
{
    graft_node *total = uniform(test, GRAFT_SHAPE(5, 12), GRAFT_ROW_MAJOR);
    for (int i = 0; i < 70; i++)
        total = graft_add(total, uniform(test, GRAFT_SHAPE(5, 12), GRAFT_ROW_MAJOR));
    expect(test, "the sum", total, GRAFT_ROW_MAJOR);
}

const conform_case limit_cases[] = {
    {"limits/many-workgroups", long_map, {65535 * 256 + 1}},
    {"limits/huge-map", long_map, {(1 << 25) + 4}},
    {"limits/huge-weights", huge_weights},
    {"limits/sum-of-ones", sum_of_ones},
    {"limits/many-arrays", many_arrays},
    {0},
};
