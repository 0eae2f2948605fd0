/* A private copy of OpenBLAS, as a module of its own: its thread setting is process-wide, so the
 * host's copy must be left alone, and it is too large to load when it is not used. */
#include "cpu/kernel.h"

#include <cblas.h>
#include <pthread.h>

GRAFT_API blas_multiply *graft_blas_start(void);

/* OpenBLAS exports this for fork handlers, but its header leaves it out. */
int blas_thread_shutdown_(void);

static void multiply(bool left_transposed, bool right_transposed, int rows, int columns, int depth,
                     const float *left, int left_pitch, const float *right, int right_pitch,
                     float *sums, int sums_pitch)
{
    cblas_sgemm(CblasRowMajor, left_transposed ? CblasTrans : CblasNoTrans,
                right_transposed ? CblasTrans : CblasNoTrans, rows, columns, depth, 1, left,
                left_pitch, right, right_pitch, 0, sums, sums_pitch);
}

/* The plugin's pool supplies the threads. */
static void use_one_thread(void)
{
    openblas_set_num_threads(1);
    blas_thread_shutdown_();
}

blas_multiply *graft_blas_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, use_one_thread);
    return multiply;
}
