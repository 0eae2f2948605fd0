/* A part is the code and the workgroups for one nest, or for a chain of them. A kernel runs one
 * part, or several side by side. Everything here runs under arena_guard. */
#ifndef GPU_PART_H
#define GPU_PART_H

#include "gpu/gpu.h"

/* Loops in one invocation stay short: lavapipe ends them after 65,535 iterations in all, and long
 * float32 sums lose accuracy. */
enum { LONGEST_LOOP = 2048, QUAD = 4, SUBGROUP = 32 /* that the matrix units need */ };

/* Less work than this leaves most of a large GPU idle. */
#define LIGHT_FLOPS 4e8
#define LIGHT_BYTES 12e6

typedef struct fold_shape {
    int width,
        sum_width; /* 1 or QUAD: neighbouring outputs, or terms, that a thread takes at once */
    int lanes;
    int64_t slots; /* in all, or in one row of a chain */
} fold_shape;

typedef struct tile_shape {
    int rows, columns, depth;
    /* Squares of 4 x 4 outputs a thread, or on the matrix units of 16 x 16 a subgroup. */
    int squares_down, squares_across;
    int slices;
} tile_shape;

/* An array whose current row a chain keeps in shared memory. */
typedef struct kept_row {
    int array;
    int64_t pitch;
    int base;
    bool escapes; /* something outside the chain reads it too */
    bool carried; /* it is a scan's state */
} kept_row;

struct writer;

typedef struct part {
    void (*write)(struct writer *out, const struct part *self);
    const nest *loops;
    int threads, shared_words;
    int64_t groups;
    double work;
    bool heavy; /* it needs so many registers that it would slow its neighbours in a kernel */

    fold_shape fold;
    tile_shape tile;
    int scales[2]; /* each operand's access to its lines' largest magnitudes, or 0 */
    int marks;     /* the access to a word a tile, set where the plain kernel must do it; or 0 */
    /* A chain's workgroup takes one row through all its links. Their axis 0 counts the rows. */
    bool is_link;
    LIST(struct part *) links;
    LIST(kept_row) rows;
    int64_t steps; /* if it is a whole scan: how many of them a launch takes */
    int turns;     /* and, in registers, how many of them one pass of its loop takes */
    int lines;     /* that a transform's workgroup takes */
} part;

typedef struct planner {
    const gpu_limits *limits;
    nest_list *list;
    bool before_chains; /* a nest that finishes a product is left unplanned, as it may start one */
} planner;

/* These give a nest its part, and add it to the list, with the nest that finishes a split sum. */
void plan_fold(const planner *work, nest *loops);
void plan_product(const planner *work, nest *loops);
/* Adds a plain product for the marked tiles of one on the matrix units. */
void plan_marked_tiles(const planner *work, const part *first_try);
/* Whether a product may pool its rows: it must have a plain kernel whose threads end with whole
 * sums. */
bool product_can_pool(const planner *work, const nest *loops);
/* Whether the device has matrix units, and they beat `plain_cycles`. */
bool matrices_win(const planner *work, const nest *loops, double plain_cycles);
void plan_matrix(const planner *work, nest *loops);
/* For the nest that finishes a product's split sum, or NULL. */
void plan_finish(const planner *work, nest *finish);
/* Adds the nests that measure an operand's lines, and returns the product's access to the result.
 */
int plan_scales(const planner *work, nest *loops, int operand);
/* The same fold for another size of workgroup, or NULL if it is no fold or does not fit. */
const part *fold_with_threads(const planner *work, const part *source, int threads);
/* Shapes a link, whose nest has its rows on axis 0. */
part *plan_link(const planner *work, nest *loops, int threads);
/* Replaces runs of small nests that work row by row with one nest each, which has its part. */
void find_chains(const planner *work);
/* A copy as a fold, with `rows` rows on axis 0; 0 stands for its own outermost axis. NULL if it
 * cannot be one, or the rows do not divide it. */
