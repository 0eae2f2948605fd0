#include "cpu/kernels/kernels.h"

#define STRING_NOW(name) #name
#define STRING(name) STRING_NOW(name)

const kernel_set FOR_ISA(kernels) = {
    STRING(ISA),
    LANES,
    PANEL_COLUMNS,
    find_operation,
    join_operations,
    {
        [JOB_FOLD] = fold_unit,
        [JOB_PRODUCT] = multiply_unit,
        [JOB_TRANSFORM] = transform_unit,
        [JOB_SCATTER] = scatter_unit,
        [JOB_WINOGRAD_FILTERS] = winograd_filters_unit,
        [JOB_WINOGRAD] = winograd_unit,
        [JOB_WINOGRAD_GRADIENT] = winograd_gradient_unit,
    },
#if defined(__FMA__) || defined(__aarch64__)
    true,
#endif
};
