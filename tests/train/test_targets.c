/* What targets mean, and the preprocessing that a model keeps. */
#include "support.h"

#include <math.h>
#include <stdlib.h>

/* The kind follows from the hue; the price is 1000 + 50 * size; the grade is 3, 5 or 10. */
static void write_shop(void)
{
    static const char *const hues[] = {"red", "blue", "green"};
    static const char *const kinds[] = {"=1+1", "<b>", "\"a,\"\"b\""};
    setenv("GRAFT_DEVICE", "cpu", 1);
    text out = {&test_memory};
    text_add(&out, "size,hue,kind,price,grade,sold\n");
    for (int i = 0; i < 300; i++)
        text_add(&out, "%d,%s,%s,%d,%d,%s\n", 100 + i % 20, hues[i % 3], kinds[i % 3],
                 6000 + 50 * (i % 20), (int[]){3, 10, 5}[i % 3], i % 20 < 10 ? "no" : "yes");
    write_text("shop.csv", out.chars);
}

static finished train_shop(const char *target, const char *others, const char *layers)
{
    return shell(
        "graft train --inputs shop.csv --target %s --ignore %s --layers %s --lr 0.02 --output %s",
        target, others, layers, target);
}

static void classes_keep_their_names_and_columns_match_by_name(void **state)
{
    write_shop();
    assert_int_equal(train_shop("kind", "price,grade,sold", "'dense(3)'").status, 0);
    write_text("new.csv", "HUE;Notes;Size\nblue;1;100\nred;x;\ngreen;2;119\n");
    assert_string_equal(shell_done("graft predict kind --inputs new.csv | sed 's/,[0-9].*//'").out,
                        "label,p_<b>,p_=1+1,\"p_a,\"\"b\"\n<b>\n'=1+1\n\"a,\"\"b\"\n");
    const json_t *result = parse_json(shell_done("graft eval kind --inputs shop.csv --json").out);
    assert_near(json_field(result, "accuracy"), 1, 0);
    assert_string_equal(json_string_value(json_array_get(json_object_get(result, "classes"), 1)),
                        "=1+1");
    assert_contains(shell_done("graft info kind").out,
                    "hue: one of blue, green, red; if missing, blue");
    shell_done(
        "printf '100,blue\\n,red\\n119,green\\n' >bare.csv; graft predict kind --inputs new.csv >a;"
        "graft predict kind --inputs bare.csv | cmp - a");

    write_text("odd.csv", "size,hue\n1,red\n2,pink\n");
    assert_contains(shell_done("graft predict kind --inputs odd.csv --quiet").err,
                    "odd.csv:3: column \"hue\": \"pink\" was not seen in training");
    write_text("odd.csv", "size,colour\n1,red\n");
    assert_contains(shell("graft predict kind --inputs odd.csv").err,
                    "the column \"hue\" is missing");
    write_text("odd.csv", "size,hue,kind\n1,red,<b>\n1,red,<i>\n");
    assert_contains(shell("graft eval kind --inputs odd.csv").err,
                    "odd.csv:3 has the class \"<i>\", which is not among");
}

/* Without the model as a guide to reading, and with a gap that takes the training mean. */
static void the_c_api_takes_raw_tables(void **state)
{
    assert_int_equal(train_shop("price", "kind,grade,sold", "'dense(1)' --epochs 30").status, 0);
    write_text("new.csv", "hue,size\nred,104\nred,\n");
    graft_device *device = open_device("cpu", NULL);
    graft_model *model = graft_model_load("price", &last_error);
    graft_data *data = graft_data_load(&(graft_data_params){"new.csv"}, &last_error);
    float raw[2];
    float prices[2];
    assert_done(graft_predict(device, model, data, &(graft_predictions){raw, prices}, &last_error));
    assert_near(prices[0], 6200, 1);
    assert_near(prices[1], 6475, 1);
    assert_near(raw[0], (6200 - 6475) / (50 * sqrt(399.0 / 12)), 0.01);
    graft_data_free(data);
    graft_model_free(model);
    graft_device_free(device);
    assert_memory_equal(shell_done("graft predict price --inputs new.csv").out, "price\n6", 7);
}

