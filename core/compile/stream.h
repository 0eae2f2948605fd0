/* The arrays and lanes of a stream. They take long to make, so its first program keeps them. */
#ifndef COMPILE_STREAM_H
#define COMPILE_STREAM_H

#include <graft/program.h>

typedef struct slot_ring slot_ring;

slot_ring **program_slots(graft_program *program);
void slots_free(slot_ring *ring);

#endif
