/* What ONNX's own cases leave out: bad files, limits, external weights, folding and integers. */
#include "files.h"

#include <math.h>
#include <stdlib.h>

#define X input("x", FLOAT, GRAFT_SHAPE(FREE, 2))
#define SUM X, node("Add x w > y"), output("y")

/* The first output, as floats, of a graph whose inputs are these. NULL if it is refused. */
static float *try_apply(const char *path, const graft_tensor *tensors, size_t count)
{
    graft_onnx *onnx = graft_onnx_load(path, &last_error);
    graft_device *device = open_device("cpu", NULL);
    graft_graph *graph = graft_graph_create(NULL);
    graft_onnx_input inputs[2] = {0};
    for (size_t i = 0; i < count; i++) {
        graft_array *array = graft_array_create(
            device,
            &(graft_array_params){tensors[i].shape, tensors[i].type, .values = tensors[i].values},
            NULL);
        inputs[i].node = graft_input(graph, array);
        graft_array_free(array);
    }
    graft_node *y = NULL;
    if (onnx)
        graft_onnx_apply(onnx, device, graph, inputs, &y);
    graft_onnx_free(onnx);
    float *values = y ? evaluate(device, graph, graft_cast(y, GRAFT_FLOAT32)) : NULL;
    graft_graph_check(graph, &last_error);
    graft_graph_free(graph);
    graft_device_free(device);
    return values;
}

static float *on_pair(const char *path)
{
    return try_apply(path, &(graft_tensor){GRAFT_SHAPE(1, 2), .values = (float[]){1, 2}}, 1);
}

static float *try_graph(bytes graph)
{
    write_model("m.onnx", 20, graph);
    return on_pair("m.onnx");
}

static void assert_pair(const float *values, double first, double second)
{
    assert_done(values);
    assert_near(values[0], first, 0);
    assert_near(values[1], second, 0);
}

static bytes branches(bytes first, bytes second)
{
    enum { GRAPH = 5 };
    return JOIN(bytes_field(5, JOIN(text_field(1, "then_branch"), bytes_field(6, first),
                                    number_field(20, GRAPH))),
                bytes_field(5, JOIN(text_field(1, "else_branch"), bytes_field(6, second),
                                    number_field(20, GRAPH))));
}

static void one_message_lists_every_missing_operator(void **state)
{
    const bytes inner = JOIN(node("Det x > a"), output("a"));
    assert_refused(try_graph(JOIN(X, node("Unique x > a"), node("Relu a > b"), node("Unique b > c"),
                                  node_with("Relu c > d", text_field(7, "com.acme")),
                                  node_with("If d > y", branches(inner, inner)), output("y"))),
                   "m.onnx: it needs 3 operators that Graft lacks: Unique, com.acme.Relu, Det");
    assert_int_equal(last_error.status, GRAFT_UNSUPPORTED);
}

static void nothing_unknown_is_ignored(void **state)
{
    assert_refused(try_graph(JOIN(X, node("Relu x > y leak=0.5"), output("y"))),
                   "node \"y\" (Relu): the attribute \"leak\" is not supported");
    assert_refused(try_graph(JOIN(X, node("Elu x > y alpha=2"), output("y"))), "the wrong type");
    assert_refused(try_graph(JOIN(X, node("Relu z > y"), output("y"))), "\"z\" is used before");
    assert_refused(try_graph(JOIN(X, node("Relu x > x"), output("x"))), "two values are named");
    assert_refused(try_graph(JOIN(X, node("Add x > y"), output("y"))), "at least 2 inputs");
    assert_refused(
        try_graph(JOIN(X, node("Cast x > s to=7"), node("Reshape x s > y"), output("y"))),
        "\"s\" decides a shape or a setting, but is only known when the model runs");
    assert_refused(try_graph(JOIN(input("x", FLOAT, GRAFT_SHAPE(FREE, 3)), output("x"))),
                   "needs the shape");
    write_model("m.onnx", 99, JOIN(X, output("x")));
    assert_refused(on_pair("m.onnx"), "its opset is 99");
}

