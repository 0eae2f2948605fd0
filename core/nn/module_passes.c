/* Forward, backward and step, one call at a time, each a program that is kept for the next. */
#include "nn/module.h"

#include <inttypes.h>
#include <stdlib.h>

enum { PASSES_KEPT = 8 };

/* A copy of a caller's array, which the caller may then change, or even be given back. */
typedef struct port {
    graft_array *own;
    graft_array *source; /* the one that `copy` is bound to */
    graft_program *copy;
} port;

/* The programs for one shape of input in one mode. */
typedef struct pass {
    graft_mode mode;
    port input, given;
    graft_array *output, *input_gradient, *draw, *value;
    graft_program *forward, *backward;
    char *loss; /* the backward program's; NULL if it is given a gradient */
    struct pass *next;
} pass;

static void port_free(port *in)
{
    graft_program_free(in->copy);
    graft_array_free(in->own);
    *in = (port){0};
}

/* Ends a graph's life in a program. */
static graft_program *compile(const graft_module *module, graft_graph *graph, graft_error *error)
{
    graft_program *program =
        graph ? graft_program_create(module->device, graph, NULL, error) : NULL;
    graft_graph_free(graph);
    return program;
}

static bool ensure(const graft_module *module, graft_array **array, graft_shape shape,
                   graft_type type, graft_error *error)
{
    if (!*array)
        *array = graft_array_create(module->device, &(graft_array_params){shape, type}, error);
    return *array;
}

static bool port_fill(const graft_module *module, port *in, graft_array *source, graft_type type,
                      graft_error *error)
{
    if (!ensure(module, &in->own, source->view.shape, type, error))
        return false;
    if (!in->copy || !graft_program_rebind(in->copy, in->source, source, NULL)) {
        graft_program_free(in->copy);
        graft_graph *graph = graft_graph_create(error);
        graft_assign(in->own, graft_cast(graft_input(graph, source), type));
        in->copy = compile(module, graph, error);
    }
    in->source = source;
    return in->copy && graft_program_run(in->copy, 1, error);
}

static void forget_backward(pass *old)
{
    graft_program_free(old->backward);
    old->backward = NULL;
    port_free(&old->given);
    free(old->loss);
    old->loss = NULL;
}

static void passes_free(pass **link)
{
    while (*link) {
        pass *old = *link;
        *link = old->next;
        forget_backward(old);
        graft_program_free(old->forward);
        port_free(&old->input);
        graft_array *arrays[] = {old->output, old->input_gradient, old->draw, old->value};
        for (size_t i = 0; i < LENGTH(arrays); i++)
            graft_array_free(arrays[i]);
        free(old);
    }
}

void module_forget(graft_module *module, bool all)
{
    graft_program_free(module->stepper);
    module->stepper = NULL;
    for (pass *next = module->passes; next; next = next->next)
        forget_backward(next);
    if (all)
        passes_free(&module->passes);
}

/* Brings the pass to the front, making it if need be. */
static pass *find_pass(graft_module *module, graft_shape shape, graft_mode mode, graft_error *error)
{
    pass **link = &module->passes;
    for (int place = 1; *link; link = &(*link)->next, place++) {
        if ((*link)->mode == mode && shape_equal(graft_array_shape((*link)->input.own), shape))
            break;
        if (place == PASSES_KEPT) {
            passes_free(link);
            break;
        }
    }
    pass *found = *link ? *link : allocate(1, sizeof *found, error);
    if (!found)
        return NULL;
    *link = found->next;
    found->mode = mode;
    found->next = module->passes;
    return module->passes = found;
}

static graft_node *apply(graft_module *module, const pass *run, graft_graph *graph, bool replays)
{
    return module_apply(module, module->parts.items, graft_input(graph, run->input.own), run->mode,
                        &(recording){run->draw, replays});
}

static bool compile_forward(graft_module *module, pass *run, graft_error *error)
{
    if (!ensure(module, &run->draw, (graft_shape){0}, GRAFT_INT32, error))
        return false;
    graft_graph *graph = graft_graph_create(error);
    graft_node *y = apply(module, run, graph, false);
    if (y && ensure(module, &run->output, y->shape, GRAFT_FLOAT32, &graph->error))
        graft_assign(run->output, y);
    run->forward = compile(module, graph, error);
    return run->forward;
}

static bool check_indices(const call *layers, graft_array *x, graft_error *error)
{
    if (!layers_take_indices(layers))
        return true;
    void *values = array_download(x, error);
    bool valid = values && layers_check_indices(
                               layers, &(graft_tensor){x->view.shape, x->view.type, values}, error);
    free(values);
    return valid;
}

static bool is_given(const graft_array *array, const char *what, graft_error *error)
{
    return array || FAIL(error, GRAFT_INVALID, "there is no array of %s", what);
}

