/* Counts lines, words and bytes, while reading, copying and counting overlap. */
#include "counter.h"
#include "device.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEEPEST = 1024 };

int main(int count, char **words)
{
    char *end = "";
    const long depth = count > 2 ? strtol(words[2], &end, 10) : 3;
    if (count < 2 || count > 3 || !strncmp(words[1], "--", 2) || *end || depth < 1 ||
        depth > DEEPEST) {
        fprintf(stderr, "usage: wordcount FILE [DEPTH]\nPrints lines, words and bytes. FILE may be "
                        "- for stdin. DEPTH chunks are under way: 1 to 1024 (3).\n");
        return 2;
    }
    const int file = strcmp(words[1], "-") ? open(words[1], O_RDONLY) : STDIN_FILENO;
    if (file < 0) {
        fprintf(stderr, "wordcount: %s: cannot read: %s\n", words[1], strerror(errno));
        return 1;
    }
    graft_error error = {0};
    counter text = {0};
    text_counts counts;
    graft_device *device = open_configured_device(&error);
    const bool ready = device && counter_create(&text, device, 0, &error);
    const bool done = ready && counter_run(&text, file, (int)depth, &counts, NULL, &error);
    if (done)
        printf("%" PRIu64 " %" PRIu64 " %" PRIu64 "\n", counts.lines, counts.words, counts.bytes);
    else
        fprintf(stderr, "wordcount: %s%s%s\n", ready ? words[1] : "", ready ? ": " : "",
                error.message);
    counter_free(&text);
    graft_device_free(device);
    close(file);
    if (!fflush(stdout))
        return !done;
    perror("wordcount: cannot write the counts");
    return 1;
}
