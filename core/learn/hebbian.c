#include "learn/hebbian.h"

#include "graph/node.h"

#include <math.h>

enum { LONGEST_SCAN = 2048, SCAN_VALUES = 4 << 20, BLOCK_UNIT = 8, LARGEST_BLOCK = 64 };

static graft_node *responses(graft_node *weights, graft_node *sample)
{
    return graft_reduce(graft_multiply(weights, sample), GRAFT_REDUCE_SUM, 1 << 1);
}

static void oja_step(void *rate, graft_node *const *states, graft_node *const *items,
                     graft_node **next)
{
    graft_node *y = responses(states[0], items[0]);
    graft_node *rest = graft_subtract(items[0], graft_multiply(y, states[0]));
    next[0] = graft_add(states[0], graft_multiply(graft_multiply(rate, y), rest));
}

static void sanger_step(void *rate, graft_node *const *states, graft_node *const *items,
                        graft_node **next)
{
    graft_node *y = responses(states[0], items[0]);
    if (!y)
        return;
    const graft_shape square = GRAFT_SHAPE(y->shape.sizes[0], y->shape.sizes[0]);
    graft_node *later =
        graft_less(node_positions(y->graph, square, 0), node_positions(y->graph, square, 1));
    graft_node *earlier =
        node_only_where(later, false, graft_broadcast(graft_transpose(y, 0, 1), square));
    graft_node *rest = graft_subtract(items[0], graft_matmul(earlier, states[0]));
    next[0] = graft_add(states[0], graft_multiply(graft_multiply(rate, y), rest));
}

static graft_node *last_state(graft_scan_params params)
{
    graft_node *last;
    graft_scan(&params, &last, NULL);
    return last;
}

/* A GPU keeps each neuron's weights in the registers of a few threads, through the whole scan. */
static graft_node *oja_by_samples(graft_node *weights, graft_node *samples, graft_node *rate)
{
    return last_state(
        (graft_scan_params){1, 1, &weights, &samples, .step = oja_step, .user = rate});
}

static graft_node *sanger_by_samples(graft_node *weights, graft_node *samples, graft_node *rate)
{
    return last_state(
        (graft_scan_params){1, 1, &weights, &samples, .step = sanger_step, .user = rate});
}

/* The states: the responses to all the block's samples, and the response to this one. The items:
 * this sample's products with the others, and its number. */
static void response_step(void *rate, graft_node *const *states, graft_node *const *items,
                          graft_node **next)
{
    graft_node *y = graft_gather(states[0], 0, items[1]);
    next[1] = graft_multiply(rate, y);
    next[2] = node_one_minus(graft_multiply(next[1], y));
    next[0] = graft_add(graft_multiply(next[2], states[0]), graft_multiply(next[1], items[0]));
}

/* From the block's end. The states: the product of the later decays, and the sample's share. */
static void share_step(void *user, graft_node *const *states, graft_node *const *items,
                       graft_node **next)
{
    next[0] = graft_multiply(states[0], items[1]);
    next[1] = graft_multiply(states[0], items[0]);
}

/* Each sample scales w by the decay 1 - lr y^2 and adds lr y x. So the responses to a block follow
 * from its first weights and its samples' products with each other, and its last weights are the
 * first, scaled, plus a share of each sample. Nearly all the work is then matrix products. */
static graft_node *oja_by_blocks(graft_node *weights, graft_node *samples, graft_node *rate)
{
    if (!weights || !samples)
        return NULL;
    const int64_t block = samples->shape.sizes[0];
    const int64_t neurons = weights->shape.sizes[0];
    graft_node *columns = graft_transpose(weights, 0, 1);
    graft_node *across = graft_transpose(samples, 0, 1);
    graft_node *ones = node_filled(weights->graph, GRAFT_FLOAT32, GRAFT_SHAPE(1, neurons), 1);
    graft_node *items[] = {
        graft_reshape(graft_matmul(samples, across), GRAFT_SHAPE(block, block, 1)),
        graft_range(weights->graph, GRAFT_SHAPE(block, 1, 1))};
    graft_node *steps[3];
    graft_scan(&(graft_scan_params){3, 2,
                                    (graft_node *[]){graft_matmul(samples, columns), ones, ones},
                                    items, .step = response_step, .user = rate},
               NULL, steps);
    graft_node *last[2];
    graft_node *shares[2];
    graft_scan(&(graft_scan_params){2, 2, (graft_node *[]){ones, ones}, steps + 1, .reverse = true,
                                    .step = share_step},
               last, shares);
    graft_node *added = graft_matmul(
        graft_transpose(graft_reshape(shares[1], GRAFT_SHAPE(block, neurons)), 0, 1), samples);
    return graft_add(graft_multiply(graft_transpose(last[0], 0, 1), weights), added);
}

hebbian_form hebbian_choose(graft_hebbian_rule rule, graft_device_kind device, int64_t length)
{
    const int64_t scan = max64(1, min64(LONGEST_SCAN, SCAN_VALUES / length));
    if (rule == GRAFT_SANGER)
        return (hebbian_form){sanger_by_samples, scan};
    if (device != GRAFT_DEVICE_CPU)
        return (hebbian_form){oja_by_samples, scan};
    /* A longer block makes the products more efficient, but the scan over it is quadratic. */
    const int64_t block = round_up((int64_t)(1.4 * sqrt((double)length)), BLOCK_UNIT);
    return (hebbian_form){oja_by_blocks, min64(block, LARGEST_BLOCK), GRAFT_OUTPUTS_LAST};
}
