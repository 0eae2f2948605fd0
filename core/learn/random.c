/* The generators and the distributions, as graphs. */
#include "compile/program.h"
#include "nn/network.h"
#include "plugin/device.h"

#include <graft/random.h>

#include <inttypes.h>
#include <stdlib.h>

enum { WORDS = 4, XORSHIFT_STREAMS = 1 << 18, MOST_STREAMS = 1 << 28 };
enum { BLOCK_LOW, BLOCK_HIGH, KEY_LOW, KEY_HIGH }; /* Philox's state */

struct graft_random {
    graft_generator generator;
    int64_t streams;
    graft_array *state[WORDS]; /* scalars for Philox; x, y, z and w of [streams] for xorshift128 */

    graft_program *filler; /* of the last graft_random_fill; it keeps `filled` alive */
    graft_array *filled;
    graft_distribution filled_with;
};

static graft_node *with_constant(graft_op op, graft_node *x, double constant)
{
    return graft_apply(op, x, node_like(x, constant), NULL);
}

/* With q = 2 P(X > |x|), |x| / (1 - q) is a smooth function of z; the fit is good to 7e-6. */
static graft_node *normal(graft_node *bits)
{
    static const double coefficients[] = {
        -1.89625432e-05, 7.28946278e-05, 0.000385273989, -0.00257037242, 0.00333216531,
        0.00742132031,   -0.0234829736,  0.00450632062,  0.0665628065,   -0.12031383,
        0.0587882541,    1.58894833,     2.70879871};
    graft_node *low = graft_cast(with_constant(GRAFT_OP_AND, bits, INT32_MAX), GRAFT_INT32);
    graft_node *q = graft_shift(graft_scale(graft_cast(low, GRAFT_FLOAT32), 0x1p-31), 0x1p-32);
    graft_node *two = node_like(q, 2);
    graft_node *logarithm = graft_log(graft_multiply(q, graft_subtract(two, q)));
    graft_node *z = graft_shift(graft_sqrt(graft_subtract(two, logarithm)), -2.5);
    graft_node *sum = node_like(z, coefficients[0]);
    for (size_t i = 1; i < LENGTH(coefficients); i++)
        sum = graft_shift(graft_multiply(sum, z), coefficients[i]);
    graft_node *size = graft_multiply(node_one_minus(q), sum);
    return graft_select(with_constant(GRAFT_OP_LESS, bits, 0x1p31), graft_negate(size), size);
}

static graft_node *distribute(graft_node *bits, graft_distribution wanted)
{
    switch (wanted.kind) {
    case GRAFT_BITS: return bits;
    case GRAFT_NORMAL: return normal(bits);
    case GRAFT_BERNOULLI: return graft_cast(random_event(bits, wanted.chance), GRAFT_FLOAT32);
    default:
        bits = graft_cast(with_constant(GRAFT_OP_SHIFT_RIGHT, bits, 8), GRAFT_INT32);
        return graft_scale(graft_cast(bits, GRAFT_FLOAT32), 0x1p-24);
    }
}

/* The first values of [steps, streams], in the shape. */
static graft_node *first_values(graft_node *all, graft_shape shape)
{
    const graft_shape whole = graft_node_shape(all);
    graft_node *flat = graft_reshape(all, GRAFT_SHAPE(graft_shape_count(&whole)));
    return graft_reshape(graft_slice(flat, 0, 0, graft_shape_count(&shape), 1), shape);
}

/* The high word that goes with a low word which has moved on from the state's. */
static graft_node *high_word(graft_node *const *state, graft_node *low)
{
    graft_node *carry = graft_less(low, state[BLOCK_LOW]);
    return graft_add(state[BLOCK_HIGH], graft_cast(carry, GRAFT_UINT32));
}