static void losses_are_reported_in_the_targets_units(void **state)
{
    const char *job =
        "graft train --inputs shop.csv --target price --ignore kind,grade,sold --lr 1e-30 "
        "--test-inputs shop.csv --json --output flat --layers";
    const json_t *result =
        parse_json(shell_done("%s 'dense(1)' --initializer 'constant(0)'", job).out);
    assert_near(json_field(result, "loss"), 2500 * 399.0 / 12, 0.1);
    assert_near(json_field(result, "test_loss"), 2500 * 399.0 / 12, 0.1);
    static const char *const unscaled[] = {"'dense(1) relu'", "'dense(1)' --scale 100:119"};
    for (size_t i = 0; i < LENGTH(unscaled); i++) {
        shell_done("%s %s", job, unscaled[i]);
        assert_contains(shell_done("graft info flat").out, "price: as it is");
    }
}

static void the_outputs_decide_what_a_column_means(void **state)
{
    assert_int_equal(train_shop("grade", "kind,price,sold", "'dense(3) softmax' --loss mse").status,
                     0);
    assert_string_equal(
        shell_done("graft predict grade --inputs shop.csv | head -3 | cut -d, -f1 | xargs;"
                   "graft predict grade --inputs shop.csv | head -1")
            .out,
        "label 3 10\nlabel,y_3,y_5,y_10\n");
    assert_int_equal(train_shop("sold", "kind,price,grade", "'dense(1) sigmoid'").status, 0);
    assert_contains(shell_done("graft info sold").out, "loss: binary_cross_entropy, on classes");
    assert_contains(shell_done("graft eval sold --inputs shop.csv").out, "1:    0  150  yes");
    assert_contains(shell_done("graft predict sold --inputs shop.csv").out,
                    "label,p_no,p_yes\nno,0.99");
    assert_int_equal(train_shop("grade,price", "kind,sold", "'dense(2)'").status, 0);
    assert_contains(shell_done("graft predict grade,price --inputs shop.csv").out, "grade,price\n");

    static const char *const rows[][3] = {
        {"grade", "'dense(11)'",
         "\"grade\" has 3 classes (3, 5, 10), but the model has 11 outputs"},
        {"hue", "'dense(1)'", "has 3 classes (blue, green, red), but the model has 1 output"},
        {"size,price", "'dense(3)'",
         "has 2 target values a sample, in shape [2], but the model has 3"},
        {"size,hue", "'dense(2)'", "column \"hue\" holds text"},
        {"size,price", "'dense(2)' --loss binary_cross_entropy",
         "shop.csv:2 has the target 100, but"},
        {"price", "'dense(1)' --scale 5:5", "MIN equals MAX"},
    };
    for (size_t i = 0; i < LENGTH(rows); i++)
        assert_contains(train_shop(rows[i][0], "kind", rows[i][1]).err, rows[i][2]);
}

/* With 2 rows and one held out, the mean of the training rows is one of the two values. */
static void statistics_come_from_the_training_rows(void **state)
{
    write_text("two.csv", "x,y\n10,1\n20,2\n");
    shell_done("graft train --inputs two.csv --target y --layers 'dense(1)' --validation 0.5 "
               "--output two");
    graft_model *model = graft_model_load("two", &last_error);
    const graft_model_info *info = graft_model_describe(model);
    assert_near(fabs(info->columns.items->fill - 15), 5, 0);
    assert_near(*info->input_scale.offsets, info->columns.items->fill, 0);
    assert_near(*info->target_scale.offsets * 10, info->columns.items->fill, 0);
    graft_model_free(model);
}

static void pictures_are_standardised_by_channel(void **state)
{
    const uint8_t pixels[] = {0, 2, 7, 7, 0, 2, 7, 7};
    graft_device *device = open_device("cpu", NULL);
    graft_data *data =
        graft_data_create(&(graft_tensor){GRAFT_SHAPE(2, 2, 1, 2), GRAFT_UINT8, pixels},
                          &(graft_tensor){GRAFT_SHAPE(2, 4), .values = (float[8]){0}}, NULL);
    graft_model *model =
        train_model(device, "bias", data, (graft_train_params){.scale = "standard", .lr = 1e-30});
    const float *outputs = predict_outputs(device, model, data);
    for (int i = 0; i < 8; i++)
        assert_near(outputs[i], ((float[]){-1, 1, 0, 0})[i % 4], 1e-6);
    graft_model_free(model);
    graft_data_free(data);
    graft_device_free(device);
}

