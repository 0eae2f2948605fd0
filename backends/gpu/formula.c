/* Formulas as source text. */
#include "gpu/part.h"

#include <inttypes.h>

typedef struct printer {
    writer *out;
    text *code;
    const nest *loops;
    const formula *source;
    int axis, width;
    term_names *names;
} printer;

static const char *type_word(graft_type type)
{
    return type == GRAFT_FLOAT32 ? "float" : type == GRAFT_INT32 ? "int" : "uint";
}

/* Between a value and the word that memory holds for it. */
static const char *from_word(graft_type type)
{
    return type == GRAFT_FLOAT32 ? "BITS_FLOAT" : type == GRAFT_INT32 ? "TO_INT" : "TO_UINT";
}

static const char *to_word(graft_type type)
{
    return type == GRAFT_FLOAT32 ? "FLOAT_BITS" : "TO_UINT";
}

static const char *cast_pattern(graft_type from, graft_type to)
{
    static const char *const from_float[] = {[GRAFT_INT32] = "float_to_int($a)",
                                             [GRAFT_UINT32] = "float_to_uint($a)",
                                             [GRAFT_UINT8] = "float_to_byte($a)"};
    static const char *const from_integer[] = {[GRAFT_FLOAT32] = "TO_FLOAT($a)",
                                               [GRAFT_INT32] = "TO_INT($a)",
                                               [GRAFT_UINT32] = "TO_UINT($a)",
                                               [GRAFT_UINT8] = "TO_UINT($a) & 255u"};
    return from == GRAFT_FLOAT32 ? from_float[to] : from_integer[to];
}

/* For floats, then for integers where that differs. Signed overflow is undefined in OpenCL C. */
static const char *const patterns[][2] = {
    [GRAFT_OP_ADD] = {"$a + $b", "$cast(TO_UINT($a) + TO_UINT($b))"},
    [GRAFT_OP_SUBTRACT] = {"$a - $b", "$cast(TO_UINT($a) - TO_UINT($b))"},
    [GRAFT_OP_MULTIPLY] = {"$a * $b", "$cast(TO_UINT($a) * TO_UINT($b))"},
    [GRAFT_OP_DIVIDE] = {"$a / $b"},
    [GRAFT_OP_MINIMUM] = {"minimum($a, $b)", "min($a, $b)"},
    [GRAFT_OP_MAXIMUM] = {"maximum($a, $b)", "max($a, $b)"},
    [GRAFT_OP_LESS] = {"$a < $b && !is_nan($a) && !is_nan($b) ? 1 : 0", "$a < $b ? 1 : 0"},
    [GRAFT_OP_EQUAL] = {"$a == $b && !is_nan($a) ? 1 : 0", "$a == $b ? 1 : 0"},
    [GRAFT_OP_SELECT] = {"$a != 0 ? $b : $c"},
    [GRAFT_OP_AND] = {"$a & $b"},
    [GRAFT_OP_OR] = {"$a | $b"},
    [GRAFT_OP_XOR] = {"$a ^ $b"},
    [GRAFT_OP_SHIFT_LEFT] = {"$cast(TO_UINT($a) << (TO_UINT($b) & 31u))"},
    [GRAFT_OP_SHIFT_RIGHT] = {"$a >> (TO_UINT($b) & 31u)"},
    [GRAFT_OP_SQRT] = {"sqrt($a)"},
    [GRAFT_OP_EXP] = {"exponential($a)"},
    [GRAFT_OP_EXPM1] = {"exponential_minus_one($a)"},
    [GRAFT_OP_LOG] = {"logarithm($a)"},
    [GRAFT_OP_TANH] = {"hyperbolic_tangent($a)"},
    [GRAFT_OP_LOG1P] = {"logarithm_of_one_plus($a)"},
    [GRAFT_OP_ERF] = {"error_function($a)"},
    [GRAFT_OP_SIN] = {"sine($a)"},
    [GRAFT_OP_COS] = {"turned_sine($a, 1u)"},
    [GRAFT_OP_ATAN] = {"arc_tangent($a)"},
    [GRAFT_OP_FLOOR] = {"round_down($a)"},
    [GRAFT_OP_ROUND] = {"round_to_even($a)"},
    [GRAFT_OP_PHILOX] = {"philox(TO_UINT($a), TO_UINT($b), TO_UINT($c), TO_UINT($d), TO_UINT($e), "
                         "TO_UINT($f), $slot)"},
};