/* Selecting among one counter's words lets a kernel that takes four neighbours share the rounds. */
static graft_node *philox_numbers(graft_node *const *state, graft_node *place, graft_node *stream)
{
    graft_node *block = with_constant(GRAFT_OP_SHIFT_RIGHT, graft_cast(place, GRAFT_UINT32), 2);
    graft_node *low = graft_add(state[BLOCK_LOW], block);
    graft_node *counter[] = {low, high_word(state, low), stream, node_like(stream, 0)};
    graft_node *words[WORDS];
    for (int i = 0; i < WORDS; i++)
        words[i] = graft_philox(counter, state + KEY_LOW, i);
    graft_node *odd = with_constant(GRAFT_OP_AND, place, 1);
    return graft_select(with_constant(GRAFT_OP_AND, place, 2),
                        graft_select(odd, words[3], words[2]),
                        graft_select(odd, words[1], words[0]));
}

static graft_node *draw_philox(const graft_random *random, graft_graph *graph,
                               graft_node *const *state, graft_distribution wanted,
                               graft_shape shape)
{
    const int64_t count = graft_shape_count(&shape);
    const int64_t steps = divide_up(count, random->streams);
    node_reassign(random->state[BLOCK_LOW],
                  graft_shift(state[BLOCK_LOW], (double)divide_up(steps, WORDS)));
    if (graph->error.status)
        return NULL;
    /* Reading the assignment itself, the newest node, puts both words in one command. */
    node_reassign(random->state[BLOCK_HIGH], high_word(state, graph->nodes[graph->count - 1]));
    if (random->streams == 1)
        return distribute(
            philox_numbers(state, graft_range(graph, shape), graft_constant(graph, GRAFT_INT32, 0)),
            wanted);
    const graft_shape grid = GRAFT_SHAPE(steps, min64(random->streams, count));
    graft_node *bits =
        philox_numbers(state, node_positions(graph, grid, 0), node_positions(graph, grid, 1));
    return first_values(distribute(bits, wanted), shape);
}

static graft_node *exclusive_or(graft_node *a, graft_node *b)
{
    return graft_apply(GRAFT_OP_XOR, a, b, NULL);
}

static graft_node *xor_shifted(graft_node *x, graft_op shift, int places)
{
    return exclusive_or(x, with_constant(shift, x, places));
}

typedef struct xorshift {
    graft_distribution wanted;
    bool ragged; /* the item says how many values are left, and later streams stand still */
} xorshift;

/* The fifth state is the value. */
static void xorshift_step(void *user, graft_node *const *states, graft_node *const *items,
                          graft_node **next)
{
    const xorshift *draw = user;
    graft_node *mixed = xor_shifted(states[0], GRAFT_OP_SHIFT_LEFT, 11);
    graft_node *fresh = exclusive_or(xor_shifted(states[3], GRAFT_OP_SHIFT_RIGHT, 19),
                                     xor_shifted(mixed, GRAFT_OP_SHIFT_RIGHT, 8));
    graft_node *moves = draw->ragged && fresh
                            ? graft_less(graft_range(fresh->graph, fresh->shape), items[0])
                            : NULL;
    for (int i = 0; i < WORDS; i++) {
        next[i] = i + 1 < WORDS ? states[i + 1] : fresh;
        next[i] = draw->ragged ? graft_select(moves, next[i], states[i]) : next[i];
    }
    next[WORDS] = distribute(fresh, draw->wanted);
}

static graft_node *draw_xorshift(const graft_random *random, graft_graph *graph,
                                 graft_node *const *state, graft_distribution wanted,
                                 graft_shape shape)
{
    const int64_t count = graft_shape_count(&shape);
    const int64_t steps = divide_up(count, random->streams);
    const int64_t used = min64(count, random->streams);
    xorshift draw = {wanted, count % used != 0};
    graft_node *left =
        graft_shift(graft_scale(graft_range(graph, GRAFT_SHAPE(steps)), (double)-random->streams),
                    (double)count);
    graft_node *initial[WORDS + 1];
    for (int i = 0; i < WORDS; i++)
        initial[i] = graft_slice(state[i], 0, 0, used, 1);
    initial[WORDS] = node_like(distribute(initial[0], wanted), 0);
    graft_node *last[WORDS + 1];
    graft_node *history[WORDS + 1];
    graft_scan(
        &(graft_scan_params){WORDS + 1, 1, initial, &left, .step = xorshift_step, .user = &draw},
        last, history);
    for (int i = 0; i < WORDS; i++)
        node_reassign(random->state[i], node_placed(last[i], 0, 0, state[i]));
    return first_values(history[WORDS], shape);
}

