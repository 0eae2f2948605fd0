#include "data/cell.h"

#include "base/words.h"

#include <math.h>

enum { MOST_EXPONENT = 9999, LONGEST_NUMBER = 64 };
/* More digits than fit under this change nothing that float32 or uint32 can hold. */
static const uint64_t DIGITS_FULL = 1000000000000000000;

static bool is_digit(char letter)
{
    return letter >= '0' && letter <= '9';
}

static __attribute__((noinline)) cell_kind classify(csv_cell cell)
{
    static const char *const missing[] = {"",    "NA",   "N/A",  "n/a",  "NaN",  "nan",
                                          "NAN", "NULL", "null", "#N/A", "<NA>", "?"};
    static const char *const infinite[] = {"inf", "infinity"};
    for (size_t i = 0; cell.length <= 4 && i < LENGTH(missing); i++)
        if (*cell.chars == *missing[i] && !memcmp(cell.chars, missing[i], strlen(missing[i])) &&
            cell.length == strlen(missing[i]))
            return CELL_MISSING;
    const char *rest = cell.chars + (*cell.chars == '-' || *cell.chars == '+');
    if ((*rest | ' ') == 'i')
        return FIND_NAME("", rest, infinite, NULL) >= 0 ? CELL_GARBLED : CELL_WORD;
    if ((*rest | ' ') >= 'a' && (*rest | ' ') <= 'z')
        return CELL_WORD;
    return strpbrk(rest, "0123456789") && !rest[strspn(rest, "0123456789.,' %$€£\u00a0\u202f")]
               ? CELL_GARBLED
               : CELL_WORD;
}

static double scale_by_ten(double digits, int exponent)
{
    static const double exact[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                   1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                   1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    int size = exponent < 0 ? -exponent : exponent;
    double power = size < (int)LENGTH(exact) ? exact[size] : pow(10, size);
    return exponent <= 0 || digits == 0 ? digits / power : digits * power;
}

typedef struct decimal {
    uint64_t digits;
    int dropped; /* digits that did not fit */
} decimal;

static inline const char *add_digits(const char *at, decimal *number)
{
    for (; is_digit(*at); at++) {
        if (number->digits < DIGITS_FULL / 10)
            number->digits = number->digits * 10 + (uint64_t)(*at - '0');
        else
            number->dropped++;
    }
    return at;
}

/* The same, but up to eight at once, joining pairs, then fours, then all. So the length of a
 * fraction costs no wrongly guessed branch. */
static inline const char *add_many_digits(const char *at, decimal *number)
{
    static const uint32_t powers[] = {1,      10,      100,      1000,     10000,
                                      100000, 1000000, 10000000, 100000000};
    const uint64_t each = 0x0101010101010101;
    while (number->digits < DIGITS_FULL / powers[8]) {
        uint64_t word;
        memcpy(&word, at, sizeof word);
        word ^= '0' * each;
        const uint64_t others = ((word + 0x76 * each) | word) & 0x80 * each;
        const int count = others ? __builtin_ctzll(others) / 8 : 8;
        word = word << (32 - 4 * count) << (32 - 4 * count);
        word = (word * (10 << 8 | 1) >> 8) & 0x00ff00ff00ff00ff;
        word = (word * (100 << 16 | 1) >> 16) & 0x0000ffff0000ffff;
        number->digits =
            number->digits * powers[count] + (word * ((uint64_t)10000 << 32 | 1) >> 32);
        at += count;
        if (others)
            return at;
    }
    return add_digits(at, number);
}

/* Gives where it ends, or `at` if it is malformed. */
static const char *add_exponent(const char *at, int *exponent)
{
    const char *next = at + 1 + (at[1] == '-' || at[1] == '+');
    if (!is_digit(*next))
        return at;
    int size = 0;
    for (; is_digit(*next); next++)
        size = size < MOST_EXPONENT ? size * 10 + (*next - '0') : size;
    *exponent += at[1] == '-' ? -size : size;
    return next;
}

/* Not strtod, which knows one decimal mark at a time and takes several times as long. */
cell_value cell_read(csv_cell cell)
{
    const char *const first = cell.chars + ((*cell.chars == '-') | (*cell.chars == '+'));
    decimal number = {0};
    const char *const mark = add_digits(first, &number);
    const char *at = mark;
    const bool marked = *mark == '.' || *mark == ',';
    if (marked)
        at = add_many_digits(mark + 1, &number);
    const int places = (int)(at - mark) - marked;
    const bool has_digits = mark > first || places;
    const bool grouped = places == 3 && !*at && mark > first && mark - first <= 3 && *first != '0';
    int exponent = number.dropped - places;
    if ((*at | ' ') == 'e')
        at = add_exponent(at, &exponent);
    if (!has_digits || at != cell.chars + cell.length)
        return (cell_value){(double)NAN, classify(cell)};
    /* Signs come in no order, so a branch would be guessed wrong half the time. */
    const int sign = 1 - 2 * (*cell.chars == '-');
    return (cell_value){sign * scale_by_ten((double)(int64_t)number.digits, exponent), CELL_NUMBER,
                        !marked        ? MARK_NONE
                        : *mark == '.' ? MARK_POINT
                                       : MARK_COMMA,
                        grouped};
}

bool word_is_number(const char *word, double *number)
{
    char padded[LONGEST_NUMBER + CELL_PADDING] = "";
    const size_t length = strnlen(word, LONGEST_NUMBER);
    const cell_value value = cell_read((csv_cell){memcpy(padded, word, length), length});
    *number = value.number;
    return value.kind == CELL_NUMBER && !word[length];
}
