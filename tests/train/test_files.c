/* IDX, .npy and safetensors, whole and damaged; and safe saving. */
#include "support.h"

#include <locale.h>
#include <stdlib.h>
#include <unistd.h>

static graft_data *load(const char *path)
{
    return graft_data_load(&(graft_data_params){.inputs = path}, &last_error);
}

static void expect_tensor(const char *path, graft_type type, graft_shape shape, const void *values)
{
    graft_data *data = load(path);
    assert_done(data);
    const graft_tensor *tensor = graft_data_inputs(data);
    assert_int_equal(tensor->type, type);
    assert_int_equal(tensor->shape.rank, shape.rank);
    assert_memory_equal(tensor->shape.sizes, shape.sizes, (size_t)shape.rank * sizeof(int64_t));
    assert_memory_equal(tensor->values, values,
                        (size_t)graft_shape_count(&shape) * graft_type_size(type));
    graft_data_free(data);
}

#define WRITE(path, literal) write_bytes(path, literal, sizeof(literal) - 1)

static void idx_reads_plain_and_gzipped(void **state)
{
    WRITE("pictures", "\0\0\x08\3"
                      "\0\0\0\2"
                      "\0\0\0\1"
                      "\0\0\0\2"
                      "\1\2\3\xff");
    shell_done("gzip -k pictures");
    expect_tensor("pictures", GRAFT_UINT8, GRAFT_SHAPE(2, 1, 1, 2), "\1\2\3\xff");
    expect_tensor("pictures.gz", GRAFT_UINT8, GRAFT_SHAPE(2, 1, 1, 2), "\1\2\3\xff");
    WRITE("shorts", "\0\0\x0b\1"
                    "\0\0\0\2"
                    "\xff\xfe\1\0");
    expect_tensor("shorts", GRAFT_INT32, GRAFT_SHAPE(2, 1), (int32_t[]){-2, 256});
    WRITE("floats", "\0\0\x0d\1"
                    "\0\0\0\1"
                    "\x3f\xc0\0\0");
    expect_tensor("floats", GRAFT_FLOAT32, GRAFT_SHAPE(1, 1), (float[]){1.5f});
}

static const char *npy(const char *type, const char *order, const char *shape, const void *values,
                       size_t bytes)
{
    char *file =
        FORMAT("\x93NUMPY\1...%-117s\n%*s",
               FORMAT("{'descr': '%s', 'fortran_order': %s, 'shape': (%s), }", type, order, shape),
               (int)bytes, "");
    file[7] = file[9] = 0;
    file[8] = 118;
    memcpy(file + 128, values, bytes);
    write_bytes("a.npy", file, 128 + bytes);
    return "a.npy";
}

static void npy_reads_numpys_types_and_orders(void **state)
{
    expect_tensor(npy("<i8", "False", "2,", (int64_t[]){-5, 9}, 16), GRAFT_INT32, GRAFT_SHAPE(2, 1),
                  (int32_t[]){-5, 9});
    expect_tensor(npy("<f8", "False", "1, 2", (double[]){0.1, -3}, 16), GRAFT_FLOAT32,
                  GRAFT_SHAPE(1, 2), (float[]){0.1f, -3});
    expect_tensor(npy("<f2", "False", "3,", (uint16_t[]){0x3e00, 0xc000, 1}, 6), GRAFT_FLOAT32,
                  GRAFT_SHAPE(3, 1), (float[]){1.5f, -2, 0x1p-24f});
    expect_tensor(npy(">u2", "False", "1,", "\1\2", 2), GRAFT_INT32, GRAFT_SHAPE(1, 1),
                  (int32_t[]){258});
    expect_tensor(npy("|b1", "False", "2,", "\1\0", 2), GRAFT_INT32, GRAFT_SHAPE(2, 1),
                  (int32_t[]){1, 0});
    expect_tensor(npy("|u1", "True", "2, 3", "adbecf", 6), GRAFT_UINT8, GRAFT_SHAPE(2, 3),
                  "abcdef");
    assert_done(graft_tensor_save(&(graft_tensor){GRAFT_SHAPE(1, 2), .values = (float[]){1, 2}},
                                  "b.npy", &last_error));
    expect_tensor("b.npy", GRAFT_FLOAT32, GRAFT_SHAPE(1, 2), (float[]){1, 2});
}

