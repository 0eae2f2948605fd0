/* A small model for every operator, and some that Graft exports. */
#include "onnx/files.h"
#include "targets.h"

#include "base/words.h"

typedef struct example {
    int opset;
    const char *nodes; /* as for node(), with "; " between them */
} example;

/* x is [free, 2, 4, 4]. The other names are in add_tensors. */
static const example examples[] = {
    {20, "Conv x w b > y pads=1,1,1,1 strides=2,1 dilations=1,1 group=1 kernel_shape=2,2"},
    {20, "Conv x w > y auto_pad=SAME_UPPER"},
    {20, "ConvTranspose x w b > y strides=2,2 output_padding=1,0 pads=0,1,0,0"},
    {20, "ConvTranspose x w > y output_shape=5,5"},
    {20, "MaxPool x > y at kernel_shape=2,2 ceil_mode=1 strides=2,2 storage_order=0"},
    {20, "AveragePool x > y kernel_shape=3,2 pads=1,0,1,0 count_include_pad=1 dilations=1,2"},
    {20, "BatchNormalization x b b b b > y epsilon=0.1 momentum=0.9 training_mode=0"},
    {20, "InstanceNormalization x b b > t; LRN t > y size=3 alpha=0.1"},
    {21, "GroupNormalization x b b > t num_groups=2; LpNormalization t > y p=1 axis=1"},
    {23, "LayerNormalization x v v > t axis=-1; RMSNormalization t v > y"},
    {20, "MeanVarianceNormalization x > t axes=2,3; Dropout t half > y"},
    {20, "Flatten x > t axis=1; Gemm t big b > y transB=1 alpha=0.5 beta=2.0"},
    {20, "MatMul x m > t; Einsum t m > y equation=abij,jk->abik"},
    {23, "Attention x x x > y is_causal=1 scale=0.5 softcap=2.0"},
    {20, "Reshape x steps > t; RNN t r1 r1 > y hidden_size=4 layout=1 clip=1.0"},
    {20, "Reshape x steps > t; GRU t r3 r3 > y hidden_size=4 layout=1 linear_before_reset=1"},
    {20, "Reshape x steps > t; Transpose t > s perm=1,0,2; LSTM s r4 r4 > all h c hidden_size=4 "
         "direction=reverse; Transpose h > y perm=1,0,2"},
    {20, "ReduceMean x pair > t keepdims=1; ReduceLogSumExp t one > y noop_with_empty_axes=0"},
    {11, "ReduceL2 x > t axes=2, keepdims=0; ReduceProd t > y axes=-1,"},
    {20, "ArgMax x > t axis=1 select_last_index=1; Cast t > y to=1"},
    {20, "CumSum x two > t exclusive=1 reverse=1; GlobalMaxPool t > y"},
    {11, "Softmax x > t axis=1; LogSoftmax t > s; Hardmax s > y"},
    {20, "Resize x  scales > y mode=linear coordinate_transformation_mode=align_corners"},
    {20, "Resize x   pair > y mode=cubic axes=2,3 antialias=1 exclude_outside=1"},
    {20, "Resize x roi scales > y coordinate_transformation_mode=asymmetric "
         "nearest_mode=floor extrapolation_value=1.0"},
    {9, "Upsample x scales > y mode=nearest"},
    {20, "Unsqueeze x one > t; Squeeze t one > s; Tile s times > y"},
    {20, "Shape x > s start=0 end=4; ConstantOfShape s > t; Expand v s > e; Sum x t e > y"},
    {20, "Shape x > s; Gather s zero > n; Unsqueeze n first > u; Concat u rest > c axis=0; "
         "Reshape x c > y allowzero=0"},
    {20, "Split x > p q axis=2 num_outputs=2; Concat q p > y axis=-1"},
    {20, "Slice x one rest one one > y"},
    {9, "Slice x > t starts=1, ends=3, axes=2,; Pad t > y pads=0,0,1,0,0,0,0,2 value=1.0"},
    {20, "Pad x times  pair > y mode=reflect"},
    {20, "SpaceToDepth x > t blocksize=2; DepthToSpace t > y blocksize=2 mode=CRD"},
    {20, "EyeLike m > e k=1; Trilu x zero > t upper=0; Add t e > y"},
    {20, "Size m > n; Range zero n two > r; Mod r two > i fmod=0; Gather x i > y axis=1"},
    {20, "TopK x one > t i axis=2 largest=0; GatherElements x i > y axis=2"},
    {20, "Cast x > i to=7; ScatterElements x i x > y axis=3 reduction=add"},
    {20, "GatherND m column > g batch_dims=0; ScatterND m column g > s; Mul x s > y"},
    {20, "ArgMax x > i axis=1; OneHot i two b > y axis=1"},
    {20, "Greater x half > c; Not c > d; Xor c d > e; Where e x v > y"},
    {20, "Cast x > i to=2; BitShift i i > s direction=LEFT; BitwiseNot s > n; CastLike n x > y"},
    {20, "Clip x half > t; Pow t two > s; Div s v > d; IsInf d > y detect_negative=0"},
    {20, "Gelu x > t approximate=tanh; PRelu t v > s; Shrink s > u lambd=0.1; Selu u > y"},
    {6, "Add x b > t broadcast=1 axis=1; Identity b > c; Constant > k value_ints=1,2; Erf t > y"},
};

