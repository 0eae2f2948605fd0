#include "mutate.h"

#include "onnx/operation.h"

#include <stdlib.h>

typedef struct mutation {
    arena memory;
    unsigned short random[3];
    byte_mutator *plain;
    uint8_t *data;
    size_t size, most;
    LIST(struct place) places;
} mutation;

/* A field that is set. */
typedef struct place {
    const ProtobufCFieldDescriptor *field;
    char *message;
    void *value;
} place;

static size_t choose(mutation *change, size_t count)
{
    return (size_t)nrand48(change->random) % count;
}

static size_t value_size(const ProtobufCFieldDescriptor *field)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_ENUM:
    case PROTOBUF_C_TYPE_FLOAT: return 4;
    case PROTOBUF_C_TYPE_BYTES: return sizeof(ProtobufCBinaryData);
    default: return 8;
    }
}

static void list_places(mutation *change, ProtobufCMessage *message)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    for (const ProtobufCFieldDescriptor *field = type->fields;
         field < type->fields + type->n_fields; field++) {
        char *values = (char *)message + field->offset;
        const void *quantifier = (char *)message + field->quantifier_offset;
        size_t count;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            count = *(const size_t *)quantifier;
            values = *(char **)(void *)values;
        } else if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) {
            count = *(const uint32_t *)quantifier == field->id;
        } else {
            count =
                field->quantifier_offset ? !!*(const int *)quantifier : !!*(void **)(void *)values;
        }
        for (size_t i = 0; i < count; i++) {
            void *value = values + i * value_size(field);
            LIST_ADD(&change->memory, change->places, (place){field, (char *)message, value});
            if (field->type == PROTOBUF_C_TYPE_MESSAGE)
                list_places(change, *(ProtobufCMessage **)value);
        }
    }
}

static int64_t odd_integer(mutation *change)
{
    static const int64_t edges[] = {INT64_MAX, INT64_MIN, INT32_MAX, INT32_MIN, 1LL << 32,
                                    1 << 30,   1 << 16,   1 << 24,   -65536,    1000};
    return choose(change, 3) ? (int64_t)choose(change, 14) - 4
                             : edges[choose(change, LENGTH(edges))];
}

static float odd_float(mutation *change)
{
    static const float edges[] = {0, -1, 0.5F, 3, 1e-30F, 1e9F, 3e38F, INFINITY, NAN};
    return edges[choose(change, LENGTH(edges))];
}

static span mutate_bytes(mutation *change, span old)
{
    const size_t most = old.bytes + 16;
    uint8_t *bytes = ARENA_NEW(&change->memory, uint8_t, most + 1);
    if (old.bytes)
        memcpy(bytes, old.data, old.bytes);
    const size_t size = change->plain(bytes, old.bytes, most);
    bytes[size] = 0;
    return (span){bytes, size};
}

/* Most often one of a tensor's values. */
static void mutate_raw(mutation *change, ProtobufCBinaryData *raw)
{
    const size_t way = raw->len < 4 ? 0 : choose(change, 3);
    if (way == 1 && raw->len >= 8) {
        memcpy(raw->data + choose(change, raw->len / 8) * 8, &(int64_t){odd_integer(change)}, 8);
    } else if (way) {
        memcpy(raw->data + choose(change, raw->len / 4) * 4, &(float){odd_float(change)}, 4);
    } else {
        const span fresh = mutate_bytes(change, (span){raw->data, raw->len});
        *raw = (ProtobufCBinaryData){fresh.bytes, (uint8_t *)fresh.data};
    }
}

static const char *any_operator(mutation *change)
{
    static const operator_kind *const tables[] = {
        elementwise_operators, index_operators,  norm_operators,
        product_operators,     reduce_operators, recurrent_operators,
        resize_operators,      shape_operators,  window_operators};
    const operator_kind *kinds = tables[choose(change, LENGTH(tables))];
    size_t count = 1;
    while (kinds[count].name)
        count++;
    return kinds[choose(change, count)].name;
}

static void mutate_value(mutation *change, place at)
{
    const char **string = at.value;
    switch (at.field->type) {
    case PROTOBUF_C_TYPE_STRING:
        *string = strcmp(at.field->name, "op_type") != 0
                      ? mutate_bytes(change, (span){*string, strlen(*string)}).data
                      : any_operator(change);
        break;
    case PROTOBUF_C_TYPE_BYTES: mutate_raw(change, at.value); break;
    case PROTOBUF_C_TYPE_FLOAT: *(float *)at.value = odd_float(change); break;
    case PROTOBUF_C_TYPE_MESSAGE: break;
    default: memcpy(at.value, &(int64_t){odd_integer(change)}, value_size(at.field));
    }
}

/* Drops the value, or repeats it. */
static void mutate_list(mutation *change, place at)
{
    size_t *count = (size_t *)(void *)(at.message + at.field->quantifier_offset);
    char **values = (char **)(void *)(at.message + at.field->offset);
    const size_t size = value_size(at.field);
    const size_t before = (size_t)((char *)at.value - *values);
    const bool drops = choose(change, 2);
    char *fresh = arena_allocate(&change->memory, *count + 1, size);
    memcpy(fresh, *values, before + size);
    const size_t skipped = drops ? before + size : before;
    memcpy(fresh + (drops ? before : before + size), *values + skipped, *count * size - skipped);
    *count = drops ? *count - 1 : *count + 1;
    *values = fresh;
}

/* Takes another field's name: so a node gets other inputs. */
static void borrow_name(mutation *change, place at)
{
    for (int tries = 0; tries < 20; tries++) {
        const place other = change->places.items[choose(change, (size_t)change->places.count)];
        if (other.field->type == PROTOBUF_C_TYPE_STRING)
            *(char **)at.value = *(char **)other.value;
    }
}

static bool mutate(void *context)
{
    mutation *change = context;
    ProtobufCMessage *model = message_unpack(&change->memory, &onnx__model_proto__descriptor,
                                             (span){change->data, change->size}, NULL);
    if (model)
        list_places(change, model);
    if (!change->places.count)
        return false;
    const place at = change->places.items[choose(change, (size_t)change->places.count)];
    if (at.field->label == PROTOBUF_C_LABEL_REPEATED &&
        (at.field->type == PROTOBUF_C_TYPE_MESSAGE || !choose(change, 4)))
        mutate_list(change, at);
    else if (at.field->type == PROTOBUF_C_TYPE_STRING && !strcmp(at.field->name, "input"))
        borrow_name(change, at);
    else
        mutate_value(change, at);
    span packed;
    if (!message_pack(&change->memory, model, &packed, NULL) || packed.bytes > change->most)
        return false;
    memcpy(change->data, packed.data, packed.bytes);
    change->size = packed.bytes;
    return true;
}

size_t mutate_onnx(uint8_t *data, size_t size, size_t most, unsigned seed, byte_mutator *plain)
{
    mutation change = {
        .random = {(unsigned short)seed, (unsigned short)(seed >> 16), 1}, plain, data, size, most};
    const bool done = choose(&change, 8) && arena_guard(&change.memory, mutate, &change, NULL);
    arena_free(&change.memory);
    return done ? change.size : plain(data, size, most);
}
