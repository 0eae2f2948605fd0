/* A transformer learns a text file byte by byte, and writes some of its own. The text lies on the
 * device and each step picks its own windows, so training is one program, replayed. */
#include <graft/module.h>
#include <graft/program.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { BYTES = 256, BATCH = 32, TIME = 64, LONGEST = 1 << 24, REPORTS = 10, WRITTEN = 400 };

#define BLOCK                                                                                      \
    "residual(layer_norm attention(4, causal=yes)) "                                               \
    "residual(layer_norm dense(256) gelu dense(64)) "
#define LAYERS "embedding(256, 64) positional_embedding " BLOCK BLOCK "layer_norm dense(256)"

static graft_error error;
static unsigned char text[LONGEST];

/* BATCH windows of TIME + 1 bytes, from places that Philox picks anew for each step. */
static graft_node *windows(graft_graph *graph, graft_node *bytes, graft_node *step)
{
    graft_node *zero = graft_constant(graph, GRAFT_INT32, 0);
    graft_node *bits =
        graft_philox((graft_node *[]){graft_range(graph, GRAFT_SHAPE(BATCH, 1)), step, zero, zero},
                     (graft_node *[]){zero, zero}, 0);
    double places = (double)graft_node_shape(bytes).sizes[1] - TIME;
    graft_node *starts = graft_scale(graft_cast(bits, GRAFT_FLOAT32), places * 0x1p-32);
    return graft_gather(
        bytes, 1,
        graft_add(graft_cast(starts, GRAFT_INT32), graft_range(graph, GRAFT_SHAPE(TIME + 1))));
}

static bool train(graft_device *device, graft_module *model, int64_t length, long steps)
{
    graft_array *bytes = graft_array_create(
        device, &(graft_array_params){GRAFT_SHAPE(1, length), GRAFT_UINT8, .values = text}, &error);
    graft_array *step =
        graft_array_create(device, &(graft_array_params){.type = GRAFT_INT32}, &error);
    graft_array *loss = graft_array_create(device, &(graft_array_params){0}, &error);
    graft_graph *graph = bytes && step && loss ? graft_graph_create(&error) : NULL;

    graft_node *batch = windows(graph, graft_input(graph, bytes), graft_input(graph, step));
    graft_node *logits =
        graft_module_apply(model, graft_slice(batch, 1, 0, TIME, 1), GRAFT_TRAINING);
    graft_node *miss = graft_loss("cross_entropy", logits, graft_slice(batch, 1, 1, TIME + 1, 1));
    graft_module_minimize(model, miss);
    graft_assign(loss, miss);
    graft_assign(step, graft_shift(graft_input(graph, step), 1));

    graft_program *program = graph ? graft_program_create(device, graph, NULL, &error) : NULL;
    bool done = program;
    for (long report = 1; done && report <= REPORTS; report++) {
        long reached = steps * report / REPORTS;
        float value;
        done = graft_program_run(program, (uint64_t)(reached - steps * (report - 1) / REPORTS),
                                 &error) &&
               graft_array_read(loss, &value, sizeof value, &error);
        if (done)
            printf("step %ld: %.2f bits a byte\n", reached, (double)value / M_LN2);
    }
    graft_program_free(program);
    graft_graph_free(graph);
    graft_array_free(loss);
    graft_array_free(step);
    graft_array_free(bytes);
    return done;
}

/* The largest logit after adding Gumbel noise is a draw from their softmax, here a little cooled.
 */
static unsigned char draw(const float *logits, unsigned short *random)
{
    int best = 0;
    double highest = -HUGE_VAL;
    for (int i = 0; i < BYTES; i++) {
        double score = (double)logits[i] / 0.7 - log(-log(erand48(random)));
        best = score > highest ? i : best;
        highest = fmax(score, highest);
    }
    return (unsigned char)best;
}

/* Goes on from the file's start, overwriting what follows it. */
static bool write_on(graft_device *device, graft_module *model)
{
    static float logits[TIME][BYTES];
    unsigned short random[3] = {1, 2, 3};
    graft_array *window = graft_array_create(
        device, &(graft_array_params){GRAFT_SHAPE(1, TIME), GRAFT_UINT8}, &error);
    bool done = window;
    for (int i = 0; done && i < WRITTEN; i++) {
        graft_array *output = graft_array_write(window, text + i, TIME, &error)
                                  ? graft_module_forward(model, window, GRAFT_INFERENCE, &error)
                                  : NULL;
        done = output && graft_array_read(output, logits, sizeof logits, &error);
        text[i + TIME] = draw(logits[TIME - 1], random);
    }
    if (done)
        printf("\n%.*s\n", WRITTEN, (const char *)text + TIME);
    graft_array_free(window);
    return done;
}

int main(int count, char **arguments)
{
    long steps = count == 3 ? strtol(arguments[2], NULL, 10) : 2000;
    if (count < 2 || count > 3 || steps < REPORTS) {
        fprintf(stderr, "usage: transformer TEXT [STEPS, %d or more]\n", REPORTS);
        return 2;
    }
    FILE *file = fopen(arguments[1], "rb");
    int64_t length = file ? (int64_t)fread(text, 1, sizeof text, file) : 0;
    if (!file || ferror(file) || fclose(file)) {
        perror(arguments[1]);
        return 1;
    }
    if (length <= TIME || length == LONGEST) {
        fprintf(stderr, "%s: it must be over %d bytes and under 16 MiB\n", arguments[1], TIME);
        return 1;
    }
    const graft_module_params params = {.layers = LAYERS,
                                        .input = GRAFT_SHAPE(TIME),
                                        .initializer = "normal(0, 0.05)",
                                        .optimizer = "adamw",
                                        .lr = 0.005,
                                        .schedule = "cosine(warmup=20)",
                                        .total_steps = steps,
                                        .clip = 1};
    graft_device *device = graft_device_open(NULL, &error);
    graft_module *model = device ? graft_module_create(device, &params, &error) : NULL;
    bool done = model && train(device, model, length, steps) && write_on(device, model);
    if (!done)
        fprintf(stderr, "transformer: %s\n", error.message);
    graft_module_free(model);
    graft_device_free(device);
    return !done;
}
