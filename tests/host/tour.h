/* A tour of the library, which leaves what it finds in files. It does no arithmetic on floats
 * itself, so it can run with every trap enabled. */
#ifndef HOST_TOUR_H
#define HOST_TOUR_H

#include "support.h"

/* Writes the inputs of the tours. */
void tour_prepare(void);
/* Opens the device, trains, predicts, streams and closes. */
void tour_briefly(const char *name, const char *config, const char *folder);
/* Every format, and every other part of the API, on the cpu. */
void tour_everything(const char *folder);

#endif
