#include "common/options.h"

bool options_apply(const option_rule *rules, size_t rule_count, const graft_option *options,
                   size_t option_count, void *settings, graft_error *error)
{
    for (size_t i = 0; i < option_count; i++) {
        int rule = find_name("option", options[i].key, rules, rule_count, sizeof *rules, error);
        if (rule < 0 || !rules[rule].set(settings, options[i].value, error))
            return FAIL_AT(error, "%s", options[i].origin);
    }
    return true;
}
