/* The node store, and the nodes at a graph's edges. */
#include "graph/scan.h"

#include "plugin/device.h"

#include <math.h>
#include <stdlib.h>

_Static_assert(sizeof(node_attributes) == 2 * sizeof(void *) + 16 + 28 + sizeof(graft_window),
               "node_attributes has padding");

graft_graph *graft_graph_create(graft_error *error)
{
    return allocate(1, sizeof(graft_graph), error);
}

void graft_graph_free(graft_graph *graph)
{
    if (!graph)
        return;
    for (int i = 0; i < graph->count; i++)
        graft_array_free(graph->nodes[i]->attributes.array);
    arena_free(&graph->memory);
    free(graph);
}

bool graft_graph_check(const graft_graph *graph, graft_error *error)
{
    if (!graph)
        return FAIL(error, GRAFT_INVALID, "there is no graph");
    return !graph->error.status || FAIL(error, graph->error.status, "%s", graph->error.message);
}

graft_node *graph_fail(graft_graph *graph, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!graph->error.status)
        error_set_list(&graph->error, GRAFT_INVALID, format, arguments);
    va_end(arguments);
    return NULL;
}

graft_node *graph_fail_memory(graft_graph *graph)
{
    if (!graph->error.status)
        (void)FAIL_MEMORY(&graph->error);
    return NULL;
}

graft_shape graft_node_shape(const graft_node *node)
{
    return node ? node->shape : (graft_shape){0};
}

graft_type graft_node_type(const graft_node *node)
{
    return node ? node->type : (graft_type)0;
}

bool node_axis(const graft_node *node, const char *operation, int *axis)
{
    if (*axis < -node->shape.rank || *axis >= node->shape.rank)
        return graph_fail(node->graph, "%s: the shape %s has no axis %d", operation,
                          shape_phrase(node->shape).chars, *axis);
    *axis += *axis < 0 ? node->shape.rank : 0;
    return true;
}

bool node_is_float(const graft_node *node, const char *operation)
{
    return node->type == GRAFT_FLOAT32 ||
           graph_fail(node->graph, "%s needs float32, not %s", operation, type_name(node->type));
}

static uint64_t hash_words(uint64_t hash, const void *words, size_t bytes)
{
    for (size_t done = 0; done + sizeof hash <= bytes; done += sizeof hash) {
        uint64_t word;
        memcpy(&word, (const char *)words + done, sizeof word);
        hash = (hash ^ hash >> 29 ^ word) * 0x9e3779b97f4a7c15u;
    }
    return hash;
}

static graft_node **bucket_of(const graft_graph *graph, uint64_t hash)
{
    return &graph->buckets[hash >> 32 & ((uint64_t)graph->capacity - 1)];
}

static graft_node **assignments_bucket(const graft_graph *graph, const graft_array *array)
{
    return bucket_of(graph, hash_words(0, &(uint64_t){(uintptr_t)array}, sizeof(uint64_t)));
}

/* The newest assignment to the array, or NULL. */
static graft_node *graph_assignment(const graft_graph *graph, const graft_array *array)
{
    graft_node *node = graph->count ? *assignments_bucket(graph, array) : NULL;
    while (node && (node->kind != &assign_kind || node->attributes.array != array))
        node = node->next_in_bucket;
    return node;
}

static graft_node **bucket(const graft_graph *graph, const graft_node *node)
{
    if (node->kind == &assign_kind)
        return assignments_bucket(graph, node->attributes.array);
    uint64_t hash = hash_words((uintptr_t)node->kind, node->inputs,
                               (size_t)node->input_count * sizeof(graft_node *));
    hash = hash_words(hash, node->shape.sizes, (size_t)node->shape.rank * sizeof(int64_t));
    hash = hash_words(hash, &node->attributes, offsetof(node_attributes, window) + sizeof(int32_t));
    return bucket_of(graph, hash);
}

static bool same_node(const graft_node *a, const graft_node *b)
{
    return a->kind == b->kind && a->type == b->type && shape_equal(a->shape, b->shape) &&
           !memcmp(a->inputs, b->inputs, sizeof a->inputs) &&
           !memcmp(&a->attributes, &b->attributes, sizeof a->attributes);
}

static void enter(graft_graph *graph, graft_node *node)
{
    graft_node **head = bucket(graph, node);
    node->next_in_bucket = *head;
    *head = node;
    graph->nodes[node->id] = node;
}

static bool grow(graft_graph *graph)
{
    int capacity = graph->capacity ? graph->capacity * 2 : 128;
    graft_node **old = graph->nodes;
    graft_node **fresh = ARENA_NEW(&graph->memory, graft_node *, (size_t)capacity * 2);
    if (!fresh)
        return false;
    graph->nodes = fresh;
    graph->buckets = fresh + capacity;
    graph->capacity = capacity;
    for (int i = 0; i < graph->count; i++)
        enter(graph, old[i]);
    return true;
}

