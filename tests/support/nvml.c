// A stand-in for NVIDIA's library. Like the real one, it reports the last whole 200 ms window.
// The test server appends its busy spans to the file in GPU_SCHEDULE. GPU 1 does all the work.
// Other GPU_* variables switch on what real machines do; see where each is read.
#include <math.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define WINDOW 0.2
#define GB 1000000000ULL
typedef struct { double start, end; int64_t pid; } Span;
typedef struct { unsigned pid; unsigned long long memory; unsigned gpu, compute; } Process;

typedef struct { unsigned pid; unsigned long long stamp; unsigned sm, memory, in, out; } Record;
enum { NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, LOST = 15 };
enum { HOST = 1 << 29 };  // added to an id, it names no process here

static int setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }
static int on(const char *name, intptr_t device) { return setting(name) & device; }  // a bit each

static double end_of_last_window(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return floor((now.tv_sec + now.tv_nsec / 1e9) / WINDOW) * WINDOW;
}

// Records bear the time of day. The offset is kept, so that one window has one stamp.
static double as_time_of_day(double monotonic) {
    static double offset;
    struct timespec day, now;
    clock_gettime(CLOCK_REALTIME, &day), clock_gettime(CLOCK_MONOTONIC, &now);
    if (!offset) offset = day.tv_sec - now.tv_sec + (day.tv_nsec - now.tv_nsec) / 1e9;
    return monotonic + offset;
}

static double share_of_last_window(int64_t *pid) {
    double end = end_of_last_window() - setting("GPU_LATE_MS") / 1e3, busy = 0;
    FILE *schedule = fopen(getenv("GPU_SCHEDULE"), "rb");
    for (Span span; schedule && fread(&span, sizeof span, 1, schedule); *pid = span.pid)
        busy += fmax(0, fmin(end, span.end) - fmax(end - WINDOW, span.start));
    if (schedule) fclose(schedule);
    return busy / WINDOW;
}

static unsigned server_on(intptr_t device) {
    int64_t pid = 0;
    share_of_last_window(&pid);
    return device == 2 && pid && !kill(pid, 0) ? pid : 0;
}

int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, intptr_t *device) {
    *device = index + 1;
    return on("GPU_REFUSED", *device) ? NO_PERMISSION : 0;
}
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strcpy(text, "0.0"); return 0; }
int nvmlDeviceGetName(intptr_t device, char *text, unsigned size) { strcpy(text, "Stand-in"); return 0; }

int nvmlDeviceGetUtilizationRates(intptr_t device, unsigned *rates) {
    int64_t pid = 0;
    double share = share_of_last_window(&pid);
    if (pid && getenv("GPU_LOST")) return LOST;
    if (on("GPU_MIG", device)) return NOT_SUPPORTED;
    double percent = fmin(100, round(100 * share) + setting("GPU_DESKTOP"));
    rates[0] = getenv("GPU_PINNED") ? 100 : device == 2 ? percent : 0;
    rates[1] = 0;
    return 0;
}

// One record for each process that worked in the last window. Our parent plays the desktop.
int nvmlDeviceGetProcessUtilization(intptr_t device, Record *records, unsigned *count,
                                    unsigned long long seen) {
    if (on("GPU_MIG", device) || getenv("GPU_OLD")) return NOT_SUPPORTED;
    if (!records) return *count = 3, INSUFFICIENT_SIZE;
    int64_t pid = 0;
    unsigned long long stamp = llround(as_time_of_day(end_of_last_window()) * 1e6);
    unsigned percent = round(100 * share_of_last_window(&pid)), desktop = setting("GPU_DESKTOP");
    if (device != 2 || stamp <= seen || !(percent || desktop)) return NOT_FOUND;
    *count = 0;
    records[(*count)++] = (Record){pid, stamp, 4000};  // impossible, as some drivers give
    if (percent) records[(*count)++] = (Record){pid + HOST * !!setting("GPU_HOST_IDS"), stamp, percent};
    if (desktop) records[(*count)++] = (Record){getppid(), stamp, desktop};
    return 0;
}

int nvmlDeviceGetMemoryInfo(intptr_t device, unsigned long long *memory) {
    memory[0] = 8 * GB, memory[1] = 6 * GB, memory[2] = GB / 2 + (server_on(device) ? 2 * GB : 0);
    return 0;
}

int nvmlDeviceGetCurrentClocksEventReasons(intptr_t device, unsigned long long *reasons) {
    *reasons = on("GPU_HOT", device) ? 0x40 : on("GPU_CAPPED", device) ? 0x4 : 0x1;
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(intptr_t device, unsigned *count, Process *processes) {
    unsigned pid = server_on(device), desktop = device == 2 && setting("GPU_DESKTOP");
    *count = !!pid + desktop;
    if (*count && !processes) return INSUFFICIENT_SIZE;
    // GPU_HOST_IDS: 1 for the utilisation records alone, 2 for this list as well
    unsigned id = pid + HOST * (setting("GPU_HOST_IDS") == 2);
    if (pid) processes[0] = (Process){id, getenv("GPU_NO_SIZES") ? -1ULL : 2 * GB};
    if (desktop) processes[!!pid] = (Process){getppid(), GB / 2};
    return 0;
}
