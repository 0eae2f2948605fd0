/* Forward, backward and step, one call at a time, each a program that is kept for the next. */
#include "nn/module.h"

#include "compile/program.h"

#include <inttypes.h>
#include <stdlib.h>

enum { PASSES_KEPT = 8 };

/* A caller's array, which programs use in place. One that the pass has another use for, such as its
 * own output, is copied first. */
typedef struct port {
    graft_array *array; /* retained */
    graft_array *spare, *source;
    graft_program *copy; /* from `source` to `spare` */
} port;

/* The programs for one kind of input in one mode. */
typedef struct pass {
    graft_mode mode;
    port input, given;
    uint64_t changes; /* of the input, at the forward pass */
    graft_array *output, *input_gradient, *draw, *value;
    graft_program *forward, *backward;
    char *loss; /* the backward program's; NULL if it is given a gradient */
    struct pass *next;
} pass;

static void port_free(port *in)
{
    graft_program_free(in->copy);
    graft_array_free(in->spare);
    graft_array_free(in->array);
    *in = (port){0};
}

static bool ensure(const graft_module *module, graft_array **array, graft_array_params params,
                   graft_error *error)
{
    if (!*array)
        *array = graft_array_create(module->device, &params, error);
    return *array;
}

static bool are_alike(const graft_array *a, const graft_array *b)
{
    return a && a->view.type == b->view.type && a->layout == b->layout &&
           shape_equal(a->view.shape, b->view.shape);
}

static bool has_other_use(const graft_module *module, const pass *run, const port *in,
                          const graft_array *array)
{
    bool found = array == run->output || array == run->input_gradient ||
                 (in == &run->given && array == run->input.array);
    for (int i = 0; i < module->arrays.count; i++)
        found |= array == module->arrays.items[i] || array == module->gradients.items[i];
    for (const carried *state = module->states; state; state = state->next)
        found |= array == state->now;
    return found;
}

static bool copy_to_spare(const graft_module *module, port *in, graft_array *source,
                          graft_error *error)
{
    if (!ensure(module, &in->spare,
                (graft_array_params){source->view.shape, source->view.type, source->layout}, error))
        return false;
    if (!in->copy || !graft_program_rebind(in->copy, in->source, source, NULL)) {
        graft_program_free(in->copy);
        graft_graph *graph = graft_graph_create(error);
        graft_assign(in->spare, graft_input(graph, source));
        in->copy = program_consume(module->device, graph, error);
    }
    in->source = source;
    return in->copy && graft_program_run(in->copy, 1, error);
}

