/* The pieces of source text that every template needs. */
#include "gpu/part.h"

#include <inttypes.h>

/* Comments are for the templates' readers; leaving them out keeps cache keys short. */
void fill(text *out, const char *pattern, const field *fields, size_t count)
{
    while (*pattern) {
        int plain = (int)strcspn(pattern + 1, "$/") + 1;
        int name = *pattern == '$' ? (int)strspn(pattern + 1, "abcdefghijklmnopqrstuvwxyz_") : 0;
        const char *comment_end = strncmp(pattern, "/*", 2) ? NULL : strstr(pattern, "*/");
        size_t i = 0;
        while (name && i < count &&
               (strncmp(fields[i].name, pattern + 1, (size_t)name) != 0 || fields[i].name[name]))
            i++;
        if (comment_end) {
            pattern = comment_end + 2;
        } else if (name && i < count) {
            text_add(out, "%s", fields[i].value);
            pattern += name + 1;
        } else {
            text_add(out, "%.*s", plain, pattern);
            pattern += plain;
        }
    }
}

void fields_add(const writer *out, field_list *list, const field *fields, size_t count)
{
    for (size_t i = 0; i < count; i++)
        LIST_ADD(out->memory, *list, fields[i]);
}

/* Negative numbers wrap, as the unsigned arithmetic that uses them does. */
const char *number(const writer *out, int64_t value)
{
    return arena_format(out->memory, "%" PRIu32 "u", (uint32_t)value);
}

void write_coordinates(text *code, const nest *loops, int first, int end, const char *index,
                       int width)
{
    int64_t total = 1;
    for (int axis = first; axis < end; axis++)
        total *= loops->sizes[axis] / (axis == end - 1 ? width : 1);
    int64_t inner = total;
    for (int axis = first; axis < end; axis++) {
        int step = axis == end - 1 ? width : 1;
        int64_t size = loops->sizes[axis] / step;
        bool outermost = inner == total;
        inner /= size;
        text_add(code, "const uint i%d = %s", axis, size == 1 ? "0u" : index);
        if (size > 1 && inner > 1)
            text_add(code, " / %" PRId64 "u", inner);
        if (size > 1 && !outermost)
            text_add(code, " %% %" PRId64 "u", size);
        text_add(code, step > 1 ? " * 4u;\n" : ";\n");
    }
}

const char *address(const writer *out, const nest *loops, const nest_access *access, int64_t shift)
{
    text sum = {.memory = out->memory};
    text_add(&sum, "(%s", number(out, access->offset + shift));
    for (int axis = 0; axis < loops->rank; axis++)
        if (access->strides[axis] && loops->sizes[axis] > 1)
            text_add(&sum, " + i%d * %s", axis, number(out, access->strides[axis]));
    if (access->step)
        text_add(&sum, " + step * %s", number(out, access->step));
    text_add(&sum, ")");
    return sum.chars;
}

bool is_quad(const nest *loops, const nest_access *access, int axis)
{
    bool aligned = access->strides[axis] == 1 && loops->sizes[axis] % QUAD == 0 &&
                   access->offset % QUAD == 0 && access->choice_stride % QUAD == 0 &&
                   access->step % QUAD == 0;
    for (int other = 0; other < loops->rank; other++)
        aligned &= other == axis || loops->sizes[other] == 1 || access->strides[other] % QUAD == 0;
    return aligned;
}

const char *memory_at(writer *out, int array, const char *index, bool quad, bool written)
{
    gpu_kernel *kernel = out->kernel;
    int slot = 0;
    while (slot < kernel->arguments.count && kernel->arguments.items[slot].array != array)
        slot++;
    bool far = out->list->array_bytes.items[array] > out->limits->binding_bytes;
    if (slot == kernel->arguments.count)
        LIST_ADD(out->memory, kernel->arguments, (gpu_argument){array, false, far});
    kernel->arguments.items[slot].written |= written;
    if (!index)
        return arena_format(out->memory, "b%d", slot);
    return arena_format(out->memory, "%s(b%d, %s)",
                        !quad ? "WORD"
                        : far ? "FAR_QUAD"
                              : "QUAD",
                        slot, index);
}