static void tokens_are_not_scaled_and_each_step_has_a_class(void **state)
{
    enum { COUNT = 64, STEPS = 3, TOKENS = 5 };
    uint8_t tokens[COUNT * STEPS];
    int32_t next[COUNT * STEPS];
    for (int i = 0; i < COUNT * STEPS; i++) {
        tokens[i] = (uint8_t)(i * 7 % TOKENS);
        next[i] = (tokens[i] + 1) % 4;
    }
    const graft_tensor inputs = {GRAFT_SHAPE(COUNT, STEPS), GRAFT_UINT8, tokens};
    assert_done(
        graft_tensor_save(&inputs, "x.npy", &last_error) &&
        graft_tensor_save(&(graft_tensor){inputs.shape, GRAFT_INT32, next}, "y.npy", &last_error));
    const char *job =
        "graft train --inputs x.npy --targets y.npy --lr 0.1 --epochs 30 --output next --layers";
    shell_done("%s 'embedding(5, 4) dense(4)'", job);
    assert_contains(shell_done("graft eval next --inputs x.npy --targets y.npy").out,
                    "accuracy 1.0000");
    const char *out = shell_done("graft predict next --inputs x.npy").out;
    assert_contains(out, "label0,label1,label2,p0_0,p0_1,");
    assert_contains(out, "p2_3\n1,3,1,");
    assert_contains(
        shell("%s 'embedding(4, 4) dense(4)'", job).err,
        "x.npy: layer 0, embedding(4, 4): sample 0 holds the index 4, but the table has 4 rows");
    assert_contains(shell("%s 'embedding(5, 4) dense(3)'", job).err,
                    "row 0 (counting from 0) has the label 3");
    assert_contains(shell("%s 'embedding(5, 4) dense(4)' --scale 0:4", job).err,
                    "cannot be scaled");
}

static void an_autoencoder_learns_bytes_through_a_sigmoid(void **state)
{
    setenv("GRAFT_DEVICE", "cpu", 1);
    uint8_t bytes[] = {200, 30, 30, 200};
    const graft_tensor rows = {GRAFT_SHAPE(2, 2), GRAFT_UINT8, bytes};
    const char *job =
        "graft train --inputs x.npy --layers 'dense(2) sigmoid' --lr 0.1 --epochs 300 "
        "--output model --json --targets";
    assert_done(graft_tensor_save(&rows, "x.npy", &last_error));
    assert_true(json_field(parse_json(shell_done("%s x.npy", job).out), "loss") < 1);
    assert_near(strtod(shell_done("graft predict model --inputs x.npy | sed 1d").out, NULL), 200,
                1);
    memcpy(bytes, (uint8_t[]){1, 0, 0, 1}, sizeof bytes);
    assert_done(graft_tensor_save(&rows, "mask.npy", &last_error));
    shell_done("%s mask.npy --loss mse", job);
    assert_near(strtod(shell_done("graft predict model --inputs x.npy | sed 1d").out, NULL), 1,
                0.05);
}

/* The first layer overflows to infinities of both signs. */
static void nan_outputs_get_no_label_and_no_loss(void **state)
{
    setenv("GRAFT_DEVICE", "cpu", 1);
    write_text("few.csv", "x,y\n0.01,a\n0.02,b\n");
    write_text("far.csv", "x,y\n0.01,a\n3e38,b\n");
    for (int outputs = 1; outputs <= 2; outputs++) {
        shell_done(
            "graft train --inputs few.csv --target y --layers 'dense(16) dense(%d)' --output m",
            outputs);
        const finished predicted = shell("graft predict m --inputs far.csv");
        assert_true(predicted.status == 1 && !*predicted.out);
        assert_contains(predicted.err, "the outputs for sample 1 (counting from 0) are NaN");
        assert_contains(shell("graft eval m --inputs far.csv").err, "the loss is NaN");
    }
}

RUN_TESTS(TEST(an_autoencoder_learns_bytes_through_a_sigmoid),
          TEST(nan_outputs_get_no_label_and_no_loss),
          TEST(classes_keep_their_names_and_columns_match_by_name),
          TEST(the_c_api_takes_raw_tables), TEST(losses_are_reported_in_the_targets_units),
          TEST(the_outputs_decide_what_a_column_means),
          TEST(statistics_come_from_the_training_rows), TEST(pictures_are_standardised_by_channel),
          TEST(tokens_are_not_scaled_and_each_step_has_a_class))
