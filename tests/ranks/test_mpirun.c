/* graft train under mpirun, with every rank on this machine. */
#include "support.h"
#include "weights.h"

#include <stdlib.h>

/* Open MPI's settings: shared memory and loopback only, whoever runs it and on however few cores.
 */
#define MPIRUN                                                                                     \
    "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_pml=ob1 "                  \
    "OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_mpi_yield_when_idle=1 "       \
    "OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none "                 \
    "HWLOC_COMPONENTS=-gl,-opencl mpirun "
/* Without the seconds that it gives ranks to end, once one has failed. */
#define HASTY MPIRUN "--mca odls_base_sigkill_timeout 0 "
#define RANK "-n 1 graft train job.ini "
/* The last batch has two samples. The first layer is large enough for its copies to overlap. */
#define JOB "inputs = x.npy\ntargets = y.npy\noptimizer = sgd\nlr = 0.002\nbatch = 16\nepochs = 3\n"
#define WIDE "layers = flatten dense(14000) tanh dropout(0.25) dense(3)\n"
#define SMALL "layers = flatten dropout(0.25) dense(3)\n"
static const double ROUNDING = 2e-6;

static void prepare(const char *job)
{
    setenv("GRAFT_DEVICE", "cpu", 1);
    save_toy_data(50);
    write_text("job.ini", job);
}

static int occurrences(const char *content, const char *part)
{
    int count = 0;
    for (; (content = strstr(content, part)); content++)
        count++;
    return count;
}

static void ranks_on_any_backends_end_on_the_weights_of_one_process(void **state)
{
    prepare(JOB WIDE "output = model\n");
    const double loss =
        json_field(parse_json(shell_done("graft train job.ini --json --output one").out), "loss");
    static const char *const launches[] = {RANK "--json --device vulkan : " RANK,
                                           RANK "--json : " RANK "--device vulkan : " RANK
                                                "--output absent/model"};
    for (int i = 0; i < (int)LENGTH(launches); i++) {
        const finished run = shell_done("rm -f model; " MPIRUN "%s", launches[i]);
        const json_t *result = parse_json(run.out);
        assert_near(weights_apart("one", "model"), 0, ROUNDING);
        assert_near(json_field(result, "loss"), loss, ROUNDING);
        assert_near(json_field(result, "ranks"), 2 + i, 0);
        assert_near(json_field(result, "gradient_bytes"), 4 * (14000 * 40 + 3 + 1), 0);
        assert_int_equal(occurrences(run.err, ", device "), 2 + i);
        assert_int_equal(occurrences(run.err, ", device vulkan:"), 1);
        assert_int_equal(occurrences(run.err, "epoch 3/3"), 1);
    }
}

static void a_fault_on_one_rank_is_reported_once(void **state)
{
    prepare(JOB SMALL);
    static const char *const rows[][2] = {
        {"--inputs absent.npy", "graft: rank 1: absent.npy: cannot open"},
        {"--batch 8", "graft: rank 1: it differs from rank 0 in \"batch\": 8, against 16"}};
    for (size_t i = 0; i < LENGTH(rows); i++) {
        const finished run = shell(HASTY RANK ": " RANK "%s", rows[i][0]);
        assert_int_equal(run.status, 1);
        assert_contains(run.err, rows[i][1]);
        assert_int_equal(occurrences(run.err, "graft: "), 1);
    }
}

/* Once an epoch has ended, runs `action`, for which the file "pid" names rank 1. */
static finished disturb(const char *launcher, const char *action)
{
    const finished run =
        shell("rm -f log state; %s" RANK "--epochs 10000000 --checkpoint state : -n 1 sh -c "
              "'echo $$ >pid; exec graft train job.ini --epochs 10000000' 2>log & "
              "until grep -qs ^epoch log || ! kill -0 $!; do sleep 0.01; done; %s;"
              "wait $! || status=$?; cat log >&2; exit $status",
              launcher, action);
    assert_int_not_equal(run.status, 0);
    return run;
}

static void resume_with(const char *launcher)
{
    size_t size;
    const char *file = read_bytes("state", &size);
    json_t *header = json_loads(file + sizeof(uint64_t), JSON_DISABLE_EOF_CHECK, NULL);
    const json_t *run = parse_json(
        json_string_value(json_object_get(json_object_get(header, "__metadata__"), "graft-run")));
    json_decref(header);
    const size_t epochs = json_array_size(json_object_get(run, "history")) + 2;
    shell_done("graft train job.ini --epochs %zu --output one; "
               "%s graft train job.ini --epochs %zu --resume state --output resumed",
               epochs, launcher, epochs);
    assert_near(weights_apart("one", "resumed"), 0, ROUNDING);
}

static void a_dead_rank_ends_the_job_and_three_resume_it(void **state)
{
    prepare(JOB SMALL);
    disturb(HASTY, "kill -KILL $(cat pid)");
    resume_with(MPIRUN "-n 3");
}

static void stopping_mpirun_saves_a_checkpoint(void **state)
{
    prepare(JOB SMALL);
    assert_contains(disturb(MPIRUN, "kill -TERM $!").err, "its checkpoint is state");
    resume_with("");
}

static void a_program_gives_its_own_communicators(void **state)
{
    prepare(JOB SMALL "output = even\n");
    write_text("odd.ini", JOB SMALL "output = odd\nseed = 1\n");
    shell_done(MPIRUN "-n 4 $BUILD/tests/ranks/halves job.ini odd.ini;"
                      "graft train job.ini --output one; graft train odd.ini --output other");
    assert_near(weights_apart("one", "even"), 0, ROUNDING);
    assert_near(weights_apart("other", "odd"), 0, ROUNDING);
    assert_true(weights_apart("even", "odd") > 0.01);
}

static void only_several_ranks_load_mpi_and_they_never_train_without_it(void **state)
{
    prepare(JOB SMALL "output = copy\n");
    const char *loads = shell_done("OMPI_COMM_WORLD_SIZE=1 LD_DEBUG=files graft train job.ini "
                                   "2>&1 | grep -o 'file=[^ ]*' | sed 's|.*/||' | sort -u; rm copy")
                            .out;
    assert_contains(loads, "libgraft-cpu.so");
    assert_null(strstr(loads, "mpi"));

    shell_done("mkdir bare; cp -P $BUILD/graft $BUILD/libgraft.so.*[0-9] bare;"
               "ln -s $BUILD/backends $BUILD/plugins.d bare");
    static const char *const variables[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE",
                                            "SLURM_STEP_NUM_TASKS"};
    for (size_t i = 0; i < LENGTH(variables); i++) {
        const finished run = shell("%s=2 bare/graft train job.ini", variables[i]);
        assert_int_equal(run.status, 1);
        assert_contains(run.err, "says that there are 2 ranks: this Graft was built without MPI");
    }
    shell_done("test ! -e copy; PMI_SIZE=2 bare/graft train job.ini --alone; test -e copy");
    /* As under the launcher of another MPI. */
    assert_contains(shell(HASTY "-n 1 env OMPI_COMM_WORLD_SIZE=2 graft train job.ini").err,
                    "there are 2 ranks: MPI finds 1");
}

RUN_TESTS(TEST(ranks_on_any_backends_end_on_the_weights_of_one_process),
          TEST(a_fault_on_one_rank_is_reported_once),
          TEST(a_dead_rank_ends_the_job_and_three_resume_it),
          TEST(stopping_mpirun_saves_a_checkpoint), TEST(a_program_gives_its_own_communicators),
          TEST(only_several_ranks_load_mpi_and_they_never_train_without_it))