static void bad_arrays_name_the_cause(void **state)
{
    assert_refused(load("absent.npy"), "absent.npy: cannot open: No such file");
    assert_refused(graft_model_load(".", &last_error), "Is a directory");
    write_text("empty", "");
    assert_refused(load("empty"), "empty: the file is empty");
    write_text("binary", "\x7f\xfe\xed");
    assert_refused(load("binary"), "binary:1: this is not UTF-8 text");
    assert_refused(load(npy("<U3", "False", "1,", "", 0)), "'<U3' is not a plain integer");
    assert_refused(load(npy("<f4", "False", "99999999, 99999", "", 0)), "truncated");
    assert_refused(load(npy("<f4", "False", "99999999999, 9999999999", "", 0)), "too large");
    assert_refused(load(npy("<f4", "False", "0, 3", "", 0)), "holds no samples");
    assert_refused(load(npy("|u1", "False", "1,", "ab", 2)), "goes on after");
    assert_refused(load(npy("<i8", "False", "2,", (int64_t[]){1, (int64_t)1 << 40}, 16)),
                   "element 1 does not fit");
    assert_refused(load(npy("<f8", "False", "2, 2", (double[]){1, 2, 1e300, 4}, 32)),
                   "row 1 (counting from 0) holds NaN or infinity");
    save_toy_data(4);
    assert_refused(graft_data_load(&(graft_data_params){"x.npy", npy("|u1", "False", "1,", "a", 1)},
                                   &last_error),
                   "x.npy has 4 samples, but a.npy has 1");
}

static graft_model *saved_model(const char *path)
{
    graft_device *device = open_device("cpu", NULL);
    graft_data *data = toy_data(6);
    graft_model *model = train_model(
        device, "conv2d(2, 3) batch_norm residual(dropout(0.5) conv2d(2, 1)) flatten dense(3)",
        data, (graft_train_params){.scale = "0.5:127.5", .optimizer = "sgd(momentum=0.5)"});
    assert_done(graft_model_save(model, path, &last_error));
    graft_data_free(data);
    graft_device_free(device);
    return model;
}

static void every_truncation_is_refused(void **state)
{
    save_toy_data(2);
    graft_model_free(saved_model("model"));
    shell_done("gzip -kf x.npy");
    static const char *const paths[] = {"x.npy", "x.npy.gz", "pictures", "model"};
    for (size_t i = 0; i < LENGTH(paths); i++) {
        size_t size;
        const char *whole = read_bytes(paths[i], &size);
        for (size_t kept = 4; kept < size; kept++) {
            write_bytes("cut", whole, kept);
            assert_refused(i == 3 ? (void *)graft_model_load("cut", &last_error)
                                  : (void *)load("cut"),
                           "cut: the file is truncated");
        }
    }
}

static void a_model_comes_back_whole_in_any_locale(void **state)
{
    shell_done("localedef -i de_DE -f UTF-8 ./de_DE.UTF-8");
    char here[256];
    setenv("LOCPATH", getcwd(here, sizeof here), 1);
    assert_non_null(setlocale(LC_ALL, "de_DE.UTF-8"));
    assert_string_equal(localeconv()->decimal_point, ",");
    graft_model *model = saved_model("german");
    graft_model *loaded = graft_model_load("german", &last_error);
    setlocale(LC_ALL, "C");
    assert_done(loaded && graft_model_save(loaded, "again", &last_error));
    graft_model_free(saved_model("plain"));
    shell_done("cmp german again && cmp german plain");

    const graft_model_info *info = graft_model_describe(loaded);
    assert_true(*info->input_scale.offsets == 0.5 && *info->input_scale.ranges == 127 &&
                info->classifies);
    assert_int_equal(info->parameters, 20 + 4 + 6 + 99);
    assert_int_equal(*(const int32_t *)graft_model_tensor(loaded, "1.num_batches_tracked")->values,
                     10);
    assert_memory_equal(graft_model_tensor(loaded, "2.1.weight")->values,
                        graft_model_tensor(model, "2.1.weight")->values, 16);
    graft_model_free(model);
    graft_model_free(loaded);
}

static graft_model *load_written(const char *description, const char *tensors, const void *values,
                                 size_t bytes)
{
    char *file = FORMAT("12345678{\"__metadata__\":{\"graft\":\"%s\"},%s}%*s", description, tensors,
                        (int)bytes, "");
    uint64_t length = strlen(file) - 8 - bytes;
    memcpy(file + 8 + length, values, bytes);
    memcpy(file, &length, sizeof length);
    write_bytes("written", file, 8 + length + bytes);
    return graft_model_load("written", &last_error);
}

