/* Oja's and Sanger's rules over a batch of samples in order, as graphs. */
#ifndef LEARN_HEBBIAN_H
#define LEARN_HEBBIAN_H

#include <graft/graph.h>
#include <graft/learn.h>

typedef struct hebbian_form {
    /* The weights [neurons, length] after the samples [batch, length]. */
    graft_node *(*learn)(graft_node *weights, graft_node *samples, graft_node *rate);
    int64_t batch;
    graft_layout layout; /* of the weights */
} hebbian_form;

/* The fastest form for the device. */
hebbian_form hebbian_choose(graft_hebbian_rule rule, graft_device_kind device, int64_t length);

#endif
