/* graft conform: the runner keeps plugins in child processes; the reports read what it gathered. */
#ifndef CLI_CONFORM_H
#define CLI_CONFORM_H

#include "cli/cli.h"

enum { MOST_SUBJECTS = 64, VERDICTS = 3 };

typedef struct outcome {
    const char *name;
    graft_verdict verdict;
    double seconds;
    char reason[1200];
} outcome;

/* A device under test. */
typedef struct subject {
    char id[128];
    char name[256];
    char failure[1100]; /* why it could not be tested at all */
    outcome *outcomes;
    int counts[VERDICTS];
} subject;

typedef struct conformance {
    const invocation *given;
    graft_device_params params;
    int timeout_ms;
    size_t *cases; /* the chosen indices */
    size_t case_count;
    subject subjects[MOST_SUBJECTS];
    size_t subject_count;
} conformance;

/* Adds a subject for each device of each plugin, and one for each plugin that does not load. */
bool find_subjects(conformance *run, graft_error *error);
/* Fills the subject's outcomes and counts. */
void test_subject(const conformance *run, subject *device);

void report_text(const conformance *run);
json_t *report_json(const conformance *run);
void report_junit(const conformance *run, FILE *out);

#endif
