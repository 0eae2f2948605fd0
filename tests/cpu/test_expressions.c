/* The cpu plugin's shortcuts for expressions, against the reference plugin. */
#include "support.h"

#include <math.h>

enum { ROWS = 5, COLUMNS = 37, COUNT = ROWS * COLUMNS, LETTERS = 5 };

/* In postfix. Small letters are floats, and capitals unsigned words. ? selects, $ casts to int32, #
 * to uint32 and . to float32; r, x and f are sqrt, exp and erf. Together they reach every pair of
 * operations that runs as one. */
static const char *const formulas[] = {
    "ab*c+",     "cab*+",     "ab*c-",   "cab*-",    "ab*cd*+",    "ab*c*",      "ab*c*de*+",
    "de*ab*c*+", "ab*c*d+",   "ab-c*",   "ab-c*d+",  "cab*-d*",    "edcab*-*+",  "ab*c+d*",
    "ab*c+d*e+", "ab+c+",     "arb+",    "carb+/",   "ab*crd+/",   "eab*crd+/-", "ab+cv",
    "ab*c+dv",   "ab-c*d+ev", "ab+cvdn", "ab<cd?",   "AB&CD&=cd?", "AB&$cd?",    "AB{C^",
    "CAB}^",     "AB}C&",     "AB}C+",   "AB<#C+",   "AB|C|",      "AB+C|",      "AB{C|",
    "AB-CD+|",   "CD+AB-|E|", "AB^C&",   "AB*C}",    "AB}$.",      "AB}$.c*",    "A$.b*",
    "A$.b*c+",   "AB<cd?",    "AB&C+",   "abvc*",    "abvcn",      "ab*cn",      "ab-x",
    "ab*x",      "ab-xc/",    "ab*cnx",  "ab*cnxd+", "eab*cnxd+/", "ab*f",       "ab*fc*d+",
    "ab-c*d*e+",
};

static graft_node *apply(char symbol, graft_node **stack, int *depth)
{
    static const char binary[] = "+-*/nv<=&|^{}";
    static const graft_op ops[] = {GRAFT_OP_ADD,        GRAFT_OP_SUBTRACT, GRAFT_OP_MULTIPLY,
                                   GRAFT_OP_DIVIDE,     GRAFT_OP_MINIMUM,  GRAFT_OP_MAXIMUM,
                                   GRAFT_OP_LESS,       GRAFT_OP_EQUAL,    GRAFT_OP_AND,
                                   GRAFT_OP_OR,         GRAFT_OP_XOR,      GRAFT_OP_SHIFT_LEFT,
                                   GRAFT_OP_SHIFT_RIGHT};
    const char *found = strchr(binary, symbol);
    *depth -= symbol == '?' ? 3 : found ? 2 : 1;
    require(*depth >= 0, "%c lacks an operand", symbol);
    graft_node **in = stack + *depth;
    if (found)
        return graft_apply(ops[found - binary], in[0], in[1], NULL);
    if (symbol == '?')
        return graft_select(in[0], in[1], in[2]);
    if (strchr("rxf", symbol))
        return (symbol == 'r' ? graft_sqrt : symbol == 'x' ? graft_exp : graft_erf)(in[0]);
    return graft_cast(in[0], symbol == '$'   ? GRAFT_INT32
                             : symbol == '#' ? GRAFT_UINT32
                                             : GRAFT_FLOAT32);
}

static const float *compute(graft_device *device, graft_array *const *arrays, const char *formula)
{
    graft_graph *graph = graft_graph_create(&last_error);
    graft_node *stack[2 * LETTERS] = {0};
    int depth = 0;
    for (const char *letters = "abcdeABCDE"; *formula; formula++) {
        const char *letter = strchr(letters, *formula);
        graft_node *made =
            letter ? graft_input(graph, arrays[letter - letters]) : apply(*formula, stack, &depth);
        stack[depth++] = made;
    }
    const float *values = evaluate(device, graph, graft_cast(stack[0], GRAFT_FLOAT32));
    graft_graph_free(graph);
    return values;
}

/* Sixteenths, whose sums and products are exact; and words of a few bits. */
static void make_inputs(graft_device *device, const float *random, graft_array **arrays)
{
    for (int letter = 0; letter < 2 * LETTERS; letter++) {
        float numbers[COUNT];
        uint32_t words[COUNT];
        for (int i = 0; i < COUNT; i++, random++) {
            words[i] = 1 + (uint32_t)(fabsf(*random) * 12);
            numbers[i] = (float)words[i] / (letter == 4 ? 64.0f : 16.0f);
        }
        arrays[letter] = graft_array_create(
            device,
            &(graft_array_params){GRAFT_SHAPE(ROWS, COLUMNS),
                                  letter < LETTERS ? GRAFT_FLOAT32 : GRAFT_UINT32,
                                  .values = letter < LETTERS ? (void *)numbers : words},
            &last_error);
    }
}

