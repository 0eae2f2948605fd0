#include "sweep.h"

#include <stdlib.h>
#include <unistd.h>

enum { HANG_SECONDS = 120 };

uint64_t sound_digest;
static uint64_t digest = HASH_START;

/* Replaces libc's for the library too: thousands of saves would spend their time on the disk. */
int fsync(int descriptor) // NOLINT(readability-inconsistent-declaration-parameter-name)
{
    return 0;
}

void record(const void *values, size_t bytes)
{
    digest = hash_bytes(digest, values, bytes);
}

void record_model(const graft_model *model)
{
    static const char *const names[] = {"1.weight", "1.bias", "2.running_var", "3.weight"};
    assert_non_null(graft_model_tensor(model, names[0]));
    for (size_t i = 0; i < LENGTH(names); i++) {
        const graft_tensor *tensor = graft_model_tensor(model, names[i]);
        if (tensor)
            record(tensor->values, (size_t)graft_shape_count(&tensor->shape) * sizeof(float));
    }
}

uint64_t take_digest(void)
{
    const uint64_t taken = digest;
    digest = HASH_START;
    return taken;
}

static bool attempt(const scenario *plan, const char *library, fault_kind kind, long doomed)
{
    failing.kind = kind;
    failing.countdown = doomed;
    failing.struck = false;
    last_error = (graft_error){0};
    take_digest();
    alarm(HANG_SECONDS);
    graft_device *device =
        graft_device_open(&(graft_device_params){.library = library}, &last_error);
    const bool done = device && plan->work(device);
    graft_device_free(device);
    alarm(0);
    require(!failing.objects && !failing.early_frees,
            "fault %d at call %ld: %ld objects are left, and %ld went while in use", kind, doomed,
            failing.objects, failing.early_frees);
    return done;
}

void sweep(const scenario *plan)
{
    const char *name = getenv("GRAFT_FAULTS_PLUGIN");
    const char *library = FORMAT("%s/tests/faults/libfailing.so", build_folder);
    failing =
        (fault_plan){FORMAT("%s/backends/libgraft-%s.so", build_folder, name ? name : "reference"),
                     plan->memory, plan->lanes};
    graft_device *sound =
        graft_device_open(&(graft_device_params){.library = failing.plugin}, &last_error);
    assert_done(sound && attempt(plan, library, FAULT_ONCE, 0));
    sound_digest = take_digest();
    assert_true(sound_digest != HASH_START);
    long failures[FAULT_KINDS] = {0};
    for (fault_kind kind = 0; kind < FAULT_KINDS; kind++) {
        failing.struck = true;
        for (long doomed = 1; failing.struck; doomed++) {
            if (attempt(plan, library, kind, doomed)) {
                require(take_digest() == sound_digest, "fault %d at call %ld changed the result",
                        kind, doomed);
                continue;
            }
            require(
                last_error.status && strstr(last_error.message, INJECTED) &&
                    (kind != FAULT_LOST || doomed == 1 || last_error.status == GRAFT_DEVICE_LOST),
                "fault %d at call %ld gave status %d and \"%s\"", kind, doomed, last_error.status,
                last_error.message);
            failures[kind]++;
            take_digest();
            if (plan->aftermath)
                plan->aftermath(sound);
        }
        assert_true(failures[kind] > 2);
    }
    print_message("# failures: %ld once, %ld full, %ld late, %ld lost\n", failures[FAULT_ONCE],
                  failures[FAULT_FULL], failures[FAULT_LATE], failures[FAULT_LOST]);
    graft_device_free(sound);
}
