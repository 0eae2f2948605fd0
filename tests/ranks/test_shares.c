/* Several ranks train the model that one process would. */
#include "plugin/device.h"
#include "threads.h"
#include "train/team.h"
#include "weights.h"

#include <stdlib.h>

#define NOISY                                                                                      \
    "conv2d(4, 3) tanh dropout(0.2) flatten dense(8) stochastic_depth(0.3, dense(8) tanh) "        \
    "dense(3)"
#define PLAIN "flatten dropout(0.25) dense(3)"
static const double ROUNDING = 2e-6;

static graft_train_result train_on_ranks(member each, int count, const char *path)
{
    member *members = members_like(each, count);
    train_together(members, count, 0);
    save_together(members, count, path);
    return members->result;
}

static void assert_like_one(member each, int count)
{
    const graft_train_result one = train_on_ranks(each, 1, "one");
    const graft_train_result many = train_on_ranks(each, count, "many");
    assert_near(weights_apart("one", "many"), 0, ROUNDING);
    assert_near(many.loss, one.loss, ROUNDING);
    assert_true(many.steps == one.steps && many.best_epoch == one.best_epoch &&
                many.stop == one.stop && many.gradient_bytes > 0 && !one.gradient_bytes);
    if (each.params.validation > 0) {
        assert_near(many.validation.loss, one.validation.loss, ROUNDING);
        assert_near(many.validation.accuracy, one.validation.accuracy, 1e-12);
    }
    if (each.params.test) {
        assert_near(many.test.loss, one.test.loss, ROUNDING);
        assert_near(many.test.accuracy, one.test.accuracy, 1e-12);
    }
}

static void shares_cover_a_batch_once(void **state)
{
    for (int trial = 0; trial < 2 * 9 * 40; trial++) {
        dealer rule = {0, 1 + trial / 2 % 9, 1 + trial % 2};
        const int64_t batch = 1 + trial / 18;
        const share first = deal(rule, batch);
        int64_t covered = 0;
        for (; rule.rank < rule.ranks; rule.rank++) {
            const share own = deal(rule, batch);
            assert_true(own.first == (own.idle ? 0 : covered) && own.count <= first.count &&
                        own.count >= max64(first.count - 1, min64(rule.fewest, batch)));
            covered += own.idle ? 0 : own.count;
        }
        assert_int_equal(covered, batch);
    }
}

/* The last batches have 1, 2, 7 and 0 samples; the last two rows leave ranks idle throughout. */
static void any_number_of_ranks_trains_the_same_weights(void **state)
{
    static const int rows[][3] = {{2, 33, 16}, {3, 34, 16}, {3, 27, 10},
                                  {5, 32, 16}, {3, 9, 2},   {2, 9, 1}};
    for (size_t i = 0; i < LENGTH(rows); i++) {
        graft_data *data = toy_data(rows[i][1]);
        assert_like_one((member){.layers = NOISY,
                                 .data = data,
                                 .params = {.optimizer = "sgd",
                                            .lr = 0.1,
                                            .batch = rows[i][2],
                                            .epochs = 3,
                                            .seed = i}},
                        rows[i][0]);
        graft_data_free(data);
    }
}

static void every_key_means_the_same(void **state)
{
    graft_data *data = toy_data(50);
    graft_data *test = toy_data(2);
    member each = {.layers = NOISY,
                   .data = data,
                   .params = {.optimizer = "sgd(momentum=0.9, weight_decay=0.01)",
                              .schedule = "cosine",
                              .augment = "flip crop(1)",
                              .freeze = "0.bias, 4",
                              .lr = 0.1,
                              .clip = 0.2,
                              .batch = 13,
                              .epochs = 3,
                              .validation = 0.2,
                              .test = test}};
    assert_like_one(each, 3);
    each.params = (graft_train_params){.lr = 0.01, .batch = 13, .target_error = 0.9};
    assert_like_one(each, 2);
    each.layers = "flatten masked_dense(40, 0.5) reshape(10, 4) attention(2, dropout=0.2) "
                  "lstm(5, last=yes) dense(3)";
    each.params = (graft_train_params){.optimizer = "sgd", .lr = 0.1, .batch = 13, .epochs = 1};
    assert_like_one(each, 2);
    graft_data_free(test);
    graft_data_free(data);
}

