#include "onnx/wire.h"

#include "base/words.h"

#include <stdlib.h>

enum { DEEPEST_NESTING = 64, MOST_FIELDS = 1 << 24, MOST_MESSAGES = 1 << 22 };
enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_BYTES = 2, WIRE_32_BITS = 5 };

typedef struct census {
    int fields, messages;
    graft_error *error;
} census;

static bool take_varint(span *rest, uint64_t *value)
{
    const uint8_t *bytes = rest->data;
    *value = 0;
    for (size_t i = 0; i < rest->bytes && i < 10; i++) {
        *value |= (uint64_t)(bytes[i] & 127) << (7 * i);
        if (bytes[i] < 128) {
            *rest = (span){bytes + i + 1, rest->bytes - i - 1};
            return true;
        }
    }
    return false;
}

static bool take_field(span *rest, uint64_t *key, span *content)
{
    uint64_t number = 0;
    if (!take_varint(rest, key))
        return false;
    switch (*key & 7) {
    case WIRE_VARINT: *content = (span){0}; return take_varint(rest, &number);
    case WIRE_64_BITS: number = 8; break;
    case WIRE_32_BITS: number = 4; break;
    case WIRE_BYTES:
        if (take_varint(rest, &number))
            break;
        return false;
    default: return false;
    }
    if (number > rest->bytes)
        return false;
    *content = (span){rest->data, number};
    *rest = (span){(const char *)rest->data + number, rest->bytes - number};
    return true;
}

static bool fail_damaged(graft_error *error)
{
    return FAIL(error, GRAFT_INVALID, "not an ONNX file, or a truncated or damaged one");
}

/* protobuf-c recurses and allocates for whatever it is given, so the limits are checked first. */
static bool count_parts(census *seen, const ProtobufCMessageDescriptor *type, span rest, int depth)
{
    if (depth > DEEPEST_NESTING)
        return FAIL(seen->error, GRAFT_INVALID, "its messages nest deeper than the limit of %d",
                    DEEPEST_NESTING);
    seen->messages++;
    while (rest.bytes) {
        uint64_t key;
        span content;
        if (!take_field(&rest, &key, &content) || key > UINT32_MAX)
            return fail_damaged(seen->error);
        if (++seen->fields > MOST_FIELDS || seen->messages > MOST_MESSAGES)
            return FAIL(seen->error, GRAFT_INVALID,
                        "it is over the limit of %d messages or %d fields", MOST_MESSAGES,
                        MOST_FIELDS);
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(type, (unsigned)(key >> 3));
        if (field && field->type == PROTOBUF_C_TYPE_MESSAGE && (key & 7) == WIRE_BYTES &&
            !count_parts(seen, field->descriptor, content, depth + 1))
            return false;
    }
    return true;
}

static void *take_memory(void *memory, size_t bytes)
{
    return arena_allocate(memory, bytes, 1);
}

static void keep_memory(void *memory, void *block)
{
}

void *message_unpack(arena *memory, const ProtobufCMessageDescriptor *type, span bytes,
                     graft_error *error)
{
    if (!count_parts(&(census){.error = error}, type, bytes, 1))
        return NULL;
    void *message = protobuf_c_message_unpack(
        type, &(ProtobufCAllocator){take_memory, keep_memory, memory}, bytes.bytes, bytes.data);
    if (!message)
        fail_damaged(error);
    return message;
}

typedef struct unpacking {
    arena *memory;
    const ProtobufCMessageDescriptor *type;
    span bytes;
    void *message;
    graft_error *error;
} unpacking;

static bool unpack(void *context)
{
    unpacking *work = context;
    work->message = message_unpack(work->memory, work->type, work->bytes, work->error);
    return work->message;
}

void *message_read(arena *memory, const ProtobufCMessageDescriptor *type, const char *path,
                   graft_error *error)
{
    unpacking work = {memory, type, .error = error};
    reader in;
    if (!reader_open(&in, path, error))
        return NULL;
    if (in.plain && in.most_bytes > MOST_MESSAGE_BYTES)
        error_set(error, GRAFT_INVALID, "%s: the file is over ONNX's limit of 2 GiB", path);
    else if (reader_peek(&in, (uint8_t[MAGIC_BYTES]){0}, error))
        work.bytes.data = reader_take_rest(&in, MOST_MESSAGE_BYTES, &work.bytes.bytes, error);
    reader_close(&in);
    if (work.bytes.data && !arena_guard(memory, unpack, &work, error))
        error_prefix(error, "%s", path);
    free((void *)work.bytes.data);
    return work.message;
}

bool message_pack(arena *memory, const void *message, span *bytes, graft_error *error)
{
    size_t size = protobuf_c_message_get_packed_size(message);
    if (size > MOST_MESSAGE_BYTES)
        return FAIL(error, GRAFT_UNSUPPORTED, "the model needs %s, over ONNX's limit of 2 GiB",
                    bytes_phrase(size).chars);
    uint8_t *packed = ARENA_NEW(memory, uint8_t, size);
    *bytes = (span){packed, protobuf_c_message_pack(message, packed)};
    return true;
}

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

const char *message_to_text(arena *memory, const void *message, graft_error *error)
{
    span packed;
    if (!message_pack(memory, message, &packed, error))
        return NULL;
    const uint8_t *bytes = packed.data;
    const size_t length = (packed.bytes + 2) / 3 * 4;
    char *base64 = memset(ARENA_NEW(memory, char, length + 1), '=', length);
    for (size_t bit = 0; bit < 8 * packed.bytes; bit += 6) {
        unsigned pair =
            (unsigned)bytes[bit / 8] << 8 | (bit / 8 + 1 < packed.bytes ? bytes[bit / 8 + 1] : 0);
        base64[bit / 6] = digits[pair >> (10 - bit % 8) & 63];
    }
    return base64;
}

void *message_from_text(arena *memory, const ProtobufCMessageDescriptor *type, const char *base64,
                        graft_error *error)
{
    const size_t bits = 6 * strspn(base64, digits);
    uint8_t *bytes = ARENA_NEW(memory, uint8_t, bits / 8 + 2);
    for (size_t bit = 0; bit < bits; bit += 6) {
        unsigned pair = (unsigned)(strchr(digits, base64[bit / 6]) - digits) << (10 - bit % 8);
        bytes[bit / 8] |= (uint8_t)(pair >> 8);
        bytes[bit / 8 + 1] = (uint8_t)pair;
    }
    return message_unpack(memory, type, (span){bytes, bits / 8}, error);
}

void *message_new(arena *memory, const ProtobufCMessageDescriptor *type)
{
    void *message = arena_allocate(memory, 1, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}
