/* graft conform */
#include "cli/conform.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

/* A pattern names a case, a row of the matrix, or several with wildcards. */
static bool matches(const char *patterns, const char *name)
{
    while (*patterns) {
        char pattern[128];
        size_t length = strcspn(patterns, ",");
        snprintf(pattern, sizeof pattern, "%.*s", (int)length, patterns);
        if (!fnmatch(pattern, name, FNM_LEADING_DIR))
            return true;
        patterns += length + strspn(patterns + length, ", ");
    }
    return false;
}

static bool choose_cases(conformance *run)
{
    const char *patterns = flag_value(run->given, "case");
    size_t total = 1;
    while (graft_conform_case(total))
        total++;
    run->cases = calloc(total, sizeof *run->cases);
    for (size_t i = 0; run->cases && i < total; i++)
        if (!patterns || matches(patterns, graft_conform_case(i)))
            run->cases[run->case_count++] = i;
    return run->cases;
}

static bool choose_subjects(conformance *run, graft_error *error)
{
    const char *device =
        run->params.device || run->params.library ? run->params.device : getenv("GRAFT_DEVICE");
    if (device && *device) {
        snprintf(run->subjects[run->subject_count++].id, sizeof run->subjects[0].id, "%s", device);
        return true;
    }
    if (!find_subjects(run, error))
        return false;
    *error = (graft_error){GRAFT_UNSUPPORTED, "there is no device to test"};
    return run->subject_count;
}

static void write_junit(FILE *out, const void *run)
{
    report_junit(run, out);
}

static int test_all(conformance *run)
{
    graft_error error;
    const char *junit = flag_value(run->given, "junit");
    if ((junit &&
         !graft_file_check_output(junit, (const char *[]){run->params.config, run->params.library},
                                  2, &error)) ||
        !choose_subjects(run, &error))
        return failure(&error);
    bool conforms = true;
    for (subject *device = run->subjects; device < run->subjects + run->subject_count; device++) {
        device->outcomes = calloc(run->case_count, sizeof *device->outcomes);
        if (!device->outcomes)
            return out_of_memory();
        test_subject(run, device);
        conforms &= (size_t)device->counts[GRAFT_VERDICT_PASSED] == run->case_count;
    }
    int status = run->given->json ? print_json(report_json(run)) : 0;
    if (!run->given->json)
        report_text(run);
    if (junit && !status)
        status = save_text(junit, write_junit, run);
    return conforms ? status : EXIT_FAILED;
}

static int list_cases(const conformance *run)
{
    json_t *names = run->given->json ? json_array() : NULL;
    for (size_t i = 0; i < run->case_count; i++) {
        if (run->given->json)
            json_array_append_new(names, json_string(graft_conform_case(run->cases[i])));
        else
            puts(graft_conform_case(run->cases[i]));
    }
    return run->given->json ? print_json(names) : 0;
}

static int conform(const invocation *given)
{
    double timeout = 120;
    if (!flag_seconds(given, "timeout", &timeout))
        return EXIT_USAGE;
    conformance run = {
        .given = given, .params = given->device, .timeout_ms = (int)(timeout * 1e3) + 1};
    run.params.library = flag_value(given, "plugin");
    /* The results say what the fallback ran; a warning for each case would bury them. */
    run.params.log = run.params.log_level == GRAFT_LOG_DEBUG ? run.params.log : NULL;
    int status = choose_cases(&run) ? 0 : out_of_memory();
    if (!status && !run.case_count)
        status = usage_error(given, "no case matches \"%s\"; --list names them",
                             flag_value(given, "case"));
    if (!status)
        status = flag_value(given, "list") ? list_cases(&run) : test_all(&run);
    for (size_t i = 0; i < run.subject_count; i++)
        free(run.subjects[i].outcomes);
    free(run.cases);
    return status;
}

const command conform_command = {
    "conform",
    "",
    "Check a plugin, a device, or all that are configured against the reference",
    0,
    0,
    {{"plugin", "LIB.so", "test this library, which no config need name"},
     {"case", "LIST", "only these cases or rows, such as matmul,conv/even,'*/empty'"},
     {"list", NULL, "print the names of the cases"},
     {"timeout", "S", "how long one case may take (120)"},
     {"junit", "FILE", "also write the results as JUnit XML"}},
    false,
    conform};
