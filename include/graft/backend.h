/* The plugin ABI. A backend needs this header alone and never links libgraft.
 *
 * Compatibility: the majors must match. Within a major, enumerators keep their numbers, a struct
 * that begins with `size` only grows at its end, and every other struct is frozen.
 *
 * The core validates each command before a plugin sees it, and calls a device from one thread at
 * a time; different devices may run at once. A plugin reports failure with a status and a message;
 * it never aborts, exits or prints.
 */
#ifndef GRAFT_BACKEND_H
#define GRAFT_BACKEND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GRAFT_ABI_MAJOR 1
#define GRAFT_ABI_MINOR 0
#define GRAFT_API __attribute__((visibility("default")))

#define GRAFT_MAX_RANK 8
#define GRAFT_MAX_TERM_INPUTS 6
#define GRAFT_MAX_REDUCTIONS 4
#define GRAFT_WINDOW_RANK 3
#define GRAFT_LONGEST_FFT 2048
#define GRAFT_NO_ARRAY (-1)

typedef enum graft_status {
    GRAFT_OK = 0,
    GRAFT_INVALID = 1,       /* a bad argument, option or file content */
    GRAFT_UNSUPPORTED = 2,   /* valid, but this device or build cannot do it */
    GRAFT_OUT_OF_MEMORY = 3, /* host or device */
    GRAFT_IO = 4,            /* a file could not be opened, read or written */
    GRAFT_DEVICE_LOST = 5,   /* sticky: only closing the device is left */
    GRAFT_DIVERGED = 6,      /* the loss or a weight is no longer finite */
    GRAFT_CANCELLED = 7,     /* a callback asked to stop */
    GRAFT_FAILED = 8,        /* a driver or library failed */
} graft_status;

typedef struct graft_error {
    graft_status status;
    char message[1024];
} graft_error;

/* 5 to 7 are reserved for float64, float16 and bfloat16. */
typedef enum graft_type {
    GRAFT_FLOAT32 = 1,
    GRAFT_INT32 = 2,
    GRAFT_UINT32 = 3,
    GRAFT_UINT8 = 4,
} graft_type;

static inline size_t graft_type_size(graft_type type)
{
    return type == GRAFT_UINT8 ? 1 : 4;
}

typedef struct graft_shape {
    int32_t rank;
    int64_t sizes[GRAFT_MAX_RANK];
} graft_shape;

static inline int64_t graft_shape_count(const graft_shape *shape)
{
    int64_t count = 1;
    for (int32_t axis = 0; axis < shape->rank; axis++)
        count *= shape->sizes[axis];
    return count;
}

/* Commands */

/* The element at a point is number offset + sum(point[axis] * strides[axis]) of the array.
 * Strides count elements and are 0 where the view broadcasts. No view is empty. */
typedef struct graft_view {
    int32_t array; /* an index into graft_command_list.arrays, or GRAFT_NO_ARRAY */
    graft_type type;
    graft_shape shape;
    int64_t offset;
    int64_t strides[GRAFT_MAX_RANK];
    int64_t choices, choice_stride; /* GRAFT_OP_GATHER only; otherwise 0 */
    int64_t step; /* in a scan's body, what each step adds to the offset; it may be negative */
} graft_view;

/* Scalar operations on inputs a, b, c. Integers wrap. Subnormal floats may be read as zero. */
typedef enum graft_op {
    GRAFT_OP_CONSTANT = 0, /* the term's bits */
    GRAFT_OP_LOAD = 1,     /* the element of view `slot` */
    GRAFT_OP_GATHER = 2,   /* the same, moved by clamp(a, 0, choices - 1) * choice_stride */
    GRAFT_OP_INDEX = 3,    /* the element's number in view `slot`, which has no array */
    GRAFT_OP_RESULT = 4,   /* result number `slot` of the command */
    GRAFT_OP_CAST = 5,     /* float to integer truncates and saturates; NaN gives 0 */

    GRAFT_OP_ADD = 16,
    GRAFT_OP_SUBTRACT = 17,
    GRAFT_OP_MULTIPLY = 18,
    GRAFT_OP_DIVIDE = 19,  /* float32 only */
    GRAFT_OP_MINIMUM = 20, /* NaN if either is */
    GRAFT_OP_MAXIMUM = 21, /* NaN if either is */

    GRAFT_OP_LESS = 32, /* comparisons give an int32 0 or 1, and 0 for NaN */
    GRAFT_OP_EQUAL = 33,
    GRAFT_OP_SELECT = 34, /* a != 0 ? b : c, with an int32 a */

    GRAFT_OP_AND = 48, /* int32 and uint32 only */
    GRAFT_OP_OR = 49,
    GRAFT_OP_XOR = 50,
    GRAFT_OP_SHIFT_LEFT = 51,  /* by b mod 32 */
    GRAFT_OP_SHIFT_RIGHT = 52, /* by b mod 32; int32 keeps its sign */

    GRAFT_OP_SQRT = 64, /* float32 only */
    GRAFT_OP_EXP = 65,
    GRAFT_OP_EXPM1 = 66,
    GRAFT_OP_LOG = 67,
    GRAFT_OP_TANH = 68,
    GRAFT_OP_LOG1P = 69,
    GRAFT_OP_ERF = 70,
    GRAFT_OP_SIN = 71,
    GRAFT_OP_COS = 72,
    GRAFT_OP_ATAN = 73,
    GRAFT_OP_FLOOR = 74,
    GRAFT_OP_ROUND = 75, /* halves go to the even neighbour */

    /* Word `slot` of Philox4x32-10. The inputs are four counter words, then two key words. */
    GRAFT_OP_PHILOX = 96,
} graft_op;

