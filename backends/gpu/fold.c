/* Maps and reductions: their shapes, and the text for shaders/fold.kernel. */
#include "gpu/part.h"

enum {
    THREADS = 128,
    LARGEST_WINDOW = 512, /* terms of the formula, over all taps */
    MOST_THREADS = 512,
    LONG_WAIT = 8,             /* turns: more than a thread has loads under way */
    THREADS_A_UNIT = 1024,     /* enough in flight to hide memory's latency */
    FEWEST_TURNS = 4,          /* fewer terms than this a lane are not worth more lanes */
    TURNS_FOR_A_DISPATCH = 48, /* as slow as the extra dispatch that a split costs */
    LARGEST_UNROLLED = 96,     /* terms of the formula */
};

static int words_a_lane(const nest *loops, int width)
{
    int words = 0;
    for (int i = 0; i < loops->fold_count; i++)
        words += width * (loops->folds[i].reducer == GRAFT_REDUCE_ARGMAX ? 2 : 1);
    return words;
}

static fold_shape choose_widths(const planner *work, const nest *loops, int threads,
                                int64_t outputs)
{
    fold_shape shape = {.width = 1, .sum_width = 1, .lanes = 1};
    bool fits =
        words_a_lane(loops, QUAD) * threads * (int)sizeof(float) <= work->limits->shared_bytes / 3;
    if (loops->sum_is_inner && loops->sizes[loops->rank - 1] % QUAD == 0)
        shape.sum_width = QUAD;
    else if (!loops->sum_is_inner && loops->sizes[loops->first[AXIS_COLUMN]] % QUAD == 0 && fits &&
             (loops->fold_count || outputs > threads))
        shape.width = QUAD;
    shape.slots = outputs / shape.width;
    return shape;
}

static part shaped_part(const nest *loops, fold_shape shape, int threads)
{
    int64_t outputs = nest_count(loops, AXIS_PIECE) * nest_count(loops, AXIS_ROW) *
                      nest_count(loops, AXIS_COLUMN);
    return (part){
        .write = write_fold,
        .threads = threads,
        .shared_words = shape.lanes > 1 ? words_a_lane(loops, shape.width) * threads : 0,
        .groups = divide_up(shape.slots, threads / shape.lanes),
        .work =
            (double)outputs *
            ((double)loops->piece_length * loops->input.terms.count + loops->output.terms.count) *
            4,
        .fold = shape,
    };
}

/* More lanes for each sum, until the device is full or the sums are short. */
static void add_lanes(const nest *loops, fold_shape *shape, int threads, int64_t wanted)
{
    const int64_t terms = loops->piece_length / shape->sum_width;
    /* Neighbouring threads should read neighbouring memory: along the sum, or across the slots. A
     * small sum makes do with whole sectors, to spread over more multiprocessors. */
    int together = (shape->slots * terms < wanted * FEWEST_TURNS ? 8 : 32) / shape->width;
    int most =
        loops->sum_is_inner ? threads : (int)max64(1, threads / min64(shape->slots, together));
    while (shape->lanes * 2 <= most && shape->lanes < terms &&
           ((loops->sum_is_inner && shape->lanes < 8) ||
            (shape->slots * shape->lanes < wanted && terms / shape->lanes > FEWEST_TURNS)))
        shape->lanes *= 2;
}

void plan_fold(const planner *work, nest *loops)
{
    int threads = (int)min64(THREADS, work->limits->threads);
    const int64_t wanted = (int64_t)work->limits->units * THREADS_A_UNIT;
    fold_shape shape = choose_widths(work, loops, threads,
                                     nest_count(loops, AXIS_ROW) * nest_count(loops, AXIS_COLUMN));

    const int64_t terms = loops->piece_length / shape.sum_width;
    add_lanes(loops, &shape, threads, wanted);
    /* With few sums, larger workgroups have more of their loads under way at once. */
    while (terms / shape.lanes > LONG_WAIT && shape.slots * shape.lanes * 2 <= wanted &&
           threads < min64(MOST_THREADS, work->limits->threads) &&
           words_a_lane(loops, shape.width) * threads * 2 * (int)sizeof(float) <=
               work->limits->shared_bytes)
        add_lanes(loops, &shape, threads *= 2, wanted);

    int64_t turns = divide_up(terms, shape.lanes);
    int64_t pieces = divide_up(turns, LONGEST_LOOP);
    if (turns > TURNS_FOR_A_DISPATCH)
        pieces =
            max64(pieces, min64(wanted / (shape.slots * shape.lanes), turns / FEWEST_TURNS / 2));
    nest *finish = NULL;
    if (pieces > 1) {
        finish =
            nest_split(work->list, loops, divide_up(turns, pieces) * shape.lanes * shape.sum_width);
        shape.slots *= loops->sizes[0];
    }
    add_part(work, loops, shaped_part(loops, shape, threads));
    if (finish)
        plan_fold(work, finish);
}

