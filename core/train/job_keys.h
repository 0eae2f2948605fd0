/* The job keys: one table serves the file, the flags, the help and the checkpoints. */
#ifndef TRAIN_JOB_KEYS_H
#define TRAIN_JOB_KEYS_H

#include "base/base.h"

#include <graft/job.h>

/* The files that are read come together, and so do those that are written. */
typedef enum job_key {
    KEY_LAYERS,
    KEY_MODEL,
    KEY_INIT,
    KEY_RESUME,
    KEY_INPUTS,
    KEY_TARGETS,
    KEY_TEST_INPUTS,
    KEY_TEST_TARGETS,
    KEY_TARGET,
    KEY_IGNORE,
    KEY_CATEGORICAL,
    KEY_ENCODING,
    KEY_HEADER,
    KEY_RESIZE,
    KEY_AUGMENT,
    KEY_SCALE,
    KEY_INITIALIZER,
    KEY_FREEZE,
    KEY_LOSS,
    KEY_OPTIMIZER,
    KEY_LR,
    KEY_SCHEDULE,
    KEY_CLIP,
    KEY_BATCH,
    KEY_EPOCHS,
    KEY_SHUFFLE,
    KEY_SEED,
    KEY_VALIDATION,
    KEY_PATIENCE,
    KEY_TARGET_ERROR,
    KEY_OUTPUT,
    KEY_CHECKPOINT,
    KEY_HISTORY,
    KEY_PLOT,
    KEYS
} job_key;

typedef struct job_settings {
    graft_train_params train;
    graft_data_params data;
} job_settings;

typedef enum field_type {
    FIELD_NONE,
    FIELD_TEXT,
    FIELD_NUMBER,  /* double */
    FIELD_WHOLE,   /* 64 bits */
    FIELD_NEGATED, /* a bool that is set by "no" */
} field_type;

typedef enum resume_rule { NOT_SAVED, MAY_CHANGE, MUST_STAY } resume_rule;

typedef struct key_row {
    graft_job_key key;
    field_type type;
    size_t offset; /* in job_settings, which begin with the training's parameters */
    resume_rule on_resume;
    double lowest, highest;
    bool (*check)(job_settings *settings, const char *value, graft_error *error); /* may be NULL */
} key_row;

extern const key_row job_keys[KEYS];

bool key_is_path(job_key key);
/* The value must outlive the settings. */
bool key_apply(job_key key, const char *value, job_settings *settings, graft_error *error);

#endif
