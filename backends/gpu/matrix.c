/* The text for shaders/matrix.kernel. Shared memory is counted in quads of four 16-bit values. */
#include "gpu/part.h"

enum {
    SIDE = 16,
    PADDING = 2 /* keeps the eight rows that a load takes at once on different banks */
};

static int parts_of(const part *self)
{
    return self->scales[LEFT] ? 2 : 1;
}

/* An operand's tile lies as its quads run: [term][part][line] or [line][part][term]. */
typedef struct tile_layout {
    bool along_lines;
    int runs, pitch, quads; /* in one part of a row, in a row, and in all */
} tile_layout;

static tile_layout layout_of(const part *self, int operand)
{
    int lines = operand == LEFT ? self->tile.rows : self->tile.columns;
    bool along_lines = runs_along_lines(self->loops, operand);
    int runs = (along_lines ? lines : self->tile.depth) / QUAD;
    int pitch = parts_of(self) * runs + PADDING;
    return (tile_layout){along_lines, runs, pitch,
                         pitch * (along_lines ? self->tile.depth : lines)};
}

static int operand_quads(const part *self)
{
    return layout_of(self, LEFT).quads + layout_of(self, RIGHT).quads;
}

static int strip_pitch(const tile_shape *tile)
{
    return tile->squares_across * SIDE / 2 + PADDING;
}

int matrix_shared_words(const part *self)
{
    return 2 * (int)max64(operand_quads(self),
                          (int64_t)self->threads / SUBGROUP * SIDE * strip_pitch(&self->tile));
}

/* Declares `name` as the largest magnitude in one line of an operand, or in its last line. */
static void write_largest(writer *out, text *code, const part *self, int operand, const char *name,
                          const char *line)
{
    const nest *loops = self->loops;
    const nest_access *access = &loops->accesses.items[self->scales[operand]];
    axis_role role = line_role(operand);
    text_add(code, "float %s;\n{\nconst uint own_line = min(%s, %s);\n", name, line,
             number(out, nest_count(loops, role) - 1));
    write_coordinates(code, loops, loops->first[role], loops->first[role + 1], "own_line", 1);
    text_add(code, "%s = BITS_FLOAT(%s);\n}\n", name,
             memory_at(out, access->array, address(out, loops, access, 0), false, false));
}

static const char *four_largest(writer *out, const part *self, int operand, const char *first_line,
                                int step)
{
    text code = {.memory = out->memory};
    for (int lane = 0; lane < QUAD; lane++)
        write_largest(out, &code, self, operand, arena_format(out->memory, "largest%d", lane),
                      arena_format(out->memory, "%s + %du", first_line, lane * step));
    return code.chars;
}

typedef struct operand_text {
    text fetch, stage, scale;
    int loads[2];
} operand_text;

static void write_operand(writer *out, const part *self, int operand, operand_text *code)
{
    const tile_layout layout = layout_of(self, operand);
    const int runs = layout.runs;
    /* Sixteen threads store together, and must take rows that do not share banks. */
    const int together = (int)max64(1, SIDE / runs);
    const int apart = together > 1 ? 8 / together : 1;
    const char *row = arena_format(
        out->memory, "(item / %du %% %du * %du + item / %du %% %du + item / %du * %du)", runs,
        together, apart, runs * together, apart, runs * together * apart, together * apart);
    const char *place = arena_format(
        out->memory, "const uint quad_%s = item %% %du * 4u, quad_%s = %s;\n",
        layout.along_lines ? "line" : "term", runs, layout.along_lines ? "term" : "line", row);
    const char *first_line = operand == LEFT ? "tile_row + quad_line" : "tile_column + quad_line";
    field_list fields = fetch_fields(out, self, operand, place, &code->loads[operand]);
    const field own[] = {
        CONDITION("exact", parts_of(self) > 1),
        NUMBER("base", operand == LEFT ? 0 : layout_of(self, LEFT).quads),
        NUMBER("low", runs),
        {"place_in_tile",
         arena_format(out->memory, "%s * %du + item %% %du", row, layout.pitch, runs)},
        {"scales", operand == LEFT ? "left_scales" : "right_scales"},
        {"largest", parts_of(self) > 1
                        ? four_largest(out, self, operand, first_line, layout.along_lines)
                        : ""},
    };
    fields_add(out, &fields, own, LENGTH(own));
    fill(&code->fetch, shader_fetch_kernel, fields.items, (size_t)fields.count);
    fill(&code->stage, shader_split_kernel, fields.items, (size_t)fields.count);
    if (parts_of(self) > 1)
        fill(&code->scale, shader_scale_kernel, fields.items, (size_t)fields.count);
}

static void add_layout_fields(writer *out, field_list *fields, const part *self, int operand)
{
    const tile_layout layout = layout_of(self, operand);
    const char *side = operand == LEFT ? "left" : "right";
    const field own[] = {
        NUMBER(arena_format(out->memory, "%s_low", side), layout.runs),
        NUMBER(arena_format(out->memory, "%s_pitch", side), layout.pitch),
        NUMBER(arena_format(out->memory, "%s_line_step", side),
               layout.along_lines ? SIDE / QUAD : SIDE * layout.pitch),
        NUMBER(arena_format(out->memory, "%s_term_step", side),
               layout.along_lines ? SIDE * layout.pitch : SIDE / QUAD),
        {arena_format(out->memory, "%s_by_columns", side),
         layout.along_lines == (operand == LEFT) ? "true" : "false"},
    };
    fields_add(out, fields, own, LENGTH(own));
}

void write_matrix(writer *out, const part *self)
{
    const tile_shape *tile = &self->tile;
    const bool exact = parts_of(self) > 1;
    const text empty = {.memory = out->memory};
    operand_text code = {empty, empty, empty, {0}};
    write_operand(out, self, LEFT, &code);
    write_operand(out, self, RIGHT, &code);
    text row_largest = empty;
    if (exact)
        write_largest(out, &row_largest, self, LEFT, "row_largest", "row");
    const char *column_largest = exact ? four_largest(out, self, RIGHT, "column", 1) : "";
    const char *mark =
        exact ? memory_at(out, self->loops->accesses.items[self->marks].array, "group", false, true)
              : "";
    field_list fields = tile_fields(out, self, code.loads);
    add_layout_fields(out, &fields, self, LEFT);
    add_layout_fields(out, &fields, self, RIGHT);
    const field own[] = {
        CONDITION("exact", exact),
        NUMBER("parts", parts_of(self)),
        NUMBER("down", tile->squares_down),
        NUMBER("across", tile->squares_across),
        NUMBER("blocks_across", tile->columns / SIDE / tile->squares_across),
        NUMBER("steps", tile->depth / SIDE),

        NUMBER("right_base", layout_of(self, LEFT).quads),
        NUMBER("strip_pitch", strip_pitch(tile)),
        {"fetch", code.fetch.chars},
        {"stage", code.stage.chars},
        {"scale", text_string(&code.scale)},
        {"row_largest", text_string(&row_largest)},
        {"column_largest", column_largest},
        {"mark", mark},
    };
    fields_add(out, &fields, own, LENGTH(own));
    fill(out->code, shader_matrix_kernel, fields.items, (size_t)fields.count);
}
