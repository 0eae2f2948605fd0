/* The graft command. It uses only the public headers. */
#ifndef CLI_CLI_H
#define CLI_CLI_H

#include <graft/graft.h>

#include <jansson.h>
#include <stdio.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

enum { EXIT_FAILED = 1, EXIT_USAGE = 2, MOST_FLAGS = 64 };

/* A flag without an `argument` is a switch. */
typedef graft_job_key flag;

typedef struct invocation {
    const struct command *command;
    const char *operands[2];
    size_t operand_count;
    struct {
        const char *name, *value;
    } flags[MOST_FLAGS];
    size_t flag_count;
    bool json, quiet;
    graft_device_params device;
} invocation;

typedef struct command {
    const char *name, *operands, *summary;
    size_t fewest_operands, most_operands;
    flag flags[20];
    bool takes_job_keys;
    int (*run)(const invocation *given); /* returns the exit status */
} command;

extern const command devices_command, train_command, eval_command, predict_command, info_command,
    export_command, conform_command, bench_command, random_command, oja_command, rbm_command;

/* The flag's last value; "" for a switch; NULL if it was not given. */
const char *flag_value(const invocation *given, const char *name);
/* These leave the result alone if the flag was not given. False after a usage error was printed. */
bool flag_required(const invocation *given, const char *name);
bool flag_seconds(const invocation *given, const char *name, double *seconds);
bool flag_number(const invocation *given, const char *name, double lowest, double highest,
                 double *number);
bool flag_count(const invocation *given, const char *name, int64_t highest, int64_t *count);
bool flag_seed(const invocation *given, uint64_t *seed);
/* The value's place among the flag's "a|b|c". */
bool flag_choice(const invocation *given, const char *name, int *choice);
bool ends_with(const char *path, const char *ending);

/* These print to stderr and return the exit status. */
int usage_error(const invocation *given, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
int failure(const graft_error *error);
int out_of_memory(void);
/* Prints and releases the value. */
int print_json(json_t *value);
/* Replaces the file with what `print` writes, and returns the exit status. */
int save_text(const char *path, void (*print)(FILE *out, const void *user), const void *user);
/* JSON has no NaN, and its strings must be UTF-8. */
json_t *json_number(double value);
json_t *json_text(const char *text);
json_t *json_shape(graft_shape shape);
json_t *json_names(const char *const *names, size_t count);
/* NULL if the model's classes have no names. */
json_t *json_classes(const graft_model_info *model);
/* A name from a user's file, to stdout, without the control characters that a terminal obeys. */
void print_name(const char *prefix, const char *name);

/* Says on stderr which device it is, unless asked to be quiet. */
void announce_device(const invocation *given, const graft_device *device);
/* The job file, if it is not NULL, overridden by the flags. NULL after an error was printed. */
graft_job *job_from(const invocation *given, const char *path, int *status);

/* Times the step. `with_profile` adds its stages and the device's ceilings. Returns an object with
 * "us", and then "stages" and "ceilings"; or NULL. */
json_t *measure_step(graft_device *device, const graft_model *model, const graft_data *data,
                     const graft_train_params *params, double seconds, bool with_profile,
                     graft_error *error);
/* Adds the same "stages" and "ceilings" to an object. */
bool profile_program(graft_device *device, graft_program *program, json_t *step,
                     graft_error *error);
void print_profile(const json_t *step);

/* A monotonic clock. */
double seconds_now(void);

typedef struct progress_display {
    bool terminal, drawn;
    double shown_seconds;
} progress_display;

bool progress_show(void *display, const graft_progress *progress);
/* For graft_model_watch. */
bool progress_show_samples(void *display, int64_t done, int64_t samples);
/* Whether stderr can take a bar. */
bool progress_on_terminal(void);
void progress_clear(progress_display *display);

#endif
