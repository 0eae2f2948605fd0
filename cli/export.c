/* graft export */
#include "cli/cli.h"

static int export(const invocation *given)
{
    const char *path = given->operands[1];
    if (!ends_with(path, ".onnx") && !ends_with(path, ".safetensors") && !ends_with(path, ".npz"))
        return usage_error(given, "the output's name must end in .onnx, .safetensors or .npz");
    graft_error error;
    graft_model *model = graft_file_check_output(path, given->operands, 1, &error)
                             ? graft_model_load(given->operands[0], &error)
                             : NULL;
    bool done = model && graft_model_save(model, path, &error);
    graft_model_free(model);
    if (!done)
        return failure(&error);
    return given->json ? print_json(json_pack("{s:o}", "output", json_text(path))) : 0;
}

const command export_command = {
    .name = "export",
    .operands = "MODEL OUT.onnx",
    .summary = "Write a model as .onnx or .safetensors, or its weights alone as .npz",
    .fewest_operands = 2,
    .most_operands = 2,
    .run = export};
