/* GLSL to SPIR-V, through glslang. */
#include "vulkan/plugin.h"

#include <glslang/Include/glslang_c_interface.h>
#include <glslang/Public/resource_limits_c.h>
#include <pthread.h>
#include <stdlib.h>

static void start_glslang(void)
{
    glslang_initialize_process();
}

uint32_t *spirv_compile(const char *source, size_t *bytes, graft_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_glslang);
    const glslang_input_t input = {
        .language = GLSLANG_SOURCE_GLSL,
        .stage = GLSLANG_STAGE_COMPUTE,
        .client = GLSLANG_CLIENT_VULKAN,
        .client_version = GLSLANG_TARGET_VULKAN_1_1,
        .target_language = GLSLANG_TARGET_SPV,
        .target_language_version = GLSLANG_TARGET_SPV_1_3,
        .code = source,
        .default_version = 450,
        .default_profile = GLSLANG_NO_PROFILE,
        .resource = glslang_default_resource(),
    };
    glslang_shader_t *shader = glslang_shader_create(&input);
    glslang_program_t *program = glslang_program_create();
    bool parsed = glslang_shader_preprocess(shader, &input) && glslang_shader_parse(shader, &input);
    if (parsed)
        glslang_program_add_shader(program, shader);
    uint32_t *words = NULL;
    if (parsed &&
        glslang_program_link(program, GLSLANG_MSG_SPV_RULES_BIT | GLSLANG_MSG_VULKAN_RULES_BIT)) {
        glslang_program_SPIRV_generate(program, GLSLANG_STAGE_COMPUTE);
        *bytes = glslang_program_SPIRV_get_size(program) * sizeof *words;
        words = allocate(*bytes, 1, error);
        if (words)
            glslang_program_SPIRV_get(program, words);
    } else {
        error_set(error, GRAFT_FAILED, "a generated kernel does not compile: %s",
                  parsed ? glslang_program_get_info_log(program)
                         : glslang_shader_get_info_log(shader));
    }
    glslang_program_delete(program);
    glslang_shader_delete(shader);
    return words;
}