static void claims_are_checked_before_allocating(void **state)
{
    assert_refused(try_graph(JOIN(SUM, tensor("w", FLOAT, GRAFT_SHAPE(1 << 30), (bytes){0}))),
                   "tensor \"w\": its shape [1073741824] needs 1073741824 values, but it has 0");
    assert_refused(try_graph(JOIN(SUM, tensor("w", FLOAT, GRAFT_SHAPE(1 << 30, 64), (bytes){0}))),
                   "over the limit of 32");
    assert_refused(
        try_graph(JOIN(SUM, tensor("w", FLOAT, GRAFT_SHAPE(1 << 30, 1 << 30), (bytes){0}))),
        "too large");
    assert_refused(try_graph(JOIN(SUM, tensor("w", FLOAT, GRAFT_SHAPE(-2), (bytes){0}))),
                   "negative");
    assert_refused(try_graph(JOIN(SUM, tensor("w", FLOAT, GRAFT_SHAPE(1, 1, 1, 1, 1, 1, 1, 1),
                                              number_field(1, 1)))),
                   "9 axes; the limit is 8");
    bytes nested = JOIN(output("x"));
    for (int depth = 0; depth < 30; depth++)
        nested = JOIN(node_with("If x > y", branches(nested, output("x"))), output("y"));
    assert_refused(try_graph(JOIN(X, nested)), "nest deeper than the limit of 64");
    write_text("m.onnx", "version https://git-lfs.github.com/spec/v1\n");
    assert_refused(on_pair("m.onnx"), "m.onnx: not an ONNX file");
    write_text("m.onnx", "");
    assert_refused(on_pair("m.onnx"), "the file is empty");
}

static float *with_external(const char *location, const char *offset)
{
    const bytes place =
        JOIN(number_field(14, 1),
             bytes_field(13, JOIN(text_field(1, "location"), text_field(2, location))),
             bytes_field(13, JOIN(text_field(1, "offset"), text_field(2, offset))));
    write_model("model/m.onnx", 20, JOIN(SUM, tensor("w", FLOAT, GRAFT_SHAPE(2), place)));
    return on_pair("model/m.onnx");
}

static void external_weights_stay_in_the_folder(void **state)
{
    const float values[] = {0, 10, 20};
    write_bytes("model/inner/w.data", values, sizeof values);
    write_bytes("model-other/w.data", values, sizeof values);
    const char *outside =
        shell_done("ln -s ../model-other/w.data model/link; printf %%s $PWD/model-other/w.data")
            .out;
    assert_pair(with_external("inner/w.data", "4"), 11, 22);
    assert_refused(with_external("inner/w.data", "8"), "truncated");
    assert_refused(with_external("inner/w.data", "-4"), "its offset or length");
    assert_refused(with_external("inner", "0"), "not a file");
    assert_refused(with_external("absent.data", "0"), "absent.data: cannot open the weights");
    assert_refused(with_external("../model-other/w.data", "0"), "outside the model's folder");
    assert_refused(with_external(outside, "0"), "outside the model's folder");
    assert_refused(with_external("link", "0"), "outside the model's folder");
}

static void types_are_converted_with_a_range_check(void **state)
{
    assert_pair(
        try_graph(JOIN(SUM, tensor("w", FLOAT16, GRAFT_SHAPE(2),
                                   JOIN(number_field(5, 0x3800), number_field(5, 0xc000))))),
        1.5, 0);
    const bytes huge = LIST_OF("huge", INT64_MAX);
    assert_pair(
        try_graph(JOIN(X, huge, node("Concat huge huge > ends axis=0"), LIST_OF("starts", 0, 0),
                       node("Slice x starts ends > y"), output("y"))),
        1, 2);
    assert_refused(try_graph(JOIN(huge, node("Cast huge > w to=1"), SUM)),
                   "\"huge\" holds a value that does not fit in int32");
    assert_refused(
        try_graph(JOIN(X, LIST_OF("big", 1 << 20), node("Mul big big > y"), output("y"))),
        "does not fit in int32");
    assert_refused(try_graph(JOIN(X, LIST_OF("i", 2), node("Gather x i > y axis=1"), output("y"))),
                   "the index 2 is outside");
    const float *lost = try_graph(
        JOIN(X, node("Cast x > i to=7"), node("GatherElements x i > y axis=1"), output("y")));
    assert_true(lost && lost[0] == 2 && isnan(lost[1]));
}

