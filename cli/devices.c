/* graft devices */
#include "cli/cli.h"

#include <string.h>

typedef struct listing {
    char in_use[128];
    json_t *plugins; /* NULL for text */
} listing;

static const char *kind_name(graft_device_kind kind)
{
    static const char *const names[] = {"software", "CPU", "integrated GPU", "discrete GPU"};
    return (size_t)kind < LENGTH(names) ? names[kind] : "other";
}

static void show_device(const listing *list, const char *plugin, size_t index,
                        const graft_device_info *info, json_t *devices)
{
    char id[sizeof list->in_use];
    snprintf(id, sizeof id, "%s:%zu", plugin, index);
    bool in_use = !strcmp(id, list->in_use);
    if (devices) {
        json_array_append_new(devices,
                              json_pack("{s:o, s:o, s:s, s:I, s:o, s:b}", "device", json_text(id),
                                        "name", json_text(info->name), "kind",
                                        kind_name(info->kind), "memory", (json_int_t)info->memory,
                                        "details", json_text(info->details), "in_use", in_use));
        return;
    }
    printf("  %c %-12s %s (%s", in_use ? '*' : ' ', id, info->name, kind_name(info->kind));
    if (info->memory)
        printf(", %.1f GiB", (double)info->memory / (1 << 30));
    printf("%s%s)\n", *info->details ? ", " : "", info->details);
}

static void show_plugin(void *user, const graft_plugin_report *plugin)
{
    const listing *list = user;
    json_t *devices = list->plugins ? json_array() : NULL;
    if (!list->plugins) {
        printf("%s: priority %d, declared in %s\n", plugin->name, plugin->priority,
               plugin->declared_in);
        if (plugin->failure)
            printf("    did not load: %s\n", plugin->failure);
        else if (!plugin->device_count)
            printf("    %s\n", plugin->enabled ? "no devices" : "disabled");
    }
    for (size_t i = 0; i < plugin->device_count; i++)
        show_device(list, plugin->name, i, &plugin->devices[i], devices);
    if (list->plugins)
        json_array_append_new(
            list->plugins,
            json_pack("{s:o, s:o, s:o, s:i, s:b, s:o, s:o}", "name", json_text(plugin->name),
                      "declared_in", json_text(plugin->declared_in), "library",
                      json_text(plugin->library), "priority", plugin->priority, "enabled",
                      plugin->enabled, "error", json_text(plugin->failure), "devices", devices));
}

static int devices(const invocation *given)
{
    /* The listing tells of each failure, so the search need not. */
    graft_device_params params = given->device;
    params.log = params.log_level == GRAFT_LOG_DEBUG ? params.log : NULL;
    graft_error unavailable;
    graft_device *device = graft_device_open(&params, &unavailable);
    listing list = {.plugins = given->json ? json_array() : NULL};
    snprintf(list.in_use, sizeof list.in_use, "%s", device ? graft_device_id(device) : "");
    graft_device_free(device);

    graft_error error;
    if (!graft_plugins_list(&params, NULL, show_plugin, &list, &error)) {
        json_decref(list.plugins);
        return failure(&error);
    }
    int status = 0;
    if (given->json)
        status = print_json(json_pack("{s:o, s:o}", "device",
                                      json_text(*list.in_use ? list.in_use : NULL), "plugins",
                                      list.plugins));
    else if (*list.in_use)
        puts("* in use");
    return *list.in_use ? status : failure(&unavailable);
}

const command devices_command = {.name = "devices",
                                 .operands = "",
                                 .summary =
                                     "List the plugins and their devices, and mark the one in use",
                                 .run = devices};
