#include "plugin/config.h"

#include "base/words.h"
#include "io/file.h"
#include "io/ini.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

const char *user_folder(arena *memory, const char *variable, const char *fallback)
{
    const char *folder = secure_getenv(variable);
    if (folder && *folder == '/')
        return arena_format(memory, "%s/graft", folder);
    const char *home = secure_getenv("HOME");
    return home && *home == '/' ? arena_format(memory, "%s/%s/graft", home, fallback) : "";
}

static char library_path[PATH_MAX];

/* At load, since the name may be relative and the host may change its folder afterwards. */
__attribute__((constructor)) static void find_library(void)
{
    Dl_info library;
    if (!dladdr(library_path, &library) || !realpath(library.dli_fname, library_path))
        *library_path = '\0';
}

const char *installation_folder(arena *memory, graft_error *error)
{
    if (!*library_path) {
        error_set(error, GRAFT_FAILED, "cannot find the folder that holds libgraft");
        return NULL;
    }
    char *folder = path_beside(memory, library_path, "graft");
    struct stat status;
    if (!folder)
        (void)FAIL_MEMORY(error);
    else if (stat(folder, &status) || !S_ISDIR(status.st_mode))
        *strrchr(folder, '/') = '\0';
    return folder;
}

static bool set_general(config *settings, const ini_entry *entry, graft_error *error)
{
    static const char *const keys[] = {"device", "precision"};
    static const char *const precisions[] = {"float32", "bfloat16"};
    int key = FIND_NAME("key", entry->key, keys, error);
    if (key == 0) {
        settings->device = entry->value;
        settings->device_origin = entry->origin;
    }
    if (key != 1)
        return key == 0;
    int precision = FIND_NAME("precision", entry->value, precisions, error);
    settings->precision = precision > 0 ? GRAFT_PRECISION_BFLOAT16 : GRAFT_PRECISION_FLOAT32;
    return precision >= 0;
}

/* Always a path with a folder, so that dlopen never searches. */
static bool set_library(config *settings, plugin_config *plugin, const char *file, const char *name,
                        graft_error *error)
{
    char real_file[PATH_MAX];
    if (!realpath(file, real_file))
        return FAIL(error, GRAFT_IO, "a config that names a library must be a file in a folder");
    const char *beside = path_beside(&settings->memory, real_file, name);
    const char *shipped =
        arena_format(&settings->memory, "%s/backends/%s", settings->installation, name);
    if (!beside || !shipped)
        return FAIL_MEMORY(error);
    bool use_shipped = !strchr(name, '/') && access(beside, F_OK) && !access(shipped, F_OK);
    plugin->library = use_shipped ? shipped : beside;
    plugin->declared_in = file;
    return true;
}

static bool set_option(plugin_config *plugin, const ini_entry *entry, graft_error *error)
{
    size_t index = 0;
    while (index < plugin->option_count && strcmp(plugin->options[index].key, entry->key) != 0)
        index++;
    if (index == MOST_OPTIONS)
        return FAIL(error, GRAFT_INVALID, "a plugin takes at most %d options", MOST_OPTIONS);
    plugin->options[index] = (graft_option){entry->key, entry->value, entry->origin};
    plugin->option_count += index == plugin->option_count;
    return true;
}

static bool set_plugin(config *settings, const char *file, const ini_entry *entry,
                       bool from_plugins_folder, graft_error *error)
{
    int index = find_name("", entry->section, settings->plugins, settings->plugin_count,
                          sizeof(plugin_config), NULL);
    if (index < 0) {
        if (settings->plugin_count == MOST_PLUGINS)
            return FAIL(error, GRAFT_INVALID, "more than %d plugins", MOST_PLUGINS);
        index = (int)settings->plugin_count++;
        settings->plugins[index] = (plugin_config){.name = entry->section,
                                                   .declared_in = file,
                                                   .origin = entry->origin,
                                                   .from_plugins_folder = from_plugins_folder,
                                                   .enabled = true};
    }
    plugin_config *plugin = &settings->plugins[index];
    static const char *const keys[] = {"library", "enabled", "priority", "fallback"};
    int64_t priority;
    switch (FIND_NAME("", entry->key, keys, NULL)) {
    case 0: return set_library(settings, plugin, file, entry->value, error);
    case 1: return parse_boolean(entry->value, &plugin->enabled, error);
    case 2:
        if (!parse_integer(entry->value, -1000000, 1000000, &priority, error))
            return false;
        plugin->priority = (int)priority;
        return true;
    case 3:
        plugin->fallback = strcmp(entry->value, "none") != 0 ? entry->value : NULL;
        plugin->fallback_origin = entry->origin;
        return true;
    default: return set_option(plugin, entry, error);
    }
}

