/* Finds the command, parses its flags and prints help. */
#include "cli/cli.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

static const command *const commands[] = {&train_command,   &eval_command,   &predict_command,
                                          &info_command,    &export_command, &devices_command,
                                          &conform_command, &bench_command,  &random_command,
                                          &oja_command,     &rbm_command};

static const flag common_flags[] = {
    {"config", "FILE", "a config file, read after the standard ones"},
    {"device", "NAME", "auto, a plugin such as vulkan, one device such as vulkan:1, or a list"},
    {"json", NULL, "print the result as JSON"},
    {"quiet", NULL, "print no progress"},
    {"help", NULL, "print this help"},
};

/* A command's own flags, then the job keys, then the common flags. NULL after the last. */
static const flag *flag_at(const command *chosen, size_t index)
{
    for (size_t i = 0; i < LENGTH(chosen->flags) && chosen->flags[i].name; i++)
        if (!index--)
            return &chosen->flags[i];
    for (size_t i = 0; chosen->takes_job_keys && graft_job_key_at(i); i++)
        if (!index--)
            return graft_job_key_at(i);
    return index < LENGTH(common_flags) ? &common_flags[index] : NULL;
}

static void print_overview(FILE *out)
{
    fputs("Usage: graft COMMAND [FLAG]...\nTrains and runs neural networks on any GPU.\n\n", out);
    for (size_t i = 0; i < LENGTH(commands); i++)
        fprintf(out, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    fputs(
        "\n'graft COMMAND --help' lists a command's flags; 'graft --version' prints the version.\n",
        out);
}

static void print_help(const command *chosen)
{
    printf("Usage: graft %s %s%s[FLAG]...\n%s.\n\n", chosen->name, chosen->operands,
           *chosen->operands ? " " : "", chosen->summary);
    const flag *next;
    for (size_t i = 0; (next = flag_at(chosen, i)); i++)
        printf("  --%s %-*s %s\n", next->name, 19 - (int)strlen(next->name),
               next->argument ? next->argument : "", next->help);
}

static int unknown_flag(const invocation *given, const char *word, size_t length)
{
    /* The job's own message suggests the nearest key. */
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)length, word + strspn(word, "-"));
    graft_error error = {0};
    graft_job *job = given->command->takes_job_keys ? graft_job_create(NULL, NULL) : NULL;
    graft_job_set(job, name, NULL, &error);
    graft_job_free(job);
    const char *advice = strstr(error.message, "; did you mean");
    return usage_error(given, "unknown flag \"%.*s\"%s", (int)strcspn(word, "="), word,
                       advice ? advice : "");
}

static bool names_flag(const flag *candidate, const char *name, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (candidate->name[i] != (name[i] == '_' ? '-' : name[i]))
            return false;
    return !candidate->name[length];
}

/* Takes "--name", "--name=value" or "--name value" from `words`, and says how many it took. */
static int take_flag(invocation *given, char **words, int *taken)
{
    const char *word = strcmp(words[0], "-h") ? words[0] : "--help";
    const char *name = word + 2;
    size_t length = strcspn(name, "=");
    const flag *found;
    for (size_t i = 0; (found = flag_at(given->command, i));)
        if (i++, word[1] == '-' && names_flag(found, name, length))
            break;
    if (!found)
        return unknown_flag(given, word, length);
    const char *value = name[length] ? name + length + 1 : NULL;
    *taken = found->argument && !value ? 2 : 1;
    if (*taken == 2)
        value = words[1] && strncmp(words[1], "--", 2) != 0 ? words[1] : NULL;
    if (!found->argument != !value)
        return usage_error(given, value ? "--%s takes no value" : "--%s needs a value",
                           found->name);
    if (given->flag_count == MOST_FLAGS)
        return usage_error(given, "too many flags");
    given->flags[given->flag_count].name = found->name;
    given->flags[given->flag_count++].value = value ? value : "";
    return 0;
}

static int parse(invocation *given, char **words)
{
    bool flags_ended = false;
    while (*words) {
        int taken = 1;
        int status = 0;
        if (!flags_ended && !strcmp(*words, "--"))
            flags_ended = true;
        else if (!flags_ended && words[0][0] == '-' && words[0][1])
            status = take_flag(given, words, &taken);
        else if (given->operand_count < given->command->most_operands)
            given->operands[given->operand_count++] = *words;
        else
            status = usage_error(given, "unexpected \"%s\"", *words);
        if (status)
            return status;
        words += taken;
    }
    return 0;
}

static void log_message(void *user, graft_log_level level, const char *message)
{
    fprintf(stderr, "graft: %s: %s\n", level == GRAFT_LOG_DEBUG ? "debug" : "warning", message);
}

static int run_command(const command *chosen, char **words)
{
    invocation given = {.command = chosen};
    int status = parse(&given, words);
    if (status)
        return status;
    if (flag_value(&given, "help")) {
        print_help(chosen);
        return 0;
    }
    if (given.operand_count < chosen->fewest_operands)
        return usage_error(&given, "%s is missing", chosen->operands);
    const char *log = getenv("GRAFT_LOG");
    given.json = flag_value(&given, "json");
    given.quiet = flag_value(&given, "quiet");
    given.device = (graft_device_params){
        .config = flag_value(&given, "config"),
        .device = flag_value(&given, "device"),
        .log = log_message,
        .log_level = log && !strcmp(log, "debug") ? GRAFT_LOG_DEBUG : GRAFT_LOG_WARNING,
    };
    return chosen->run(&given);
}

static int dispatch(char **words)
{
    const char *name = words[0] ? words[0] : "";
    if (!strcmp(name, "--version")) {
        printf("graft %s\n", graft_version());
        return 0;
    }
    bool help = !strcmp(name, "--help") || !strcmp(name, "-h") || !strcmp(name, "help");
    for (size_t i = 0; i < LENGTH(commands); i++) {
        if (!strcmp(name, commands[i]->name))
            return run_command(commands[i], words + 1);
        if (help && words[1] && !strcmp(words[1], commands[i]->name))
            return run_command(commands[i], (char *[]){"--help", NULL, NULL});
    }
    if (!help && *name)
        fprintf(stderr, "graft: unknown command \"%s\"\n", name);
    print_overview(help ? stdout : stderr);
    return help ? 0 : EXIT_USAGE;
}

int main(int count, char **words)
{
    /* A file size limit should fail the write, and not end the process in the middle of it. */
    signal(SIGXFSZ, SIG_IGN);
    int status = dispatch(words + (count > 0));
    if (fflush(stdout) || ferror(stdout)) {
        perror("graft: cannot write the results");
        return EXIT_FAILED;
    }
    return status;
}
