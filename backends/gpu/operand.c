/* How a tile of a product reads its operands and hands on its results. */
#include "gpu/part.h"

axis_role line_role(int operand)
{
    return operand == LEFT ? AXIS_ROW : AXIS_COLUMN;
}

bool is_guarded(const nest *loops, int operand, int axis)
{
    for (int i = 0; operand == LEFT && i < loops->guard_count; i++)
        if (loops->accesses.items[loops->guards[i].access].strides[axis])
            return true;
    return false;
}

static bool quads_along(const nest *loops, int operand, axis_role role)
{
    int axis = nest_last(loops, role);
    return !is_guarded(loops, operand, axis) &&
           is_quad(loops, &loops->accesses.items[operand], axis);
}

bool loads_quads(const nest *loops, int operand)
{
    return quads_along(loops, operand, AXIS_SUM) || quads_along(loops, operand, line_role(operand));
}

bool runs_along_lines(const nest *loops, int operand)
{
    if (loads_quads(loops, operand))
        return quads_along(loops, operand, line_role(operand));
    const int64_t *strides = loops->accesses.items[operand].strides;
    int line = nest_last(loops, line_role(operand));
    int term = loops->rank - 1;
    return strides[term] != 1 || (strides[line] == 1 && loops->sizes[line] > loops->sizes[term]);
}

/* The coordinates of term `start + offset`, where `start` is a multiple of the tile's depth and the
 * offset is less. Where the axes allow it the two parts stay apart: one is the same for all of a
 * turn's loads, and the other for all turns. */
static void write_term(const writer *out, text *code, const part *self)
{
    const nest *loops = self->loops;
    const int64_t depth = self->tile.depth;
    int64_t inner = 1;
    for (int axis = loops->rank - 1; axis >= loops->first[AXIS_SUM];
         inner *= loops->sizes[axis--]) {
        const bool outermost = axis == loops->first[AXIS_SUM];
        const char *divisor = number(out, inner);
        const char *wrap =
            outermost ? "" : arena_format(out->memory, " %% %s", number(out, loops->sizes[axis]));
        const int64_t period = inner * loops->sizes[axis];
        text_add(code, "const uint i%d = ", axis);
        if (inner % depth == 0)
            text_add(code, "start / %s%s;\n", divisor, wrap);
        else if (depth % inner == 0 && (outermost || period % depth == 0))
            text_add(code, "start / %s%s + offset / %s;\n", divisor, wrap, divisor);
        else
            text_add(code, "%s / %s%s;\n", depth % period ? "term" : "offset", divisor, wrap);
    }
}

/* PoCL 3.1 can lose a branch round a load that follows a barrier, so there none is used. */
static void write_guarded_load(writer *out, text *code, const char *inside, const char *target,
                               int array, const char *index, bool quad)
{
    const char *width = quad ? "4" : "";
    if (!out->limits->straight_barriers) {
        text_add(code, "if (%s)\n%s = BITS_FLOAT%s(%s);\n", inside, target, width,
                 memory_at(out, array, index, quad, false));
        return;
    }
    text_add(code, "const uint mask = 0u - TO_UINT(%s);\n%s = BITS_FLOAT%s(%s & mask);\n", inside,
             target, width,
             memory_at(out, array, arena_format(out->memory, "(%s & mask)", index), quad, false));
}

static void write_load(writer *out, text *code, const part *self, int operand, const char *line,
                       const char *offset, const char *target, bool quad)
{
    const nest *loops = self->loops;
    const nest_access *access = &loops->accesses.items[operand];
    axis_role role = line_role(operand);
    /* Lines past the edge repeat the last ones. Their results are dropped, and are not zeros, which
     * would make the matrix units doubt a tile. */
    int64_t lines = nest_count(loops, role);
    if (lines % (operand == LEFT ? self->tile.rows : self->tile.columns))
        line = arena_format(
            out->memory, "min(%s, %s)", line,
            number(out, lines - (quad && runs_along_lines(loops, operand) ? QUAD : 1)));
    text_add(code, "{\nconst uint own_line = %s;\nconst uint offset = %s, term = start + offset;\n",
             line, offset);
    write_coordinates(code, loops, loops->first[role], loops->first[role + 1], "own_line", 1);
    write_term(out, code, self);
    text inside = {.memory = out->memory};
    const char *also = out->limits->straight_barriers ? " & " : " && ";
    text_add(&inside, "true");
    if (loops->piece_length % self->tile.depth || nest_count(loops, AXIS_SUM) % loops->piece_length)
        text_add(&inside, "%sterm < last", also);
    for (int i = 0; operand == LEFT && i < loops->guard_count; i++)
        text_add(&inside, "%s%s < %s", also,
                 address(out, loops, &loops->accesses.items[loops->guards[i].access], 0),
                 number(out, loops->guards[i].limit));
    write_guarded_load(out, code, inside.chars, target, access->array,
                       address(out, loops, access, 0), quad);
    text_add(code, "}\n");
}