static const char *arithmetic(const printer *work, const graft_term *term, int lane)
{
    static const char *const letters[] = {"a", "b", "c", "d", "e", "f"};
    const writer *out = work->out;
    field fields[2 + GRAFT_MAX_TERM_INPUTS] = {{"cast", from_word(term->type)},
                                               NUMBER("slot", term->slot)};
    for (int i = 0; i < term->input_count; i++)
        fields[2 + i] = (field){letters[i], work->names[term->inputs[i]][lane]};
    graft_type from = work->source->terms.items[term->inputs[0]].type;
    const char *pattern = patterns[term->op][from != GRAFT_FLOAT32 && patterns[term->op][1]];
    text value = {.memory = out->memory};
    fill(&value, term->op == GRAFT_OP_CAST ? cast_pattern(from, term->type) : pattern, fields,
         2 + (size_t)term->input_count);
    return value.chars;
}

static const kept_row *kept_in_shared(const printer *work, int array)
{
    return work->out->chain ? find_row(work->out->chain, array) : NULL;
}

static nest_access within_row(nest_access access, const kept_row *row)
{
    access.strides[0] = 0;
    access.offset += row->base;
    return access;
}

static bool varies(const printer *work, int term)
{
    return work->width > 1 && work->names[term][0] != work->names[term][1];
}

static const char *element(const printer *work, const graft_term *term, const nest_access *access,
                           int lane)
{
    const char *place = address(work->out, work->loops, access, lane * access->strides[work->axis]);
    if (term->op != GRAFT_OP_GATHER)
        return place;
    return arena_format(work->out->memory, "(%s + TO_UINT(clamp(%s, 0, %" PRId64 ")) * %s)", place,
                        work->names[term->inputs[0]][lane], access->choices - 1,
                        number(work->out, access->choice_stride));
}

/* A quad is loaded once, ahead of its first lane. */
static const char *loaded_word(const printer *work, int index, int lane)
{
    writer *out = work->out;
    const graft_term *term = &work->source->terms.items[index];
    const char *variable =
        out->variable ? out->variable(out, &work->loops->accesses.items[term->slot], lane) : NULL;
    if (variable)
        return variable;
    nest_access access = work->loops->accesses.items[term->slot];
    const kept_row *row = term->op == GRAFT_OP_LOAD || term->op == GRAFT_OP_GATHER
                              ? kept_in_shared(work, access.array)
                              : NULL;
    access = row ? within_row(access, row) : access;
    const char *place = element(work, term, &access, lane);
    if (term->op == GRAFT_OP_INDEX)
        return place;
    bool quad = work->width > 1 && is_quad(work->loops, &access, work->axis) &&
                !(term->input_count && varies(work, term->inputs[0]));
    if (row && quad && !lane)
        text_add(work->code, "const float4 q%d = SHARED4(%s);\n", index, place);
    if (row)
        return quad ? arena_format(out->memory, "FLOAT_BITS(q%d.%c)", index, "xyzw"[lane])
                    : arena_format(out->memory, "FLOAT_BITS(SHARED(%s))", place);

    bool bytes = access.type == GRAFT_UINT8;
    const char *word =
        memory_at(out, access.array, bytes ? arena_format(out->memory, "%s >> 2", place) : place,
                  quad && !bytes, false);
    if (!quad)
        return bytes ? arena_format(out->memory, "(%s >> (%s & 3u) * 8u) & 255u", word, place)
                     : word;
    if (!lane)
        text_add(work->code, "const %s q%d = %s;\n", bytes ? "uint" : "uint4", index, word);
    return bytes ? arena_format(out->memory, "(q%d >> %d) & 255u", index, lane * 8)
                 : arena_format(out->memory, "q%d.%c", index, "xyzw"[lane]);
}

/* Whether the lanes hold four numbers in a row, from a multiple of four. */
static bool counts_lanes(const printer *work, const graft_term *term)
{
    const graft_term *terms = work->source->terms.items;
    if (term->op == GRAFT_OP_CAST && term->type != GRAFT_FLOAT32)
        return counts_lanes(work, &terms[term->inputs[0]]);
    return term->op == GRAFT_OP_INDEX &&
           is_quad(work->loops, &work->loops->accesses.items[term->slot], work->axis);
}

