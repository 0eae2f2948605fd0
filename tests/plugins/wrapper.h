/* For plugins that wrap a real one, and change a few of its entries. */
#ifndef TESTS_PLUGINS_WRAPPER_H
#define TESTS_PLUGINS_WRAPPER_H

#include "base/base.h"

/* Each required entry but `start` passes its call on. */
extern const graft_backend wrapper_backend;
/* The real plugin's own entries, once it is started. */
extern const graft_backend *wrapped;

/* Loads the real plugin and starts it, with no options. */
graft_status wrapper_start(const char *path, const graft_host *host, graft_backend_plugin **plugin,
                           graft_error *error);

#endif