typedef struct graft_term {
    graft_op op;
    graft_type type;
    int32_t input_count;
    int32_t inputs[GRAFT_MAX_TERM_INPUTS]; /* earlier terms */
    int32_t slot;
    uint32_t bits;
} graft_term;

typedef struct graft_store {
    int32_t term, view;
} graft_store;

/* Straight-line code that runs once for each point of `shape`, which its views share.
 * A command that stores to an array reads it, if at all, only at the element being stored, and
 * a point's loads come before its stores; so points may run in any order. */
typedef struct graft_expression {
    graft_shape shape;
    int32_t term_count, view_count, store_count;
    const graft_term *terms;
    const graft_view *views;
    const graft_store *stores;
} graft_expression;

/* Each opcode computes results for every point of output.shape and hands them to `output`.
 * Pictures are [batch, channels, depth, height, width], filters are [output channels, input
 * channels / groups, depth, height, width], and strides say how either lies in memory. A
 * convolution may skip its padding or multiply by it, which differs only for infinite filters. */
typedef enum graft_opcode {
    GRAFT_COMMAND_MAP = 1, /* no results */
    /* Result i is reductions[i] of `input` over the axes that have size 1 in output.shape. */
    GRAFT_COMMAND_REDUCE = 2,
    GRAFT_COMMAND_MATMUL = 3,               /* [..., m, k] and [..., k, n] give [..., m, n] */
    GRAFT_COMMAND_CONV = 4,                 /* pictures, filters */
    GRAFT_COMMAND_CONV_INPUT_GRADIENT = 5,  /* output gradient, filters */
    GRAFT_COMMAND_CONV_FILTER_GRADIENT = 6, /* pictures, output gradient */
    /* Pictures give each window's maximum and argmax (an int32). Padding is minus infinity. */
    GRAFT_COMMAND_MAX_POOL = 7,
    GRAFT_COMMAND_MAX_POOL_GRADIENT = 8, /* output gradient, argmax */
    /* Runs `body` in order, `steps` times; it has no expressions of its own. Optional: a plugin
     * that refuses it gets the body's commands, repeated. */
    GRAFT_COMMAND_SCAN = 9,
    /* Results 0 and 1 are the real and imaginary parts of the discrete Fourier transform, with
     * exp(-2 pi i jk / n), of the terms `parts` of `input` along `axis`. n is from 2 to
     * GRAFT_LONGEST_FFT, and has no prime factor above 7. */
    GRAFT_COMMAND_FFT = 10,
    /* Values, and int32 indices of their shape: each value is added to the result that its index,
     * clamped, picks along `axis`. Optional: a plugin that refuses it gets gathers and sums. */
    GRAFT_COMMAND_SCATTER = 11,
} graft_opcode;

typedef enum graft_reducer {
    GRAFT_REDUCE_SUM = 1,
    GRAFT_REDUCE_MAX = 2, /* NaN if any is */
    GRAFT_REDUCE_MIN = 3,
    /* The row-major position, among the reduced axes, of the first NaN or else first maximum. */
    GRAFT_REDUCE_ARGMAX = 4,
} graft_reducer;

typedef struct graft_reduction {
    graft_reducer reducer;
    int32_t term; /* a float32 term of `input` */
} graft_reduction;

