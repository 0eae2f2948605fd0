/* Programs, for the rest of the core. */
#ifndef COMPILE_PROGRAM_H
#define COMPILE_PROGRAM_H

#include <graft/program.h>

/* As graft_program_rebind, but a program need not use the array. False if it must be built anew. */
bool program_follow(graft_program *program, graft_array *array, graft_array *replacement);

#endif
