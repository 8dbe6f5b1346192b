// A stand-in for NVIDIA's library. Like the real one, it reports the last whole 200 ms window.
// The test server appends its busy spans to the file in GPU_SCHEDULE. GPU 1 does all the work.
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define WINDOW 0.2
#define GB 1000000000ULL
typedef struct { double start, end; int64_t pid; } Span;
typedef struct { unsigned pid; unsigned long long memory; unsigned gpu, compute; } Process;

static double share_of_last_window(int64_t *pid) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    double end = floor((now.tv_sec + now.tv_nsec / 1e9) / WINDOW) * WINDOW, busy = 0;
    FILE *schedule = fopen(getenv("GPU_SCHEDULE"), "rb");
    for (Span span; schedule && fread(&span, sizeof span, 1, schedule); *pid = span.pid)
        busy += fmax(0, fmin(end, span.end) - fmax(end - WINDOW, span.start));
    if (schedule) fclose(schedule);
    return busy / WINDOW;
}

int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, intptr_t *device) { *device = index + 1; return 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strcpy(text, "0.0"); return 0; }
int nvmlDeviceGetName(intptr_t device, char *text, unsigned size) { strcpy(text, "Stand-in"); return 0; }

int nvmlDeviceGetUtilizationRates(intptr_t device, unsigned *rates) {
    int64_t pid = 0;
    double share = share_of_last_window(&pid);
    if (pid && getenv("GPU_LOST")) return 15;
    rates[0] = getenv("GPU_PINNED") ? 100 : device == 2 ? round(100 * share) : 0;
    rates[1] = 0;
    return 0;
}

int nvmlDeviceGetMemoryInfo(intptr_t device, unsigned long long *memory) {
    memory[0] = 8 * GB, memory[1] = 6 * GB, memory[2] = 2 * GB;
    return 0;
}

int nvmlDeviceGetCurrentClocksEventReasons(intptr_t device, unsigned long long *reasons) {
    *reasons = getenv("GPU_HOT") ? 0x40 : 0x1;
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(intptr_t device, unsigned *count, Process *processes) {
    int64_t pid = 0;
    share_of_last_window(&pid);
    *count = device == 2 && pid;
    if (*count && !processes) return 7;
    if (*count) processes[0] = (Process){pid, 2 * GB, 0, 0};
    return 0;
}
