#include "cli/inference.h"

static bool choose_files(const invocation *given, graft_data_params *files)
{
    int header = GRAFT_HEADER_AUTO;
    if (!flag_choice(given, "header", &header) || !flag_required(given, "inputs"))
        return false;
    *files = (graft_data_params){.inputs = flag_value(given, "inputs"),
                                 .targets = flag_value(given, "targets"),
                                 .target = flag_value(given, "target"),
                                 .ignore = flag_value(given, "ignore"),
                                 .encoding = flag_value(given, "encoding"),
                                 .header = (graft_header)header,
                                 .labelled = given->command == &eval_command};
    return true;
}

int with_inference(const invocation *given,
                   int (*work)(const invocation *given, const inference *loaded))
{
    graft_error error;
    graft_data_params files;
    if (!choose_files(given, &files))
        return EXIT_USAGE;
    int status = 0;
    inference loaded = {.model = graft_model_load(given->operands[0], &error)};
    files.model = loaded.model;
    loaded.data = loaded.model ? graft_data_load(&files, &error) : NULL;
    if (loaded.data && files.labelled && !graft_data_targets(loaded.data))
        status = usage_error(given, "--targets is missing, or --target for a column of the inputs");
    else if (loaded.data && graft_model_fit_inputs(loaded.model, loaded.data, &error) &&
             (!files.labelled || graft_model_infer_targets(loaded.model, loaded.data, &error)))
        loaded.device = graft_device_open(&given->device, &error);
    if (loaded.device) {
        announce_device(given, loaded.device);
        fputs(given->quiet ? "" : graft_data_summary(loaded.data), stderr);
        loaded.info = graft_model_describe(loaded.model);
        loaded.samples = graft_data_inputs(loaded.data)->shape.sizes[0];
        loaded.outputs = graft_shape_count(&loaded.info->output);
    }
    progress_display display = {0};
    if (!given->quiet && progress_on_terminal())
        graft_model_watch(loaded.model, progress_show_samples, &display);
    status = status ? status : loaded.device ? work(given, &loaded) : failure(&error);
    graft_model_free(loaded.model);
    graft_data_free(loaded.data);
    graft_device_free(loaded.device);
    return status;
}
