/* The keys of a plugin's config section. */
#ifndef COMMON_OPTIONS_H
#define COMMON_OPTIONS_H

#include "base/words.h"

typedef struct option_rule {
    const char *key;
    bool (*set)(void *settings, const char *value, graft_error *error);
} option_rule;

bool options_apply(const option_rule *rules, size_t rule_count, const graft_option *options,
                   size_t option_count, void *settings, graft_error *error);

#endif
