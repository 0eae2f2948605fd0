/* Pictures, folders of them, CIFAR's files, .npz, and augmentation. */
#include "support.h"

#include <graft/picture.h>

#include <stdio.h>
#include <stdlib.h>

#include <jpeglib.h>
#include <png.h>
#include <zip.h>

#define WRITE(path, literal) write_bytes(path, literal, sizeof(literal) - 1)

static void expect_picture(const char *path, graft_picture_params params, graft_shape shape,
                           const void *values, int tolerance)
{
    graft_tensor *picture = graft_picture_load(path, &params, &last_error);
    assert_done(picture);
    assert_memory_equal(picture->shape.sizes, shape.sizes, 3 * sizeof(int64_t));
    for (int64_t i = 0; i < graft_shape_count(&shape); i++)
        assert_near(((const uint8_t *)picture->values)[i], ((const uint8_t *)values)[i], tolerance);
    graft_picture_free(picture);
}

static void save(const char *path, graft_shape shape, const void *values)
{
    write_text(path, "");
    assert_done(graft_picture_save(&(graft_tensor){shape, GRAFT_UINT8, values}, path, &last_error));
}

static void pictures_come_back_as_saved(void **state)
{
    static const char *const paths[] = {"a.pgm", "a.png", "a.PNG", "a.ppm"};
    const void *noise = random_floats(100);
    for (int i = 0; i < 4; i++) {
        const graft_shape shape = GRAFT_SHAPE(i < 2 ? 1 : 3, 7, 11);
        save(paths[i], shape, noise);
        expect_picture(paths[i], (graft_picture_params){0}, shape, noise, 0);
    }
    assert_refused(graft_picture_save(&(graft_tensor){GRAFT_SHAPE(3, 1, 1), GRAFT_UINT8, noise},
                                      "b.pgm", &last_error),
                   "b.pgm: end this picture's name in .png or .ppm");
    WRITE("text.ppm", "P3 # a comment\n3 1\n15\n15 0 0  0 15 0  0 0 15");
    expect_picture("text.ppm", (graft_picture_params){1}, GRAFT_SHAPE(1, 1, 3),
                   (uint8_t[]){76, 150, 29}, 0);
    WRITE("deep.pgm", "P5\n2 1\n65535\n\x80\x80\xff\xff");
    expect_picture("deep.pgm", (graft_picture_params){3}, GRAFT_SHAPE(3, 1, 2),
                   "\x80\xff\x80\xff\x80\xff", 0);
    png_image clear = {
        .version = PNG_IMAGE_VERSION, .width = 3, .height = 1, .format = PNG_FORMAT_GA};
    assert_true(
        png_image_write_to_file(&clear, "clear.png", 0, (uint8_t[]){9, 255, 9, 0, 0, 51}, 0, NULL));
    expect_picture("clear.png", (graft_picture_params){0}, GRAFT_SHAPE(1, 1, 3),
                   (uint8_t[]){9, 255, 204}, 0);
}

static void resizing_weighs_every_pixel(void **state)
{
    save("r.pgm", GRAFT_SHAPE(1, 4), (uint8_t[]){0, 70, 140, 210});
    expect_picture("r.pgm", (graft_picture_params){0, 2, 2}, GRAFT_SHAPE(1, 2, 2),
                   (uint8_t[]){50, 160, 50, 160}, 0);
    save("r.pgm", GRAFT_SHAPE(2, 1), (uint8_t[]){0, 100});
    expect_picture("r.pgm", (graft_picture_params){0, 4, 1}, GRAFT_SHAPE(1, 4, 1),
                   (uint8_t[]){0, 25, 75, 100}, 0);
}

