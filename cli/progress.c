/* A bar on a terminal, and a line an epoch everywhere. */
#include "cli/cli.h"

#include <inttypes.h>
#include <math.h>
#include <sys/ioctl.h>

enum { BAR_WIDTH = 20 };

void progress_clear(progress_display *display)
{
    if (display->drawn)
        fputs("\r\033[K", stderr);
    display->drawn = false;
}

/* A line that wraps cannot be redrawn, so it is cut to the terminal's width. */
static void draw_bar(const graft_progress *progress, double rate)
{
    double done = (double)progress->steps / (double)progress->total_steps;
    int64_t left = (int64_t)(progress->seconds * (1 - done) / done + 0.999);
    char line[160];
    snprintf(line, sizeof line,
             "%3d%% [%-*.*s] loss %.4f  %.0f samples/s  %" PRId64 ":%02d:%02d left",
             (int)(done * 100), BAR_WIDTH, (int)(done * BAR_WIDTH),
             "====================", progress->loss, rate, left / 3600, (int)(left / 60 % 60),
             (int)(left % 60));
    struct winsize window;
    bool sized = !ioctl(fileno(stderr), TIOCGWINSZ, &window) && window.ws_col;
    fprintf(stderr, "\r%.*s\033[K", sized ? window.ws_col - 1 : 79, line);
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
    if (display->terminal && !progress->last) {
        draw_bar(progress, rate);
        display->drawn = true;
    }
    return true;
}
