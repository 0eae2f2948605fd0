#include "train/parallel.h"

#include "plugin/device.h"

#include <inttypes.h>

/* Batch norm has no variance in a share of one sample. */
enum { FEWEST_FOR_STATISTICS = 2 };

/* A trial pass shows which arrays the layers change by themselves: their running statistics. */
static bool list_summed(trainer *run, graft_error *error)
{
    const model_state *state = run->state;
    graft_graph *graph = graft_graph_create(error);
    if (!graph)
        return false;
    const share part = deal((dealer){0, run->group.count, FEWEST_FOR_STATISTICS},
                            min64(run->params.batch, run->training.count));
    network net = trainer_network(run, graph, part);
    const graft_shape shape = GRAFT_SHAPE(part.count, graft_shape_count(&state->info.input));
    state_forward(state, &net, node_filled(graph, GRAFT_FLOAT32, shape, 0));
    run->summed_count = run->trained_count;
    for (int i = 0; i < state->parameters.count; i++)
        if (graft_array_type(run->weights[i]) == GRAFT_FLOAT32 &&
            !state->parameters.items[i].trained &&
            node_latest(graph, run->weights[i]) != graft_input(graph, run->weights[i]))
            run->summed[run->summed_count++] = run->weights[i];
    const bool done = graft_graph_check(graph, error);
    graft_graph_free(graph);
    return done;
}

static graft_node **new_nodes(graft_graph *graph, int count)
{
    graft_node **nodes = ARENA_NEW(&graph->memory, graft_node *, count);
    if (!nodes)
        graph_fail_memory(graph);
    return nodes;
}

static void build_update(const trainer *run, graft_graph *graph)
{
    graph->label = "optimizer";
    graft_node **sums = new_nodes(graph, run->summed_count);
    if (!sums)
        return;
    for (int i = 0; i < run->summed_count; i++) {
        sums[i] = buckets_take(run->sums, graph, i);
        if (i >= run->trained_count)
            graft_assign(run->summed[i], sums[i]);
    }
    const graft_step_params step = trainer_step_params(run, graph);
    graft_assign(run->step, graft_shift(step.step, 1));
    graft_optimizer_step(run->optimizer, (size_t)run->trained_count, run->summed, sums, &step);
}

static void warn_of_idlers(const trainer *run)
{
    const int64_t batch = min64(run->params.batch, run->training.count);
    const int64_t takers = max64(1, batch / run->rule.fewest);
    if (!run->group.rank && takers < run->group.count)
        host_log(&run->device->plugin->host, GRAFT_LOG_WARNING,
                 "a batch of %" PRId64 " has work for only %" PRId64
                 " of the %d ranks; raise \"batch\"",
                 batch, takers, run->group.count);
}

bool parallel_prepare(trainer *run, graft_error *error)
{
    if (!list_summed(run, error))
        return false;
    run->rule.fewest = run->summed_count > run->trained_count ? FEWEST_FOR_STATISTICS : 1;
    warn_of_idlers(run);
    run->sums = buckets_create(run->device, run->summed_count, run->summed, error);
    graft_graph *graph = run->sums ? graft_graph_create(error) : NULL;
    if (graph) {
        build_update(run, graph);
        run->update = graft_program_create(run->device, graph, NULL, error);
    }
    graft_graph_free(graph);
    return run->update;
}

/* The sums are then the whole batch's gradients, and the shares' weighted mean statistics. */
void parallel_contribute(const trainer *run, share part, graft_node *losses, graft_node *objective)
{
    if (!losses || !objective)
        return;
    graft_graph *graph = losses->graph;
    graft_node **values = new_nodes(graph, run->summed_count + run->trained_count);
    if (!values)
        return;
    const double weight = part.idle ? 0 : 1 / (double)part.batch;
    graft_node **sources = values + run->summed_count;
    for (int i = 0; i < run->trained_count; i++)
        sources[i] = graft_input(graph, run->summed[i]);
    graft_gradients(graft_scale(objective, weight), (size_t)run->trained_count, sources, values);
    graph->label = "buckets";
    for (int i = run->trained_count; i < run->summed_count; i++)
        values[i] = graft_scale(node_latest(graph, run->summed[i]), weight * (double)part.count);
    buckets_fill(run->sums, node_sum_to(graft_scale(losses, !part.idle), (graft_shape){0}), values);
}

bool parallel_begin(trainer *run, const stepper *steps, float *loss, graft_error *error)
{
    return graft_program_run(steps->program, 1, error) && buckets_open(run->sums, loss, error);
}

bool parallel_finish(trainer *run, tidings *news, graft_error *error)
{
    const double ready = clock_seconds();
    if (!team_meet(&run->group, news, error))
        return false;
    const double met = clock_seconds();
    if (!buckets_sum(run->sums, &run->group, error))
        return false;
    run->wait_seconds += met - ready;
    run->sum_seconds += clock_seconds() - met;
    return graft_program_run(run->update, 1, error);
}

/* A rank whose copy fails still takes part in the rest, and leaves its reason in `failure`. */
static bool align_array(team *group, graft_array *array, void *room, graft_error *failure,
                        graft_error *error)
{
    if (!group->rank && !failure->status)
        graft_array_read(array, room, array->bytes, failure);
    if (!team_broadcast(group, room, array->bytes, 0, error))
        return false;
    if (group->rank && !failure->status)
        graft_array_write(array, room, array->bytes, failure);
    return true;
}

/* The state's own tensors are free to use: they are read from the device whenever they count. */
bool parallel_align(trainer *run, graft_error *error)
{
    if (!run->group.ranks)
        return true;
    graft_error failure = {0};
    bool reached = team_meet(&run->group, NULL, error);
    for (int i = 0; reached && i < run->state->parameters.count; i++) {
        void *room = (void *)run->state->parameters.items[i].host.tensor.values;
        graft_array *array = run->weights[i];
        for (size_t next = 0; reached && array; next++) {
            reached = align_array(&run->group, array, room, &failure, error);
            array = graft_optimizer_state(run->optimizer, run->weights[i], next, NULL);
        }
    }
    return reached && (!failure.status || FAIL(error, failure.status, "%s", failure.message));
}
