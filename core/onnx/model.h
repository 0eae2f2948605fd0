/* An ONNX graph as a graft_model: one layer, which builds the whole graph. */
#ifndef ONNX_MODEL_H
#define ONNX_MODEL_H

#include "nn/model.h"
#include "onnx/plan.h"

/* From an ONNX file, with its weights. */
graft_model *onnx_model_load(const char *path, graft_error *error);
/* From a saved model's graph: as graft_model_parse, with no sizes or weights yet. */
graft_model *onnx_model_parse(const char *graph, graft_error *error);

/* The rest is for use under arena_guard. */

/* Whether it has the one input, with a batch axis, that a model needs. */
bool plan_check_ports(const onnx_plan *plan, graft_error *error);
/* The plan of a model's `graph`. Its parameters are the model's, in their order. */
onnx_plan *plan_restore(arena *memory, const char *graph, graft_error *error);

/* Checks that samples of this shape do not affect each other. Then marks the batch axis in the
 * plan's message as free, changing what it must to make that so, or else as fixed. */
bool batch_settle(arena *memory, onnx_plan *plan, graft_shape sample, graft_error *error);
/* Whether the graph can be built on this shape. */
bool batch_builds(arena *memory, const onnx_plan *plan, graft_shape sample, graft_error *error);

#endif
