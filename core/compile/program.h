/* Programs, for the rest of the core. */
#ifndef COMPILE_PROGRAM_H
#define COMPILE_PROGRAM_H

#include <graft/program.h>

/* Compiles the graph and frees it. It is NULL if creating it failed, and has filled the error. */
graft_program *program_consume(graft_device *device, graft_graph *graph, graft_error *error);
/* As graft_program_rebind, but a program need not use the array. False if it must be built anew. */
bool program_follow(graft_program *program, graft_array *array, graft_array *replacement);

#endif
