/* JPEG, through libjpeg. */
#include "io/picture.h"

#include <stdio.h>

#include <jerror.h>
#include <jpeglib.h>

enum { ORIENTATION_TAG = 0x112, EXIF_ENTRY_BYTES = 12, MOST_SHRINKING = 8 };

typedef struct decoding {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    jmp_buf escape;
    graft_error *error;
} decoding;

static void stop(j_common_ptr jpeg)
{
    decoding *run = (decoding *)jpeg;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    error_set(run->error, GRAFT_INVALID, "the JPEG is damaged, or of a kind that is not read: %s",
              message);
    longjmp(run->escape, 1);
}

/* libjpeg only warns of lost data, and paints it grey. */
static void judge_warning(j_common_ptr jpeg, int level)
{
    int code = jpeg->err->msg_code;
    if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR &&
        code != JWRN_NOT_SEQUENTIAL)
        stop(jpeg);
}

/* A TIFF block begins with its byte order. Gives 0 past its end. */
static size_t tiff_number(span tiff, size_t offset, size_t bytes)
{
    const uint8_t *data = tiff.data;
    size_t number = 0;
    for (size_t i = 0; i < bytes && offset + bytes <= tiff.bytes; i++)
        number = number << 8 | data[offset + (*data == 'M' ? i : bytes - 1 - i)];
    return number;
}

/* Cameras store the sensor's rows, and a tag that says which way is up. */
static int find_orientation(jpeg_saved_marker_ptr marker)
{
    while (marker && (marker->data_length < 6 || memcmp(marker->data, "Exif\0", 6) != 0))
        marker = marker->next;
    if (!marker)
        return 0;
    const span tiff = {marker->data + 6, marker->data_length - 6};
    size_t directory = tiff_number(tiff, 4, 4);
    for (size_t i = 0; i < tiff_number(tiff, directory, 2); i++) {
        size_t entry = directory + 2 + i * EXIF_ENTRY_BYTES;
        if (tiff_number(tiff, entry, 2) == ORIENTATION_TAG && tiff_number(tiff, entry + 8, 2) <= 8)
            return (int)tiff_number(tiff, entry + 8, 2);
    }
    return 0;
}

/* Print files hold four inks, each stored inverted. */
static void mix_inks(pixels *picture)
{
    picture->channels = 3;
    uint8_t *values = picture->values;
    for (int64_t i = 0; i < (int64_t)picture->height * picture->width; i++) {
        const int light = values[4 * i + 3];
        for (int channel = 0; channel < 3; channel++)
            values[3 * i + channel] = (uint8_t)((values[4 * i + channel] * light + 127) / 255);
    }
}

static bool read_rows(decoding *run, span file, int least_side, pixels *out)
{
    struct jpeg_decompress_struct *jpeg = &run->jpeg;
    if (setjmp(run->escape))
        return false;
    jpeg_create_decompress(jpeg);
    jpeg_mem_src(jpeg, file.data, file.bytes);
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(jpeg, TRUE);
    out->orientation = find_orientation(jpeg->marker_list);
    if ((int64_t)jpeg->image_height * jpeg->image_width <= MOST_PIXELS)
        while (least_side && jpeg->scale_denom < MOST_SHRINKING &&
               min64(jpeg->image_height, jpeg->image_width) / jpeg->scale_denom / 2 >= least_side)
            jpeg->scale_denom *= 2;
    jpeg_calc_output_dimensions(jpeg);
    if (jpeg->out_color_space == JCS_UNKNOWN)
        ERREXIT(jpeg, JERR_BAD_J_COLORSPACE);
    if (!pixels_allocate(out, jpeg->output_components, jpeg->output_height, jpeg->output_width,
                         run->error))
        return false;
    jpeg_start_decompress(jpeg);
    for (int64_t row = 0; row < out->height; row++)
        jpeg_read_scanlines(jpeg, &(JSAMPROW){out->values + row * out->width * out->channels}, 1);
    jpeg_finish_decompress(jpeg);
    if (out->channels == 4)
        mix_inks(out);
    return true;
}

bool jpeg_decode(span file, int least_side, pixels *out, graft_error *error)
{
    decoding run = {.error = error};
    run.jpeg.err = jpeg_std_error(&run.errors);
    run.errors.error_exit = stop;
    run.errors.emit_message = judge_warning;
    bool done = read_rows(&run, file, least_side, out);
    jpeg_destroy_decompress(&run.jpeg);
    return done;
}
