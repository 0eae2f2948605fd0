/* Names that come from users' data. */
#ifndef CLI_NAMES_H
#define CLI_NAMES_H

#include <graft/model.h>

#include <jansson.h>

/* To stdout, without the control characters that a terminal would obey. */
void print_name(const char *prefix, const char *name);
json_t *json_names(const char *const *names, size_t count);
/* NULL if the model's classes have no names. */
json_t *json_classes(const graft_model_info *model);

#endif