graft_node *graft_random_draw(graft_random *random, graft_graph *graph, graft_distribution wanted,
                              graft_shape shape)
{
    PLAIN_FLOATS;
    if (!graph || graph->error.status || !shape_check(shape, &graph->error))
        return NULL;
    if (!random || (unsigned)wanted.kind > GRAFT_BERNOULLI)
        return graph_fail(graph, "a draw needs a generator and a known distribution");
    if (graph->open)
        return graph_fail(graph, "a draw in a scan's step would be the same at each step; draw for "
                                 "all the steps first, and pass that as a sequence");
    if (wanted.kind == GRAFT_BERNOULLI && !(wanted.chance >= 0 && wanted.chance <= 1))
        return graph_fail(graph, "a chance is from 0 to 1, not %g", wanted.chance);
    const int64_t count = graft_shape_count(&shape);
    if (count > INT32_MAX)
        return graph_fail(graph, "one draw takes under 2^31 values, not %" PRId64, count);
    if (!count)
        return distribute(node_filled(graph, GRAFT_UINT32, shape, 0), wanted);
    graft_node *state[WORDS];
    for (int i = 0; i < WORDS; i++)
        state[i] = node_latest(graph, random->state[i]);
    return (random->generator == GRAFT_PHILOX ? draw_philox : draw_xorshift)(random, graph, state,
                                                                             wanted, shape);
}

static bool prepare_filler(graft_random *random, graft_array *array, graft_distribution wanted,
                           graft_error *error)
{
    if (random->filler && random->filled_with.kind == wanted.kind &&
        random->filled_with.chance == wanted.chance &&
        graft_program_rebind(random->filler, random->filled, array, NULL))
        return true;
    graft_program_free(random->filler);
    graft_graph *graph = graft_graph_create(error);
    graft_assign(array, graft_random_draw(random, graph, wanted, array->view.shape));
    random->filler = program_consume(random->state[0]->device, graph, error);
    return random->filler;
}

bool graft_random_fill(graft_random *random, graft_array *array, graft_distribution wanted,
                       graft_error *error)
{
    PLAIN_FLOATS;
    if (!random || !array)
        return FAIL(error, GRAFT_INVALID, "filling needs a generator and an array");
    if (!prepare_filler(random, array, wanted, error))
        return false;
    random->filled = array;
    random->filled_with = wanted;
    return graft_program_run(random->filler, 1, error);
}

/* SplitMix64's output number `index`. It is one to one, so no two neighbours are both zero. */
static uint64_t mix(uint64_t seed, int64_t index)
{
    uint64_t word = seed + (uint64_t)(index + 1) * 0x9e3779b97f4a7c15u;
    word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9u;
    word = (word ^ word >> 27) * 0x94d049bb133111ebu;
    return word ^ word >> 31;
}

static uint32_t starting_word(const graft_random_params *params, int64_t stream, int word)
{
    if (params->state)
        return params->state[stream * WORDS + word];
    const uint64_t pair = params->generator == GRAFT_XORSHIFT128
                              ? mix(params->seed, 2 * stream + word / 2)
                          : word < KEY_LOW ? 0
                                           : params->seed;
    return (uint32_t)(pair >> word % 2 * 32);
}

static bool upload_state(graft_random *random, graft_device *device,
                         const graft_random_params *params, graft_error *error)
{
    const graft_shape shape =
        params->generator == GRAFT_PHILOX ? (graft_shape){0} : GRAFT_SHAPE(random->streams);
    const int64_t count = graft_shape_count(&shape);
    uint32_t *words = allocate((size_t)count, sizeof *words, error);
    bool done = words;
    for (int word = 0; done && word < WORDS; word++) {
        for (int64_t stream = 0; stream < count; stream++)
            words[stream] = starting_word(params, stream, word);
        random->state[word] = graft_array_create(
            device, &(graft_array_params){shape, GRAFT_UINT32, .values = words}, error);
        done = random->state[word];
    }
    free(words);
    return done;
}

