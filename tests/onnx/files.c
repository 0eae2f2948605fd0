#include "files.h"

#include <math.h>
#include <stdlib.h>

bytes join(size_t count, const bytes *parts)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += parts[i].size;
    char *data = ARENA_NEW(&test_memory, char, size + 1);
    for (size_t i = 0, at = 0; i < count; at += parts[i++].size)
        if (parts[i].size)
            memcpy(data + at, parts[i].data, parts[i].size);
    return (bytes){data, size};
}

static bytes varint(uint64_t value)
{
    char digits[10];
    size_t count = 0;
    for (; value > 127; value >>= 7)
        digits[count++] = (char)(value | 128);
    digits[count++] = (char)value;
    return JOIN({digits, count});
}

bytes number_field(int field, int64_t value)
{
    return JOIN(varint((uint64_t)field << 3), varint((uint64_t)value));
}

bytes bytes_field(int field, bytes content)
{
    return JOIN(varint((uint64_t)field << 3 | 2), varint(content.size), content);
}

bytes text_field(int field, const char *content)
{
    return bytes_field(field, (bytes){content, strlen(content)});
}

static bytes attribute(const char *name, char *value)
{
    enum { NUMBER = 1, WHOLE = 2, WORD = 3, WHOLES = 7, TYPE = 20 };
    bytes fields = text_field(1, name);
    if (*value >= 'A' || *value == '.')
        return JOIN(fields, text_field(4, value), number_field(TYPE, WORD));
    if (strchr(value, '.'))
        return JOIN(fields, varint(2 << 3 | 5), {(const char *)&(float){strtof(value, NULL)}, 4},
                    number_field(TYPE, NUMBER));
    if (!strchr(value, ','))
        return JOIN(fields, number_field(3, strtoll(value, NULL, 10)), number_field(TYPE, WHOLE));
    for (; *value; value += *value == ',')
        fields = JOIN(fields, number_field(8, strtoll(value, &value, 10)));
    return JOIN(fields, number_field(TYPE, WHOLES));
}

bytes node_with(const char *words, bytes attributes)
{
    char *rest = FORMAT("%s", words);
    bytes fields = JOIN(text_field(4, strsep(&rest, " ")), attributes);
    int side = 1;
    for (char *word; (word = strsep(&rest, " "));) {
        const char *name = strsep(&word, "=");
        if (word)
            fields = JOIN(fields, bytes_field(5, attribute(name, word)));
        else if (*name == '>')
            side = 2;
        else
            fields = JOIN(fields, text_field(side, name));
    }
    return bytes_field(1, fields);
}

bytes node(const char *words)
{
    return node_with(words, (bytes){0});
}

bytes tensor(const char *name, int element, graft_shape shape, bytes values)
{
    bytes fields = JOIN(text_field(8, name), number_field(2, element), values);
    for (int axis = 0; axis < shape.rank; axis++)
        fields = JOIN(fields, number_field(1, shape.sizes[axis]));
    return bytes_field(5, fields);
}

bytes floats(const char *name, graft_shape shape, const float *values)
{
    const int64_t count = graft_shape_count(&shape);
    const bytes raw = {(const char *)(values ? values : random_floats(count)), (size_t)count * 4};
    return tensor(name, FLOAT, shape, bytes_field(9, raw));
}

bytes integers(const char *name, graft_shape shape, const int64_t *values)
{
    const bytes raw = {(const char *)values, (size_t)graft_shape_count(&shape) * 8};
    return tensor(name, INT64, shape, bytes_field(9, raw));
}

bytes input(const char *name, int element, graft_shape shape)
{
    bytes sizes = {0};
    for (int axis = 0; axis < shape.rank; axis++)
        sizes = JOIN(sizes, bytes_field(1, shape.sizes[axis] == FREE
                                               ? text_field(2, "free")
                                               : number_field(1, shape.sizes[axis])));
    const bytes type = bytes_field(1, JOIN(number_field(1, element), bytes_field(2, sizes)));
    return bytes_field(11, JOIN(text_field(1, name), bytes_field(2, type)));
}

bytes output(const char *name)
{
    return bytes_field(12, text_field(1, name));
}

void write_model(const char *path, int opset, bytes graph)
{
    const bytes model =
        JOIN(number_field(1, 8), bytes_field(8, number_field(2, opset)), bytes_field(7, graph));
    write_bytes(path, model.data, model.size);
}

graft_model *try_model(bytes graph)
{
    write_model("m.onnx", 20, graph);
    return graft_model_load("m.onnx", &last_error);
}

graft_data *random_data(graft_shape shape)
{
    graft_data *data = graft_data_create(
        &(graft_tensor){shape, .values = random_floats(graft_shape_count(&shape))}, NULL,
        &last_error);
    assert_done(data);
    return data;
}

void assert_same_values(const float *actual, const float *expected, int64_t count)
{
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, fabs((double)expected[i]));
    assert_true(largest > 0);
    for (int64_t i = 0; i < count; i++)
        assert_near(actual[i], expected[i], 4e-6 * largest);
}
