/* What every command prints. */
#include "cli/cli.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

int usage_error(const invocation *given, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("graft: ", stderr);
    vfprintf(stderr, format, arguments);
    fprintf(stderr, " (see 'graft %s --help')\n", given->command->name);
    va_end(arguments);
    return EXIT_USAGE;
}

int failure(const graft_error *error)
{
    fprintf(stderr, "graft: %s\n", error->message);
    return EXIT_FAILED;
}

int out_of_memory(void)
{
    return failure(&(graft_error){GRAFT_OUT_OF_MEMORY, "out of host memory"});
}

int print_json(json_t *value)
{
    if (!value)
        return out_of_memory();
    json_dumpf(value, stdout, JSON_REAL_PRECISION(9));
    putchar('\n');
    json_decref(value);
    return 0;
}

int save_text(const char *path, void (*print)(FILE *out, const void *user), const void *user)
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return out_of_memory();
    print(out, user);
    bool whole = !ferror(out);
    whole &= !fclose(out);
    graft_error error;
    int status = !whole                                      ? out_of_memory()
                 : graft_file_save(path, text, size, &error) ? 0
                                                             : failure(&error);
    free(text);
    return status;
}

json_t *json_number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *json_text(const char *text)
{
    if (!text)
        return json_null();
    json_t *string = json_string(text);
    char *plain = string ? NULL : strdup(text);
    if (!plain)
        return string;
    for (char *at = plain; *at; at++)
        if (*at & 0x80)
            *at = '?';
    string = json_string(plain);
    free(plain);
    return string;
}

json_t *json_shape(graft_shape shape)
{
    json_t *sizes = json_array();
    for (int axis = 0; axis < shape.rank; axis++)
        json_array_append_new(sizes, json_integer(shape.sizes[axis]));
    return sizes;
}

void print_name(const char *prefix, const char *name)
{
    fputs(prefix, stdout);
    for (; *name; name++)
        putchar((unsigned char)*name < ' ' ? ' ' : *name);
}

json_t *json_names(const char *const *names, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_text(names[i]));
    return list;
}

json_t *json_classes(const graft_model_info *model)
{
    return model->class_names ? json_names(model->class_names, (size_t)model->classes) : NULL;
}

void announce_device(const invocation *given, const graft_device *device)
{
    const graft_device_info *info = graft_device_describe(device);
    if (!given->quiet)
        fprintf(stderr, "device %s: %s%s%s\n", graft_device_id(device), info->name,
                *info->details ? ", " : "", info->details);
}