/* 64 x 128, black but for its top left quarter. */
static void save_jpeg(const char *path, uint8_t orientation)
{
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    FILE *file = fopen(path, "wb");
    jpeg_create_compress(&jpeg);
    jpeg_stdio_dest(&jpeg, file);
    jpeg.image_height = 64;
    jpeg.image_width = 128;
    jpeg.input_components = 1;
    jpeg.in_color_space = JCS_GRAYSCALE;
    jpeg_set_defaults(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    uint8_t exif[] = "Exif\0\0MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0?\0\0";
    exif[25] = orientation;
    jpeg_write_marker(&jpeg, JPEG_APP0 + 1, exif, sizeof exif);
    for (int y = 0; y < 64; y++) {
        uint8_t row[128] = {0};
        jpeg_write_scanlines(&jpeg, &(JSAMPROW){memset(row, y < 32 ? 255 : 0, 64)}, 1);
    }
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    fclose(file);
}

static void photos_are_turned_upright(void **state)
{
    static const int bright_corner[] = {0, 0, 1, 3, 2, 0, 1, 3, 2};
    for (uint8_t orientation = 1; orientation <= 8; orientation++) {
        save_jpeg("a.jpg", orientation);
        uint8_t corners[4] = {0};
        corners[bright_corner[orientation]] = 255;
        expect_picture("a.jpg", (graft_picture_params){0, 2, 2}, GRAFT_SHAPE(1, 2, 2), corners, 75);
        graft_tensor *picture = graft_picture_load("a.jpg", NULL, &last_error);
        assert_int_equal(picture->shape.sizes[1], orientation > 4 ? 128 : 64);
        graft_picture_free(picture);
    }
}

static void damaged_pictures_name_the_file(void **state)
{
    static const char *const paths[] = {"a.png", "a.jpg", "a.ppm"};
    for (size_t i = 0; i < LENGTH(paths); i++) {
        size_t size;
        const char *whole = read_bytes(paths[i], &size);
        for (size_t kept = 0; kept < size; kept++) {
            write_bytes("cut", whole, kept);
            assert_refused(graft_picture_load("cut", NULL, &last_error), "cut: ");
        }
    }
    write_text("huge.pgm", "P5 60000 60000 255\nab");
    assert_refused(graft_picture_load("huge.pgm", NULL, &last_error), "too short for 60000x60000");
    write_text("none.pgm", "P5 0 4 255\nabcd");
    assert_refused(graft_picture_load("none.pgm", NULL, &last_error),
                   "none.pgm: a picture of 4x0 is empty");
}

static void a_folder_trains_and_raw_pictures_are_predicted(void **state)
{
    setenv("GRAFT_DEVICE", "cpu", 1);
    uint8_t flat[3 * 9 * 30];
    for (int i = 0; i < 20; i++)
        save(FORMAT("pets [1]/%s/%02d.png", i % 2 ? "=dark" : "light/indoors", i),
             GRAFT_SHAPE(i == 19 ? 3 : 1, 9, 5 + i),
             memset(flat, i % 2 ? i : 255 - i, sizeof flat));
    write_text("pets [1]/light/Thumbs.db", "x");
    write_text("pets [1]/.cache/a.png", "x");
#define JOB                                                                                        \
    "graft train --inputs 'pets [1]' --layers 'flatten dense(2)' --lr 0.1 --epochs 30 --output "   \
    "pets "
    assert_contains(shell(JOB).err,
                    "03.png is 9x8, but pets [1]/=dark/01.png is 9x6; give one size with --resize");
    finished run = shell_done(JOB "--resize 4x6 --test-inputs 'pets [1]'");
    assert_contains(run.err, "20 pictures, as 4x6 RGB\n  2 classes: =dark, light\n  other files "
                             "skipped: pets [1]/light/Thumbs.db");
    assert_contains(run.out, "test accuracy 1.0000");
    save("new/white.pgm", GRAFT_SHAPE(20, 20), memset(flat, 250, sizeof flat));
    save("new/black.ppm", GRAFT_SHAPE(3, 2, 2), memset(flat, 5, sizeof flat));
    assert_string_equal(shell_done("graft predict pets --inputs new | cut -d, -f1,2").out,
                        "file,label\nnew/black.ppm,'=dark\nnew/white.pgm,light\n");
    assert_contains(shell_done("graft predict pets --inputs new/white.pgm").out, "white.pgm,light");
    assert_contains(
        shell_done("mkdir -p one/light; cp new/white.pgm one/light; graft eval pets --inputs one")
            .out,
        "accuracy 1.0000");
    assert_contains(
        shell_done("graft train --inputs one --layers 'flatten dense(2)' 2>&1 | grep as").out,
        "as 20x20 grey");
    write_text("pets [1]/light/7.jpg", "");
    assert_contains(shell(JOB "--resize 4").err, "light/7.jpg: the file is empty");
    assert_contains(shell("mkdir 'pets [1]/more'; " JOB).err,
                    "more/: this class's folder holds no");
}

static void write_cifar(const char *path, size_t label_bytes, int first_label)
{
    uint8_t records[2 * 3074] = {0};
    const size_t size = label_bytes + 3072;
    for (size_t i = 0; i < 2; i++) {
        records[i * size + label_bytes - 1] = (uint8_t)((size_t)first_label + i);
        records[(i + 1) * size - 1] = 200;
    }
    write_bytes(path, records, 2 * size);
}

static void expect_cifar(const char *path, int64_t count, int last_label, const char *summary)
{
    graft_data *data = graft_data_load(&(graft_data_params){path}, &last_error);
    assert_done(data);
    const graft_tensor *inputs = graft_data_inputs(data);
    assert_memory_equal(inputs->shape.sizes, GRAFT_SHAPE(count, 3, 32, 32).sizes,
                        4 * sizeof(int64_t));
    assert_int_equal(((const uint8_t *)inputs->values)[count * 3072 - 1], 200);
    assert_int_equal(((const int32_t *)graft_data_targets(data)->values)[count - 1], last_label);
    assert_contains(graft_data_summary(data), summary);
    graft_data_free(data);
}

static void cifar_files_bring_their_labels(void **state)
{
    write_cifar("ten/data_batch_1.bin", 1, 0);
    write_cifar("ten/data_batch_2.bin", 1, 8);
    write_cifar("ten/test_batch.bin", 1, 4);
    write_cifar("hundred/train.bin", 2, 98);
    write_text("ten/batches.meta.txt", "z\nb\nc\nd\ne\nf\ng\nh\ni\nj\n\n");
    expect_cifar("ten", 4, 9, "10 classes: z, b, c");
    expect_cifar("ten/data_*.bin", 4, 9, "4 CIFAR-10 pictures");
    shell_done("gzip hundred/train.bin");
    expect_cifar("hundred/train.bin.gz", 2, 99, "2 CIFAR-100 pictures");
    assert_contains(
        shell_done("graft train --inputs ten --test-inputs ten --layers 'flatten dense(10)' "
                   "--resize 8x8 --output cifar && graft eval cifar --inputs ten/test_batch.bin")
            .err,
        "ten/test_batch.bin: 2 CIFAR-10");
    shell_done("truncate -s 5000 ten/data_batch_2.bin");
    assert_refused(graft_data_load(&(graft_data_params){"ten"}, &last_error),
                   "data_batch_2.bin: not a CIFAR file");
}

/* Members come in pairs of a name and a file, and are compressed. */
static void write_zip(const char *path, const char *const *members)
{
    zipFile zip = zipOpen64(path, APPEND_STATUS_CREATE);
    for (; *members; members += 2) {
        size_t size;
        const char *content = read_bytes(members[1], &size);
        zipOpenNewFileInZip64(zip, *members, NULL, NULL, 0, NULL, 0, NULL, Z_DEFLATED, 6, 1);
        zipWriteInFileInZip(zip, content, (unsigned)size);
        zipCloseFileInZip(zip);
    }
    zipClose(zip, NULL);
}

static void npz_holds_data_and_weights(void **state)
{
    save_toy_data(12);
    write_zip("d.npz", (const char *[]){"y_train.npy", "y.npy", "x_train.npy", "x.npy", NULL});
    write_zip("e.npz", (const char *[]){"p.npy", "x.npy", "q.npy", "y.npy", NULL});
    write_zip("f.xlsx", (const char *[]){"xl/workbook.xml", "x.npy", NULL});
    const char *job = "graft train --layers 'flatten batch_norm dense(3)'";
    shell_done(
        "%s --inputs x.npy --targets y.npy --output a && %s --inputs d.npz --output b && cmp a b &&"
        "%s --inputs e.npz:p --target q --output b && cmp a b && %s --inputs d.npz --output a.npz "
        "&&"
        "%s --inputs d.npz --init a.npz --output b && %s --inputs d.npz --init a --output c && cmp "
        "b c",
        job, job, job, job, job, job);
    assert_contains(shell("%s --inputs e.npz", job).err,
                    "e.npz: choose one of its arrays (p, q), as in e.npz:p");
    assert_contains(shell("%s --inputs e.npz:p --target q --output e.npz", job).err,
                    "would overwrite an input");
    assert_contains(shell("%s --inputs f.xlsx", job).err, "save a spreadsheet as CSV");
    assert_contains(shell("graft info a.npz").err, "it holds weights but no Graft model");

    size_t size;
    char *whole = read_bytes("a.npz", &size);
    for (size_t kept = 4; kept + 22 < size; kept += 13) {
        write_bytes("cut.npz", whole, kept);
        assert_refused(graft_model_load("cut.npz", &last_error),
                       "cut.npz: the zip archive is truncated");
    }
    whole[200] ^= 1;
    write_bytes("cut.npz", whole, size);
    assert_refused(graft_model_load("cut.npz", &last_error),
                   "cut.npz:1.weight: its checksum is wrong");
}

static void pictures_with_their_channels_last_are_refused(void **state)
{
    const graft_tensor pictures = {GRAFT_SHAPE(3, 16, 20, 3), GRAFT_UINT8, random_floats(720)};
    save_toy_data(3);
    assert_done(graft_tensor_save(&pictures, "x.npy", &last_error));
    const char *job = "graft train " TOY_JOB " --device cpu --epochs 1";
    static const char *const uses[] = {"--resize 8x8", "--augment flip",
                                       "--layers 'conv2d(2, 3) flatten dense(3)'"};
    for (size_t i = 0; i < LENGTH(uses); i++)
        assert_contains(shell("%s %s", job, uses[i]).err,
                        "x.npy: its samples have shape [16, 20, 3], like pictures with their");
    shell_done("%s; %s --layers 'identity conv2d(2, 3) flatten dense(3)'", job, job);
}

/* With a huge target and a tiny rate, each weight grows by the mean of its pixel over the steps. */
static void expect_mean_picture(const char *augment, const float *expected, double tolerance)
{
    enum { COUNT = 40, PIXELS = 2 * 2 * 3 };
    float pictures[COUNT][PIXELS] = {{0}};
    float targets[COUNT];
    for (int i = 0; i < COUNT; i++) {
        pictures[i][0] = pictures[i][10] = 1;
        targets[i] = 1e12f;
    }
    graft_device *device = open_device("cpu", NULL);
    graft_data *data =
        graft_data_create(&(graft_tensor){GRAFT_SHAPE(COUNT, 2, 2, 3), .values = pictures},
                          &(graft_tensor){GRAFT_SHAPE(COUNT), .values = targets}, NULL);
    graft_model *model = train_model(device, "flatten dense(1, bias=no)", data,
                                     (graft_train_params){.loss = "sse",
                                                          .optimizer = "sgd",
                                                          .augment = augment,
                                                          .initializer = "constant(0)",
                                                          .lr = 1e-14,
                                                          .epochs = 100});
    for (int i = 0; i < PIXELS; i++)
        assert_near(((const float *)graft_model_tensor(model, "1.weight")->values)[i], expected[i],
                    expected[i] > 0 ? tolerance : 0);
    graft_model_free(model);
    graft_data_free(data);
    graft_device_free(device);
}

/* Each tolerance is four standard deviations of 4,000 draws. */
static void augmentation_moves_pixels_evenly(void **state)
{
    const float ninth = 1.0f / 9;
    expect_mean_picture("vertical_flip(1) flip(1)", (float[]){0, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0, 0},
                        1e-5);
    expect_mean_picture("flip", (float[]){0.5f, 0, 0.5f, 0, 0, 0, 0, 0, 0, 0, 1, 0}, 0.032);
    expect_mean_picture(
        "crop(1)",
        (float[]){ninth, ninth, 0, ninth, ninth, 0, ninth, ninth, ninth, ninth, ninth, ninth},
        0.02);
}

RUN_TESTS(TEST(pictures_come_back_as_saved), TEST(resizing_weighs_every_pixel),
          TEST(photos_are_turned_upright), TEST(damaged_pictures_name_the_file),
          TEST(a_folder_trains_and_raw_pictures_are_predicted),
          TEST(cifar_files_bring_their_labels), TEST(npz_holds_data_and_weights),
          TEST(pictures_with_their_channels_last_are_refused),
          TEST(augmentation_moves_pixels_evenly))
