/* RNN, GRU and LSTM, each direction a scan. */
#include "onnx/operation.h"

enum { X, W, R, B, LENGTHS, FIRST_STATE, PEEPHOLES = 7 };

typedef graft_node *activation(graft_node *x);

/* One direction's weights and settings. */
typedef struct cell {
    const struct cell_kind *kind;
    graft_node *weights, *bias; /* for the state: [gates * units, units], and [gates * units] */
    graft_node *peepholes[3];
    graft_node *lengths;
    activation *activations[3];
    double limit;
    bool resets_late;
} cell;

typedef struct cell_kind {
    size_t gates, states;
    size_t activation_count;
    activation *activations[3];
    /* `inward` is this step's input times its weights, for all gates. */
    void (*step)(const cell *own, graft_node *const *states, graft_node *inward, graft_node **next);
} cell_kind;

static graft_node *activate(const cell *own, int which, graft_node *x)
{
    if (own->limit > 0)
        x = graft_minimum(graft_maximum(x, node_like(x, -own->limit)), node_like(x, own->limit));
    return own->activations[which](x);
}

static void plain_step(const cell *own, graft_node *const *states, graft_node *inward,
                       graft_node **next)
{
    next[0] = activate(own, 0, graft_add(inward, affine(states[0], own->weights, own->bias)));
}

static void gru_step(const cell *own, graft_node *const *states, graft_node *inward,
                     graft_node **next)
{
    enum { KEEP, RESET, FRESH, GATES };
    graft_node *inputs[GATES], *looped[GATES], *weights[GATES], *biases[GATES];
    split_gates(inward, GATES, inputs);
    split_gates(affine(states[0], own->weights, own->bias), GATES, looped);
    graft_split(own->weights, 0, GATES, NULL, weights);
    graft_split(own->bias, 0, GATES, NULL, biases);
    graft_node *keep = activate(own, 0, graft_add(inputs[KEEP], looped[KEEP]));
    graft_node *reset = activate(own, 0, graft_add(inputs[RESET], looped[RESET]));
    graft_node *recalled =
        own->resets_late ? graft_multiply(reset, looped[FRESH])
                         : affine(graft_multiply(reset, states[0]), weights[FRESH], biases[FRESH]);
    graft_node *fresh = activate(own, 1, graft_add(inputs[FRESH], recalled));
    next[0] = graft_add(fresh, graft_multiply(keep, graft_subtract(states[0], fresh)));
}

static graft_node *lstm_gate(const cell *own, int gate, graft_node *const *sums, graft_node *memory)
{
    graft_node *peephole = own->peepholes[gate];
    return activate(
        own, 0, peephole ? graft_add(sums[gate], graft_multiply(peephole, memory)) : sums[gate]);
}

static void lstm_step(const cell *own, graft_node *const *states, graft_node *inward,
                      graft_node **next)
{
    enum { IN, OUT, FORGET, CANDIDATE, GATES };
    graft_node *sums[GATES];
    split_gates(graft_add(affine(states[0], own->weights, NULL), inward), GATES, sums);
    next[1] = graft_add(
        graft_multiply(lstm_gate(own, FORGET, sums, states[1]), states[1]),
        graft_multiply(lstm_gate(own, IN, sums, states[1]), activate(own, 1, sums[CANDIDATE])));
    next[0] = graft_multiply(lstm_gate(own, OUT, sums, next[1]), own->activations[2](next[1]));
}

/* Past the end of its sequence, a sample's states stand still. Item 1 is the step's number. */
static void scan_step(void *user, graft_node *const *states, graft_node *const *items,
                      graft_node **next)
{
    const cell *own = user;
    own->kind->step(own, states, items[0], next);
    for (size_t i = 0; own->lengths && i < own->kind->states; i++)
        next[i] = graft_select(graft_less(items[1], own->lengths), next[i], states[i]);
}

static void read_activations(operation *op, cell *own, size_t direction)
{
    static const struct {
        const char *name;
        activation *function;
    } known[] = {{"Sigmoid", graft_sigmoid}, {"Tanh", graft_tanh}, {"Relu", graft_relu}};
    const Onnx__AttributeProto *given = op_attribute(op, "activations", ATTRIBUTE(STRINGS));
    const size_t count = own->kind->activation_count;
    memcpy(own->activations, own->kind->activations, sizeof own->activations);
    if (given && given->n_strings < (direction + 1) * count)
        REFUSE(op, "it needs %zu activations for each direction", count);
    for (size_t i = 0; given && i < count; i++) {
        const ProtobufCBinaryData *word = &given->strings[direction * count + i];
        const char *name =
            word->len ? arena_format(op->memory, "%.*s", (int)word->len, word->data) : "";
        int index = FIND_NAME("", name, known, NULL);
        if (index < 0)
            DECLINE(op, "the activation \"%s\" is not supported", name);
        own->activations[i] = known[index].function;
    }
}

/* One direction's part of an input whose first axis counts the directions; zeros if it is absent.
 */
static graft_node *part_of(operation *op, graft_node *x, int64_t direction, graft_shape shape)
{
    if (!x)
        return node_filled(op->graph, GRAFT_FLOAT32, shape, 0);
    x = op_sound(op, graft_slice(x, 0, direction, direction + 1, 1));
    if (!shape_equal(shape_rest(x->shape), shape))
        REFUSE(op, "an input has %s for each direction, but needs %s",
               shape_phrase(shape_rest(x->shape)).chars, shape_phrase(shape).chars);
    return op_sound(op, graft_reshape(x, shape));
}

