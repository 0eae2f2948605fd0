/* The inputs that fuzzing starts from: typed here, or written by Graft. */
#include "targets.h"

#include "io/npz.h"

static int seed_count;

void add_seed(const void *data, size_t size)
{
    write_bytes(FORMAT("seeds/%d", seed_count++), data, size);
}

void add_seed_file(const char *path)
{
    size_t size;
    const char *data = read_bytes(path, &size);
    add_seed(data, size);
}

int write_seeds(const fuzz_target *target)
{
    seed_count = 0;
    target->write_seeds();
    return seed_count;
}

static void add_texts(const char *const *texts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        add_seed(texts[i], strlen(texts[i]));
}

static void add_gzipped(const void *data, size_t size)
{
    gzFile file = gzopen("seed.gz", "wb");
    assert_true(gzwrite(file, data, (unsigned)size) > 0 && gzclose(file) == Z_OK);
    add_seed_file("seed.gz");
}

void seed_layers(void)
{
    static const char *const lists[] = {
        "dense(3, bias=no) relu dropout(0.25) dense(2);sgd(momentum=0.9);step(1);cross_entropy",
        "conv2d(2, (3, 1), stride=2, pad=1) batch_norm max_pool(2) flatten dense(2);adamw;cosine",
        "conv2d(2, 3x3, groups=2) avg_pool(2, stride=1) flatten dense(2);;;;he;0;0:1;flip crop(1)",
        "deconv2d(1, 2, stride=2) lrn(3) stochastic_depth(0.5, scale bias) global_avg_pool",
        "positional_embedding(3) conv1d(2, 2) transpose reshape(2, 3) flatten masked_dense(2, 0.5)",
        "residual(dense(4) residual(tanh)) layer_norm, dense(1);rmsprop;;huber(delta=2);xavier",
        "embedding(3, 2) attention(1) flatten dense(2) softmax;adam;;;normal(0, 0.02);;none",
        "lstm(2, last=yes) gelu dense(1) sigmoid;;;binary_cross_entropy;;1.bias;standard",
        "gru(2) identity leaky_relu(0.1) flatten dense(2)",
    };
    add_texts(lists, LENGTH(lists));
}

void seed_config(void)
{
    static const char *const texts[] = {
        "1.5 GiB",
        "-3e2",
        "[graft]\ndevice = auto ; a comment\nprecision = float32\n[acme]\nlibrary = \"~/a b.so\"\n"
        "priority = -5\nenabled = no\nfallback = cpu\nthreads = 2\n",
        "\xef\xbb\xbf[graft]\r\ndevice = graft-cpu:0, graft-reference:0, auto\r\n",
        "[model]\nlayers = flatten\n  dense(3) # more\nloss = huber(delta=2)\n[data]\ninputs = "
        "x.npy\n"
        "header = auto\nresize = 4 x 6\nscale = -1:1\nencoding = UTF-16\naugment = flip crop(2)\n",
        "optimizer = sgd(momentum=0.9)\nlr = 1e-3\nschedule = step(10)\nbatch = 8\nshuffle = off\n"
        "seed = 7\nvalidation = 0.1\ninitializer = he\ncheckpoint = c.safetensors\nplot = p.svg\n",
    };
    add_texts(texts, LENGTH(texts));
}

void seed_table(void)
{
    static const char *const tables[] = {
        FUZZ_TABLE,
        "x,y\n1,4294967295\n2,7\n",
        "\xef\xbb\xbfx;z;y;\r\n1,5;\"a;\"\"b\";0;\r\nNA;c;1;\r\n",
        "1\t2e3\t-0.5\n\n0\t?\t7\n",
        "# a note\n0,1,2\n1, 3 ,4\n",
        "sep=;\n\"\";x;y\n\"1\";1000;true\n\"2\";2;false\n",
        ",x,y\n0,\"two\nlines\",1.5\n1,caf\xc3\xa9,2\n",
    };
    add_texts(tables, LENGTH(tables));
    add_gzipped(FUZZ_TABLE, strlen(FUZZ_TABLE));
}

void seed_idx(void)
{
    static const struct {
        uint8_t code, bytes;
    } types[] = {{0x08, 1}, {0x09, 1}, {0x0b, 2}, {0x0c, 4}, {0x0d, 4}, {0x0e, 8}};
    for (size_t i = 0; i < LENGTH(types); i++) {
        const size_t rank = 3 - i % 3;
        uint8_t file[128] = {0, 0, types[i].code, (uint8_t)rank};
        for (size_t axis = 0; axis < rank; axis++)
            file[7 + 4 * axis] = 2;
        const size_t size = 4 + 4 * rank + ((size_t)types[i].bytes << rank);
        file[size - 1] = 1;
        add_seed(file, size);
        add_gzipped(file, size);
    }
}

void seed_npy(void)
{
    const named_tensor arrays[] = {
        {"x", {GRAFT_SHAPE(2, 1, 2, 3), GRAFT_UINT8, "0123456789ab"}},
        {"y", {GRAFT_SHAPE(2), GRAFT_INT32, (int32_t[]){0, 1}}},
        {"z", {GRAFT_SHAPE(2, 2), GRAFT_FLOAT32, random_floats(4)}},
    };
    for (size_t i = 0; i < LENGTH(arrays); i++) {
        assert_done(graft_tensor_save(&arrays[i].tensor, "seed.npy", &last_error));
        add_seed_file("seed.npy");
    }
    static const char by_columns[] =
        "\x93NUMPY\2\0\x39\0\0\0{'descr': '>f2', 'fortran_order': True, 'shape': (2, 2)}\n<1<2<3<4";
    add_seed(by_columns, sizeof by_columns - 1);
    assert_done(npz_save("seed.npz", arrays, 2, &last_error));
    add_seed_file("seed.npz");
}

void seed_pictures(void)
{
    static const char *const texts[] = {"P2 2 1 9 0 9\n", "P3\n# a note\n1 1\n255\n1 2 3\n",
                                        "P5 2 2 255\nabcd", "P6 1 1 65535\nabcdef"};
    static const uint8_t record[3073] = {3};
    add_texts(texts, LENGTH(texts));
    add_seed(record, sizeof record);
}

/* As it is, and in the form that has no length. */
static void add_safetensors(const char *path)
{
    size_t size;
    uint64_t length;
    char *file = read_bytes(path, &size);
    add_seed(file, size);
    memcpy(&length, file, sizeof length);
    memmove(file + 7, file + 8, length);
    file[7 + length] = '\0';
    add_seed(file + 7, size - 7);
}

static void add_run(const char *layers, const graft_data *data, graft_train_params params)
{
    params.epochs = 1;
    params.checkpoint = "checkpoint";
    graft_model *model = train_model(fuzz_device, layers, data, params);
    assert_done(graft_model_save(model, "seed", &last_error) &&
                graft_model_save(model, "seed.onnx", &last_error));
    graft_model_free(model);
    add_safetensors("checkpoint");
    add_safetensors("seed");
}

void seed_safetensors(void)
{
    add_run("max_pool(3) batch_norm flatten dense(3)", fuzz_pictures,
            (graft_train_params){.optimizer = "sgd", .batch = 2, .augment = "flip"});
    add_run("dense(2)", fuzz_table, (graft_train_params){.validation = 0.25, .schedule = "cosine"});
    graft_model *imported = graft_model_load("seed.onnx", &last_error);
    assert_done(imported && graft_model_save(imported, "seed", &last_error));
    graft_model_free(imported);
    add_safetensors("seed");
}