static bool read_file(config *settings, const char *path, bool from_plugins_folder,
                      graft_error *error)
{
    static const char *const general[] = {"graft"};
    ini_entry *entry;
    if (!path)
        return FAIL_MEMORY(error);
    if (!ini_read(&settings->memory, path, &entry, error))
        return false;
    for (; entry; entry = entry->next) {
        bool done;
        if (!*entry->section)
            done = FAIL(error, GRAFT_INVALID, "\"%s\" needs a section above it, such as [graft]",
                        entry->key);
        else if (FIND_NAME("", entry->section, general, NULL) == 0)
            done = set_general(settings, entry, error);
        else
            done = set_plugin(settings, path, entry, from_plugins_folder, error);
        if (!done)
            return FAIL_AT(error, "%s", entry->origin);
    }
    return true;
}

static int is_conf(const struct dirent *entry)
{
    const char *dot = strrchr(entry->d_name, '.');
    return entry->d_name[0] != '.' && dot && !strcmp(dot, ".conf");
}

static int by_name(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static bool read_folder(config *settings, const char *folder, graft_error *error)
{
    const char *plugins = arena_format(&settings->memory, "%s/plugins.d", folder);
    const char *general = arena_format(&settings->memory, "%s/graft.conf", folder);
    struct dirent **entries = NULL;
    int count = plugins ? scandir(plugins, &entries, is_conf, by_name) : 0;
    bool done = (plugins && general && (count >= 0 || errno != ENOMEM)) || FAIL_MEMORY(error);
    for (int i = 0; i < count; i++) {
        const char *path = arena_format(&settings->memory, "%s/%s", plugins, entries[i]->d_name);
        done = done && read_file(settings, path, true, error);
        free(entries[i]);
    }
    free(entries);
    return done && (access(general, F_OK) || read_file(settings, general, false, error));
}

/* A section without a library is most likely a misspelt name, whose keys would go unheard. */
static bool check_sections(const config *settings, graft_error *error)
{
    const char *known[MOST_PLUGINS + 1] = {"graft"};
    size_t count = 1;
    for (size_t i = 0; i < settings->plugin_count; i++)
        if (settings->plugins[i].library)
            known[count++] = settings->plugins[i].name;
    for (size_t i = 0; i < settings->plugin_count; i++) {
        const plugin_config *plugin = &settings->plugins[i];
        if (plugin->library || plugin->from_plugins_folder || !plugin->enabled)
            continue;
        FIND_NAME("section", plugin->name, known, error);
        return FAIL_AT(error, "%s: no \"library\" declares a new plugin", plugin->origin);
    }
    return true;
}

static int by_priority(const void *first, const void *second)
{
    const plugin_config *a = first;
    const plugin_config *b = second;
    return a->priority != b->priority ? b->priority - a->priority : strcmp(a->name, b->name);
}

/* build/libacme.so.1 is named acme. */
static bool use_library(config *settings, const char *path, graft_error *error)
{
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    name += strncmp(name, "lib", 3) ? 0 : 3;
    int length = (int)strcspn(name, ".:, \t");
    settings->plugin_count = 1;
    settings->plugins[0] = (plugin_config){
        .name = length ? arena_format(&settings->memory, "%.*s", length, name) : "plugin",
        .library = arena_format(&settings->memory, "%s%s", strchr(path, '/') ? "" : "./", path),
        .declared_in = "the arguments",
        .enabled = true};
    return (settings->plugins[0].name && settings->plugins[0].library) || FAIL_MEMORY(error);
}

config *config_read(const graft_device_params *params, graft_error *error)
{
    config *settings = allocate(1, sizeof *settings, error);
    if (!settings)
        return NULL;
    const char *path = params->config ? params->config : secure_getenv("GRAFT_CONFIG");
    const char *user = user_folder(&settings->memory, "XDG_CONFIG_HOME", ".config");
    settings->installation = installation_folder(&settings->memory, error);
    if (settings->installation && (user || FAIL_MEMORY(error)) &&
        read_folder(settings, settings->installation, error) &&
        read_folder(settings, "/etc/graft", error) &&
        (!*user || read_folder(settings, user, error)) &&
        (!path || !*path ||
         read_file(settings, arena_format(&settings->memory, "%s", path), false, error)) &&
        check_sections(settings, error) &&
        (!params->library || use_library(settings, params->library, error))) {
        qsort(settings->plugins, settings->plugin_count, sizeof(plugin_config), by_priority);
        return settings;
    }
    config_free(settings);
    return NULL;
}

void config_free(config *settings)
{
    if (settings)
        arena_free(&settings->memory);
    free(settings);
}
