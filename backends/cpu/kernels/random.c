/* Philox over a tile. */
#include "cpu/kernels/kernels.h"

#include "base/scalar.h"

#undef MULTIPLY_HIGH
#define MULTIPLY_HIGH multiply_high

enum { INPUTS = GRAFT_MAX_TERM_INPUTS, WORDS = 4, MOST_GROUPS = TILE / LANES / WORDS };

/* Two vectors at a time, as each round waits for the one before. Word w goes to out[w], if that is
 * not NULL. */
static void run_rounds(const value *from, words *const *out, int64_t vectors)
{
    for (int64_t vector = 0; vector < vectors; vector += 2) {
        const int64_t places[] = {vector, min64(vector + 1, vectors - 1)};
        words in[2][INPUTS];
        UNROLLED for (int i = 0; i < 2 * INPUTS; i++) in[i % 2][i / 2] =
            *(const words *)(from[i / 2].at + places[i % 2] * from[i / 2].column_step);
        UNROLLED for (uint i = 0; i < 20; i++)
        {
            const uint turn = i / 2;
            words *w = in[i % 2];
            PHILOX_ROUND(turn, w[turn % 4], w[(turn + 1) % 4], w[(turn + 2) % 4], w[(turn + 3) % 4],
                         w[4], w[5]);
        }
        UNROLLED for (int i = 0; i < 2 * WORDS; i++) if (out[i / 2]) out[i / 2][places[i % 2]] =
            in[i % 2][i / 2 ^ 2];
    }
}

#define QUARTER(vector, n) __builtin_shufflevector(vector, vector, FOURFOLD(n))

/* Keeps one of every four words, and says whether the others were the same. */
static bool drop_repeats(const words *all, words *kept, int64_t groups)
{
    for (const words *end = kept + groups; kept < end; all += 4) {
        const words one =
            __builtin_shufflevector(__builtin_shufflevector(all[0], all[1], EVENS),
                                    __builtin_shufflevector(all[2], all[3], EVENS), EVENS);
        if (lane_bits(((all[0] ^ QUARTER(one, 0)) | (all[1] ^ QUARTER(one, 1)) |
                       (all[2] ^ QUARTER(one, 2)) | (all[3] ^ QUARTER(one, 3))) != 0))
            return false;
        *kept++ = one;
    }
    return true;
}

/* A stream that uses all four words of a counter gives it to four elements in a row. Then a quarter
 * of the rounds will do. */
static bool run_shared_rounds(const value *from, words *const *out, int64_t groups)
{
    words inputs[INPUTS][MOST_GROUPS];
    words made[WORDS][MOST_GROUPS];
    value fewer[INPUTS];
    for (int i = 0; i < INPUTS; i++) {
        fewer[i] = from[i];
        if (!from[i].column_step)
            continue;
        if (!drop_repeats((const words *)from[i].at, inputs[i], groups))
            return false;
        fewer[i].at = (uint32_t *)inputs[i];
    }
    run_rounds(fewer, (words *[]){made[0], made[1], made[2], made[3]}, groups);
    for (int word = 0; word < WORDS; word++) {
        words *to = out[word];
        for (int64_t group = 0; to && group < groups; group++, to += 4) {
            const words one = made[word][group];
            to[0] = QUARTER(one, 0);
            to[1] = QUARTER(one, 1);
            to[2] = QUARTER(one, 2);
            to[3] = QUARTER(one, 3);
        }
    }
    return true;
}

void random_words(const instruction *next, const value *values, const value *out, int64_t rows,
                  int64_t vectors)
{
    for (int64_t row = 0; row < rows; row++) {
        value from[INPUTS];
        words *to[WORDS] = {0};
        for (int i = 0; i < INPUTS; i++) {
            from[i] = values[next->inputs[i]];
            from[i].at += row * from[i].row_step;
        }
        for (int i = 0; i <= next->other_words; i++)
            to[next[i].slot] =
                (words *)(out->at + row * out->row_step + next[i].buffer - next->buffer);
        if (vectors % 4 || !run_shared_rounds(from, to, vectors / 4))
            run_rounds(from, to, vectors);
    }
}