nest *nest_by_rows(arena *memory, const nest *source, int64_t rows);
bool can_be_link(const planner *work, const nest *loops);
/* How many words a multiprocessor reads for its share of the rows. */
int64_t link_words(const planner *work, const nest *rows);
/* The words of one row of the array, if the access stays within its own row; else 0. */
int64_t row_pitch(const nest_list *list, const nest *loops, const nest_access *access);
int64_t link_iterations(const part *link);
kept_row *find_row(const part *code, int array);
/* Those that `besides`, which may be NULL, does not use. */
int count_arrays(const nest *loops, const nest *besides);
/* Makes a scan one part, which loops by itself, if its rows are independent and small. */
bool plan_loop(const planner *work, nest *scan);
/* The same with every state in registers, from a loop's links and rows. False if it cannot be. */
bool hold_in_registers(const planner *work, part *loop);
void plan_transform(const planner *work, nest *loops);
part *add_part(const planner *work, nest *loops, part draft);

/* Source text */

typedef struct writer {
    arena *memory;
    text *code;
    gpu_kernel *kernel;
    const part *chain; /* the one being written, or NULL */
    const nest_list *list;
    const gpu_limits *limits;
    /* In a loop in registers: the variable that stands for an element, or NULL; which of a thread's
     * elements is being written, in which turn; and the condition for a store to memory. */
    const char *(*variable)(const struct writer *out, const nest_access *access, int lane);
    int element, turn;
    const char *may_store;
} writer;

/* What replaces $name in a template. */
typedef struct field {
    const char *name, *value;
} field;

typedef LIST(field) field_list;

void fields_add(const writer *out, field_list *list, const field *fields, size_t count);
void fill(text *out, const char *pattern, const field *fields, size_t count);
const char *number(const writer *out, int64_t value);
#define NUMBER(name, value)                                                                        \
    {                                                                                              \
        name, number(out, value)                                                                   \
    }
/* For #if, where GLSL takes no unsigned numbers. */
#define CONDITION(name, value)                                                                     \
    {                                                                                              \
        name, (value) ? "1" : "0"                                                                  \
    }

/* The coordinate along axis n is the variable i<n>. This declares those from `first` to before
 * `end`, from their row-major index; the last of them counts in steps of `width`. */
void write_coordinates(text *code, const nest *loops, int first, int end, const char *index,
                       int width);
/* The access's element number, `shift` further on. */
const char *address(const writer *out, const nest *loops, const nest_access *access, int64_t shift);
/* Whether four neighbours along an axis form an aligned quad of the access. */
bool is_quad(const nest *loops, const nest_access *access, int axis);
/* The text that reads a word or a quad of an array in device memory. */
const char *memory_at(writer *out, int array, const char *index, bool quad, bool written);

/* Writes a formula for `width` neighbours along an axis. Result n of neighbour k is r<n>_<k>.
 * Returns each term's names for the neighbours. */
typedef const char *term_names[QUAD];
term_names *write_formula(writer *out, text *code, const nest *loops, const formula *source,
                          int axis, int width);

/* "r<index>_<lane>" takes in a value. */
void write_combine(text *code, const fold *kind, int index, int lane, const char *value,
                   const char *position);
extern const char *const fold_starts[];
/* Opens the loop over a launch's steps. */
void write_steps(const writer *out, const part *loop);
void write_fold(writer *out, const part *self);
void write_product(writer *out, const part *self);
int product_shared_words(const tile_shape *tile, int threads);
void write_matrix(writer *out, const part *self);
int matrix_shared_words(const part *self);

/* What both product templates share. A line is a row of the left operand or a column of the right.
 */

axis_role line_role(int operand);
/* Whether moving along the axis can lead the operand into padding. */
bool is_guarded(const nest *loops, int operand, int axis);
/* Whether a product reads this operand four words at a time. */
bool loads_quads(const nest *loops, int operand);
/* A thread loads four neighbours at a time: four lines, or else four terms. */
bool runs_along_lines(const nest *loops, int operand);
/* For shaders/fetch.kernel. `place` declares quad_line and quad_term from a thread's `item`. */
field_list fetch_fields(writer *out, const part *self, int operand, const char *place, int *loads);
/* The sizes, the coordinates and the output formula. */
field_list tile_fields(writer *out, const part *self, const int *loads);

extern const char shader_scalar_h[], shader_fold_kernel[], shader_product_kernel[],
    shader_fetch_kernel[], shader_stage_kernel[], shader_matrix_kernel[], shader_split_kernel[],
    shader_scale_kernel[], shader_matrix_glsl[], shader_butterfly_h[], shader_transform_kernel[],
    shader_pass_kernel[];

#endif
