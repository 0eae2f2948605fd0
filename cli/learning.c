#include "cli/learning.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_SIDE = 1 << 16 };

static bool read_size(const invocation *given, graft_data_params *params)
{
    const char *text = flag_value(given, "resize");
    if (!text)
        return true;
    char *end;
    const long height = strtol(text, &end, 10);
    const long width = *end == 'x' || *end == 'X' ? strtol(end + 1, &end, 10) : height;
    params->height = (int)height;
    params->width = (int)width;
    return (!*end && height > 0 && width > 0 && height <= LONGEST_SIDE && width <= LONGEST_SIDE) ||
           !usage_error(given, "--resize takes a size such as 28x28, not \"%s\"", text);
}

static bool read_flags(learning *run, const invocation *given, graft_data_params *params)
{
    int header = GRAFT_HEADER_AUTO;
    if (!flag_required(given, "inputs") || !flag_required(given, "output") ||
        !flag_count(given, "epochs", INT32_MAX, &run->epochs) || !flag_seed(given, &run->seed) ||
        !flag_number(given, "lr", 1e-37, 1e37, &run->lr) ||
        !flag_choice(given, "header", &header) || !read_size(given, params))
        return false;
    params->header = (graft_header)header;
    if (run->plot && !strcmp(run->plot, run->output))
        return !usage_error(given, "--plot and --output name one file");
    return !run->plot || ends_with(run->plot, ".png") ||
           !usage_error(given, "--plot names a .png file, not \"%s\"", run->plot);
}

int learning_open(learning *run, const invocation *given)
{
    *run = (learning){
        .epochs = 10, .output = flag_value(given, "output"), .plot = flag_value(given, "plot")};
    graft_data_params params = {.inputs = flag_value(given, "inputs"),
                                .ignore = flag_value(given, "ignore"),
                                .encoding = flag_value(given, "encoding"),
                                .numbers_only = true};
    if (!read_flags(run, given, &params))
        return EXIT_USAGE;
    graft_error error;
    const char *sources[] = {params.inputs, given->device.config, run->output};
    if (!graft_file_check_output(run->output, sources, LENGTH(sources) - 1, &error) ||
        (run->plot && !graft_file_check_output(run->plot, sources, LENGTH(sources), &error)))
        return failure(&error);
    run->data = graft_data_load(&params, &error);
    run->device = run->data ? graft_device_open(&given->device, &error) : NULL;
    if (!run->device)
        return failure(&error);
    announce_device(given, run->device);
    if (!given->quiet)
        fputs(graft_data_summary(run->data), stderr);
    return 0;
}

void learning_close(learning *run)
{
    graft_data_free(run->data);
    graft_device_free(run->device);
}

int learning_report(const learning *run, const invocation *given, json_t *result)
{
    if (!given->json) {
        printf("saved %s%s%s\n", run->output, run->plot ? " and " : "", run->plot ? run->plot : "");
        json_decref(result);
        return 0;
    }
    json_object_update_new(result,
                           json_pack("{s:o, s:I, s:o, s:o*}", "device",
                                     json_text(graft_device_id(run->device)), "epochs",
                                     (json_int_t)run->epochs, "output", json_text(run->output),
                                     "plot", run->plot ? json_text(run->plot) : NULL));
    return print_json(result);
}
