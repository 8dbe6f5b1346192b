// Wine delivers Ctrl-C with a signal whose handler allocates memory. It deadlocks if that comes
// within fork(), which holds the allocator's locks, so signals wait until the fork is done.
#include <pthread.h>
#include <signal.h>

static __thread sigset_t before;

static void hold(void) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
}

static void release(void) { pthread_sigmask(SIG_SETMASK, &before, NULL); }

__attribute__((constructor)) static void install(void) { pthread_atfork(hold, release, release); }