const part *fold_with_threads(const planner *work, const part *source, int threads)
{
    if (source->write != write_fold)
        return NULL;
    fold_shape shape = source->fold;
    if (threads < source->threads && source->threads > THREADS)
        shape.lanes = (int)max64(1, (int64_t)shape.lanes * threads / source->threads);
    if (shape.lanes > threads ||
        (shape.lanes < source->fold.lanes &&
         source->loops->piece_length / shape.sum_width / shape.lanes > TURNS_FOR_A_DISPATCH))
        return NULL;
    part resized = shaped_part(source->loops, shape, threads);
    resized.loops = source->loops;
    return resized.shared_words * (int)sizeof(float) <= work->limits->shared_bytes
               ? arena_copy(work->list->memory, &resized, sizeof resized)
               : NULL;
}

part *plan_link(const planner *work, nest *loops, int threads)
{
    fold_shape shape = choose_widths(work, loops, threads,
                                     nest_count(loops, AXIS_ROW) * nest_count(loops, AXIS_COLUMN));
    /* With many rows, idle threads cost more than long merges do. */
    const bool crowded = loops->sizes[0] > 2 * (int64_t)work->limits->units;
    if (crowded && shape.slots * loops->piece_length < (int64_t)threads * shape.sum_width)
        shape = (fold_shape){1, 1, 1, shape.slots * shape.width};
    int64_t terms = loops->piece_length / shape.sum_width;
    while (crowded && shape.slots * shape.lanes * 2 <= threads &&
           shape.lanes <= min64(terms, SUBGROUP) / 2)
        shape.lanes *= 2;
    while (shape.lanes * 2 <= threads &&
           ((shape.slots * shape.lanes * 2 <= threads &&
             terms / shape.lanes > (loops->sum_is_inner && loops->flops > 0 ? 16 : FEWEST_TURNS)) ||
            (loops->sum_is_inner && shape.lanes < 2 && terms > 16)))
        shape.lanes *= 2;
    part link = shaped_part(loops, shape, threads);
    link.loops = loops;
    link.is_link = true;
    return arena_copy(work->list->memory, &link, sizeof link);
}

const char *const fold_starts[] = {[GRAFT_REDUCE_SUM] = "0.0f",
                                   [GRAFT_REDUCE_MAX] = "-FLOAT_INFINITY",
                                   [GRAFT_REDUCE_MIN] = "FLOAT_INFINITY",
                                   [GRAFT_REDUCE_ARGMAX] = "-FLOAT_INFINITY"};

/* An argmax keeps its best value in v<n>_<k>, beside the position in r<n>_<k>. */
void write_combine(text *code, const fold *kind, int index, int lane, const char *value,
                   const char *position)
{
    const char *own = arena_format(code->memory, "%d_%d", index, lane);
    if (kind->reducer == GRAFT_REDUCE_SUM)
        text_add(code, "r%s += %s;\n", own, value);
    else if (kind->reducer == REDUCE_LARGEST_WORD)
        text_add(code, "r%s = max(r%s, %s);\n", own, own, value);
    else if (kind->reducer == GRAFT_REDUCE_ARGMAX)
        text_add(code, "if (displaces(%s, %s, v%s, r%s)) { v%s = %s; r%s = %s; }\n", value,
                 position, own, own, own, value, own, position);
    else
        text_add(code, "r%s = %s(r%s, %s);\n", own,
                 kind->reducer == GRAFT_REDUCE_MAX ? "maximum" : "minimum", own, value);
}

typedef struct fold_text {
    text declare, input, accumulate, publish, merge;
    int shared_at;
} fold_text;

/* Shared memory holds floats; an integer, for which `cast` is not NULL, goes as its bits. */
static const char *share(writer *out, fold_text *pieces, const char *value, const char *cast,
                         int threads)
{
    text_add(&pieces->publish, "SHARED(%du + THREAD) = %s(%s(%s));\n", pieces->shared_at,
             cast ? "BITS_FLOAT" : "", cast ? "TO_UINT" : "", value);
    pieces->shared_at += threads;
    return arena_format(out->memory, "%s(%s(SHARED(%du + other)))", cast ? cast : "",
                        cast ? "FLOAT_BITS" : "", pieces->shared_at - threads);
}