static bytes add_tensors(bytes graph, const char *nodes)
{
    const graft_shape scalar = {0};
    const struct {
        const char *name;
        graft_shape shape;
        const float *floats;
        const int64_t *integers;
    } tensors[] = {
        {"w", GRAFT_SHAPE(2, 2, 2, 2)},
        {"b", GRAFT_SHAPE(2), (float[]){1, 2}},
        {"v", GRAFT_SHAPE(4)},
        {"m", GRAFT_SHAPE(4, 4)},
        {"big", GRAFT_SHAPE(2, 32)},
        {"r1", GRAFT_SHAPE(1, 4, 4)},
        {"r3", GRAFT_SHAPE(1, 12, 4)},
        {"r4", GRAFT_SHAPE(1, 16, 4)},
        {"half", scalar, (float[]){0.5F}},
        {"scales", GRAFT_SHAPE(4), (float[]){1, 1, 2, 1.5F}},
        {"roi", GRAFT_SHAPE(8), (float[]){0, 0, 0, 0.5F, 1, 1, 1, 1.5F}},
        {"zero", scalar, .integers = (int64_t[]){0}},
        {"two", scalar, .integers = (int64_t[]){2}},
        {"first", GRAFT_SHAPE(1), .integers = (int64_t[]){0}},
        {"one", GRAFT_SHAPE(1), .integers = (int64_t[]){1}},
        {"rest", GRAFT_SHAPE(1), .integers = (int64_t[]){32}},
        {"pair", GRAFT_SHAPE(2), .integers = (int64_t[]){2, 3}},
        {"column", GRAFT_SHAPE(2, 1), .integers = (int64_t[]){2, 0}},
        {"steps", GRAFT_SHAPE(3), .integers = (int64_t[]){0, -1, 4}},
        {"times", GRAFT_SHAPE(4), .integers = (int64_t[]){1, 1, 2, 1}},
    };
    for (size_t i = 0; i < LENGTH(tensors); i++)
        if (strstr(nodes, FORMAT(" %s ", tensors[i].name)))
            graph =
                JOIN(graph, tensors[i].integers
                                ? integers(tensors[i].name, tensors[i].shape, tensors[i].integers)
                                : floats(tensors[i].name, tensors[i].shape, tensors[i].floats));
    return graph;
}

static void add_graph(int opset, int64_t batch, bytes graph)
{
    write_model("seed.onnx", opset,
                JOIN(graph, input("x", FLOAT, GRAFT_SHAPE(batch, 2, 4, 4)), output("y")));
    add_seed_file("seed.onnx");
}

static bytes branch(const char *name, const char *words, const char *result)
{
    enum { ATTRIBUTE = 5, NAME = 1, GRAPH = 6, TYPE = 20, IS_GRAPH = 5 };
    return bytes_field(ATTRIBUTE, JOIN(text_field(NAME, name), number_field(TYPE, IS_GRAPH),
                                       bytes_field(GRAPH, JOIN(node(words), output(result)))));
}

static void add_export(const char *layers, const graft_data *data)
{
    graft_model *model = train_model(fuzz_device, layers, data, (graft_train_params){.epochs = 1});
    assert_done(graft_model_save(model, "seed.onnx", &last_error));
    graft_model_free(model);
    add_seed_file("seed.onnx");
}

void seed_onnx(void)
{
    for (size_t i = 0; i < LENGTH(examples); i++) {
        bytes graph = add_tensors((bytes){0}, examples[i].nodes);
        char *rest = FORMAT("%s", examples[i].nodes);
        for (const char *words; (words = strsep(&rest, ";"));)
            graph = JOIN(graph, node(words + (*words == ' ')));
        add_graph(examples[i].opset, i % 3 == 2 ? 1 : FREE, graph);
    }
    add_graph(20, 1,
              JOIN(node("ReduceMax x > t keepdims=0"), node("Cast t > c to=9"),
                   node_with("If c > y", JOIN(branch("then_branch", "Relu x > p", "p"),
                                              branch("else_branch", "Neg x > q", "q")))));
    add_export("conv2d(1, 3) relu max_pool(2) flatten dense(3)", fuzz_pictures);
    add_export("dense(2)", fuzz_table);
}