field_list fetch_fields(writer *out, const part *self, int operand, const char *place, int *loads)
{
    int quads = (operand == LEFT ? self->tile.rows : self->tile.columns) * self->tile.depth / QUAD;
    bool along_lines = runs_along_lines(self->loops, operand);
    bool whole_quads = loads_quads(self->loops, operand);
    text load = {.memory = out->memory};
    for (int lane = 0; lane < (whole_quads ? 1 : QUAD); lane++)
        write_load(out, &load, self, operand,
                   arena_format(out->memory, "tile_%s + quad_line + %du",
                                operand == LEFT ? "row" : "column", along_lines ? lane : 0),
                   arena_format(out->memory, "quad_term + %du", along_lines ? 0 : lane),
                   whole_quads ? "value" : arena_format(out->memory, "value.%c", "xyzw"[lane]),
                   whole_quads);
    *loads = (int)divide_up(quads, self->threads);
    const field own[] = {
        NUMBER("loads", *loads),
        NUMBER("quads", quads),
        {"whole", quads % self->threads ? "false" : "true"},
        {"staged", operand == LEFT ? "staged_left" : "staged_right"},
        {"place_quad", arena_format(out->memory, "const uint item = load * %du + THREAD;\n%s",
                                    self->threads, place)},
        {"load", load.chars},
    };
    field_list fields = {0};
    fields_add(out, &fields, own, LENGTH(own));
    return fields;
}

/* Hands `result`, four columns of one row, to the output formula. */
static const char *write_output(writer *out, const nest *loops)
{
    const int column = loops->first[AXIS_COLUMN];
    text code = {.memory = out->memory};
    write_coordinates(&code, loops, loops->first[AXIS_ROW], column, "row", 1);
    if (loops->sizes[column] % QUAD == 0) {
        text_add(&code, "const uint i%d = column;\n", column);
        text_add(
            &code,
            "const float r0_0 = result.x, r0_1 = result.y, r0_2 = result.z, r0_3 = result.w;\n");
        for (int lane = 0; loops->pools && lane < QUAD; lane++)
            text_add(&code, "const int r1_%d = winners[%d];\n", lane, lane);
        write_formula(out, &code, loops, &loops->output, column, QUAD);
        return code.chars;
    }
    for (int lane = 0; lane < QUAD; lane++) {
        text_add(&code,
                 "if (column + %du < %s) {\nconst uint i%d = column + %du;\nconst float r0_0 = "
                 "result.%c;\n",
                 lane, number(out, loops->sizes[column]), column, lane, "xyzw"[lane]);
        if (loops->pools)
            text_add(&code, "const int r1_0 = winners[%d];\n", lane);
        write_formula(out, &code, loops, &loops->output, column, 1);
        text_add(&code, "}\n");
    }
    return code.chars;
}

field_list tile_fields(writer *out, const part *self, const int *loads)
{
    const nest *loops = self->loops;
    const tile_shape *tile = &self->tile;
    int64_t row_tiles = divide_up(nest_count(loops, AXIS_ROW), tile->rows);
    int64_t column_tiles = divide_up(nest_count(loops, AXIS_COLUMN), tile->columns);
    text coordinates = {.memory = out->memory};
    write_coordinates(
        &coordinates, loops, 0, loops->first[AXIS_ROW],
        arena_format(out->memory, "group / %s", number(out, row_tiles * column_tiles)), 1);
    const field own[] = {
        NUMBER("rows", nest_count(loops, AXIS_ROW)),
        NUMBER("columns", nest_count(loops, AXIS_COLUMN)),
        NUMBER("depth", nest_count(loops, AXIS_SUM)),
        NUMBER("piece_length", loops->piece_length),
        NUMBER("turns", divide_up(loops->piece_length, tile->depth)),
        NUMBER("row_tiles", row_tiles),
        NUMBER("column_tiles", column_tiles),
        NUMBER("tile_rows", tile->rows),
        NUMBER("tile_columns", tile->columns),
        NUMBER("tile_depth", tile->depth),
        NUMBER("left_loads", loads[LEFT]),
        NUMBER("right_loads", loads[RIGHT]),
        {"coordinates", coordinates.chars},
        {"output", write_output(out, loops)},
    };
    field_list fields = {0};
    fields_add(out, &fields, own, LENGTH(own));
    return fields;
}