static void write_accumulator(writer *out, fold_text *pieces, const part *self, term_names *terms,
                              int index, int lane)
{
    const fold *kind = &self->loops->folds[index];
    const bool argmax = kind->reducer == GRAFT_REDUCE_ARGMAX;
    const bool words = kind->reducer == REDUCE_LARGEST_WORD;
    const char *value = arena_format(out->memory, "%c%d_%d", argmax ? 'v' : 'r', index, lane);
    text_add(&pieces->declare, "%s %s = %s;\n", words ? "uint" : "float", value,
             words ? "0u" : fold_starts[kind->reducer]);
    const bool in_order =
        argmax && self->fold.lanes == 1 && rises_along_sum(self->loops, kind->position);
    for (int term = lane; term < lane + self->fold.sum_width; term++)
        if (in_order)
            text_add(&pieces->accumulate,
                     "if (own_term + %du == first || beats(%s, %s)) { %s = %s; r%d_%d = %s; }\n",
                     term - lane, terms[kind->term][term], value, value, terms[kind->term][term],
                     index, lane, terms[kind->position][term]);
        else
            write_combine(&pieces->accumulate, kind, index, lane, terms[kind->term][term],
                          terms[kind->position][term]);
    const char *other_value = share(out, pieces, value, words ? "TO_UINT" : NULL, self->threads);
    const char *other_position = NULL;
    if (argmax) {
        const char *position = arena_format(out->memory, "r%d_%d", index, lane);
        text_add(&pieces->declare, "int %s = 0x7fffffff;\n", position);
        other_position = share(out, pieces, position, "TO_INT", self->threads);
    }
    write_combine(&pieces->merge, kind, index, lane, other_value, other_position);
}

static fold_text write_folds(writer *out, const part *self)
{
    const nest *loops = self->loops;
    const fold_shape *shape = &self->fold;
    const text empty = {.memory = out->memory};
    fold_text pieces = {empty, empty, empty, empty, empty, 0};
    write_coordinates(&pieces.input, loops, loops->first[AXIS_SUM], loops->rank, "term", 1);
    term_names *terms =
        write_formula(out, &pieces.input, loops, &loops->input,
                      shape->sum_width > 1 ? loops->rank - 1 : loops->first[AXIS_COLUMN],
                      shape->width * shape->sum_width);
    for (int index = 0; index < loops->fold_count; index++)
        for (int lane = 0; lane < shape->width; lane++)
            write_accumulator(out, &pieces, self, terms, index, lane);
    return pieces;
}

void write_fold(writer *out, const part *self)
{
    const nest *loops = self->loops;
    const fold_shape *shape = &self->fold;
    text coordinates = {.memory = out->memory};
    text output = {.memory = out->memory};
    if (self->is_link)
        text_add(&coordinates, "const uint i0 = group;\n");
    write_coordinates(&coordinates, loops, self->is_link, loops->first[AXIS_SUM], "slot",
                      shape->width);
    fold_text folds = write_folds(out, self);
    write_formula(out, &output, loops, &loops->output, loops->first[AXIS_COLUMN], shape->width);

    int64_t depth = nest_count(loops, AXIS_SUM);
    int64_t step = (int64_t)shape->lanes * shape->sum_width;
    int64_t iterations = divide_up(loops->piece_length, step);
    int64_t most_unrolled = max64(
        1, min64(self->is_link ? 32 : 8, LARGEST_UNROLLED / max64(loops->input.terms.count, 1)));
    /* A window that is written out in full has constants for its coordinates. */
    const bool whole = shape->lanes == 1 &&
                       iterations * loops->input.terms.count <= LARGEST_WINDOW && iterations <= 32;
    int64_t turns = whole ? 1 : divide_up(iterations, most_unrolled);
    int64_t unroll = divide_up(iterations, turns);
    const int radix_bits = !self->is_link && words_a_lane(loops, shape->width) > 2 ? 2 : 4;
    int slots_a_group = self->threads / shape->lanes;
    const field fields[] = {
        NUMBER("passes", self->is_link ? self->groups : 1),
        {"block", self->is_link ? "pass" : "group"},
        NUMBER("threads", self->threads),
        NUMBER("lanes", shape->lanes),
        NUMBER("lane_stride", loops->sum_is_inner ? 1 : slots_a_group),
        NUMBER("slot_stride", loops->sum_is_inner ? shape->lanes : 1),
        NUMBER("slots", shape->slots),
        CONDITION("folds", loops->fold_count),
        CONDITION("merges", shape->lanes > 1),
        CONDITION("shares_again", self->is_link && self->groups > 1 && shape->lanes > 1),
        {"first", self->is_link
                      ? "0u"
                      : arena_format(out->memory, "i0 * %s", number(out, loops->piece_length))},
        NUMBER("piece_length", loops->piece_length),
        NUMBER("depth", depth),
        NUMBER("turns", turns),
        NUMBER("unroll", unroll),
        NUMBER("sum_width", shape->sum_width),
        {"ragged", turns * unroll * step != loops->piece_length || depth % loops->piece_length
                       ? "true"
                       : "false"},
        NUMBER("radix_bits", radix_bits),
        NUMBER("levels", divide_up(__builtin_ctz((unsigned)shape->lanes), radix_bits)),
        {"coordinates", text_string(&coordinates)},
        {"declare", text_string(&folds.declare)},
        {"input", text_string(&folds.input)},
        {"accumulate", text_string(&folds.accumulate)},
        {"publish", text_string(&folds.publish)},
        {"merge", text_string(&folds.merge)},
        {"output", text_string(&output)},
    };
    fill(out->code, shader_fold_kernel, fields, LENGTH(fields));
}