/* Tap t of output position o lies at o * stride + t * dilation - pad. Pooling has a dilation of 1
 * and one group. */
typedef struct graft_window {
    int32_t size[GRAFT_WINDOW_RANK], stride[GRAFT_WINDOW_RANK];
    int32_t pad[GRAFT_WINDOW_RANK], dilation[GRAFT_WINDOW_RANK];
    int32_t groups;
} graft_window;

typedef struct graft_command {
    size_t size;
    graft_opcode opcode;
    const char *label; /* for messages and profiles */
    int32_t operand_count;
    graft_view operands[2];
    graft_window window;
    int32_t reduction_count;
    graft_reduction reductions[GRAFT_MAX_REDUCTIONS];
    graft_expression input, output;
    int32_t axis, parts[2];
    int32_t steps, body_count;
    const struct graft_command *const *body; /* supported commands, none of them a scan */
} graft_command;

typedef enum graft_precision {
    GRAFT_PRECISION_FLOAT32 = 0,
    /* Products and convolutions may round their operands to bfloat16. Sums stay float32. */
    GRAFT_PRECISION_BFLOAT16 = 1,
} graft_precision;

/* A program behaves as if its commands ran in order. The first `binding_count` arrays are storage
 * given to `run`. The rest are virtual: dead between repeats, so the plugin places them where it
 * likes or fuses them away. Only a scan, or its repeated body, writes an element more than once;
 * several commands may each write a part. */
typedef struct graft_command_list {
    size_t size;
    int32_t command_count, array_count, binding_count;
    const graft_command *const *commands;
    const uint64_t *array_bytes;
    graft_precision precision; /* float32, unless the device offers the other */
} graft_command_list;

/* Host services */

typedef struct graft_block {
    uint64_t bytes;
    int32_t first, last; /* alive in these moments, both included; the plugin picks the unit */
    uint64_t offset;     /* the planner's answer */
} graft_block;

/* Valid until the plugin is stopped. Any thread may call these. */
typedef struct graft_host graft_host;
struct graft_host {
    size_t size;
    uint32_t abi_major, abi_minor;
    /* Takes debugging detail. NULL when nobody listens. */
    void (*log)(const graft_host *host, const char *message);
    /* Returns what was stored under exactly this key, to be passed to free(), or NULL. */
    void *(*cache_load)(const graft_host *host, const char *key, size_t *bytes);
    /* Keeps data on disk for later processes, if it can. */
    void (*cache_store)(const graft_host *host, const char *key, const void *data, size_t bytes);
    /* Gives aligned offsets such that blocks alive together never overlap and none crosses a
     * multiple of `page`, which no block may exceed. False if the host is out of memory. */
    bool (*plan_memory)(graft_block *blocks, size_t count, uint64_t alignment, uint64_t page,
                        uint64_t *total);
    /* How many processes share this one's cores, itself included: at least 1. */
    uint32_t sharers;
};

/* The vtable */

typedef enum graft_device_kind {
    GRAFT_DEVICE_SOFTWARE = 0, /* an emulator or an oracle: used only when named */
    GRAFT_DEVICE_CPU = 1,
    GRAFT_DEVICE_INTEGRATED_GPU = 2,
    GRAFT_DEVICE_DISCRETE_GPU = 3,
} graft_device_kind;

typedef struct graft_device_info {
    size_t size;
    graft_device_kind kind;
    uint64_t memory; /* bytes, or 0 if unknown */
    char name[256];
    char details[256];
    bool bfloat16; /* it gains from GRAFT_PRECISION_BFLOAT16 */
} graft_device_info;

typedef struct graft_option {
    const char *key, *value;
    const char *origin; /* "file:line", for messages */
} graft_option;

/* Each plugin defines these for itself. */
typedef struct graft_backend_plugin graft_backend_plugin;
typedef struct graft_backend_device graft_backend_device;
typedef struct graft_backend_storage graft_backend_storage;
typedef struct graft_backend_program graft_backend_program;
typedef struct graft_backend_lane graft_backend_lane;

/* Copies and runs take effect in the order of the calls. Each returns a token, never smaller than
 * the one before; waiting for it waits for all earlier work. A plugin that finishes its work
 * before returning may leave every token 0. */
typedef uint64_t graft_token;

/* What runs between two barriers. */
typedef struct graft_stage {
    size_t size;
    const char *label;
    double seconds;
    double flops; /* of its products; 0 if unknown */
    double bytes; /* that it must read and write at the least; 0 if unknown */
} graft_stage;

