/* The options that every GPU plugin takes. */
#include "common/options.h"
#include "gpu/gpu.h"

#include <inttypes.h>
#include <stdio.h>

static bool set_memory_limit(void *settings, const char *value, graft_error *error)
{
    return parse_bytes(value, &((gpu_settings *)settings)->memory_limit, error);
}

static bool set_limits(void *settings, const char *value, graft_error *error)
{
    static const char *const names[] = {"device", "minimal"};
    int found = FIND_NAME("set of limits", value, names, error);
    ((gpu_settings *)settings)->minimal = found == 1;
    return found >= 0;
}

static bool set_matrix_units(void *settings, const char *value, graft_error *error)
{
    static const char *const names[] = {"auto", "no", "always"};
    int found = FIND_NAME("use of the matrix units", value, names, error);
    if (found >= 0)
        ((gpu_settings *)settings)->matrices = (unsigned)found;
    return found >= 0;
}

bool gpu_read_options(gpu_settings *settings, const graft_option *options, size_t count,
                      graft_error *error)
{
    static const option_rule rules[] = {{"memory_limit", set_memory_limit},
                                        {"limits", set_limits},
                                        {"matrix_units", set_matrix_units}};
    return options_apply(rules, LENGTH(rules), options, count, settings, error);
}

void gpu_clamp_limits(gpu_limits *limits, const gpu_settings *settings)
{
    const bool minimal = settings->minimal;
    limits->threads =
        1 << (31 - __builtin_clz((unsigned)min64(limits->threads, minimal ? 128 : 1024)));
    limits->shared_bytes = (int)min64(limits->shared_bytes, minimal ? 16 << 10 : 48 << 10);
    limits->bindings = (int)min64(limits->bindings, minimal ? 4 : MOST_BINDINGS);
    limits->alignment = (uint64_t)max64((int64_t)limits->alignment, 256);
    /* OpenCL has no such limit to lower, and a second axis would put barriers inside a branch. */
    limits->groups_an_axis =
        min64(limits->groups_an_axis, minimal && !limits->straight_barriers ? 65535 : INT32_MAX);
    limits->prefers_matrices = settings->matrices == MATRICES_ALWAYS;
    if (minimal || settings->matrices == MATRICES_NEVER)
        limits->matrices = MATRIX_NONE;
    limits->bfloat16 &= limits->matrices != MATRIX_NONE;
    if (minimal && limits->addresses)
        limits->binding_bytes = 128 << 20;
    /* Indices are 32 bits wide. */
    if (limits->largest_allocation > (uint64_t)16 << 30)
        limits->largest_allocation = (uint64_t)16 << 30;
    limits->largest_allocation -= limits->largest_allocation % limits->alignment;
}

gpu_budget gpu_budget_for(uint64_t device_memory, const gpu_settings *settings)
{
    bool configured = settings->memory_limit && settings->memory_limit < device_memory;
    return (gpu_budget){.capacity = configured ? settings->memory_limit : device_memory,
                        .configured = configured};
}

bool gpu_reserve(gpu_budget *budget, const gpu_limits *limits, uint64_t bytes, graft_error *error)
{
    if (bytes > budget->capacity - budget->used)
        return FAIL(error, GRAFT_OUT_OF_MEMORY,
                    "out of device memory: %s more is needed, and %s of %s %s is in use",
                    bytes_phrase(bytes).chars, bytes_phrase(budget->used).chars,
                    budget->configured ? "the memory_limit of" : "the device's",
                    bytes_phrase(budget->capacity).chars);
    if (bytes > limits->largest_allocation)
        return FAIL(error, GRAFT_OUT_OF_MEMORY,
                    "out of device memory: %s is needed in one piece, and the limit is %s",
                    bytes_phrase(bytes).chars, bytes_phrase(limits->largest_allocation).chars);
    budget->used += bytes;
    budget->peak = budget->used > budget->peak ? budget->used : budget->peak;
    return true;
}

void gpu_log_peak(const gpu_budget *budget, const graft_host *host)
{
    char line[64];
    snprintf(line, sizeof line, "peak device memory: %" PRIu64 " bytes", budget->peak);
    if (host->log)
        host->log(host, line);
}