static void joined_operations_compute_what_their_parts_do(void **state)
{
    const float *random = random_floats((int64_t)2 * LETTERS * COUNT);
    graft_device *devices[] = {open_device("cpu", NULL), open_device("reference", NULL)};
    graft_array *arrays[2][2 * LETTERS];
    for (int i = 0; i < 2; i++)
        make_inputs(devices[i], random, arrays[i]);
    for (size_t row = 0; row < LENGTH(formulas); row++) {
        const float *own = compute(devices[0], arrays[0], formulas[row]);
        const float *wanted = compute(devices[1], arrays[1], formulas[row]);
        for (int i = 0; i < COUNT; i++)
            require(fabsf(own[i] - wanted[i]) <= (strchr(formulas[row], 'r') ? 1e-6f
                                                  : strpbrk(formulas[row], "xf")
                                                      ? 4e-7f * fabsf(wanted[i])
                                                      : 0),
                    "%s gives %g; expected %g", formulas[row], (double)own[i], (double)wanted[i]);
    }
    for (int i = 0; i < 2; i++) {
        for (int letter = 0; letter < 2 * LETTERS; letter++)
            graft_array_free(arrays[i][letter]);
        graft_device_free(devices[i]);
    }
}

/* Evenly spaced bit patterns, and then the floats nearest to the zeros of sine and cosine. */
static float *sweep_floats(int64_t count, int64_t zeros)
{
    float *x = ARENA_NEW(&test_memory, float, count + zeros);
    for (int64_t i = 0; i < count; i++)
        x[i] = bits_float((uint32_t)(i * (((int64_t)1 << 32) / count - 1)));
    for (int64_t i = 0; i < zeros; i++)
        x[count + i] = (float)((double)i * M_PI_2);
    return x;
}

static void functions_are_accurate_over_all_floats(void **state)
{
    enum { SWEPT = 1 << 18, ZEROS = 50000 };
    static const char *const sets[] = {"baseline", "avx2", "avx512"};
    static const struct {
        graft_node *(*ours)(graft_node *x);
        double (*exact)(double x);
        double roundings;
    } functions[] = {{graft_exp, exp, 3},
                     {graft_tanh, tanh, 6},
                     {graft_erf, erf, 5},
                     {graft_sin, sin, 5},
                     {graft_cos, cos, 5}};
    const float *x = sweep_floats(SWEPT, ZEROS);
    for (size_t set = 0; set < LENGTH(sets); set++) {
        graft_device *device = try_device("cpu", FORMAT("[cpu]\ninstructions = %s", sets[set]));
        assert_done(device || set);
        for (size_t row = 0; device && row < LENGTH(functions); row++) {
            graft_array *array = float_array(device, GRAFT_SHAPE(SWEPT + ZEROS), x);
            graft_graph *graph = graft_graph_create(&last_error);
            const float *y =
                evaluate(device, graph, functions[row].ours(graft_input(graph, array)));
            for (int i = 0; i < SWEPT + ZEROS; i++) {
                const double exact = functions[row].exact((double)x[i]);
                const double allowed = functions[row].roundings * 0x1p-24 * fabs(exact) + 0x1p-125;
                require(isnan(exact)
                            ? isnan(y[i])
                            : y[i] == (float)exact || fabs((double)y[i] - exact) <= allowed,
                        "%s: function %zu of %a is %a, not %a", sets[set], row, (double)x[i],
                        (double)y[i], exact);
            }
            graft_graph_free(graph);
            graft_array_free(array);
        }
        graft_device_free(device);
    }
}

static const float *draw(const char *name, const char *config, int64_t count)
{
    graft_device *device = open_device(name, config);
    graft_graph *graph = graft_graph_create(&last_error);
    graft_random *random =
        graft_random_create(device, &(graft_random_params){.seed = 5}, &last_error);
    const float *values = evaluate(
        device, graph,
        graft_random_draw(random, graph, (graft_distribution){GRAFT_UNIFORM}, GRAFT_SHAPE(count)));
    graft_random_free(random);
    graft_graph_free(graph);
    graft_device_free(device);
    return values;
}

/* Whole groups of vectors share their counters' rounds, and the ragged end does not. */
static void shared_counters_give_the_same_numbers(void **state)
{
    enum { NUMBERS = 3 * 1024 - 21 };
    const float *wanted = draw("reference", NULL, NUMBERS);
    assert_memory_equal(draw("cpu", NULL, NUMBERS), wanted, NUMBERS * sizeof(float));
    assert_memory_equal(draw("cpu", "[cpu]\ninstructions = baseline\nblas = no", NUMBERS), wanted,
                        NUMBERS * sizeof(float));
}

RUN_TESTS(TEST(joined_operations_compute_what_their_parts_do),
          TEST(functions_are_accurate_over_all_floats), TEST(shared_counters_give_the_same_numbers))