/* Noise can only be learned by heart, so the validation loss soon rises. */
static void patience_stops_every_rank_on_the_best_weights(void **state)
{
    int32_t labels[40];
    for (int i = 0; i < 40; i++)
        labels[i] = i % 3;
    graft_data *data = graft_data_create(
        &(graft_tensor){GRAFT_SHAPE(40, 20), .values = random_floats((int64_t)40 * 20)},
        &(graft_tensor){GRAFT_SHAPE(40), GRAFT_INT32, labels}, &last_error);
    const member each = {
        .layers = "dense(3)",
        .data = data,
        .params = {.optimizer = "sgd", .lr = 0.2, .epochs = 99, .validation = 0.25, .patience = 3}};
    assert_like_one(each, 3);
    assert_int_equal(train_on_ranks(each, 2, "many").stop, GRAFT_STOP_PATIENCE);
    graft_data_free(data);
}

/* 40 vectors need three buckets, and the reference plugin has no lanes. */
static void many_small_layers_on_unlike_devices(void **state)
{
    text layers = {&test_memory};
    for (int i = 0; i < 13; i++)
        text_add(&layers, "%sdense(3) scale bias tanh ", i ? "" : "flatten ");
    graft_data *data = toy_data(21);
    const member each = {.layers = layers.chars,
                         .data = data,
                         .params = {.optimizer = "sgd", .lr = 0.1, .batch = 8}};
    train_on_ranks(each, 1, "one");
    member *members = members_like(each, 2);
    members[1].device = open_device(
        "reference",
        FORMAT("[reference]\nlibrary = %s/backends/libgraft-reference.so\n", build_folder));
    train_together(members, 2, 0);
    save_together(members, 2, "many");
    assert_near(weights_apart("one", "many"), 0, ROUNDING);
    graft_device_free(members[1].device);
    graft_data_free(data);
}

static void streamed_shares_give_the_same_bits(void **state)
{
    static const char *const layers[] = {PLAIN, "flatten batch_norm dense(3)"};
    /* With batch norm, rank 0 takes two samples of a batch but all three of the last. */
    graft_data *data = toy_data(6 * 17 + 3);
    for (size_t i = 0; i < LENGTH(layers); i++) {
        const member each = {
            .layers = layers[i], .data = data, .params = {.batch = 6, .epochs = 2}};
        train_on_ranks(each, 3, "resident");
        member *members = members_like(each, 3);
        for (int rank = 0; rank < 3; rank += 2) {
            members[rank].device = open_cpu();
            members[rank].device->plugin->devices->memory = 1000;
        }
        train_together(members, 3, 0);
        assert_true(members[0].result.streamed && !members[1].result.streamed);
        save_together(members, 3, "streamed");
        assert_near(weights_apart("resident", "streamed"), 0, 0);
        graft_device_free(members[0].device);
        graft_device_free(members[2].device);
    }
    graft_data_free(data);
}

/* Three ranks share 1, 2, 6 and 10, 20 as two: a share of one would have no variance. */
static void batch_norm_averages_the_statistics_of_the_shares(void **state)
{
    static const float values[] = {1, 2, 6, 10, 20};
    const graft_tensor column = {GRAFT_SHAPE(5, 1), .values = values};
    graft_data *data = graft_data_create(&column, &column, &last_error);
    train_on_ranks((member){.layers = "batch_norm(momentum=0.5)",
                            .data = data,
                            .params = {.batch = 5, .epochs = 1, .no_shuffle = true}},
                   3, "normed");
    graft_model *model = graft_model_load("normed", &last_error);
    assert_near(*(const float *)graft_model_tensor(model, "0.running_mean")->values, 0.5 * 7.8,
                1e-6);
    assert_near(*(const float *)graft_model_tensor(model, "0.running_var")->values,
                0.5 + 0.5 * (0.6 * 7 + 0.4 * 50), 1e-5);
    assert_int_equal(*(const int32_t *)graft_model_tensor(model, "0.num_batches_tracked")->values,
                     1);
    graft_model_free(model);
    graft_data_free(data);
}