graft_node *node_add(graft_node draft)
{
    for (int i = 0; i < draft.input_count; i++) {
        if (!draft.inputs[i])
            return NULL;
        if (!draft.graph)
            draft.graph = draft.inputs[i]->graph;
        if (draft.inputs[i]->graph != draft.graph) {
            graph_fail(draft.inputs[i]->graph, "%s mixes nodes of two graphs", draft.kind->name);
            return graph_fail(draft.graph, "%s mixes nodes of two graphs", draft.kind->name);
        }
    }
    graft_graph *graph = draft.graph;
    if (!graph || graph->error.status || !shape_check(draft.shape, &graph->error) ||
        !loop_admit(&draft))
        return NULL;
    if (graph->count == graph->capacity && !grow(graph))
        return graph_fail_memory(graph);
    for (graft_node *other = *bucket(graph, &draft); other; other = other->next_in_bucket)
        if (same_node(other, &draft))
            return other;

    graft_node *node = arena_copy(&graph->memory, &draft, sizeof draft);
    if (!node)
        return graph_fail_memory(graph);
    node->id = graph->count++;
    node->label = graph->label;
    enter(graph, node);
    if (node->attributes.array)
        array_retain(node->attributes.array);
    return node;
}

graft_node *graft_input(graft_graph *graph, graft_array *array)
{
    static const node_kind kind = {.name = "input", .role = NODE_INPUT};
    if (!array)
        return graph ? graph_fail(graph, "an input has no array") : NULL;
    return node_add((graft_node){.graph = graph,
                                 .kind = &kind,
                                 .type = array->view.type,
                                 .shape = array->view.shape,
                                 .attributes.array = array});
}

const node_kind assign_kind = {.name = "assign", .role = NODE_IDENTITY, .stores = true};

void graft_assign(graft_array *array, graft_node *value)
{
    if (!value)
        return;
    if (!array)
        graph_fail(value->graph, "an assignment has no array");
    else if (value->loop)
        graph_fail(value->graph, "a scan's step cannot assign; make the value one of its states");
    else if (array->view.type != value->type || !shape_equal(array->view.shape, value->shape))
        graph_fail(value->graph, "cannot assign %s %s to an array of %s %s", type_name(value->type),
                   shape_phrase(value->shape).chars, type_name(array->view.type),
                   shape_phrase(array->view.shape).chars);
    else
        node_add((graft_node){.kind = &assign_kind,
                              .type = value->type,
                              .shape = value->shape,
                              .input_count = 1,
                              .inputs = {value},
                              .attributes.array = array});
}

graft_node *node_latest(graft_graph *graph, graft_array *array)
{
    graft_node *assignment = graph_assignment(graph, array);
    return assignment ? assignment->inputs[0] : graft_input(graph, array);
}

void node_reassign(graft_array *array, graft_node *value)
{
    static const node_kind replaced = {.name = "replaced", .role = NODE_IDENTITY};
    graft_node *assignment = value ? graph_assignment(value->graph, array) : NULL;
    if (assignment)
        assignment->kind = &replaced;
    graft_assign(array, value);
}

graft_node *node_filled(graft_graph *graph, graft_type type, graft_shape shape, double value)
{
    PLAIN_FLOATS;
    static const node_kind kind = {.name = "constant", .role = NODE_CONSTANT};
    if (!graph)
        return NULL;
    if (type < GRAFT_FLOAT32 || type > GRAFT_UINT8)
        return graph_fail(graph, "a constant has an unknown type");
    double lowest = type == GRAFT_INT32 ? INT32_MIN : 0;
    double highest = type == GRAFT_INT32 ? INT32_MAX : type == GRAFT_UINT8 ? UINT8_MAX : UINT32_MAX;
    if (type != GRAFT_FLOAT32 && !(value >= lowest && value <= highest && value == floor(value)))
        return graph_fail(graph, "%g is not a value of %s", value, type_name(type));
    uint32_t bits = type == GRAFT_FLOAT32 ? float_bits((float)value) : (uint32_t)(int64_t)value;
    return node_add((graft_node){
        .graph = graph, .kind = &kind, .type = type, .shape = shape, .attributes.bits = bits});
}

graft_node *node_like(const graft_node *node, double value)
{
    return node ? node_filled(node->graph, node->type, node->shape, value) : NULL;
}

graft_node *graft_constant(graft_graph *graph, graft_type type, double value)
{
    return node_filled(graph, type, (graft_shape){0}, value);
}

graft_node *graft_range(graft_graph *graph, graft_shape shape)
{
    static const node_kind kind = {.name = "range", .role = NODE_RANGE};
    graft_node *node =
        node_add((graft_node){.graph = graph, .kind = &kind, .type = GRAFT_INT32, .shape = shape});
    if (node && graft_shape_count(&shape) > INT32_MAX)
        return graph_fail(graph, "a range of shape %s overflows int32", shape_phrase(shape).chars);
    return node;
}
