/* The text for shaders/product.kernel. */
#include "gpu/part.h"

/* Four words of padding keep a transposing store off one bank of shared memory. */
static int pitch_of(int lines)
{
    return lines + QUAD;
}

static int side_words(const tile_shape *tile)
{
    return tile->depth * (pitch_of(tile->rows) + pitch_of(tile->columns));
}

int product_shared_words(const tile_shape *tile, int threads)
{
    return (int)max64(2 * (int64_t)side_words(tile), tile->slices > 1 ? threads * 16 : 0);
}

static void write_operand(writer *out, const part *self, int operand, text *fetch, text *stage,
                          int *loads)
{
    const tile_shape *tile = &self->tile;
    int lines = operand == LEFT ? tile->rows : tile->columns;
    bool along_lines = runs_along_lines(self->loops, operand);
    /* Along the terms, pairs of threads share a line: a whole 32-byte sector, and no bank twice. */
    const char *place =
        along_lines
            ? arena_format(out->memory,
                           "const uint quad_line = item %% %du * 4u, quad_term = item / %du;\n",
                           lines / QUAD, lines / QUAD)
            : arena_format(out->memory,
                           "const uint quad_line = item / 2u %% %du, quad_term = item %% 2u * 4u + "
                           "item / %du * 8u;\n",
                           lines, 2 * lines);
    field_list fields = fetch_fields(out, self, operand, place, &loads[operand]);
    const field own[] = {
        CONDITION("along_lines", along_lines),
        NUMBER("base", operand == LEFT ? 0 : tile->depth * pitch_of(tile->rows)),
        NUMBER("pitch", pitch_of(lines)),
    };
    fields_add(out, &fields, own, LENGTH(own));
    fill(fetch, shader_fetch_kernel, fields.items, (size_t)fields.count);
    fill(stage, shader_stage_kernel, fields.items, (size_t)fields.count);
}

void write_product(writer *out, const part *self)
{
    const tile_shape *tile = &self->tile;
    text fetch = {.memory = out->memory};
    text stage = {.memory = out->memory};
    int loads[2];
    write_operand(out, self, LEFT, &fetch, &stage, loads);
    write_operand(out, self, RIGHT, &fetch, &stage, loads);
    field_list fields = tile_fields(out, self, loads);
    const field own[] = {
        NUMBER("slices", tile->slices),
        NUMBER("used_depth", min64(tile->depth, self->loops->piece_length)),
        {"pools", self->loops->pools ? "true" : "false"},
        CONDITION("sliced", tile->slices > 1),
        NUMBER("squares_down", tile->squares_down),
        NUMBER("squares_across", tile->squares_across),
        NUMBER("down", tile->rows / QUAD / tile->squares_down),
        NUMBER("across", tile->columns / QUAD / tile->squares_across),
        NUMBER("side_words", side_words(tile)),
        NUMBER("left_pitch", pitch_of(tile->rows)),
        NUMBER("right_pitch", pitch_of(tile->columns)),
        NUMBER("right_base", (int64_t)tile->depth * pitch_of(tile->rows)),
        {"fetch", fetch.chars},
        {"stage", stage.chars},
    };
    fields_add(out, &fields, own, LENGTH(own));
    if (self->marks)
        text_add(
            out->code, "if (%s == 0u)\nreturn;\n",
            memory_at(out, self->loops->accesses.items[self->marks].array, "group", false, false));
    fill(out->code, shader_product_kernel, fields.items, (size_t)fields.count);
}
