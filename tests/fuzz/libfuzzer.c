/* libFuzzer's entry points. $GRAFT_FUZZ names the target; scripts/fuzz runs it. */
#include "mutate.h"
#include "targets.h"

#include "base/words.h"

#include <stdlib.h>
#include <unistd.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);
byte_mutator LLVMFuzzerMutate;

static const fuzz_target *target;

/* The files live for one input, and waiting for the disk would take most of the time. */
int fsync(int descriptor) // NOLINT(readability-inconsistent-declaration-parameter-name)
{
    return 0;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    const char *name = getenv("GRAFT_FUZZ");
    const int found = find_name("target", name ? name : "", fuzz_targets, SIZE_MAX,
                                sizeof *fuzz_targets, &last_error);
    assert_done(found >= 0);
    target = &fuzz_targets[found];
    fuzz_start("reference");
    write_seeds(target);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    target->run((span){data, size});
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    return target->write_seeds == seed_onnx ? mutate_onnx(data, size, most, seed, LLVMFuzzerMutate)
                                            : LLVMFuzzerMutate(data, size, most);
}
