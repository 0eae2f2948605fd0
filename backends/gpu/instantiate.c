/* A build tool: writes a GLSL kernel made from the templates, for glslangValidator to check.
 * Usage: instantiate plain|nv|khr|bfloat16 OUT.comp
 * A plain kernel holds a fold and a product, and the others a product on the matrix units. */
#include "base/shape.h"
#include "gpu/gpu.h"

#include <stdio.h>

enum { LEFT_ARRAY, RIGHT_ARRAY, PRODUCTS, WINNERS, ARRAYS };

static graft_view dense(int array, graft_type type, int64_t rows, int64_t columns)
{
    graft_view view = view_dense(GRAFT_SHAPE(rows, columns), type, GRAFT_ROW_MAJOR);
    view.array = array;
    return view;
}

static bool place_nothing(graft_block *blocks, size_t count, uint64_t alignment, uint64_t page,
                          uint64_t *total)
{
    *total = 0;
    return true;
}

int main(int count, char **arguments)
{
    const bool plain = count != 3 || !strcmp(arguments[1], "plain");
    const int64_t rows = plain ? 40 : 40000;
    const int64_t depth = plain ? 64 : 2048;
    const graft_view left = dense(LEFT_ARRAY, GRAFT_FLOAT32, rows, depth);
    const graft_view products = dense(PRODUCTS, GRAFT_FLOAT32, rows, 200);
    const graft_view winners = dense(WINNERS, GRAFT_INT32, rows, 1);
    const graft_store store = {0};
    const graft_command multiply = {
        .opcode = GRAFT_COMMAND_MATMUL,
        .label = "",
        .operand_count = 2,
        .operands = {left, dense(RIGHT_ARRAY, GRAFT_FLOAT32, depth, 200)},
        .output = {products.shape, 1, 1, 1, &(graft_term){GRAFT_OP_RESULT, GRAFT_FLOAT32},
                   &products, &store}};
    const graft_command reduce = {
        .opcode = GRAFT_COMMAND_REDUCE,
        .label = "",
        .reduction_count = 1,
        .reductions = {{GRAFT_REDUCE_ARGMAX}},
        .input = {left.shape, 1, 1, 0, &(graft_term){GRAFT_OP_LOAD, GRAFT_FLOAT32}, &left},
        .output = {winners.shape, 1, 1, 1, &(graft_term){GRAFT_OP_RESULT, GRAFT_INT32}, &winners,
                   &store}};
    const graft_command_list list = {sizeof list,
                                     plain ? 2 : 1,
                                     ARRAYS,
                                     ARRAYS,
                                     (const graft_command *[]){&multiply, &reduce},
                                     (uint64_t[ARRAYS]){1 << 20, 1 << 20, 1 << 20, 1 << 10},
                                     GRAFT_PRECISION_BFLOAT16};
    const gpu_limits limits = {.prelude = shader_prelude_glsl,
                               .threads = 128,
                               .shared_bytes = 16 << 10,
                               .bindings = 16,
                               .binding_bytes = 1 << 20,
                               .alignment = 256,
                               .largest_allocation = 1 << 30,
                               .groups_an_axis = 65535,
                               .units = 64,
                               .matrices = plain                        ? MATRIX_NONE
                                           : strcmp(arguments[1], "nv") ? MATRIX_KHR
                                                                        : MATRIX_NV,
                               .bfloat16 = !plain && !strcmp(arguments[1], "bfloat16")};
    gpu_plan plan = {0};
    graft_error error = {GRAFT_FAILED, "the templates did not come out as the expected kernel"};
    bool done =
        count == 3 &&
        gpu_plan_make(&plan, &(graft_host){.plan_memory = place_nothing}, &limits, &list, &error) &&
        (!plain || plan.kernels.count == 1);
    const char *source = NULL;
    for (int i = 0; done && i < plan.kernels.count; i++)
        if (plain || strstr(plan.kernels.items[i].source, "SUM_MATRIX"))
            source = plan.kernels.items[i].source;
    FILE *out = source ? fopen(arguments[2], "w") : NULL;
    if (out)
        fputs(source, out);
    else
        fprintf(stderr, "%s\n", error.message);
    arena_free(&plan.memory);
    return !out || fclose(out);
}
