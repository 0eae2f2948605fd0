/* volk ships as source. */
#define VOLK_IMPLEMENTATION
#include <volk.h>