/* Then a quarter of them is one number, and four random words share one Philox. */
static bool drops_lanes(const printer *work, const graft_term *term)
{
    const graft_term *terms = work->source->terms.items;
    return term->op == GRAFT_OP_SHIFT_RIGHT && terms[term->inputs[1]].op == GRAFT_OP_CONSTANT &&
           terms[term->inputs[1]].bits % 32 >= 2 && counts_lanes(work, &terms[term->inputs[0]]);
}

static void write_term(printer *work, int index)
{
    arena *memory = work->out->memory;
    const graft_term *term = &work->source->terms.items[index];
    bool accesses = names_access(term->op);
    bool differs = term->op == GRAFT_OP_RESULT ||
                   (accesses && work->loops->accesses.items[term->slot].strides[work->axis]);
    for (int i = 0; i < term->input_count; i++)
        differs |= varies(work, term->inputs[i]) && !drops_lanes(work, term);
    for (int lane = 0; lane < work->width; lane++) {
        const char **name = &work->names[index][lane];
        if (lane && !differs) {
            *name = work->names[index][0];
        } else if (term->op == GRAFT_OP_RESULT) {
            *name = arena_format(memory, "r%d_%d", term->slot, lane);
        } else {
            const char *value = accesses             ? loaded_word(work, index, lane)
                                : !term->input_count ? number(work->out, term->bits)
                                                     : arithmetic(work, term, lane);
            *name = arena_format(memory, "t%d_%d", index, lane);
            text_add(work->code, "%s %s = %s(%s);\n", type_word(term->type), *name,
                     accesses || !term->input_count ? from_word(term->type) : "", value);
        }
    }
}

static void write_to_memory(const printer *work, const nest_access *access,
                            const char *const *words)
{
    writer *out = work->out;
    if (work->width > 1 && is_quad(work->loops, access, work->axis)) {
        const char *place = address(out, work->loops, access, 0);
        if (access->type == GRAFT_UINT8)
            text_add(work->code, "%s = %s | %s << 8 | %s << 16 | %s << 24;\n",
                     memory_at(out, access->array, arena_format(out->memory, "%s >> 2", place),
                               false, true),
                     words[0], words[1], words[2], words[3]);
        else
            text_add(work->code, "%s = UINT4(%s, %s, %s, %s);\n",
                     memory_at(out, access->array, place, true, true), words[0], words[1], words[2],
                     words[3]);
        return;
    }
    for (int lane = 0; lane < work->width; lane++) {
        const char *place = address(out, work->loops, access, lane * access->strides[work->axis]);
        if (access->type == GRAFT_UINT8)
            text_add(work->code, "SET_BYTE(%s, %s, %s);\n",
                     memory_at(out, access->array, NULL, false, true), place, words[lane]);
        else
            text_add(work->code, "%s = %s;\n", memory_at(out, access->array, place, false, true),
                     words[lane]);
    }
}

static void write_store(const printer *work, graft_store store)
{
    writer *out = work->out;
    const nest_access *access = &work->loops->accesses.items[store.view];
    const char *words[QUAD] = {0};
    const kept_row *row = kept_in_shared(work, access->array);
    for (int lane = 0; lane < work->width; lane++) {
        words[lane] = arena_format(out->memory, "%s(%s)", to_word(access->type),
                                   work->names[store.term][lane]);
        if (row && out->variable) {
            text_add(work->code, "%s = %s;\n", out->variable(out, access, lane), words[lane]);
        } else if (row) {
            nest_access local = within_row(*access, row);
            text_add(work->code, "SHARED(%s) = BITS_FLOAT(%s);\n",
                     address(out, work->loops, &local, lane * access->strides[work->axis]),
                     words[lane]);
        }
    }
    if (row && !row->escapes)
        return;
    if (out->may_store)
        text_add(work->code, "if (%s) {\n", out->may_store);
    write_to_memory(work, access, words);
    text_add(work->code, "%s", out->may_store ? "}\n" : "");
}

term_names *write_formula(writer *out, text *code, const nest *loops, const formula *source,
                          int axis, int width)
{
    printer work = {out,
                    code,
                    loops,
                    source,
                    axis,
                    width,
                    ARENA_NEW(out->memory, term_names, source->terms.count)};
    for (int i = 0; i < source->terms.count; i++)
        write_term(&work, i);
    for (int i = 0; i < source->stores.count; i++)
        write_store(&work, source->stores.items[i]);
    return work.names;
}