static void branches_fold_or_select(void **state)
{
    const bytes sides =
        branches(JOIN(node("Neg x > a"), output("a")), JOIN(node("Add x x > a"), output("a")));
    for (int64_t size = 2; size <= 3; size++)
        assert_pair(try_graph(JOIN(X, LIST_OF("n", size), node("Size x > s"), node("Equal s n > c"),
                                   node_with("If c > y", sides), output("y"))),
                    size == 2 ? -1 : 2, size == 2 ? -2 : 4);
    assert_pair(try_graph(JOIN(X, node("ReduceMax x > m"), node("IsNaN m > c"),
                               node_with("If c > y", sides), output("y"))),
                2, 4);
}

static void integer_division_is_exact(void **state)
{
    enum { COUNT = 4000 };
    static int32_t sides[3][COUNT];
    unsigned short seed[3] = {7};
    for (int i = 0; i < COUNT; i++) {
        sides[0][i] = (int32_t)(jrand48(seed) | 1) / (i % 3 ? 1 : 1 << i % 29);
        sides[1][i] = (int32_t)(jrand48(seed) / ((int64_t)1 << i % 32)) | 1;
        sides[2][i] = sides[0][i] / sides[1][i];
    }
    const graft_shape shape = GRAFT_SHAPE(COUNT);
    write_model("m.onnx", 20,
                JOIN(input("a", INT64, shape), input("b", INT64, shape),
                     tensor("q", 6, shape,
                            bytes_field(9, (bytes){(const char *)sides[2], sizeof sides[2]})),
                     node("Div a b > d"), node("Equal d q > y"), output("y")));
    const float *same = try_apply(
        "m.onnx", (graft_tensor[]){{shape, GRAFT_INT32, sides[0]}, {shape, GRAFT_INT32, sides[1]}},
        2);
    assert_done(same);
    for (int i = 0; i < COUNT; i++)
        require(same[i] == 1, "%d / %d", sides[0][i], sides[1][i]);
}

/* Under the sanitizers, this finds reads past what a damaged file really holds. */
static void damaged_files_load_or_get_a_message(void **state)
{
    write_model(
        "whole.onnx", 20,
        JOIN(input("x", FLOAT, GRAFT_SHAPE(1, 2, 4, 4)), floats("w", GRAFT_SHAPE(2, 2, 1, 1), NULL),
             floats("r", GRAFT_SHAPE(1, 3, 1), NULL),
             floats("scales", GRAFT_SHAPE(4), (float[]){1, 1, 1, 2}), LIST_OF("s", 1, 18, 1),
             LIST_OF("p", 0, 0, 1, 0, 0, 0, 1, 0), node("Conv x w > a pads=1,0,0,1 strides=2,2"),
             node("Pad a p > b mode=reflect"), node("MaxPool b > c kernel_shape=2,2 dilations=2,1"),
             node("Resize c  scales > d mode=linear"), node("LRN d > e size=2"),
             node("Einsum e > f equation=abcd->abc"), node("Concat f f f > g axis=2"),
             node("Reshape g s > h"), node("Transpose h > i perm=1,0,2"),
             node("GRU i r r >  j hidden_size=1"), node("Softmax j > y"), output("y")));
    size_t size;
    const char *whole = read_bytes("whole.onnx", &size);
    graft_model *sound = graft_model_load("whole.onnx", &last_error);
    assert_done(sound);
    graft_model_free(sound);
    require(size, "the file is empty");
    unsigned short seed[3] = {1};
    for (size_t trial = 0; trial < 3 * size; trial++) {
        char *copy = arena_copy(&test_memory, whole, size);
        if (trial >= size)
            copy[trial % size] = (char)(nrand48(seed) % (trial < 2 * size ? 4 : 256));
        write_bytes("m.onnx", copy, trial < size ? trial : size);
        last_error = (graft_error){0};
        graft_model *model = graft_model_load("m.onnx", &last_error);
        require(model ? trial >= size : !strncmp(last_error.message, "m.onnx: ", 8),
                "trial %zu: %s", trial, last_error.message);
        graft_model_free(model);
    }
}

RUN_TESTS(TEST(one_message_lists_every_missing_operator), TEST(nothing_unknown_is_ignored),
          TEST(claims_are_checked_before_allocating), TEST(external_weights_stay_in_the_folder),
          TEST(types_are_converted_with_a_range_check), TEST(branches_fold_or_select),
          TEST(integer_division_is_exact), TEST(damaged_files_load_or_get_a_message))