typedef void graft_timing_callback(void *user, const graft_stage *stage);

/* Arguments live only for the call unless noted. Objects are destroyed before their parents, and
 * only after the work that uses them was waited for. */
typedef struct graft_backend {
    size_t size;
    uint32_t abi_major, abi_minor;

    /* Must refuse options that it does not know. */
    graft_status (*start)(const graft_host *host, const graft_option *options, size_t option_count,
                          graft_backend_plugin **plugin, graft_error *error);
    void (*stop)(graft_backend_plugin *plugin);
    /* Fills `info` up to its size. False when there is no such device; indices have no gaps. */
    bool (*describe)(graft_backend_plugin *plugin, uint32_t index, graft_device_info *info);
    graft_status (*open)(graft_backend_plugin *plugin, uint32_t index,
                         graft_backend_device **device, graft_error *error);
    void (*close)(graft_backend_device *device);

    /* `bytes` is a positive multiple of 4. The content is undefined. */
    graft_status (*allocate)(graft_backend_device *device, uint64_t bytes,
                             graft_backend_storage **storage, graft_error *error);
    void (*free)(graft_backend_device *device, graft_backend_storage *storage);
    /* The caller leaves `data` alone until it has waited for the token. */
    graft_status (*write)(graft_backend_device *device, graft_backend_storage *storage,
                          uint64_t offset, const void *data, uint64_t bytes, graft_token *token,
                          graft_error *error);
    graft_status (*read)(graft_backend_device *device, graft_backend_storage *storage,
                         uint64_t offset, void *data, uint64_t bytes, graft_token *token,
                         graft_error *error);

    /* A refused command is offered again in single operations; a second refusal is an error. */
    bool (*supports)(graft_backend_device *device, const graft_command *command);
    /* `list` outlives the program. Everything that can run out of memory should do so here. */
    graft_status (*create_program)(graft_backend_device *device, const graft_command_list *list,
                                   graft_backend_program **program, graft_error *error);
    void (*destroy_program)(graft_backend_device *device, graft_backend_program *program);
    /* Repeats the program `count` times. The bindings are distinct. */
    graft_status (*run)(graft_backend_device *device, graft_backend_program *program,
                        graft_backend_storage *const *bindings, uint64_t count, graft_token *token,
                        graft_error *error);
    graft_status (*wait)(graft_backend_device *device, graft_token token, graft_error *error);

    /* Optional. Runs the program once, waits, and reports how long each of its stages took. */
    graft_status (*timings)(graft_backend_device *device, graft_backend_program *program,
                            graft_backend_storage *const *bindings, graft_timing_callback *report,
                            void *user, graft_error *error);
    /* Optional. Returns an API-specific table by name, or NULL. The table lives as long as the
     * process. Before the plugin is started, `device` is NULL. */
    const void *(*extension)(graft_backend_device *device, const char *name);

    /* Optional, all three or none: with them, a stream's copies overlap its runs. A lane joins the
     * first `bytes` of a storage to host memory of the plugin's own, which may be the storage. */
    graft_status (*open_lane)(graft_backend_device *device, graft_backend_storage *storage,
                              uint64_t bytes, bool to_device, graft_backend_lane **lane,
                              void **memory, graft_error *error);
    void (*close_lane)(graft_backend_device *device, graft_backend_lane *lane);
    /* Copies, and returns when that is done. It alone is called from other threads, beside any
     * other call, and only while no unfinished work uses the storage. */
    graft_status (*copy_lane)(graft_backend_device *device, graft_backend_lane *lane,
                              graft_error *error);

    /* Optional, for a host that uses the plugin's API itself. `handles` is a struct that the
     * plugin's own header declares, under the name `api`; refuse other names.
     *
     * `adopt` is `start`, but the plugin then has one device: the host's. `wrap` is `allocate`, but
     * the storage is the host's memory, which `free` leaves alone. */
    graft_status (*adopt)(const graft_host *host, const graft_option *options, size_t option_count,
                          const char *api, const void *handles, graft_backend_plugin **plugin,
                          graft_error *error);
    graft_status (*wrap)(graft_backend_device *device, const char *api, const void *handles,
                         uint64_t bytes, graft_backend_storage **storage, graft_error *error);
} graft_backend;

/* The one symbol that a plugin exports. The vtable lives as long as the process. */
GRAFT_API const graft_backend *graft_backend_entry(const graft_host *host);

#ifdef __cplusplus
}
#endif

#endif
