/* The inside of a module. */
#ifndef NN_MODULE_H
#define NN_MODULE_H

#include "nn/network.h"
#include "plugin/device.h"

#include <graft/module.h>
#include <graft/program.h>

/* A layer list, and its run of the module's parameters. */
typedef struct part {
    const char *name; /* NULL for the main list */
    const char *layers;
    const call *calls;
    graft_shape input;
    int first;
} part;

/* What a recurrent layer hands from call to call. */
typedef struct carried {
    const char *name;
    graft_array *now;
    graft_array *before; /* the last forward pass's start, for its backward pass */
    struct carried *next;
} carried;

/* The scalars on the device. DRAWS counts the passes that drew masks. */
enum { SEED, DRAWS, STEP, RATE, SCALARS };

struct graft_module {
    arena memory;
    graft_device *device;
    graft_module_params params; /* with the defaults filled in */
    graft_optimizer *optimizer;
    graft_array *scalars[SCALARS];

    LIST(part) parts;
    parameter_list parameters;
    LIST(graft_array *) arrays, gradients; /* one a parameter; a gradient is NULL until needed */
    carried *states;

    struct pass *passes; /* the most recent first */
    bool can_go_back;    /* the first pass ran, and no step since */
    graft_program *stepper;
};

/* Sizes the layers and gives them starting weights. */
const part *module_add(graft_module *module, const char *name, const char *layers,
                       graft_shape input, graft_error *error);
const part *module_main(const graft_module *module, graft_error *error);
/* The state of this name and batch size; zeros at first. */
carried *module_state(graft_module *module, const char *name, graft_shape shape,
                      graft_error *error);
graft_array *module_gradient(graft_module *module, int index, graft_error *error);

/* What graft_module_forward notes, so that a backward pass can repeat it. */
typedef struct recording {
    graft_array *draw;
    bool replays;
} recording;

/* `record` may be NULL. */
graft_node *module_apply(graft_module *module, const part *layers, graft_node *x, graft_mode mode,
                         const recording *record);
/* Assigns the gradients, or adds to them. Returns the gradient of `x`, if that is not NULL. */
graft_node *module_differentiate(graft_module *module, graft_node *loss, graft_node *x, bool adds);
/* A step down the gradients of `loss`, or if that is NULL down the stored ones, zeroing them. */
void module_add_step(graft_module *module, graft_graph *graph, graft_node *loss);

/* Drops the programs that depend on which weights are trained, or with `all` every one. */
void module_forget(graft_module *module, bool all);

/* Its values, in row-major order, for free(). */
void *array_download(graft_array *array, graft_error *error);

static inline bool module_exists(const graft_module *module, graft_error *error)
{
    return module || FAIL(error, GRAFT_INVALID, "there is no module");
}

#endif
