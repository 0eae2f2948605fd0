/* Turning "auto", "vulkan:1" or a list into one open device. */
#include "base/words.h"
#include "plugin/device.h"

#include <stdlib.h>

enum { BEST_DEVICE = -1, BEST_REAL_DEVICE = -2 };

typedef struct candidate {
    const plugin_config *plugin;
    int64_t index;
    bool full_precision;
    const graft_foreign *foreign;
} candidate;

typedef struct search {
    config *settings;
    const graft_device_params *params;
    const graft_foreign *foreign;
    candidate candidates[MOST_PLUGINS];
    size_t count;
} search;

static bool add_candidate(search *plan, candidate next, graft_error *error)
{
    if (plan->count == LENGTH(plan->candidates))
        return FAIL(error, GRAFT_INVALID, "the device list is too long");
    next.foreign = plan->foreign;
    plan->candidates[plan->count++] = next;
    return true;
}

static bool add_word(search *plan, char *word, graft_error *error)
{
    const config *settings = plan->settings;
    const char *names[MOST_PLUGINS + 1] = {"auto"};
    for (size_t i = 0; i < settings->plugin_count; i++)
        names[i + 1] = settings->plugins[i].name;
    const char *name = strsep(&word, ":");
    int found = FIND_NAME("device", name, names, error);
    int64_t index = BEST_DEVICE;
    if (found < 0 || (word && !parse_integer(word, 0, MOST_DEVICES - 1, &index, error)))
        return false;
    if (found > 0)
        return add_candidate(
            plan, (candidate){&settings->plugins[found - 1], index, plan->params->full_precision},
            error);
    if (word)
        return FAIL(error, GRAFT_INVALID, "\"auto\" takes no number; name the plugin");
    for (size_t i = 0; i < settings->plugin_count; i++)
        if (settings->plugins[i].enabled &&
            !add_candidate(
                plan,
                (candidate){&settings->plugins[i], BEST_REAL_DEVICE, plan->params->full_precision},
                error))
            return false;
    return true;
}

static bool list_candidates(search *plan, graft_error *error)
{
    const char *wanted = plan->params->device;
    if (!wanted && plan->params->library)
        wanted = plan->settings->plugins[0].name;
    const char *origin = NULL;
    if (!wanted) {
        origin = "GRAFT_DEVICE";
        wanted = secure_getenv(origin);
    }
    if (origin && (!wanted || !*wanted)) {
        origin = plan->settings->device_origin;
        wanted = origin ? plan->settings->device : "auto";
    }
    char *rest = arena_format(&plan->settings->memory, "%s", wanted);
    if (!rest)
        return FAIL_MEMORY(error);
    bool done = rest[strspn(rest, ", \t")] || FAIL(error, GRAFT_INVALID, "the device is empty");
    for (char *word; done && (word = strsep(&rest, ", \t"));)
        done = !*word || add_word(plan, word, error);
    return done || (origin && FAIL_AT(error, "%s", origin));
}

static int64_t pick_device(const loaded_plugin *plugin, int64_t wanted, uint32_t turn)
{
    if (wanted >= 0 || !plugin->device_count)
        return wanted >= 0 && wanted < (int64_t)plugin->device_count ? wanted : -1;
    size_t equals[MOST_DEVICES] = {0};
    size_t count = 1;
    for (size_t i = 1; i < plugin->device_count; i++) {
        const graft_device_kind kind = plugin->devices[equals[0]].kind;
        count = plugin->devices[i].kind > kind ? 0 : count;
        if (plugin->devices[i].kind >= kind)
            equals[count++] = i;
    }
    const size_t best = equals[turn % count];
    bool unwanted =
        wanted == BEST_REAL_DEVICE && plugin->devices[best].kind == GRAFT_DEVICE_SOFTWARE;
    return unwanted ? -1 : (int64_t)best;
}

static bool check_enabled(const plugin_config *plugin, graft_error *error)
{
    return plugin->enabled ||
           FAIL(error, GRAFT_UNSUPPORTED, "%s has \"enabled = no\" in the config", plugin->name);
}

