/* graft rbm */
#include "cli/learning.h"

#include <inttypes.h>

typedef struct watcher {
    bool quiet;
    int64_t epochs;
    json_t *errors;
    double latest;
} watcher;

static bool watch(void *user, int64_t epoch, double error)
{
    watcher *screen = user;
    screen->latest = error;
    json_array_append_new(screen->errors, json_number(error));
    if (!screen->quiet)
        fprintf(stderr, "epoch %" PRId64 "/%" PRId64 "  reconstruction error %.5f\n", epoch,
                screen->epochs, error);
    return true;
}

static int train(const invocation *given, const learning *run, graft_rbm_params params)
{
    watcher screen = {given->quiet, run->epochs, json_array()};
    params.lr = run->lr;
    params.epochs = run->epochs;
    params.seed = run->seed;
    params.progress = watch;
    params.progress_user = &screen;
    graft_error error;
    graft_model *model = graft_rbm_train(run->device, run->data, &params, &error);
    const bool done =
        model && graft_model_save(model, run->output, &error) &&
        (!run->plot || graft_filters_save(graft_model_tensor(model, "1.weight"),
                                          graft_model_describe(model)->input, run->plot, &error));
    if (done && !given->json)
        printf("reconstruction error %.5f\n", screen.latest);
    const int status =
        done ? learning_report(run, given,
                               json_pack("{s:f, s:O}", "reconstruction_error", screen.latest,
                                         "reconstruction_errors", screen.errors))
             : failure(&error);
    json_decref(screen.errors);
    graft_model_free(model);
    return status;
}

static int run_rbm(const invocation *given)
{
    graft_rbm_params params = {0};
    if (!flag_required(given, "hidden") || !flag_count(given, "hidden", 1 << 24, &params.hidden) ||
        !flag_count(given, "gibbs-steps", 1000, &params.gibbs_steps) ||
        !flag_count(given, "batch", INT32_MAX, &params.batch))
        return EXIT_USAGE;
    learning run;
    int status = learning_open(&run, given);
    if (!status)
        status = train(given, &run, params);
    learning_close(&run);
    return status;
}

const command rbm_command = {
    .name = "rbm",
    .operands = "",
    .summary = "Train a restricted Boltzmann machine by contrastive divergence",
    .flags = {LEARNING_FLAGS,
              {"output", "FILE", "a model that reconstructs its input, for `graft predict`"},
              {"hidden", "N", "how many hidden units"},
              {"gibbs-steps", "K", "the k of CD-k (1)"},
              {"lr", "RATE", "(0.1)"},
              {"batch", "N", "(64)"}},
    .run = run_rbm};
