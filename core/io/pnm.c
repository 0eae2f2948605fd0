/* Netpbm's PGM and PPM: a kind, the width, the height, the brightest value, and the values, as text
 * (P2, P3) or big-endian binary (P5, P6). */
#include "io/picture.h"

#include <inttypes.h>

/* Gives -1 if there is none. The file ends in a zero byte. */
static int64_t next_number(const char **at)
{
    for (*at += strspn(*at, " \t\r\n"); **at == '#'; *at += strspn(*at, " \t\r\n"))
        *at += strcspn(*at, "\r\n");
    int64_t number = -1;
    for (; **at >= '0' && **at <= '9' && number < INT32_MAX; ++*at)
        number = max64(number, 0) * 10 + (**at - '0');
    return number;
}

bool pnm_decode(span file, int least_side, pixels *out, graft_error *error)
{
    const char kind = ((const char *)file.data)[1];
    const char *at = (const char *)file.data + 2;
    const int64_t width = next_number(&at);
    const int64_t height = next_number(&at);
    const int64_t brightest = next_number(&at);
    if (width < 0 || height < 0 || brightest < 1 || brightest > UINT16_MAX || !*at++)
        return FAIL(error, GRAFT_INVALID, "the PGM or PPM header is damaged");
    const int channels = kind == '3' || kind == '6' ? 3 : 1;
    const bool is_text = kind < '5';
    const bool wide = !is_text && brightest > UINT8_MAX;
    const int64_t left = (const char *)file.data + file.bytes - at;
    if (height > left / max64(1, width * channels * (1 + wide)))
        return FAIL(error, GRAFT_INVALID,
                    "the file is truncated: it is too short for %" PRId64 "x%" PRId64 " pixels",
                    height, width);
    if (!pixels_allocate(out, channels, height, width, error))
        return false;
    const uint8_t *bytes = (const uint8_t *)at;
    const int64_t count = height * width * channels;
    if (!is_text && brightest == UINT8_MAX)
        return memcpy(out->values, bytes, (size_t)count);
    for (int64_t i = 0; i < count; i++) {
        int64_t value = is_text ? next_number(&at)
                        : wide  ? bytes[2 * i] << 8 | bytes[2 * i + 1]
                                : bytes[i];
        if (value < 0 || value > brightest)
            return FAIL(error, GRAFT_INVALID,
                        "the picture is damaged: value %" PRId64 " is missing or over %" PRId64, i,
                        brightest);
        out->values[i] = (uint8_t)((value * UINT8_MAX + brightest / 2) / brightest);
    }
    return true;
}