/* Left apart, the two slopes would settle a quarter to either side of the true one. */
static void ranks_that_drift_are_brought_back(void **state)
{
    static const float values[] = {-1, 1};
    const graft_tensor column = {GRAFT_SHAPE(2, 1), .values = values};
    graft_data *data = graft_data_create(&column, &column, &last_error);
    const member each = {.layers = "dense(1)",
                         .data = data,
                         .params = {.optimizer = "sgd", .lr = 0.25, .epochs = 300}};
    train_on_ranks(each, 1, "one");
    member *members = members_like(each, 2);
    members[1].skew = 2;
    train_together(members, 2, 0);
    save_together(members, 2, "many");
    assert_near(members[1].skew, 0, 0);
    assert_near(weights_apart("one", "many"), 0, ROUNDING);
    graft_data_free(data);
}

static bool cancel_at_once(void *user, const graft_progress *progress)
{
    return false;
}

/* The last rank alone asks to stop. `counts` are the numbers of ranks to go through. */
static graft_train_result resume_in_pieces(member each, const char *counts, const char *path)
{
    each.params.checkpoint = "state";
    for (int piece = 0;; piece++) {
        const int count = counts[(size_t)piece % strlen(counts)] - '0';
        member *members = members_like(each, count);
        members[count - 1].params.progress = cancel_at_once;
        train_together(members, count, 0);
        if (members->done) {
            assert_true(piece >= 3);
            save_together(members, count, path);
            return members->result;
        }
        assert_all_failed(members, count, GRAFT_CANCELLED, "its checkpoint is state");
        each.params = (graft_train_params){.resume = "state", .checkpoint = "state"};
    }
}

static void any_number_of_ranks_resumes(void **state)
{
    graft_data *data = toy_data(100);
    member each = {.layers = PLAIN,
                   .data = data,
                   .params = {.optimizer = "sgd(momentum=0.5)", .lr = 0.02, .epochs = 2}};
    for (each.params.batch = 1; each.params.batch < 20; each.params.batch += 12) {
        const double loss = train_on_ranks(each, 1, "one").loss;
        assert_near(resume_in_pieces(each, "2131", "pieces").loss, loss, ROUNDING);
        assert_near(weights_apart("one", "pieces"), 0, ROUNDING);
    }
    each.layers = "conv2d(4, 3) batch_norm flatten dropout(0.25) dense(3)";
    each.params = (graft_train_params){.batch = 21, .epochs = 2, .validation = 0.2};
    const double loss = train_on_ranks(each, 3, "whole").loss;
    assert_near(resume_in_pieces(each, "3", "pieces").loss, loss, 0);
    assert_near(weights_apart("whole", "pieces"), 0, 0);
    graft_data_free(data);
}

static void ranks_take_the_best_devices_in_turn_and_share_the_cores(void **state)
{
    write_text("turns.conf", FORMAT("[listed]\nlibrary = %s/tests/liblisted.so\nkinds = 0323\n"
                                    "[cpu]\nlibrary = %s/backends/libgraft-cpu.so\n",
                                    build_folder, build_folder));
    static const char *const rows[][2] = {{"listed", "listed:1"},
                                          {"listed", "listed:3"},
                                          {"listed", "listed:1"},
                                          {"listed:2", "listed:2"},
                                          {"cpu", "cpu:0"}};
    for (uint32_t turn = 0; turn < LENGTH(rows); turn++) {
        graft_device *device = graft_device_open(
            &(graft_device_params){"turns.conf", rows[turn][0], .turn = turn, .sharers = 4096},
            &last_error);
        assert_done(device);
        assert_string_equal(graft_device_id(device), rows[turn][1]);
        if (graft_device_describe(device)->kind == GRAFT_DEVICE_CPU)
            assert_int_equal(strtol(graft_device_describe(device)->details, NULL, 10), 1);
        graft_device_free(device);
    }
}

RUN_TESTS(TEST(shares_cover_a_batch_once), TEST(any_number_of_ranks_trains_the_same_weights),
          TEST(every_key_means_the_same), TEST(patience_stops_every_rank_on_the_best_weights),
          TEST(many_small_layers_on_unlike_devices), TEST(streamed_shares_give_the_same_bits),
          TEST(batch_norm_averages_the_statistics_of_the_shares),
          TEST(ranks_that_drift_are_brought_back), TEST(any_number_of_ranks_resumes),
          TEST(ranks_take_the_best_devices_in_turn_and_share_the_cores))
