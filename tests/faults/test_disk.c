/* A full disk under every writer, and writers that are killed. */
#include "support.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WRITE_BYTES = 200 };

/* How many more writes, syncs and renames succeed. Under 0, the disk is the real one. */
static long room = -1;
static bool ran_out;
/* Whether all that was written had been synced: now, and at the last renaming. */
static bool synced, renamed_synced;

static bool is_full(void)
{
    ran_out |= !room;
    errno = room ? errno : ENOSPC;
    room -= room > 0;
    return ran_out && !room;
}

/* These three replace libc's for the library too. */
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ssize_t write(int descriptor, const void *data, size_t bytes)
{
    const size_t most = room >= 0 && bytes > WRITE_BYTES ? WRITE_BYTES : bytes;
    synced = false;
    return is_full() ? -1 : syscall(SYS_write, descriptor, data, most);
}

int fsync(int descriptor)
{
    synced = true;
    return is_full() ? -1 : 0;
}

int rename(const char *from, const char *to)
{
    renamed_synced = synced;
    return is_full() ? -1 : renameat(AT_FDCWD, from, AT_FDCWD, to);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

static size_t leftovers(void)
{
    glob_t found = {0};
    glob("*.tmp", 0, NULL, &found);
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static bool same_files(const char *a, const char *b)
{
    size_t sizes[2];
    const char *first = read_bytes(a, &sizes[0]), *second = read_bytes(b, &sizes[1]);
    return sizes[0] == sizes[1] && !memcmp(first, second, sizes[0]);
}

static graft_device *device;
static graft_data *data;
static graft_model *model;

static void prepare(void)
{
    device = open_device("reference", NULL);
    data = toy_data(6);
    model = train_model(device, "flatten dense(3)", data, (graft_train_params){.epochs = 1});
}

static void finish(void)
{
    graft_model_free(model);
    graft_data_free(data);
    graft_device_free(device);
}

static bool save_model(const char *path)
{
    return graft_model_save(model, path, &last_error);
}

static bool save_module(const char *path)
{
    graft_module *module =
        graft_module_create(device, &(graft_module_params){"dense(9)", GRAFT_SHAPE(9)}, NULL);
    const bool done = graft_module_save(module, path, &last_error);
    graft_module_free(module);
    return done;
}

static bool save_tensor(const char *path)
{
    return graft_tensor_save(graft_data_inputs(data), path, &last_error);
}

static bool save_picture(const char *path)
{
    const graft_tensor picture = {GRAFT_SHAPE(6, 36), GRAFT_UINT8, graft_data_inputs(data)->values};
    return graft_picture_save(&picture, path, &last_error);
}

static bool save_filters(const char *path)
{
    return graft_filters_save(graft_model_tensor(model, "1.weight"), GRAFT_SHAPE(6, 6), path,
                              &last_error);
}

static bool save_run(const char *path)
{
    const float before = *(const float *)graft_model_tensor(model, "1.bias")->values;
    graft_train_params params = {.epochs = 1};
    *(strstr(path, ".csv")   ? &params.history
      : strstr(path, ".svg") ? &params.plot
                             : &params.checkpoint) = path;
    const bool done = graft_train(device, model, data, &params, &last_error);
    assert_true(done == (before != *(const float *)graft_model_tensor(model, "1.bias")->values));
    return done;
}

static void a_full_disk_leaves_the_old_file(void **state)
{
    static const struct {
        const char *path;
        bool (*save)(const char *path);
    } writers[] = {{"model", save_model},     {"m.onnx", save_model},  {"m.npz", save_model},
                   {"module", save_module},   {"t.npy", save_tensor},  {"p.png", save_picture},
                   {"p.pgm", save_picture},   {"f.png", save_filters}, {"checkpoint", save_run},
                   {"history.csv", save_run}, {"plot.svg", save_run}};
    prepare();
    for (size_t i = 0; i < LENGTH(writers); i++) {
        const char *path = writers[i].path;
        write_text(path, "old");
        long allowed = 0;
        for (;; allowed++) {
            room = allowed;
            ran_out = false;
            const bool done = writers[i].save(path);
            room = -1;
            require(done != ran_out && !leftovers(), "%s, with room for %ld", path, allowed);
            if (done)
                break;
            assert_int_equal(last_error.status, GRAFT_IO);
            assert_contains(last_error.message, FORMAT("%s: cannot write: No space left", path));
            assert_string_equal(read_bytes(path, NULL), "old");
        }
        assert_true(allowed >= 2 && strcmp(read_bytes(path, NULL), "old") != 0);
        /* The curves are rewritten often, and can be lost. */
        require(renamed_synced || strstr(path, ".csv") || strstr(path, ".svg"),
                "%s was renamed before it was synced", path);
    }
    finish();
}

static void a_size_limit_or_a_closed_pipe_raises_no_signal(void **state)
{
    struct rlimit old;
    int ends[2];
    require(!getrlimit(RLIMIT_FSIZE, &old) && !pipe(ends), "%s", strerror(errno));
    signal(SIGXFSZ, SIG_DFL);
    signal(SIGPIPE, SIG_DFL);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){2, old.rlim_max});
    const bool saved = graft_file_save("limited", "abcd", 4, &last_error);
    setrlimit(RLIMIT_FSIZE, &old);
    assert_refused(saved, "File too large");

    const pid_t reader = fork();
    if (!reader)
        _exit(read(ends[0], &(char){0}, 1) != 1);
    close(ends[0]);
    enum { MORE_THAN_A_PIPE = 4 << 20 };
    assert_refused(graft_file_save(FORMAT("/proc/self/fd/%d", ends[1]),
                                   ARENA_NEW(&test_memory, char, MORE_THAN_A_PIPE),
                                   MORE_THAN_A_PIPE, &last_error),
                   "Broken pipe");
    close(ends[1]);
    waitpid(reader, NULL, 0);
}