/* x is [steps, batch, features]. Gives the history and each last state, with an axis for the
 * direction. */
static void run_direction(operation *op, cell own, graft_node *x, int64_t direction, bool reverse,
                          graft_node **results)
{
    const int64_t steps = x->shape.sizes[0];
    const int64_t batch = x->shape.sizes[1];
    const int64_t units = op_input(op, R)->shape.sizes[2];
    const int64_t width = (int64_t)own.kind->gates * units;
    graft_node *inward =
        part_of(op, op_input(op, W), direction, GRAFT_SHAPE(width, x->shape.sizes[2]));
    graft_node *biases[2];
    graft_split(part_of(op, op_input(op, B), direction, GRAFT_SHAPE(2 * width)), 0, 2, NULL,
                biases);
    own.weights = part_of(op, op_input(op, R), direction, GRAFT_SHAPE(width, units));
    /* Only a GRU needs the two biases apart. */
    own.bias = own.kind->step == gru_step ? biases[1] : NULL;
    if (op_operand(op, PEEPHOLES))
        graft_split(part_of(op, op_input(op, PEEPHOLES), direction, GRAFT_SHAPE(3 * units)), 0, 3,
                    NULL, own.peepholes);
    graft_node *sequences[] = {
        op_sound(op, affine(x, inward, own.bias ? biases[0] : graft_add(biases[0], biases[1]))),
        op_sound(op, graft_range(op->graph, GRAFT_SHAPE(steps, 1, 1)))};
    read_activations(op, &own, (size_t)direction);
    graft_node *initial[2], *last[2], *history[2];
    for (size_t i = 0; i < own.kind->states; i++) {
        graft_node *given = op_input(op, FIRST_STATE + i);
        if (given)
            given = op_sound(op, graft_transpose(given, 0, op_whole(op, "layout", 0)));
        initial[i] = part_of(op, given, direction, GRAFT_SHAPE(batch, units));
    }
    graft_scan(&(graft_scan_params){own.kind->states, own.lengths ? 2 : 1, initial, sequences,
                                    .reverse = reverse, .step = scan_step, .user = &own},
               last, history);
    if (own.lengths)
        history[0] = node_only_where(graft_less(sequences[1], own.lengths), true, history[0]);
    results[0] = graft_reshape(history[0], GRAFT_SHAPE(steps, 1, batch, units));
    for (size_t i = 0; i < own.kind->states; i++)
        results[1 + i] = graft_reshape(last[i], GRAFT_SHAPE(1, batch, units));
}

static graft_node *recur(operation *op, const cell_kind *kind)
{
    enum { FORWARD, REVERSE, BOTH };
    const int way = OP_CHOICE(op, "direction", "forward", "reverse", "bidirectional");
    const int batch_first = op_whole(op, "layout", 0);
    const size_t directions = way == BOTH ? 2 : 1;
    graft_node *x = op_sound(op, graft_transpose(op_input(op, X), 0, batch_first));
    const graft_shape square = op_input(op, R)->shape;
    if (x->shape.rank != 3 || square.rank != 3 || batch_first & ~1 ||
        !graft_shape_count(&x->shape) || !graft_shape_count(&square) ||
        square.sizes[0] != (int64_t)directions ||
        op_whole(op, "hidden_size", (int)square.sizes[2]) != square.sizes[2])
        REFUSE(op, "its input %s or its weights %s do not fit its attributes",
               shape_phrase(x->shape).chars, shape_phrase(square).chars);
    if (op_whole(op, "input_forget", 0))
        DECLINE(op, "input_forget is not supported");
    op_whole(op, "output_sequence", 0);
    cell own = {kind, .limit = op_number(op, "clip", 0),
                .resets_late = op_whole(op, "linear_before_reset", 0),
                .lengths = graft_reshape(op_input(op, LENGTHS), GRAFT_SHAPE(x->shape.sizes[1], 1))};
    graft_node *results[2][3] = {0};
    for (size_t i = 0; i < directions; i++)
        run_direction(op, own, x, (int64_t)i, i || way == REVERSE, results[i]);
    for (size_t i = 0; i <= kind->states && i < op->output_count; i++) {
        graft_node *joined =
            graft_concat(directions, (graft_node *[]){results[0][i], results[1][i]}, !i);
        op->outputs[i] = !batch_first
                             ? joined
                             : graft_permute(joined, i ? (int[]){1, 0, 2} : (int[]){2, 0, 1, 3});
    }
    return op->outputs[0];
}

static graft_node *plain(operation *op)
{
    static const cell_kind kind = {1, 1, 1, {graft_tanh}, plain_step};
    return recur(op, &kind);
}

static graft_node *gru(operation *op)
{
    static const cell_kind kind = {3, 1, 2, {graft_sigmoid, graft_tanh}, gru_step};
    return recur(op, &kind);
}

static graft_node *lstm(operation *op)
{
    static const cell_kind kind = {4, 2, 3, {graft_sigmoid, graft_tanh, graft_tanh}, lstm_step};
    return recur(op, &kind);
}

#define STARTS (INPUT(FIRST_STATE) | INPUT(FIRST_STATE + 1))

const operator_kind recurrent_operators[] = {
    {"RNN", plain, 3, .untrained = STARTS},
    {"GRU", gru, 3, .untrained = STARTS},
    {"LSTM", lstm, 3, .untrained = STARTS},
    {0},
};
