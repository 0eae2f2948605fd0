/* Graph to command list: analyse, fuse, emit, schedule. All of it runs under arena_guard. */
#ifndef COMPILE_COMPILE_H
#define COMPILE_COMPILE_H

#include "graph/scan.h"

enum { NONE = -1 };

/* What the compiler knows of one node. */
typedef struct value {
    const graft_node *same; /* the node that stands for it: same values, same order */
    bool live, counted;
    int uses;
    int depth;    /* commands that must run before it can */
    int size;     /* terms in its expression, up to the roots below it */
    bool root;    /* computed in one place only */
    bool alone;   /* fused with nothing */
    bool opaque;  /* a reshape that no expression can be carried across */
    bool pinned;  /* a root, since it does not fit the groups that would compute it */
    bool refused; /* an optional command that the device does not take */
    bool stored;  /* some other command loads it */
    graft_layout layout;
    int home;                 /* the group that first computes it, or NONE */
    int array;                /* or NONE */
    const graft_node *target; /* of a record or a join: the assignment whose array it fills */
    const graft_node *whole;  /* of a piece or a join: the last join of its array */
    int visit, term;          /* scratch for one walk */
    int member;
} value;

typedef LIST(const graft_node *) node_list;

/* The nodes that become one command. */
typedef struct group {
    const graft_node *first;
    node_list results;       /* command nodes; none in a map */
    node_list input, output; /* what each expression computes rather than loads */
} group;

typedef LIST(graft_command *) command_list;

typedef struct compiler {
    arena *memory;
    const graft_graph *graph;
    value *values;
    int walk;
    bool misfit;        /* some view of the group being written cannot take its shape */
    LIST(group) groups; /* each loads only from earlier ones */
    LIST(graft_array *) bindings;
    LIST(uint64_t) array_bytes;
    command_list commands;
} compiler;

static inline value *value_of(const compiler *work, const graft_node *node)
{
    return &work->values[node->id];
}

static inline const graft_node *same_as(const compiler *work, const graft_node *node)
{
    return value_of(work, node)->same;
}

/* The node whose memory a use of `node` reads. */
static inline const graft_node *holder_of(const compiler *work, const graft_node *node)
{
    return same_as(work, view_source(node));
}

/* Whether an operand must be in memory, rather than computed on the spot. */
bool operand_needs_memory(const graft_node *node, int input);
/* The view through which `node` reads its holder. False if the holder's layout forbids it. */
bool locate(const compiler *work, const graft_node *node, graft_view *view);

/* Finds live nodes, roots and layouts. It keeps `alone`, `opaque`, `pinned` and `refused`, and
 * resets everything else. */
void analyse(compiler *work);
void fuse(compiler *work);
/* Makes one command a group. False if it had to pin values or make reshapes opaque: then start
 * again. */
bool emit(compiler *work);
/* Wraps each loop's commands in a scan, and orders them all so that every read of an array comes
 * before its assignment. */
void schedule(compiler *work);
/* Adds the scan's body once a step, as plain commands. */
void unroll(arena *memory, const graft_command *scan, command_list *out);

int add_virtual_array(compiler *work, const graft_view *view);
void describe_command(text *out, const graft_command *command);

#endif
