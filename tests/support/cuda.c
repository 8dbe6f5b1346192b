// A stand-in for NVIDIA's driver library. It runs no PTX: a launch tells the stand-in NVML library
// that the GPU is busy, for as long as the kernel's parameter says. Calls must come in order.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { INVALID_VALUE = 1, NOT_INITIALIZED = 3, INVALID_CONTEXT = 201, NOT_FOUND = 500 };
static int initialised, primary, kernel;
static __thread void *current;
static uint64_t pending;

int cuInit(unsigned flags) { initialised = 1; return flags ? INVALID_VALUE : 0; }
int cuDeviceGet(int *device, int ordinal) { *device = 7; return initialised ? 0 : NOT_INITIALIZED; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &primary; return device != 7; }
int cuCtxSetCurrent(void *context) { current = context; return 0; }

int cuModuleLoadData(char **module, const char *ptx) {
    *module = strdup(ptx);
    return current == &primary ? 0 : INVALID_CONTEXT;
}

int cuModuleGetFunction(void **function, const char *module, const char *name) {
    char entry[99];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    *function = &kernel;
    return strstr(module, entry) ? 0 : NOT_FOUND;
}

int cuLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, void *stream, void **parameters, void **extra) {
    if (current != &primary) return INVALID_CONTEXT;
    if (function != &kernel || !(gx && gy && gz && bx && by && bz) || shared || stream || extra)
        return INVALID_VALUE;
    pending = *(uint64_t *)parameters[0];
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    double start = now.tv_sec + now.tv_nsec / 1e9;
    struct { double start, end; int64_t pid; } span = {start, start + pending / 1e9, getpid()};
    FILE *schedule = fopen(getenv("GPU_SCHEDULE"), "ab");
    fwrite(&span, sizeof span, 1, schedule);
    return fclose(schedule);
}

int cuCtxSynchronize(void) { return usleep(pending / 1000); }
