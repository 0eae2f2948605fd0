#include "data/cell.h"

#include "base/words.h"

#include <math.h>

enum { MOST_EXPONENT = 9999 };
/* More digits than fit under this change nothing that float32 or uint32 can hold. */
static const uint64_t DIGITS_FULL = 100000000000000000;

static bool is_digit(char letter)
{
    return letter >= '0' && letter <= '9';
}

static cell_kind classify(csv_cell cell)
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
    const char *const first = cell.chars + (*cell.chars == '-' || *cell.chars == '+');
    const char *at = first;
    cell_value value = {0};
    uint64_t digits = 0;
    int exponent = 0;
    for (; is_digit(*at); at++) {
        if (digits < DIGITS_FULL)
            digits = digits * 10 + (uint64_t)(*at - '0');
        else
            exponent++;
    }
    bool has_digits = at > first;
    if (*at == '.' || *at == ',') {
        const char *const mark = at++;
        for (; is_digit(*at); at++) {
            if (digits < DIGITS_FULL) {
                digits = digits * 10 + (uint64_t)(*at - '0');
                exponent--;
            }
        }
        value.mark = *mark == '.' ? MARK_POINT : MARK_COMMA;
        value.maybe_thousands =
            at - mark == 4 && !*at && has_digits && mark - first <= 3 && *first != '0';
        has_digits |= at - mark > 1;
    }
    if ((*at | ' ') == 'e')
        at = add_exponent(at, &exponent);
    if (!has_digits || at != cell.chars + cell.length)
        return (cell_value){(double)NAN, (uint8_t)classify(cell)};
    value.number = scale_by_ten((double)(int64_t)digits, exponent);
    value.number = *cell.chars == '-' ? -value.number : value.number;
    return value;
}
