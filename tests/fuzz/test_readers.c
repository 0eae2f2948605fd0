/* The readers' fast ways, which only large or well-formed files reach, against their plain ones. */
#include "support.h"

#include "io/npz.h"
#include "io/safetensors.h"
#include "io/workers.h"

#include <math.h>
#include <stdlib.h>

static unsigned short seed[3];

static double value_of(number_format format, uint64_t bits)
{
    const int width = 8 * format.bytes;
    const int fraction = format.kind == 'B' ? 7 : width == 16 ? 10 : width == 32 ? 23 : 52;
    const bool top = bits >> (width - 1);
    if (format.kind == 'u' || format.kind == 'i')
        return top && format.kind == 'i' ? -1 - (double)(~bits << (64 - width) >> (64 - width))
                                         : (double)bits;
    const int most = (1 << (width - 1 - fraction)) - 1;
    const int exponent = (int)(bits >> fraction) & most;
    const double digits = ldexp((double)(bits << (64 - fraction) >> (64 - fraction)), -fraction);
    const double size = exponent == most
                            ? (digits > 0 ? (double)NAN : HUGE_VAL)
                            : ldexp(digits + (exponent > 0), exponent + !exponent - most / 2);
    return top ? -size : size;
}

static void check_format(number_format format)
{
    enum { COUNT = 1 << 16 };
    static uint8_t raw[COUNT * 8];
    static uint32_t words[COUNT];
    static double expected[COUNT];
    const graft_tensor converted = {.type = number_type(format), .values = words};
    const int unused = 64 - 8 * format.bytes;
    for (int i = 0; i < COUNT; i++) {
        uint64_t bits = format.bytes <= 2 ? (uint64_t)i : (uint64_t)jrand48(seed);
        if (format.kind == 'f' && format.bytes == 8)
            bits = bits << 32 | (uint64_t)nrand48(seed);
        bits = (format.kind == 'u' ? bits & INT32_MAX : bits) << unused >> unused;
        expected[i] = value_of(format, bits);
        for (int at = 0; at < format.bytes; at++)
            raw[i * format.bytes + (format.big_endian ? format.bytes - 1 - at : at)] =
                (uint8_t)(bits >> 8 * at);
    }
    assert_done(numbers_convert(format, raw, COUNT, words, &last_error));
    for (int i = 0; i < COUNT; i++) {
        const double wanted =
            converted.type == GRAFT_FLOAT32 ? (double)(float)expected[i] : expected[i];
        const double actual = tensor_at(&converted, i);
        require(actual == wanted || (isnan(actual) && isnan(wanted)), "%c%d: %g, not %g",
                format.kind, format.bytes, actual, wanted);
    }
}

static void every_number_format_converts_exactly(void **state)
{
    for (const char *name = "f2f4f8B2i1i2i4i8u1u2u4u8"; *name; name += 2)
        for (int big = 0; big < 2; big++)
            check_format((number_format){name[0], name[1] - '0', big});
}

static void a_bad_value_is_named_wherever_it_lies(void **state)
{
    enum { COUNT = 40000 };
    static float floats[COUNT];
    static int64_t integers[COUNT];
    static const int places[] = {0, 1023, 1024, 32768, COUNT - 1};
    for (size_t i = 0; i < LENGTH(places); i++) {
        floats[places[i]] = i % 2 ? NAN : -INFINITY;
        assert_int_equal(
            tensor_find_nonfinite(&(graft_tensor){GRAFT_SHAPE(COUNT), GRAFT_FLOAT32, floats}),
            places[i]);
        floats[places[i]] = 3.4e38F;

        reader in;
        integers[places[i]] = i % 2 ? INT32_MAX + 1LL : INT32_MIN - 1LL;
        write_bytes("raw", integers, sizeof integers);
        assert_done(reader_open(&in, "raw", &last_error));
        assert_refused(numbers_take(&in, (number_format){'i', 8}, COUNT,
                                    ARENA_NEW(&test_memory, int32_t, COUNT), &last_error),
                       FORMAT("raw: element %d does not fit", places[i]));
        reader_close(&in);
        integers[places[i]] = i % 2 ? INT32_MAX : INT32_MIN;
    }
}

static void mark_items(void *marks, int64_t first, int64_t count)
{
    for (int64_t i = first; i < first + count; i++)
        ((char *)marks)[i]++;
}

static void workers_take_each_item_once(void **state)
{
    for (int64_t count = 1; count < 40; count++) {
        char marks[64] = {0};
        workers_divide(count, 1 + count % 5, mark_items, marks);
        for (int64_t i = 0; i < (int64_t)LENGTH(marks); i++)
            assert_int_equal(marks[i], i < count);
    }
}

/* Enough for two threads, with parts that are unequal and no multiple of a vector. */
static void a_nan_is_found_in_any_threads_part(void **state)
{
    enum { COUNT = (2 << 20) + 37 };
    static const int places[] = {COUNT - 1, COUNT - 9, COUNT / 2 + 1, COUNT / 2, 0};
    float *values = ARENA_NEW(&test_memory, float, COUNT + 1);
    const graft_tensor large = {GRAFT_SHAPE(COUNT), GRAFT_FLOAT32, values};
    values[COUNT] = NAN;
    assert_int_equal(tensor_find_nonfinite(&large), -1);
    for (size_t i = 0; i < LENGTH(places); i++) {
        values[places[i]] = NAN;
        assert_refused(graft_data_create(&large, NULL, &last_error),
                       FORMAT("row %d (counting from 0) holds NaN", places[i]));
        values[places[i]] = 0;
    }
}

