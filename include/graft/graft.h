/* Graft: neural networks on any GPU, from C.
 *
 * A function that can fail takes a graft_error last, which may be NULL, and returns false or NULL
 * after filling it. In parameter structs zero means the default. Every *_free accepts NULL, and
 * objects may be freed in any order. A device and all that lives on it belong to one thread at a
 * time. The library never aborts, exits or prints.
 */
#ifndef GRAFT_GRAFT_H
#define GRAFT_GRAFT_H

#include <graft/array.h>
#include <graft/conform.h>
#include <graft/data.h>
#include <graft/device.h>
#include <graft/graph.h>
#include <graft/job.h>
#include <graft/learn.h>
#include <graft/model.h>
#include <graft/module.h>
#include <graft/onnx.h>
#include <graft/optimizer.h>
#include <graft/picture.h>
#include <graft/program.h>
#include <graft/random.h>
#include <graft/ranks.h>
#include <graft/stream.h>
#include <graft/train.h>

#endif
