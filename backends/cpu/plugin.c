/* The cpu plugin's options and device. */
#include "common/host_memory.h"
#include "common/options.h"
#include "cpu/cpu.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

struct graft_backend_plugin {
    const graft_host *host;
    const kernel_set *kernels;
    int64_t threads;
    bool blas, blas_is_set;
};

/* Fills in the kernel sets that this processor runs, the best last. */
static size_t list_kernel_sets(kernel_set const **sets)
{
    size_t count = 0;
    sets[count++] = &kernels_baseline;
#ifdef __x86_64__
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        sets[count++] = &kernels_avx2;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
        sets[count++] = &kernels_avx512;
#endif
    return count;
}

static bool set_instructions(void *settings, const char *given, graft_error *error)
{
    const kernel_set *sets[3];
    const char *names[4] = {"auto"};
    size_t count = list_kernel_sets(sets);
    for (size_t i = 0; i < count; i++)
        names[i + 1] = sets[i]->name;
    int found = FIND_NAME("instruction set for this processor", given, names, error);
    if (found >= 0)
        ((graft_backend_plugin *)settings)->kernels = sets[found ? (size_t)found - 1 : count - 1];
    return found >= 0;
}

static bool set_threads(void *settings, const char *given, graft_error *error)
{
    return parse_integer(given, 1, MOST_THREADS, &((graft_backend_plugin *)settings)->threads,
                         error);
}

static bool set_blas(void *settings, const char *given, graft_error *error)
{
    graft_backend_plugin *plugin = settings;
    plugin->blas_is_set = true;
    return parse_boolean(given, &plugin->blas, error);
}

static graft_status start(const graft_host *host, const graft_option *options, size_t option_count,
                          graft_backend_plugin **started, graft_error *error)
{
    static const option_rule rules[] = {
        {"threads", set_threads}, {"instructions", set_instructions}, {"blas", set_blas}};
    graft_backend_plugin settings = {.host = host,
                                     .threads = max64(1, usable_cores() / (int64_t)host->sharers)};
    if (!set_instructions(&settings, "auto", error) ||
        !options_apply(rules, LENGTH(rules), options, option_count, &settings, error))
        return error->status;
    /* OpenBLAS has tuned kernels for the processors that get only the portable ones here. */
    if (!settings.blas_is_set)
        settings.blas = settings.kernels == &kernels_baseline;
    *started = allocate(1, sizeof settings, error);
    if (!*started)
        return error->status;
    **started = settings;
    return GRAFT_OK;
}

static void stop(graft_backend_plugin *plugin)
{
    free(plugin);
}

static bool describe(graft_backend_plugin *plugin, uint32_t index, graft_device_info *info)
{
    if (index)
        return false;
    info->kind = GRAFT_DEVICE_CPU;
    info->memory = host_memory_size();
    snprintf(info->details, sizeof info->details, "%d thread%s, %s%s", (int)plugin->threads,
             plugin->threads == 1 ? "" : "s", plugin->kernels->name,
             plugin->blas ? ", OpenBLAS" : "");
    snprintf(info->name, sizeof info->name, "CPU");
    FILE *file = fopen("/proc/cpuinfo", "re");
    char line[256];
    while (file && fgets(line, sizeof line, file))
        if (sscanf(line, "model name : %200[^\n]", info->name) == 1)
            break;
    if (file)
        fclose(file);
    return true;
}

static bool load_blas(machine *cpu, graft_error *error)
{
    Dl_info self;
    char path[PATH_MAX];
    const char *slash = dladdr(&kernels_baseline, &self) ? strrchr(self.dli_fname, '/') : NULL;
    if (!slash)
        return FAIL(error, GRAFT_FAILED, "cannot find the plugin's own folder");
    snprintf(path, sizeof path, "%.*s/libgraft-cpu-blas.so", (int)(slash - self.dli_fname),
             self.dli_fname);
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    void *symbol = module ? dlsym(module, "graft_blas_start") : NULL;
    if (!symbol)
        return FAIL(error, GRAFT_FAILED,
                    "cannot load OpenBLAS: %s; set \"blas = no\" to do without", dlerror());
    blas_multiply *(*start_blas)(void);
    memcpy(&start_blas, &symbol, sizeof start_blas);
    cpu->blas = start_blas();
    dlclose(module);
    return true;
}

