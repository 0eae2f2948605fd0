/* The wordcount example, against wc. */
#include "support.h"

#include <stdlib.h>

#define WORDCOUNT "$BUILD/examples/programs/wordcount"

enum { CHUNK = 1 << 20 };

static const char *by_wc(const char *path)
{
    return shell_done("LC_ALL=C wc <%s | xargs", path).out;
}

/* Every printable character and every blank, with a word or a blank on each chunk's edge. */
static void write_prose(const char *path, size_t size, const char edge[2])
{
    char *letters = arena_allocate(&test_memory, size + 1, 1);
    unsigned short state[3] = {(unsigned short)size};
    for (size_t i = 0; i < size; i++) {
        const long pick = nrand48(state) % 130;
        letters[i] = (char)(pick < 95 ? ' ' + pick : '\t' + pick % 5);
    }
    for (size_t i = CHUNK; i < size; i += CHUNK)
        memcpy(letters + i - 1, edge, 2);
    write_bytes(path, letters, size);
}

static void it_agrees_with_wc_at_every_depth(void **state)
{
    static const struct {
        size_t size;
        const char *edge;
    } texts[] = {{0},
                 {1},
                 {5},
                 {CHUNK, ""},
                 {CHUNK + 1, "ab"},
                 {CHUNK + 1, " b"},
                 {(size_t)2 * CHUNK, "a\n"},
                 {3 * CHUNK + 77, "ab"}};
    for (size_t i = 0; i < LENGTH(texts); i++) {
        write_prose("text", texts[i].size, texts[i].edge);
        const char *expected = by_wc("text");
        for (int depth = 1; depth <= 4; depth += i + 1 < LENGTH(texts) ? 2 : 1)
            assert_string_equal(shell_done("GRAFT_DEVICE=cpu " WORDCOUNT " text %d", depth).out,
                                expected);
    }
}

static void it_follows_the_config_and_reads_a_pipe(void **state)
{
    static const char *const devices[] = {"vulkan", "opencl"};
    write_prose("text", 4 * CHUNK + 1001, "ab");
    const char *expected = by_wc("text");
    for (size_t i = 0; i < LENGTH(devices); i++) {
        write_text("chosen.conf", FORMAT("[graft]\ndevice = %s\n", devices[i]));
        const finished run = shell_done("cat text | GRAFT_CONFIG=chosen.conf " WORDCOUNT " -");
        assert_string_equal(run.out, expected);
        assert_contains(run.err, FORMAT("device %s:0", devices[i]));
    }
}

/* Among them are those that are blanks but for their top bit. */
static void every_other_byte_is_a_letter(void **state)
{
    char bytes[2 * 256];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (char)(i % 2 ? ' ' : i / 2);
    write_bytes("bytes", bytes, sizeof bytes);
    assert_string_equal(shell_done("GRAFT_DEVICE=cpu " WORDCOUNT " bytes").out, "1 250 512\n");
}

static void it_explains_bad_input(void **state)
{
    finished run = shell("GRAFT_DEVICE=cpu " WORDCOUNT " absent");
    assert_contains(run.err, "absent: cannot read: No such file");
    assert_int_equal(run.status, 1);
    run = shell("GRAFT_DEVICE=cpu " WORDCOUNT " .");
    assert_contains(run.err, ".: cannot read: Is a directory");
    assert_int_equal(run.status, 1);
    assert_string_equal(run.out, "");
    assert_int_equal(shell(WORDCOUNT " . 0").status, 2);
    assert_int_equal(shell(WORDCOUNT).status, 2);
}

RUN_TESTS(TEST(it_agrees_with_wc_at_every_depth), TEST(it_follows_the_config_and_reads_a_pipe),
          TEST(every_other_byte_is_a_letter), TEST(it_explains_bad_input))
