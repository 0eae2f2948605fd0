/* Fourier transforms: their shape, and the text for shaders/transform.kernel. */
#include "gpu/part.h"

enum { BANKS = 32, MOST_POINTS = 4096 /* a workgroup */ };

static const char *side_text(writer *out, const nest *loops, const formula *code,
                             term_names **terms)
{
    text side = {.memory = out->memory};
    write_coordinates(&side, loops, 0, loops->rank - 1, "own_line", 1);
    text_add(&side, "const uint i%d = point;\n", loops->rank - 1);
    *terms = write_formula(out, &side, loops, code, loops->rank - 1, 1);
    return side.chars;
}

static void write_transform(writer *out, const part *self)
{
    const nest *loops = self->loops;
    const int64_t length = loops->piece_length;
    const field common[] = {NUMBER("lines", self->lines), NUMBER("threads", self->threads),
                            NUMBER("imaginary_base", self->shared_words / 2)};
    field_list fields = {0};
    fields_add(out, &fields, common, LENGTH(common));
    int radices[MOST_PASSES];
    const int count = transform_radices(length, radices);
    text passes = {.memory = out->memory};
    text reversed = {.memory = out->memory};
    int64_t span = 1;
    for (int pass = 0; pass < count; span *= radices[pass++]) {
        const field own[] = {NUMBER("radix", radices[pass]), NUMBER("span", span),
                             NUMBER("butterflies", self->lines * length / radices[pass])};
        fields_add(out, &fields, own, LENGTH(own));
        fill(&passes, shader_pass_kernel, fields.items, (size_t)fields.count);
        fields.count -= (int)LENGTH(own);
        text_add(&reversed, "%spoint / %s %% %du * %s", pass ? " + " : "",
                 number(out, length / span / radices[pass]), radices[pass], number(out, span));
    }
    term_names *terms;
    const char *output = side_text(out, loops, &loops->output, &terms);
    const char *input = side_text(out, loops, &loops->input, &terms);
    const field own[] = {
        NUMBER("length", length),
        NUMBER("all_lines", nest_count(loops, AXIS_ROW) * nest_count(loops, AXIS_COLUMN)),
        NUMBER("turns", divide_up(self->lines * length, self->threads)),
        {"input_along", formula_runs_along_sum(loops, &loops->input) ? "true" : "false"},
        {"output_along", formula_runs_along_sum(loops, &loops->output) ? "true" : "false"},
        {"real", terms[loops->parts[0]][0]},
        {"imaginary", terms[loops->parts[1]][0]},
        {"reversed", text_string(&reversed)},
        {"passes", text_string(&passes)},
        {"input", input},
        {"output", output},
    };
    fields_add(out, &fields, own, LENGTH(own));
    fill(out->code, shader_transform_kernel, fields.items, (size_t)fields.count);
}

/* Lines that lie side by side in memory go together, while there are enough to fill the device. */
void plan_transform(const planner *work, nest *loops)
{
    const int64_t length = loops->piece_length;
    const int64_t all = nest_count(loops, AXIS_ROW) * nest_count(loops, AXIS_COLUMN);
    const int64_t room = min64(MOST_POINTS, work->limits->shared_bytes / 8);
    const bool across = !formula_runs_along_sum(loops, &loops->input) ||
                        !formula_runs_along_sum(loops, &loops->output);
    int64_t lines = 1;
    while (2 * lines * length <= room && lines < all &&
           (lines * length < 512 ||
            (across && lines < 32 && all / lines > 4 * (int64_t)work->limits->units)))
        lines *= 2;
    add_part(work, loops,
             (part){.write = write_transform,
                    .threads = (int)min64(max64(128, round_up(lines * length / 2, 128)),
                                          work->limits->threads),
                    .shared_words = 2 * (int)round_up(lines * length, BANKS),
                    .groups = divide_up(all, lines),
                    .work = 200.0 * (double)(all * length),
                    .heavy = true,
                    .lines = (int)lines});
}
