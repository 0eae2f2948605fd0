/* Philox over a tile. */
#include "cpu/kernels/kernels.h"

#include "base/scalar.h"

#undef MULTIPLY_HIGH
#define MULTIPLY_HIGH multiply_high

enum { INPUTS = GRAFT_MAX_TERM_INPUTS, WORDS = 4 };

INLINE void run_rounds(words *in, words *made)
{
    PHILOX_ROUNDS(in[0], in[1], in[2], in[3], in[4], in[5]);
    UNROLLED for (int i = 0; i < WORDS; i++) made[i] = in[i ^ 2];
}

/* A stream that uses all four words of a counter gives it to four elements in a row. Then four
 * vectors hold only one vector of counters, which this finds. */
INLINE bool find_repeats(const value *from, int64_t vector, words *in)
{
    UNROLLED for (int i = 0; i < INPUTS; i++)
    {
        const words *all = (const words *)(from[i].at + vector * from[i].column_step);
        in[i] = *all;
        if (!from[i].column_step)
            continue;
        in[i] = __builtin_shufflevector(__builtin_shufflevector(all[0], all[1], EVENS),
                                        __builtin_shufflevector(all[2], all[3], EVENS), EVENS);
#define DIFFERS(n) (all[n] != __builtin_shufflevector(in[i], in[i], FOURFOLD(n)))
        if (lane_bits(DIFFERS(0) | DIFFERS(1) | DIFFERS(2) | DIFFERS(3)))
            return false;
    }
    return true;
}

static void random_row(const instruction *next, const value *from, uint32_t *out, int64_t vectors)
{
    words in[INPUTS];
    words made[2][WORDS];
    int64_t vector = 0;
    for (; vector + 4 <= vectors && find_repeats(from, vector, in); vector += 4) {
        run_rounds(in, made[0]);
        for (int i = 0; i <= next->other_words; i++) {
            words *to = (words *)(out + next[i].buffer - next->buffer) + vector;
            const words word = made[0][next[i].slot];
            to[0] = __builtin_shufflevector(word, word, FOURFOLD(0));
            to[1] = __builtin_shufflevector(word, word, FOURFOLD(1));
            to[2] = __builtin_shufflevector(word, word, FOURFOLD(2));
            to[3] = __builtin_shufflevector(word, word, FOURFOLD(3));
        }
    }
    /* Two at a time, as each round waits for the one before. */
    for (; vector < vectors; vector += 2) {
        const int64_t places[] = {vector, min64(vector + 1, vectors - 1)};
        words second[INPUTS];
        UNROLLED for (int i = 0; i < INPUTS; i++)
        {
            in[i] = *(const words *)(from[i].at + places[0] * from[i].column_step);
            second[i] = *(const words *)(from[i].at + places[1] * from[i].column_step);
        }
        UNROLLED for (uint turn = 0; turn < 10; turn++)
        {
#define ROUND(w) PHILOX_ROUND(turn, (w)[turn % 4], (w)[(turn + 1) % 4], (w)[(turn + 2) % 4], (w)[(turn + 3) % 4], (w)[4], (w)[5])
            ROUND(in);
            ROUND(second);
        }
        UNROLLED for (int i = 0; i < WORDS; i++)
        {
            made[0][i] = in[i ^ 2];
            made[1][i] = second[i ^ 2];
        }
        for (int i = 0; i <= next->other_words; i++)
            UNROLLED for (int j = 0; j < 2; j++)
                ((words *)(out + next[i].buffer - next->buffer))[places[j]] = made[j][next[i].slot];
    }
}

void random_words(const instruction *next, const value *values, const value *out, int64_t rows,
                  int64_t vectors)
{
    for (int64_t row = 0; row < rows; row++) {
        value from[INPUTS];
        for (int i = 0; i < INPUTS; i++) {
            from[i] = values[next->inputs[i]];
            from[i].at += row * from[i].row_step;
        }
        random_row(next, from, out->at + row * out->row_step, vectors);
    }
}
