/* IDX, the format of MNIST: two zeros, a type, a rank, the sizes, the values; all big-endian. */
#include "io/tensor.h"

bool idx_read(reader *in, const uint8_t *magic, graft_tensor *tensor, graft_error *error)
{
    static const number_format formats[] = {
        [0x08] = {'u', 1, true}, [0x09] = {'i', 1, true}, [0x0b] = {'i', 2, true},
        [0x0c] = {'i', 4, true}, [0x0d] = {'f', 4, true}, [0x0e] = {'f', 8, true},
    };
    int rank = magic[3];
    if (magic[2] >= LENGTH(formats) || !formats[magic[2]].kind || rank < 1 || rank > GRAFT_MAX_RANK)
        return FAIL(error, GRAFT_INVALID,
                    "%s: not an IDX file: its header gives type 0x%02x and %d axes", in->path,
                    magic[2], rank);
    uint32_t sizes[GRAFT_MAX_RANK];
    if (!reader_take(in, sizes, (uint64_t)rank * sizeof sizes[0], "its header", error))
        return false;
    for (int axis = 0; axis < rank; axis++) {
        bool picture_begins = rank == 3 && axis == 1;
        if (picture_begins)
            tensor->shape.sizes[tensor->shape.rank++] = 1;
        tensor->shape.sizes[tensor->shape.rank++] = __builtin_bswap32(sizes[axis]);
    }
    return numbers_read(in, formats[magic[2]], tensor, error);
}
