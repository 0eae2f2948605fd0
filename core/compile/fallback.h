/* Runs a command list on two devices: each command where the plugin supports it, and otherwise on
 * the config's fallback. An array is copied across only when the other side needs it. */
#ifndef COMPILE_FALLBACK_H
#define COMPILE_FALLBACK_H

#include "base/arena.h"
#include "plugin/device.h"

typedef struct split_program split_program;

/* Call it under arena_guard. It sets `created` first, which is to be freed even after a failure. */
bool split_create(arena *memory, graft_device *device, const graft_command_list *list,
                  split_program **created, graft_error *error);
void split_free(split_program *program);
bool split_run(split_program *program, graft_array *const *bindings, uint64_t count,
               graft_error *error);

#endif