/* The source is like the port's last. A program that cannot take it is dropped. */
static bool port_take(const graft_module *module, pass *run, port *in, graft_array *source,
                      graft_error *error)
{
    if (source->device != module->device)
        return FAIL(error, GRAFT_INVALID,
                    "an array of shape %s is on another device than the module",
                    shape_phrase(source->view.shape).chars);
    if (has_other_use(module, run, in, source)) {
        if (!copy_to_spare(module, in, source, error))
            return false;
        source = in->spare;
    }
    graft_program **programs[] = {&run->backward, &run->forward};
    for (int i = 0; i < 1 + (in == &run->input); i++) {
        /* The last gradient may come back as an input, and the backward pass needs the two apart.
         */
        const bool clashes = !i && in == &run->input && source == run->given.array;
        if (*programs[i] && (clashes || !program_follow(*programs[i], in->array, source))) {
            graft_program_free(*programs[i]);
            *programs[i] = NULL;
        }
    }
    array_retain(source);
    graft_array_free(in->array);
    in->array = source;
    return true;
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
static pass *find_pass(graft_module *module, const graft_array *x, graft_mode mode,
                       graft_error *error)
{
    pass **link = &module->passes;
    for (int place = 1; *link; link = &(*link)->next, place++) {
        if ((*link)->mode == mode && are_alike((*link)->input.array, x))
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

static graft_node *input_of(const pass *run, graft_graph *graph)
{
    return graft_cast(graft_input(graph, run->input.array), GRAFT_FLOAT32);
}

static graft_node *apply(graft_module *module, const pass *run, graft_graph *graph, bool replays)
{
    return module_apply(module, module->parts.items, input_of(run, graph), run->mode,
                        &(recording){run->draw, replays});
}

/* Results lie as the input does, so that a run of modules need not turn its pictures. */
static graft_array_params result_like(const pass *run, graft_shape shape)
{
    const graft_array *x = run->input.array;
    return (graft_array_params){shape, .layout = shape.rank == x->view.shape.rank ? x->layout : 0};
}

static bool compile_forward(graft_module *module, pass *run, graft_error *error)
{
    if (!ensure(module, &run->draw, (graft_array_params){.type = GRAFT_INT32}, error))
        return false;
    graft_graph *graph = graft_graph_create(error);
    graft_node *y = apply(module, run, graph, false);
    if (y && ensure(module, &run->output, result_like(run, y->shape), &graph->error))
        graft_assign(run->output, y);
    run->forward = program_consume(module->device, graph, error);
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
    pass *run = check_indices(layers->calls, x, error) ? find_pass(module, x, mode, error) : NULL;
    module->can_go_back = run && port_take(module, run, &run->input, x, error) &&
                          (run->forward || compile_forward(module, run, error)) &&
                          graft_program_run(run->forward, 1, error);
    graft_array_free(x);
    if (module->can_go_back)
        run->changes = run->input.array->changes;
    return module->can_go_back ? run->output : NULL;
}

static bool compile_backward(graft_module *module, pass *run, graft_error *error)
{
    if (!ensure(module, &run->input_gradient, result_like(run, run->input.array->view.shape),
                error) ||
        !ensure(module, &run->value, (graft_array_params){0}, error))
        return false;
    graft_graph *graph = graft_graph_create(error);
    graft_node *y = apply(module, run, graph, true);
    const bool classes = run->loss && run->given.array->view.type != GRAFT_FLOAT32;
    graft_node *given =
        graft_cast(graft_input(graph, run->given.array), classes ? GRAFT_INT32 : GRAFT_FLOAT32);
    graft_node *loss = run->loss ? graft_loss(run->loss, y, given) : graft_multiply(y, given);
    if (run->loss)
        graft_assign(run->value, loss);
    graft_assign(run->input_gradient,
                 module_differentiate(module, loss, input_of(run, graph), true));
    run->backward = program_consume(module->device, graph, error);
    return run->backward;
}

static bool check_classes(const pass *run, graft_error *error)
{
    graft_array *targets = run->given.array;
    graft_shape outputs = run->output->view.shape;
    int64_t count = graft_shape_count(&targets->view.shape);
    int64_t classes = outputs.sizes[outputs.rank - 1];
    if (count == graft_shape_count(&outputs))
        return true;
    void *values = array_download(targets, error);
    bool valid = values;
    for (int64_t i = 0; valid && i < count; i++) {
        const int32_t label = targets->view.type == GRAFT_UINT8 ? ((const uint8_t *)values)[i]
                                                                : ((const int32_t *)values)[i];
        valid = (label >= 0 && label < classes) ||
                FAIL(error, GRAFT_INVALID,
                     "sample %" PRId64 " has the class %d, but there are %" PRId64
                     " outputs, numbered from 0",
                     i / (count / outputs.sizes[0]), label, classes);
    }
    free(values);
    return valid;
}

static bool keeps_backward(const pass *run, const char *loss, const graft_array *given)
{
    return run->backward && (loss && run->loss ? !strcmp(loss, run->loss) : loss == run->loss) &&
           are_alike(run->given.array, given);
}

static pass *go_back(graft_module *module, const char *loss, graft_array *given, graft_error *error)
{
    if (!module_exists(module, error) || !is_given(given, loss ? "targets" : "gradients", error))
        return NULL;
    pass *run = module->passes;
    graft_shape shape = given->view.shape;
    bool done =
        module->can_go_back ||
        FAIL(error, GRAFT_INVALID, "a backward pass needs a forward pass since the last step");
    done = done &&
           (run->changes == run->input.array->changes ||
            FAIL(error, GRAFT_INVALID,
                 "the input has changed since the forward pass, and the backward pass needs it"));
    done = done && (loss || shape_equal(shape, run->output->view.shape) ||
                    FAIL(error, GRAFT_INVALID, "the gradient has shape %s, but the output %s",
                         shape_phrase(shape).chars, shape_phrase(run->output->view.shape).chars));
    if (done && !keeps_backward(run, loss, given)) {
        forget_backward(run);
        done = !loss || (run->loss = strdup(loss)) || FAIL_MEMORY(error);
    }
    done = done && port_take(module, run, &run->given, given, error) &&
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
        module->stepper = program_consume(module->device, graph, error);
    }
    module->can_go_back = false;
    return module->stepper && graft_program_run(module->stepper, 1, error);
}
