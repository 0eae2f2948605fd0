/* Plugins that the loader must refuse, one for each FLAW; and LISTED, which only lists devices. */
#include <graft/backend.h>

#include <stdio.h>
#include <string.h>

#define DECLINES 1
#define OTHER_MAJOR 2
#define SHORT_VTABLE 3
#define NULL_ENTRY 4
#define NO_SYMBOL 5
#define LISTED 6
#define NEEDS_ABSENT 7

GRAFT_API int elsewhere(void);

#if FLAW == NO_SYMBOL
int elsewhere(void)
{
    return 0;
}
#else
/* The option `kinds` has a digit for each device. The core keeps the text until a device is open.
 */
static graft_status start(const graft_host *host, const graft_option *options, size_t count,
                          graft_backend_plugin **plugin, graft_error *error)
{
    *plugin = (graft_backend_plugin *)(count ? options[0].value : "");
    return GRAFT_OK;
}

static bool describe(graft_backend_plugin *plugin, uint32_t index, graft_device_info *info)
{
    const char *kinds = (const char *)plugin;
    if (index >= strlen(kinds))
        return false;
    info->kind = (graft_device_kind)(kinds[index] - '0');
    snprintf(info->name, sizeof info->name, "twin");
    return true;
}

static graft_status open_device(graft_backend_plugin *plugin, uint32_t index,
                                graft_backend_device **device, graft_error *error)
{
    *device = NULL;
    return GRAFT_OK;
}

static void stop(graft_backend_plugin *plugin)
{
}

static void close_device(graft_backend_device *device)
{
}

static graft_status finish(graft_backend_device *device, graft_token token, graft_error *error)
{
    return GRAFT_OK;
}

const graft_backend *graft_backend_entry(const graft_host *host)
{
    static graft_backend backend;
    /* The entries that no test calls need only be set. */
    memset(&backend, 0xff, sizeof backend);
    backend.size =
        FLAW == SHORT_VTABLE ? offsetof(graft_backend, run) : offsetof(graft_backend, timings);
    backend.abi_major = GRAFT_ABI_MAJOR + (FLAW == OTHER_MAJOR);
    backend.start = start;
    backend.stop = stop;
    backend.describe = describe;
    backend.open = open_device;
    backend.close = close_device;
    backend.wait = FLAW == NULL_ENTRY ? NULL : finish;
#if FLAW == NEEDS_ABSENT
    elsewhere();
#endif
    return FLAW == DECLINES ? NULL : &backend;
}
#endif
