/* Jobs: a whole training run described by keys, as in the files of `graft train`. */
#ifndef GRAFT_JOB_H
#define GRAFT_JOB_H

#include <graft/train.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct graft_job graft_job;

typedef struct graft_job_key {
    const char *name, *argument, *help;
} graft_job_key;

/* The keys in turn; NULL after the last. */
GRAFT_API const graft_job_key *graft_job_key_at(size_t index);

/* Reads a job file, or starts with no keys if `path` is NULL. */
GRAFT_API graft_job *graft_job_create(const char *path, graft_error *error);
GRAFT_API void graft_job_free(graft_job *job);

/* Checks a value and sets or replaces its key. */
GRAFT_API bool graft_job_set(graft_job *job, const char *key, const char *value,
                             graft_error *error);
/* The value as it was set, with paths resolved; NULL if it was not. Owned by the job. */
GRAFT_API const char *graft_job_get(const graft_job *job, const char *key);

/* Checks the keys against each other, checks the output path, and reads the model and the data.
 * It needs no device, so another thread may open one meanwhile. */
GRAFT_API bool graft_job_load(graft_job *job, graft_error *error);

/* What graft_train needs. Owned by the job; NULL until it is loaded, but for the parameters. */
GRAFT_API graft_model *graft_job_model(graft_job *job);
GRAFT_API const graft_data *graft_job_data(const graft_job *job);
GRAFT_API graft_train_params *graft_job_params(graft_job *job);

/* Loads if need be, trains, and saves the model if there is an `output`. Without a `checkpoint`, a
 * cancelled run leaves one as its `output`, or beside it if that would replace a file.
 * With `ranks` among the parameters, set before loading, every rank calls it and rank 0 saves. */
GRAFT_API bool graft_job_run(graft_job *job, graft_device *device, graft_error *error);

#ifdef __cplusplus
}
#endif

#endif
