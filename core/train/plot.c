/* The learning curves as SVG: a panel of losses, and one of accuracy if there is any. */
#include "train/history.h"

#include <inttypes.h>
#include <math.h>

enum { WIDTH = 720, PANEL_HEIGHT = 340, LEFT = 80, RIGHT = WIDTH - 30, TOP = 40, BOTTOM = 290 };
enum { MOST_TICKS = 8, MOST_POINTS = 2000, MOST_DOTS = 50, LOGARITHMIC_RATIO = 100 };

typedef struct curve {
    const char *name, *colour;
    size_t offset; /* in an epoch's record */
} curve;

static const curve curves[] = {
    {"training loss", "#0072b2", offsetof(epoch_record, loss)},
    {"validation loss", "#d55e00", offsetof(epoch_record, validation.loss)},
    {"validation accuracy", "#009e73", offsetof(epoch_record, validation.accuracy)},
};

/* On a logarithmic axis the three numbers are powers of ten. */
typedef struct axis {
    double low, high, tick;
    bool logarithmic;
} axis;

static double value_at(const history *past, const curve *line, int64_t epoch)
{
    double value;
    memcpy(&value, (const char *)history_at(past, epoch) + line->offset, sizeof value);
    return value;
}

/* Ticks come at 1, 2 or 5 times a power of ten. */
static axis axis_over(double low, double high, double least_tick)
{
    const double rough = fmax((high - low) / MOST_TICKS, least_tick);
    double tick = pow(10, floor(log10(rough)));
    tick *= rough <= tick ? 1 : rough <= 2 * tick ? 2 : rough <= 5 * tick ? 5 : 10;
    low = floor(low / tick) * tick;
    return (axis){low, fmax(ceil(high / tick) * tick, low + tick), tick};
}

static axis axis_for(const history *past, const curve *lines, int count)
{
    double low = (double)INFINITY;
    double high = 0;
    for (int i = 0; i < count; i++) {
        for (int64_t epoch = 1; epoch <= past->epochs; epoch++) {
            low = fmin(low, value_at(past, &lines[i], epoch));
            high = fmax(high, value_at(past, &lines[i], epoch));
        }
    }
    if (low <= 0 || high < low * LOGARITHMIC_RATIO)
        return axis_over(low, high, high > 0 ? high * 1e-4 : 1);
    axis powers = axis_over(log10(low), log10(high), 1);
    powers.logarithmic = true;
    return powers;
}

static double position(axis along, double value, double from, double to)
{
    return from + (to - from) * (value - along.low) / (along.high - along.low);
}

static void draw_axes(axis across, axis up, text *out)
{
    for (long i = 0; i <= lround((up.high - up.low) / up.tick); i++) {
        const double value = (round(up.low / up.tick) + (double)i) * up.tick;
        const double y = position(up, value, BOTTOM, TOP);
        text_add(out,
                 "<path d=\"M%d %.1fH%d\" stroke=\"#ddd\"/>"
                 "<text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%g</text>\n",
                 LEFT, y, RIGHT, LEFT - 8, y + 4, up.logarithmic ? pow(10, value) : value);
    }
    for (long i = 0; i <= lround((across.high - across.low) / across.tick); i++) {
        const double value = across.low + (double)i * across.tick;
        text_add(out, "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%.0f</text>\n",
                 position(across, value, LEFT, RIGHT), BOTTOM + 20, value);
    }
    text_add(out, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">epoch</text>\n",
             (LEFT + RIGHT) / 2, BOTTOM + 40);
}

static void draw_curve(const history *past, const curve *line, axis across, axis up, text *out)
{
    const int64_t stride = divide_up(past->epochs, MOST_POINTS);
    text dots = {out->memory};
    text_add(out, "<polyline fill=\"none\" stroke=\"%s\" stroke-width=\"2\" points=\"",
             line->colour);
    for (int64_t epoch = 1; epoch <= past->epochs; epoch++) {
        if ((epoch - 1) % stride && epoch < past->epochs)
            continue;
        const double value = value_at(past, line, epoch);
        const double x = position(across, (double)epoch, LEFT, RIGHT);
        const double y = position(up, up.logarithmic ? log10(value) : value, BOTTOM, TOP);
        text_add(out, "%s%.1f,%.1f", epoch > 1 ? " " : "", x, y);
        if (past->epochs <= MOST_DOTS)
            text_add(&dots, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3\" fill=\"%s\"/>\n", x, y,
                     line->colour);
    }
    text_add(out, "\"/>\n%s", text_string(&dots));
}

static void draw_panel(const history *past, int row, const curve *lines, int count, text *out)
{
    const axis across = axis_over(1, (double)past->epochs, 1);
    const axis up = axis_for(past, lines, count);
    text_add(out, "<g transform=\"translate(0 %d)\">\n", row * PANEL_HEIGHT);
    draw_axes(across, up, out);
    if (!isnan(history_at(past, 1)->validation.loss))
        text_add(out,
                 "<path d=\"M%.1f %dV%d\" stroke=\"#888\" stroke-dasharray=\"4\"/>"
                 "<text x=\"%d\" y=\"%d\" text-anchor=\"end\" fill=\"#666\">best epoch: %" PRId64
                 "</text>\n",
                 position(across, (double)past->best, LEFT, RIGHT), TOP, BOTTOM, RIGHT, TOP - 14,
                 past->best);
    for (int i = 0; i < count; i++) {
        draw_curve(past, &lines[i], across, up, out);
        text_add(out, "<text x=\"%d\" y=\"%d\" fill=\"%s\">%s</text>\n", LEFT + 130 * i, TOP - 14,
                 lines[i].colour, lines[i].name);
    }
    text_add(out, "</g>\n");
}

void plot_draw(const history *past, text *out)
{
    const graft_evaluation validation = history_at(past, 1)->validation;
    const int height = PANEL_HEIGHT * (isnan(validation.accuracy) ? 1 : 2);
    text_add(
        out,
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d "
        "%d\" font-family=\"sans-serif\" font-size=\"13\">\n"
        "<title>Learning curves</title>\n<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n",
        WIDTH, height, WIDTH, height);
    draw_panel(past, 0, curves, isnan(validation.loss) ? 1 : 2, out);
    if (!isnan(validation.accuracy))
        draw_panel(past, 1, &curves[2], 1, out);
    text_add(out, "</svg>\n");
}