static void close_device(graft_backend_device *device)
{
    pool_free(device->workers);
    free(device->buffers);
    free(device);
}

static graft_status open_device(graft_backend_plugin *plugin, uint32_t index,
                                graft_backend_device **opened, graft_error *error)
{
    graft_backend_device *device = allocate(1, sizeof *device, error);
    if (!device)
        return error->status;
    *device = (graft_backend_device){
        .host = plugin->host,
        .cpu = {.kernels = plugin->kernels, .threads = (int)plugin->threads},
        .workers = pool_create((int)plugin->threads, error),
    };
    if (!device->workers || (plugin->blas && !load_blas(&device->cpu, error))) {
        close_device(device);
        return error->status;
    }
    *opened = device;
    return GRAFT_OK;
}

static graft_status allocate_storage(graft_backend_device *device, uint64_t bytes,
                                     graft_backend_storage **storage, graft_error *error)
{
    return host_memory_allocate(device, bytes > UINT64_MAX - OVERREAD ? bytes : bytes + OVERREAD,
                                storage, error);
}

static bool supports(graft_backend_device *device, const graft_command *command)
{
    return command->opcode == GRAFT_COMMAND_SCATTER || nest_supports(command);
}

enum { COPY_BYTES = 256 << 10 }; /* for one thread at a time */

typedef struct copy {
    char *to;
    const char *from;
    int64_t bytes;
} copy;

static void copy_part(void *user, int64_t part, int thread)
{
    const copy *whole = user;
    const int64_t start = part * COPY_BYTES;
    memcpy(whole->to + start, whole->from + start, (size_t)min64(COPY_BYTES, whole->bytes - start));
}

static graft_status copy_bytes(graft_backend_device *device, copy whole, graft_token *token)
{
    if (whole.bytes >= 4 * (int64_t)COPY_BYTES)
        pool_run(device->workers, divide_up(whole.bytes, COPY_BYTES), copy_part, &whole);
    else
        memcpy(whole.to, whole.from, (size_t)whole.bytes);
    *token = 0;
    return GRAFT_OK;
}

static graft_status write_storage(graft_backend_device *device, graft_backend_storage *storage,
                                  uint64_t offset, const void *data, uint64_t bytes,
                                  graft_token *token, graft_error *error)
{
    return copy_bytes(device, (copy){(char *)storage + offset, data, (int64_t)bytes}, token);
}

static graft_status read_storage(graft_backend_device *device, graft_backend_storage *storage,
                                 uint64_t offset, void *data, uint64_t bytes, graft_token *token,
                                 graft_error *error)
{
    return copy_bytes(device, (copy){data, (const char *)storage + offset, (int64_t)bytes}, token);
}

/* A stream fills and drains the storage itself. */
static graft_status lane_open(graft_backend_device *device, graft_backend_storage *storage,
                              uint64_t bytes, bool to_device, graft_backend_lane **opened,
                              void **memory, graft_error *error)
{
    *opened = *memory = storage;
    return GRAFT_OK;
}

static void lane_close(graft_backend_device *device, graft_backend_lane *lane)
{
}

static graft_status lane_copy(graft_backend_device *device, graft_backend_lane *lane,
                              graft_error *error)
{
    return GRAFT_OK;
}

const graft_backend *graft_backend_entry(const graft_host *host)
{
    static const graft_backend backend = {
        .size = sizeof backend,
        .abi_major = GRAFT_ABI_MAJOR,
        .abi_minor = GRAFT_ABI_MINOR,
        .start = start,
        .stop = stop,
        .describe = describe,
        .open = open_device,
        .close = close_device,
        .allocate = allocate_storage,
        .free = host_memory_free,
        .write = write_storage,
        .read = read_storage,
        .wait = host_memory_wait,
        .supports = supports,
        .create_program = cpu_create_program,
        .destroy_program = cpu_destroy_program,
        .run = cpu_run,
        .timings = cpu_timings,
        .open_lane = lane_open,
        .close_lane = lane_close,
        .copy_lane = lane_copy,
    };
    return &backend;
}
