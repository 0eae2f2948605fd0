/* Changes to ONNX files that keep their framing, which a changed byte seldom does. */
#ifndef TESTS_FUZZ_MUTATE_H
#define TESTS_FUZZ_MUTATE_H

#include "io/file.h"

/* libFuzzer's own mutation of plain bytes, or a stand-in. Gives the new size. */
typedef size_t byte_mutator(uint8_t *data, size_t size, size_t most);

/* Changes, drops or repeats one field, in place. Gives the new size. */
size_t mutate_onnx(uint8_t *data, size_t size, size_t most, unsigned seed, byte_mutator *plain);

#endif
