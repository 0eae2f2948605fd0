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

static axis_role line_role(int operand)
{
    return operand == LEFT ? AXIS_ROW : AXIS_COLUMN;
}

static bool quads_along(const nest *loops, int operand, axis_role role)
{
    int axis = nest_last(loops, role);
    for (int i = 0; operand == LEFT && i < loops->guard_count; i++)
        if (loops->accesses.items[loops->guards[i].access].strides[axis])
            return false;
    return is_quad(loops, &loops->accesses.items[operand], axis);
}

bool loads_quads(const nest *loops, int operand)
{
    return quads_along(loops, operand, AXIS_SUM) || quads_along(loops, operand, line_role(operand));
}

/* A thread loads four neighbours at a time: four lines, or four terms. */
static bool runs_along_lines(const nest *loops, int operand)
{
    if (loads_quads(loops, operand))
        return quads_along(loops, operand, line_role(operand));
    const int64_t *strides = loops->accesses.items[operand].strides;
    int line = nest_last(loops, line_role(operand));
    int term = loops->rank - 1;
    return strides[term] != 1 || (strides[line] == 1 && loops->sizes[line] > loops->sizes[term]);
}

static void write_load(writer *out, text *code, const part *self, int operand, int lane)
{
    const nest *loops = self->loops;
    const nest_access *access = &loops->accesses.items[operand];
    axis_role role = line_role(operand);
    bool along_lines = runs_along_lines(loops, operand);
    text_add(code,
             "{\nconst uint line = tile_%s + quad_line + %du;\nconst uint term = start + quad_term "
             "+ %du;\n",
             operand == LEFT ? "row" : "column", along_lines ? lane : 0, along_lines ? 0 : lane);
    write_coordinates(code, loops, loops->first[role], loops->first[role + 1], "line", 1);
    write_coordinates(code, loops, loops->first[AXIS_SUM], loops->rank, "term", 1);
    text_add(code, "if (true");
    if (nest_count(loops, role) % (operand == LEFT ? self->tile.rows : self->tile.columns))
        text_add(code, " && line < %s", number(out, nest_count(loops, role)));
    if (loops->piece_length % self->tile.depth || nest_count(loops, AXIS_SUM) % loops->piece_length)
        text_add(code, " && term < last");
    for (int i = 0; operand == LEFT && i < loops->guard_count; i++)
        text_add(code, " && %s < %s",
                 address(out, loops, &loops->accesses.items[loops->guards[i].access], 0),
                 number(out, loops->guards[i].limit));
    bool quad = loads_quads(loops, operand);
    const char *word = memory_at(out, access->array, address(out, loops, access, 0), quad, false);
    if (quad)
        text_add(code, ")\nvalue = BITS_FLOAT4(%s);\n}\n", word);
    else
        text_add(code, ")\nvalue.%c = BITS_FLOAT(%s);\n}\n", "xyzw"[lane], word);
}

/* Returns how many quads a thread loads. */
static int write_operand(writer *out, const part *self, int operand, text *fetch, text *stage)
{
    const tile_shape *tile = &self->tile;
    int lines = operand == LEFT ? tile->rows : tile->columns;
    int quads = lines * tile->depth / QUAD;
    int loads = (int)divide_up(quads, self->threads);
    bool along_lines = runs_along_lines(self->loops, operand);
    /* Along the terms, pairs of threads share a line: a whole 32-byte sector, and no bank twice. */
    text place = {.memory = out->memory};
    text_add(&place, "const uint item = load * %du + THREAD;\n", self->threads);
    if (along_lines)
        text_add(&place, "const uint quad_line = item %% %du * 4u, quad_term = item / %du;\n",
                 lines / QUAD, lines / QUAD);
    else
        text_add(&place,
                 "const uint quad_line = item / 2u %% %du, quad_term = item %% 2u * 4u + item / "
                 "%du * 8u;\n",
                 lines, 2 * lines);
    text load = {.memory = out->memory};
    for (int lane = 0; lane < (loads_quads(self->loops, operand) ? 1 : QUAD); lane++)
        write_load(out, &load, self, operand, lane);
    const field fields[] = {
        NUMBER("loads", loads),
        NUMBER("quads", quads),
        {"whole", quads % self->threads ? "false" : "true"},
        CONDITION("along_lines", along_lines),
        NUMBER("base", operand == LEFT ? 0 : tile->depth * pitch_of(tile->rows)),
        NUMBER("pitch", pitch_of(lines)),
        {"staged", operand == LEFT ? "staged_left" : "staged_right"},
        {"place_quad", place.chars},
        {"load", load.chars},
    };
    fill(fetch, shader_fetch_kernel, fields, LENGTH(fields));
    fill(stage, shader_stage_kernel, fields, LENGTH(fields));
    return loads;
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
        write_formula(out, &code, loops, &loops->output, column, QUAD);
        return code.chars;
    }
    for (int lane = 0; lane < QUAD; lane++) {
        text_add(&code,
                 "if (column + %du < %s) {\nconst uint i%d = column + %du;\nconst float r0_0 = "
                 "result.%c;\n",
                 lane, number(out, loops->sizes[column]), column, lane, "xyzw"[lane]);
        write_formula(out, &code, loops, &loops->output, column, 1);
        text_add(&code, "}\n");
    }
    return code.chars;
}

void write_product(writer *out, const part *self)
{
    const nest *loops = self->loops;
    const tile_shape *tile = &self->tile;
    int64_t row_tiles = divide_up(nest_count(loops, AXIS_ROW), tile->rows);
    int64_t column_tiles = divide_up(nest_count(loops, AXIS_COLUMN), tile->columns);
    text coordinates = {.memory = out->memory};
    text fetch = {.memory = out->memory};
    text stage = {.memory = out->memory};
    write_coordinates(
        &coordinates, loops, 0, loops->first[AXIS_ROW],
        arena_format(out->memory, "group / %s", number(out, row_tiles * column_tiles)), 1);
    int left_loads = write_operand(out, self, LEFT, &fetch, &stage);
    int right_loads = write_operand(out, self, RIGHT, &fetch, &stage);
    const char *output = write_output(out, loops);
    const field fields[] = {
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
        NUMBER("slices", tile->slices),
        CONDITION("sliced", tile->slices > 1),
        NUMBER("squares_down", tile->squares_down),
        NUMBER("squares_across", tile->squares_across),
        NUMBER("down", tile->rows / QUAD / tile->squares_down),
        NUMBER("across", tile->columns / QUAD / tile->squares_across),
        NUMBER("side_words", side_words(tile)),
        NUMBER("left_pitch", pitch_of(tile->rows)),
        NUMBER("right_pitch", pitch_of(tile->columns)),
        NUMBER("right_base", (int64_t)tile->depth * pitch_of(tile->rows)),
        NUMBER("left_loads", left_loads),
        NUMBER("right_loads", right_loads),
        {"coordinates", coordinates.chars},
        {"fetch", fetch.chars},
        {"stage", stage.chars},
        {"output", output},
    };
    fill(out->code, shader_product_kernel, fields, LENGTH(fields));
}
