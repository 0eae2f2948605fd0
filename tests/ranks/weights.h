#ifndef TESTS_RANKS_WEIGHTS_H
#define TESTS_RANKS_WEIGHTS_H

/* The largest difference between the float32 tensors of two saved models. */
double weights_apart(const char *first, const char *second);

#endif