#define ON_TOY " model --inputs x.npy --device reference "

static void the_command_fails_when_its_results_are_lost(void **state)
{
    static const char *const printing[] = {
        "train " TOY_JOB " --epochs 1 --device reference --json --output model",
        "eval" ON_TOY "--targets y.npy", ("predict" ON_TOY), "info model",
        "random --count 100000 --device reference"};
    static const char *const saving[][2] = {
        {"predict" ON_TOY "--output", "out.csv"},
        {"predict" ON_TOY "--output", "out.npy"},
        {"export model", "out.onnx"},
        {"random --count 9 --device reference --output", "out.npy"},
        {"oja --inputs x.npy --neurons 1 --epochs 1 --device reference --output", "out.npy"},
        {"rbm --inputs x.npy --hidden 2 --epochs 1 --device reference --output", "out"}};
    save_toy_data(6);
    for (size_t i = 0; i < LENGTH(printing); i++) {
        const finished run = shell("graft %s >/dev/full", printing[i]);
        assert_contains(run.err, "No space left on device");
        assert_int_equal(run.status, 1);
    }
    for (size_t i = 0; i < LENGTH(saving); i++) {
        write_text(saving[i][1], "old");
        const finished run = shell("set -o pipefail; (ulimit -f 0; graft %s %s 2>&1) | cat",
                                   saving[i][0], saving[i][1]);
        assert_contains(run.out, FORMAT("%s: cannot write: File too large", saving[i][1]));
        assert_true(run.status == 1 && !leftovers());
        assert_string_equal(read_bytes(saving[i][1], NULL), "old");
    }
}

/* The child never returns. */
static pid_t start_child(bool (*work)(void))
{
    const pid_t child = fork();
    assert_true(child >= 0);
    if (!child)
        _exit(!work());
    return child;
}

static void kill_soon(pid_t child, unsigned short *random, long most_microseconds)
{
    int status;
    usleep((useconds_t)(nrand48(random) % most_microseconds));
    kill(child, SIGKILL);
    assert_true(waitpid(child, &status, 0) == child && (WIFSIGNALED(status) || !status));
}

static graft_model *versions[2];

static bool save_for_ever(void)
{
    for (int turn = 0; graft_model_save(versions[turn], "model", NULL); turn = !turn)
        ;
    return false;
}

/* Two at once, so that one's tidying meets the other's work. */
static void killed_writers_leave_a_whole_file_and_no_pile(void **state)
{
    prepare();
    versions[0] = model;
    versions[1] = train_model(device, TOY_LAYERS, data, (graft_train_params){.epochs = 1});
    assert_done(save_model("model") && save_model("a") && graft_model_save(versions[1], "b", NULL));
    unsigned short random[3] = {0};
    for (int interrupted = 0, rounds = 0; interrupted < 50; rounds++) {
        const pid_t children[] = {start_child(save_for_ever), start_child(save_for_ever)};
        kill_soon(children[0], random, 3000);
        kill_soon(children[1], random, 500);
        assert_true(same_files("model", "a") || same_files("model", "b"));
        assert_true(leftovers() <= 4 && rounds < 20000);
        interrupted += leftovers() > 0;
    }
    assert_done(save_model("model"));
    assert_int_equal(leftovers(), 0);
    graft_model_free(versions[1]);
    finish();
}

static bool train_on(void)
{
    const graft_train_params params = {.epochs = 150,
                                       .batch = 4,
                                       .checkpoint = "state",
                                       .resume = access("state", F_OK) ? NULL : "state"};
    return graft_train(device, model, data, &params, NULL) && save_model("trained");
}

static void a_run_that_is_killed_often_ends_on_the_same_bits(void **state)
{
    prepare();
    int status;
    assert_true(waitpid(start_child(train_on), &status, 0) > 0 && !status);
    assert_true(!rename("trained", "undisturbed") && !unlink("state"));
    unsigned short random[3] = {0};
    int kills = 0;
    for (; access("trained", F_OK); kills++) {
        kill_soon(start_child(train_on), random, 2000 + 300 * kills);
        assert_true(leftovers() <= 2);
    }
    print_message("# %d kills\n", kills);
    assert_true(same_files("trained", "undisturbed"));
    finish();
}

RUN_TESTS(TEST(a_full_disk_leaves_the_old_file),
          TEST(a_size_limit_or_a_closed_pipe_raises_no_signal),
          TEST(the_command_fails_when_its_results_are_lost),
          TEST(killed_writers_leave_a_whole_file_and_no_pile),
          TEST(a_run_that_is_killed_often_ends_on_the_same_bits))