/* `lines` are those of the state file, or NULL. */
static bool check_params(const graft_random_params *params, const int64_t *lines,
                         graft_error *error)
{
    if ((unsigned)params->generator > GRAFT_XORSHIFT128)
        return FAIL(error, GRAFT_INVALID, "unknown generator %d", (int)params->generator);
    if (params->streams < (params->state != NULL) || params->streams > MOST_STREAMS)
        return FAIL(error, GRAFT_INVALID, "there can be 1 to 2^28 streams, not %" PRId64,
                    params->streams);
    if (params->state && (params->generator != GRAFT_XORSHIFT128 || params->seed))
        return FAIL(error, GRAFT_INVALID, "only xorshift128 takes a state, and then no seed");
    for (int64_t stream = 0; params->state && stream < params->streams; stream++) {
        const uint32_t *words = params->state + stream * WORDS;
        if (words[0] | words[1] | words[2] | words[3])
            continue;
        error_set(error, GRAFT_INVALID, "the state is all zero, and would give only zeros");
        return lines ? FAIL_AT(error, "%s:%" PRId64, params->state_file, lines[stream])
                     : FAIL_AT(error, "stream %" PRId64, stream);
    }
    return true;
}

static graft_random *create(graft_device *device, const graft_random_params *params,
                            const int64_t *lines, graft_error *error)
{
    graft_random *random =
        check_params(params, lines, error) ? allocate(1, sizeof *random, error) : NULL;
    if (!random)
        return NULL;
    random->generator = params->generator;
    random->streams = params->streams                     ? params->streams
                      : params->generator == GRAFT_PHILOX ? 1
                                                          : XORSHIFT_STREAMS;
    if (upload_state(random, device, params, error))
        return random;
    graft_random_free(random);
    return NULL;
}

graft_random *graft_random_create(graft_device *device, const graft_random_params *given,
                                  graft_error *error)
{
    PLAIN_FLOATS;
    graft_random_params params = given ? *given : (graft_random_params){0};
    if (!params.state_file)
        return create(device, &params, NULL, error);
    graft_integer_table *table = graft_integer_table_load(params.state_file, "x, y, z, w", error);
    graft_random *random = NULL;
    if (table && params.state) {
        error_set(error, GRAFT_INVALID, "give a state or a state file, not both");
    } else if (table && params.streams && params.streams != table->rows) {
        error_set(error, GRAFT_INVALID,
                  "%s: it has %" PRId64 " states, but %" PRId64 " streams were asked for",
                  params.state_file, table->rows, params.streams);
    } else if (table) {
        params.streams = table->rows;
        params.state = table->values;
        random = create(device, &params, table->lines, error);
    }
    graft_integer_table_free(table);
    return random;
}

void graft_random_free(graft_random *random)
{
    if (!random)
        return;
    graft_program_free(random->filler);
    for (int i = 0; i < WORDS; i++)
        graft_array_free(random->state[i]);
    free(random);
}

int64_t graft_random_streams(const graft_random *random)
{
    return random ? random->streams : 0;
}

bool graft_random_read_state(graft_random *random, uint32_t *state, size_t bytes,
                             graft_error *error)
{
    if (!random || random->generator != GRAFT_XORSHIFT128 || !state ||
        bytes != (size_t)random->streams * WORDS * sizeof *state)
        return FAIL(error, GRAFT_INVALID, "this needs xorshift128, and 16 bytes for each stream");
    uint32_t *words = allocate((size_t)random->streams, sizeof *words, error);
    bool done = words;
    for (int word = 0; done && word < WORDS; word++) {
        done = graft_array_read(random->state[word], words, bytes / WORDS, error);
        for (int64_t stream = 0; done && stream < random->streams; stream++)
            state[stream * WORDS + word] = words[stream];
    }
    free(words);
    return done;
}
