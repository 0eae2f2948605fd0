/* A bar on a terminal, and a line an epoch everywhere. */
#include "cli/cli.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { BAR_WIDTH = 20 };

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void progress_clear(progress_display *display)
{
    if (display->drawn)
        fputs("\r\033[K", stderr);
    display->drawn = false;
}

bool progress_on_terminal(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDERR_FILENO) && (!terminal || strcmp(terminal, "dumb") != 0);
}

/* A line that wraps cannot be redrawn, so it is cut to the terminal's width. */
static void draw_bar(progress_display *display, double done, const char *details)
{
    char line[160];
    snprintf(line, sizeof line, "%3d%% [%-*.*s] %s", (int)(done * 100), BAR_WIDTH,
             (int)(done * BAR_WIDTH), "====================", details);
    struct winsize window;
    bool sized = !ioctl(fileno(stderr), TIOCGWINSZ, &window) && window.ws_col;
    fprintf(stderr, "\r%.*s\033[K", sized ? window.ws_col - 1 : 79, line);
    display->drawn = true;
}

static void draw_training(progress_display *display, const graft_progress *progress, double rate)
{
    double done = (double)progress->steps / (double)progress->total_steps;
    int64_t left = (int64_t)(progress->seconds * (1 - done) / done + 0.999);
    char details[128];
    snprintf(details, sizeof details, "loss %.4f  %.0f samples/s  %" PRId64 ":%02d:%02d left",
             progress->loss, rate, left / 3600, (int)(left / 60 % 60), (int)(left % 60));
    draw_bar(display, done, details);
}

bool progress_show_samples(void *display, int64_t done, int64_t samples)
{
    char details[64];
    snprintf(details, sizeof details, "%" PRId64 " of %" PRId64 " samples", done, samples);
    if (done < samples)
        draw_bar(display, (double)done / (double)samples, details);
    else
        progress_clear(display);
    return true;
}

bool progress_show(void *user, const graft_progress *progress)
{
    progress_display *display = user;
    double rate = (double)progress->samples / progress->seconds;
    if (progress->epoch_ended) {
        progress_clear(display);
        fprintf(stderr, "epoch %" PRId64 "/%" PRId64 "  loss %.4g", progress->epoch,
                progress->epochs, progress->loss);
        if (!isnan(progress->validation.loss))
            fprintf(stderr, "  validation loss %.4g", progress->validation.loss);
        if (!isnan(progress->validation.accuracy))
            fprintf(stderr, "  accuracy %.4f", progress->validation.accuracy);
        fprintf(stderr, "  %.0f samples/s  %.2f s\n", rate, progress->seconds);
    }
    if (display->terminal && !progress->last)
        draw_training(display, progress, rate);
    return true;
}
