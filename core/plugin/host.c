#include "plugin/host.h"

static void log_debug(const graft_host *abi, const char *message)
{
    const host_services *host = (const host_services *)abi;
    host->log(host->log_user, GRAFT_LOG_DEBUG, message);
}

void host_init(host_services *host, const graft_device_params *params)
{
    *host = (host_services){
        .abi = {.size = sizeof(graft_host),
                .abi_major = GRAFT_ABI_MAJOR,
                .abi_minor = GRAFT_ABI_MINOR,
                .log = params->log && params->log_level >= GRAFT_LOG_DEBUG ? log_debug : NULL,
                .cache_load = cache_load,
                .cache_store = cache_store,
                .plan_memory = plan_memory,
                .sharers = params->sharers ? params->sharers : 1},
        .log = params->log,
        .log_user = params->log_user,
    };
}

void host_log(const host_services *host, graft_log_level level, const char *format, ...)
{
    if (!host->log || (level == GRAFT_LOG_DEBUG && !host->abi.log))
        return;
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    print_list(message, sizeof message, format, arguments);
    va_end(arguments);
    host->log(host->log_user, level, message);
}