/* Leaves the status at GRAFT_OK when `auto` merely finds no real device here. */
static graft_device *try_candidate(const search *plan, candidate next, graft_error *error)
{
    const char *name = next.plugin->name;
    if (!check_enabled(next.plugin, error))
        return NULL;
    loaded_plugin *plugin = plugin_load(next.plugin, plan->params, next.foreign, error);
    if (!plugin) {
        error_prefix(error, "%s did not load", name);
        return NULL;
    }
    int64_t index = pick_device(plugin, next.index, plan->params->turn);
    graft_precision precision =
        next.full_precision ? GRAFT_PRECISION_FLOAT32 : plan->settings->precision;
    bool capable = index >= 0 && (!precision || plugin->devices[index].bfloat16);
    graft_device *device = capable ? device_create(plugin, name, (size_t)index, error) : NULL;
    if (device)
        device->precision = precision;
    if (index >= 0 && !capable)
        error_set(error, GRAFT_UNSUPPORTED,
                  "%s:%d cannot do \"precision = bfloat16\", which needs matrix units, and for "
                  "vulkan a build with a recent SDK",
                  name, (int)index);
    if (index < 0 && next.index >= 0)
        error_set(error, GRAFT_UNSUPPORTED, "there is no device %s:%d; %s has %zu, counted from 0",
                  name, (int)next.index, name, plugin->device_count);
    else if (index < 0)
        error_set(error, next.index == BEST_REAL_DEVICE ? GRAFT_OK : GRAFT_UNSUPPORTED,
                  "%s found no %s", name, plugin->device_count ? "hardware device" : "device");
    if (!device)
        plugin_unload(plugin);
    return device;
}

static graft_device *with_fallback(const search *plan, const plugin_config *declared,
                                   graft_device *device, graft_error *error)
{
    const config *settings = plan->settings;
    if (!device || !declared->fallback)
        return device;
    int found = find_name("fallback", declared->fallback, settings->plugins, settings->plugin_count,
                          sizeof(plugin_config), error);
    if (found >= 0)
        device->fallback =
            try_candidate(plan, (candidate){&settings->plugins[found], BEST_DEVICE, true}, error);
    if (device->fallback)
        return device;
    error_prefix(error, "%s", declared->fallback_origin);
    graft_device_free(device);
    return NULL;
}

static graft_device *try_candidates(const search *plan, graft_error *error)
{
    host_services host;
    host_init(&host, plan->params);
    graft_error reasons = {GRAFT_UNSUPPORTED, "no usable device"};
    for (size_t i = 0; i < plan->count; i++) {
        graft_error failure = {0};
        graft_device *device =
            with_fallback(plan, plan->candidates[i].plugin,
                          try_candidate(plan, plan->candidates[i], &failure), &failure);
        if (device)
            return device;
        /* A mistake in the config must not quietly move the work to another device. */
        bool fatal = failure.status == GRAFT_INVALID || failure.status == GRAFT_OUT_OF_MEMORY;
        if (fatal || (plan->count == 1 && failure.status)) {
            error_set(error, failure.status, "%s", failure.message);
            return NULL;
        }
        host_log(&host, failure.status ? GRAFT_LOG_WARNING : GRAFT_LOG_DEBUG, "%s",
                 failure.message);
        error_set(&reasons, reasons.status, "%s%s %s", reasons.message, i ? ";" : ":",
                  failure.message);
    }
    if (!plan->count)
        error_set(&reasons, reasons.status, "no plugin is configured and enabled; see %s/plugins.d",
                  plan->settings->installation);
    error_set(error, reasons.status, "%s", reasons.message);
    return NULL;
}

/* Free the plan's settings afterwards, even after a failure. */
static bool plan_search(search *plan, const graft_device_params *params, graft_error *error)
{
    static const graft_device_params defaults = {0};
    plan->params = params ? params : &defaults;
    plan->settings = config_read(plan->params, error);
    return plan->settings && list_candidates(plan, error);
}

static graft_device *open_device(const graft_device_params *params, const graft_foreign *foreign,
                                 graft_error *error)
{
    search plan = {.foreign = foreign};
    graft_device *device = plan_search(&plan, params, error) ? try_candidates(&plan, error) : NULL;
    config_free(plan.settings);
    if (device && foreign)
        device->foreign = *foreign;
    return device;
}

graft_device *graft_device_open(const graft_device_params *params, graft_error *error)
{
    PLAIN_FLOATS;
    return open_device(params, NULL, error);
}

graft_device *graft_device_adopt(const graft_device_params *params, const graft_foreign *foreign,
                                 graft_error *error)
{
    PLAIN_FLOATS;
    return foreign_check(foreign, error) ? open_device(params, foreign, error) : NULL;
}

const void *graft_plugin_extension(const graft_device_params *params, const char *name,
                                   graft_error *error)
{
    PLAIN_FLOATS;
    search plan = {0};
    const bool found =
        plan_search(&plan, params, error) &&
        ((name && plan.count == 1) ||
         FAIL(error, GRAFT_INVALID, "an extension needs its name, and one plugin as the device")) &&
        check_enabled(plan.candidates->plugin, error);
    const void *table =
        found ? plugin_extension(plan.candidates->plugin, plan.params, name, error) : NULL;
    config_free(plan.settings);
    return table;
}
