/* Conformance results as a matrix, as JSON and as JUnit XML. */
#include "cli/conform.h"

#include <stdlib.h>
#include <string.h>

enum { NAME_COLUMN = 22, COLUMN = 16, MOST_LISTED = 20 };

static void print_word(FILE *out, const char *option, const char *value)
{
    if (!value)
        return;
    bool plain = !value[strspn(
        value, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:")];
    fprintf(out, plain ? " %s " : " %s '", option);
    for (; *value; value++)
        fprintf(out, *value == '\'' ? "'\\''" : "%c", *value);
    fputs(plain ? "" : "'", out);
}

/* For free(); NULL without memory. */
static char *rerun_command(const conformance *run, const subject *device, const outcome *result)
{
    char *line = NULL;
    size_t size;
    FILE *out = open_memstream(&line, &size);
    if (!out)
        return NULL;
    fputs("graft conform", out);
    print_word(out, "--config", run->params.config);
    print_word(out, "--plugin", run->params.library);
    print_word(out, "--device", device->id);
    print_word(out, "--case", result->name);
    fclose(out);
    return line;
}

static int group_length(const char *name)
{
    return (int)strcspn(name, "/");
}

static bool same_group(const char *a, const char *b)
{
    return !strncmp(a, b, (size_t)group_length(a) + 1);
}

static void print_cell(const conformance *run, const subject *device, const char *group)
{
    int counts[VERDICTS] = {0};
    for (size_t i = 0; i < run->case_count; i++)
        counts[device->outcomes[i].verdict] += same_group(group, device->outcomes[i].name);
    char cell[48];
    snprintf(cell, sizeof cell, "%s%d/%d",
             counts[GRAFT_VERDICT_FAILED]        ? "FAIL "
             : counts[GRAFT_VERDICT_UNSUPPORTED] ? "fallback "
                                                 : "",
             counts[GRAFT_VERDICT_PASSED], counts[0] + counts[1] + counts[2]);
    printf(" %*s", COLUMN, cell);
}

static void print_matrix(const conformance *run)
{
    printf("%-*s", NAME_COLUMN, "passed");
    for (size_t i = 0; i < run->subject_count; i++)
        printf(" %*s", COLUMN, run->subjects[i].id);
    const outcome *cases = run->subjects[0].outcomes;
    for (size_t row = 0; row < run->case_count; row++) {
        size_t first = 0;
        while (!same_group(cases[first].name, cases[row].name))
            first++;
        if (first < row)
            continue;
        printf("\n%-*.*s", NAME_COLUMN, group_length(cases[row].name), cases[row].name);
        for (size_t i = 0; i < run->subject_count; i++)
            print_cell(run, &run->subjects[i], cases[row].name);
    }
    puts("\n");
}

static void print_failures(const conformance *run, const subject *device)
{
    if (*device->failure) {
        printf("FAIL %s: %s\n", device->id, device->failure);
        return;
    }
    int listed = 0;
    for (const outcome *result = device->outcomes; result < device->outcomes + run->case_count;
         result++) {
        if (result->verdict != GRAFT_VERDICT_FAILED || listed++ >= MOST_LISTED)
            continue;
        char *rerun = rerun_command(run, device, result);
        printf("FAIL %s %s\n  %s\n  rerun: %s\n", device->id, result->name, result->reason,
               rerun ? rerun : "");
        free(rerun);
    }
    if (listed > MOST_LISTED)
        printf("... and %d more on %s; --json and --junit list them all\n", listed - MOST_LISTED,
               device->id);
}

void report_text(const conformance *run)
{
    print_matrix(run);
    for (size_t i = 0; i < run->subject_count; i++)
        print_failures(run, &run->subjects[i]);
    for (const subject *device = run->subjects; device < run->subjects + run->subject_count;
         device++)
        printf("%s%s%s%s: %d passed, %d failed, %d unsupported\n", device->id,
               *device->name ? " (" : "", device->name, *device->name ? ")" : "",
               device->counts[GRAFT_VERDICT_PASSED], device->counts[GRAFT_VERDICT_FAILED],
               device->counts[GRAFT_VERDICT_UNSUPPORTED]);
}

static json_t *outcome_json(const conformance *run, const subject *device, const outcome *result)
{
    static const char *const verdicts[] = {"passed", "failed", "unsupported"};
    bool passed = result->verdict == GRAFT_VERDICT_PASSED;
    char *rerun = passed ? NULL : rerun_command(run, device, result);
    json_t *row = json_pack("{s:s, s:s, s:f, s:o*, s:o*}", "case", result->name, "verdict",
                            verdicts[result->verdict], "seconds", result->seconds, "reason",
                            passed ? NULL : json_text(result->reason), "rerun",
                            rerun ? json_text(rerun) : NULL);
    free(rerun);
    return row;
}

json_t *report_json(const conformance *run)
{
    json_t *devices = json_array();
    for (const subject *device = run->subjects; device < run->subjects + run->subject_count;
         device++) {
        json_t *cases = json_array();
        for (size_t i = 0; i < run->case_count; i++)
            json_array_append_new(cases, outcome_json(run, device, &device->outcomes[i]));
        json_array_append_new(devices,
                              json_pack("{s:o, s:o, s:i, s:i, s:i, s:o}", "device",
                                        json_text(device->id), "name", json_text(device->name),
                                        "passed", device->counts[GRAFT_VERDICT_PASSED], "failed",
                                        device->counts[GRAFT_VERDICT_FAILED], "unsupported",
                                        device->counts[GRAFT_VERDICT_UNSUPPORTED], "cases", cases));
    }
    return json_pack("{s:o}", "devices", devices);
}

/* XML cannot hold control characters, and a plugin's message need not be UTF-8. */
static void print_escaped(FILE *out, const char *text)
{
    json_t *valid = json_text(text);
    for (const char *at = json_string_value(valid); at && *at; at++)
        fprintf(out, strchr("<>&\"\n", *at) ? "&#%d;" : "%c",
                *at != '\n' && (unsigned char)*at < ' ' ? ' ' : *at);
    json_decref(valid);
}

/* A case that the fallback served is a failure here too: skipping it would turn a dashboard green.
 */
static void print_testcase(const conformance *run, const subject *device, const outcome *result,
                           FILE *out)
{
    fputs("    <testcase classname=\"", out);
    print_escaped(out, device->id);
    fprintf(out, "\" name=\"%s\" time=\"%.3f\">", result->name, result->seconds);
    if (result->verdict != GRAFT_VERDICT_PASSED) {
        fprintf(out, "<failure type=\"%s\" message=\"",
                result->verdict == GRAFT_VERDICT_FAILED ? "failed" : "unsupported");
        print_escaped(out, result->reason);
        fputs("\">", out);
        char *rerun = rerun_command(run, device, result);
        print_escaped(out, rerun);
        free(rerun);
        fputs("</failure>", out);
    }
    fputs("</testcase>\n", out);
}

void report_junit(const conformance *run, FILE *out)
{
    fputs("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"graft conform\">\n", out);
    for (const subject *device = run->subjects; device < run->subjects + run->subject_count;
         device++) {
        fputs("  <testsuite name=\"", out);
        print_escaped(out, device->id);
        fprintf(out, "\" tests=\"%zu\" failures=\"%d\">\n", run->case_count,
                (int)run->case_count - device->counts[GRAFT_VERDICT_PASSED]);
        for (size_t i = 0; i < run->case_count; i++)
            print_testcase(run, device, &device->outcomes[i], out);
        fputs("  </testsuite>\n", out);
    }
    fputs("</testsuites>\n", out);
}