#define DESCRIPTION(version)                                                                       \
    "{\\\"version\\\":" #version ",\\\"layers\\\":\\\"dense(1, bias=no)\\\",\\\"input\\\":[2],"    \
    "\\\"input_scale\\\":{\\\"axis\\\":0,\\\"offsets\\\":[1],\\\"ranges\\\":[2]},\\\"loss\\\":"    \
    "\\\"mse\\\","                                                                                 \
    "\\\"labels\\\":0}"
#define TENSOR(name, type, shape, begin, end)                                                      \
    "\"" name "\":{\"dtype\":\"" type "\",\"shape\":" shape ",\"data_offsets\":[" #begin "," #end  \
    "]}"

/* Written out by hand, this pins format version 1. */
static void format_version_1_opens(void **state)
{
    graft_model *model = load_written(DESCRIPTION(1), TENSOR("0.weight", "BF16", "[1,2]", 0, 4),
                                      (uint16_t[]){0x4000, 0xc040}, 4);
    assert_done(model);
    graft_device *device = open_device("cpu", NULL);
    graft_data *data = graft_data_create(
        &(graft_tensor){GRAFT_SHAPE(1, 2), .values = (float[]){5, 3}}, NULL, NULL);
    assert_near(*predict_outputs(device, model, data), 2 * 2 - 3 * 1, 0);
    graft_device_free(device);
    graft_data_free(data);
    graft_model_free(model);
}

static void bad_models_name_the_cause(void **state)
{
    const float values[] = {1, 2, __builtin_nanf("")};
    assert_refused(
        load_written(DESCRIPTION(2), TENSOR("0.weight", "F32", "[1,2]", 0, 8), values, 8),
        "format version is 2");
    assert_refused(load_written("{}", TENSOR("0.weight", "F32", "[1,2]", 0, 8), values, 8),
                   "description of the model is damaged");
    assert_refused(
        load_written(DESCRIPTION(1), TENSOR("0.weight", "F32", "[2,1]", 0, 8), values, 8),
        "is float32 [2, 1], but the layers need float32 [1, 2]");
    assert_refused(load_written(DESCRIPTION(1), TENSOR("weight", "F32", "[1,2]", 0, 8), values, 8),
                   "\"0.weight\" is missing");
    assert_refused(
        load_written(DESCRIPTION(1), TENSOR("0.weight", "F32", "[1,2]", 0, 4), values, 4),
        "do not fit its shape");
    assert_refused(
        load_written(DESCRIPTION(1), TENSOR("0.weight", "F32", "[1,2]", 0, 8), values + 1, 8),
        "holds NaN");
    assert_refused(load_written(DESCRIPTION(1),
                                TENSOR("0.weight", "F32", "[1,2]", 0, 8) "," TENSOR("0.bias", "F32",
                                                                                    "[1]", 8, 12),
                                values, 12),
                   "no layer takes the tensor \"0.bias\"");
    assert_refused(graft_model_load("x.npy", &last_error), "not a safetensors file");
}

static void saving_keeps_links_permissions_and_the_old_file(void **state)
{
    shell_done("mkdir out; echo old >out/real; chmod 640 out/real; ln -s real out/link");
    assert_done(graft_file_save("out/link", "new", 3, &last_error));
    assert_string_equal(shell_done("cat out/real; stat -c ' %%a' out/real; readlink out/link").out,
                        "new 640\nreal\n");

    save_toy_data(20);
    finished full =
        shell("ulimit -f 1; graft train " TOY_JOB " --device cpu --quiet --output out/real");
    assert_int_equal(full.status, 1);
    assert_contains(full.err, "out/real: cannot write: File too large");
    assert_string_equal(shell_done("cat out/real; ls out").out, "newlink\nreal\n");
}

RUN_TESTS(TEST(idx_reads_plain_and_gzipped), TEST(npy_reads_numpys_types_and_orders),
          TEST(bad_arrays_name_the_cause), TEST(every_truncation_is_refused),
          TEST(a_model_comes_back_whole_in_any_locale), TEST(format_version_1_opens),
          TEST(bad_models_name_the_cause), TEST(saving_keeps_links_permissions_and_the_old_file))