graft_array *graft_module_forward(graft_module *module, graft_array *x, graft_mode mode,
                                  graft_error *error)
{
    PLAIN_FLOATS;
    const part *layers = module_main(module, error);
    if (!layers || !is_given(x, "inputs", error))
        return NULL;
    array_retain(x); /* it may be the output of a pass that is now dropped */
    pass *run = check_indices(layers->calls, x, error)
                    ? find_pass(module, x->view.shape, mode, error)
                    : NULL;
    module->can_go_back = run && port_fill(module, &run->input, x, GRAFT_FLOAT32, error) &&
                          (run->forward || compile_forward(module, run, error)) &&
                          graft_program_run(run->forward, 1, error);
    graft_array_free(x);
    return module->can_go_back ? run->output : NULL;
}

static bool compile_backward(graft_module *module, pass *run, graft_error *error)
{
    if (!ensure(module, &run->input_gradient, run->input.own->view.shape, GRAFT_FLOAT32, error) ||
        !ensure(module, &run->value, (graft_shape){0}, GRAFT_FLOAT32, error))
        return false;
    graft_graph *graph = graft_graph_create(error);
    graft_node *y = apply(module, run, graph, true);
    graft_node *given = graft_input(graph, run->given.own);
    graft_node *loss = run->loss ? graft_loss(run->loss, y, given) : graft_multiply(y, given);
    if (run->loss)
        graft_assign(run->value, loss);
    graft_assign(run->input_gradient,
                 module_differentiate(module, loss, graft_input(graph, run->input.own), true));
    run->backward = compile(module, graph, error);
    return run->backward;
}

static bool check_classes(const pass *run, graft_error *error)
{
    graft_array *targets = run->given.own;
    graft_shape outputs = run->output->view.shape;
    int64_t count = graft_shape_count(&targets->view.shape);
    int64_t classes = outputs.sizes[outputs.rank - 1];
    if (count == graft_shape_count(&outputs))
        return true;
    int32_t *values = array_download(targets, error);
    bool valid = values;
    for (int64_t i = 0; valid && i < count; i++)
        valid = (values[i] >= 0 && values[i] < classes) ||
                FAIL(error, GRAFT_INVALID,
                     "sample %" PRId64 " has the class %d, but there are %" PRId64
                     " outputs, numbered from 0",
                     i / (count / outputs.sizes[0]), values[i], classes);
    free(values);
    return valid;
}

static bool keeps_backward(const pass *run, const char *loss, graft_shape shape, graft_type type)
{
    return run->backward && (loss && run->loss ? !strcmp(loss, run->loss) : loss == run->loss) &&
           run->given.own->view.type == type && shape_equal(run->given.own->view.shape, shape);
}

static pass *go_back(graft_module *module, const char *loss, graft_array *given, graft_error *error)
{
    if (!module_exists(module, error) || !is_given(given, loss ? "targets" : "gradients", error))
        return NULL;
    pass *run = module->passes;
    graft_shape shape = given->view.shape;
    graft_type type = loss && given->view.type != GRAFT_FLOAT32 ? GRAFT_INT32 : GRAFT_FLOAT32;
    bool done =
        module->can_go_back ||
        FAIL(error, GRAFT_INVALID, "a backward pass needs a forward pass since the last step");
    done = done && (loss || shape_equal(shape, run->output->view.shape) ||
                    FAIL(error, GRAFT_INVALID, "the gradient has shape %s, but the output %s",
                         shape_phrase(shape).chars, shape_phrase(run->output->view.shape).chars));
    if (done && !keeps_backward(run, loss, shape, type)) {
        forget_backward(run);
        done = !loss || (run->loss = strdup(loss)) || FAIL_MEMORY(error);
    }
    done = done && port_fill(module, &run->given, given, type, error) &&
           (run->backward || compile_backward(module, run, error)) && check_classes(run, error) &&
           graft_program_run(run->backward, 1, error);
    return done ? run : NULL;
}

graft_array *graft_module_backward(graft_module *module, graft_array *upstream, graft_error *error)
{
    PLAIN_FLOATS;
    const pass *run = go_back(module, NULL, upstream, error);
    return run ? run->input_gradient : NULL;
}

graft_array *graft_module_backward_loss(graft_module *module, const char *loss,
                                        graft_array *targets, double *value, graft_error *error)
{
    PLAIN_FLOATS;
    const pass *run = go_back(module, loss ? loss : "auto", targets, error);
    float single = 0;
    if (!run || (value && !graft_array_read(run->value, &single, sizeof single, error)))
        return NULL;
    if (value)
        *value = (double)single;
    return run->input_gradient;
}

bool graft_module_step(graft_module *module, graft_error *error)
{
    PLAIN_FLOATS;
    if (!module_exists(module, error))
        return false;
    graft_graph *graph = module->stepper ? NULL : graft_graph_create(error);
    if (graph) {
        module_add_step(module, graph, NULL);
        module->stepper = compile(module, graph, error);
    }
    module->can_go_back = false;
    return module->stepper && graft_program_run(module->stepper, 1, error);
}