/* The plain file's 4.4 MB are read by two threads. */
static void large_tensors_come_back_from_every_container(void **state)
{
    enum { COUNT = 1100001 };
    const named_tensor saved[] = {
        {"a", {GRAFT_SHAPE(COUNT), GRAFT_FLOAT32, random_floats(COUNT)}},
        {"b", {GRAFT_SHAPE(3), GRAFT_INT32, (int32_t[]){1, -2, 3}}},
    };
    assert_done(safetensors_save("plain", saved, 2, parse_json("{}"), &last_error) &&
                npz_save("stored", saved, 2, &last_error));
    shell_done("gzip -1 <plain >packed; head -c -1 plain >short; (cat plain; echo) >long");
    void *values = ARENA_NEW(&test_memory, float, COUNT);
    static const char *const paths[] = {"plain", "packed", "stored"};
    safetensors file;
    for (size_t i = 0; i < LENGTH(paths) * LENGTH(saved); i++) {
        const graft_tensor *tensor = &saved[i % 2].tensor;
        memset(values, 0, tensor_bytes(tensor));
        assert_done(safetensors_open(&file, paths[i / 2], &last_error) &&
                    safetensors_take(&file, saved[i % 2].name, tensor->shape, tensor->type, values,
                                     &last_error));
        assert_memory_equal(values, tensor->values, tensor_bytes(tensor));
        safetensors_close(&file);
    }
    assert_done(safetensors_open(&file, "plain", &last_error));
    shell_done("truncate -s -1 plain");
    assert_refused(
        safetensors_take(&file, "a", GRAFT_SHAPE(COUNT), GRAFT_FLOAT32, values, &last_error),
        "plain: the file is truncated");
    safetensors_close(&file);

    shell_done("printf spoilt | dd of=stored bs=1 seek=9999 conv=notrunc");
    static const char *const damaged[][2] = {
        {"short", "truncated"}, {"long", "goes on after"}, {"stored", "checksum is wrong"}};
    for (size_t i = 0; i < LENGTH(damaged); i++) {
        assert_refused(safetensors_open(&file, damaged[i][0], &last_error), damaged[i][1]);
        safetensors_close(&file);
    }
}

static void layers_get_no_memory_that_the_file_cannot_fill(void **state)
{
    const named_tensor weights = {"0.weight", {GRAFT_SHAPE(1, 1), GRAFT_FLOAT32, &(float){1}}};
    json_t *metadata = json_pack("{s:s}", "graft",
                                 "{\"version\": 1, \"layers\": \"dense(9000000)\", \"input\": "
                                 "[9000000], \"loss\": \"mse\", \"labels\": 0}");
    assert_done(safetensors_save("claim", &weights, 1, metadata, &last_error));
    json_decref(metadata);
    assert_refused(graft_model_load("claim", &last_error), "but the layers need");
}

/* The summary, or the error, and the values. */
static const char *read_table(const char *content, bool *accepted)
{
    write_text("t.csv", content);
    graft_data *data = graft_data_load(
        &(graft_data_params){"t.csv", .categorical = "a,b", .header = GRAFT_HEADER_YES},
        &last_error);
    *accepted = data;
    if (!data)
        return FORMAT("%s", last_error.message);
    const graft_tensor *inputs = graft_data_inputs(data);
    const char *result =
        FORMAT("%s %llx", graft_data_summary(data),
               (unsigned long long)hash_bytes(HASH_START, inputs->values, tensor_bytes(inputs)));
    graft_data_free(data);
    return result;
}

/* Lines that end in a lone carriage return all go through libcsv. */
static void quoted_cells_read_as_libcsv_reads_them(void **state)
{
    static const char *const pieces[] = {"x", "y", " ", ",", "\"\"", "\t", "\"", "1"};
    int accepted_count = 0;
    for (int round = 0; round < 1500; round++) {
        text table = {.memory = &test_memory};
        text_add(&table, "a,b\nx,x\ny,y\nx,y\n");
        for (int cell = 0; cell < 2; cell++) {
            const char *quote = nrand48(seed) % 4 ? "\"" : "";
            text_add(&table, "%s", quote);
            for (long count = nrand48(seed) % 4; count; count--)
                text_add(&table, "%s", pieces[(size_t)nrand48(seed) % LENGTH(pieces)]);
            text_add(&table, "%s%s", quote, cell ? "\n" : ",");
        }
        bool accepted;
        const char *fast = read_table(table.chars, &accepted);
        for (char *at = table.chars; (at = strchr(at, '\n'));)
            *at = '\r';
        const char *plain = read_table(table.chars, &accepted);
        require(!strcmp(fast, plain), "%s\ngives %s\nand not %s", table.chars + 16, fast, plain);
        accepted_count += accepted;
    }
    assert_true(accepted_count > 500);
}

RUN_TESTS(TEST(every_number_format_converts_exactly), TEST(a_bad_value_is_named_wherever_it_lies),
          TEST(workers_take_each_item_once), TEST(a_nan_is_found_in_any_threads_part),
          TEST(large_tensors_come_back_from_every_container),
          TEST(layers_get_no_memory_that_the_file_cannot_fill),
          TEST(quoted_cells_read_as_libcsv_reads_them))
