/* A Vulkan layer that notes when a program submits work.
 *
 * It appends to the file that REGBISECT_SUBMISSIONS names. A line is either a time in nanoseconds,
 * on the clock of Python's perf_counter, or "device TYPE NAME" before a device's first work.
 * The few Vulkan types that it needs are declared here, so that it builds without Vulkan's headers.
 */

#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <windows.h>
#define EXPORT __declspec(dllexport)
#else
#include <time.h>
#define EXPORT __attribute__((visibility("default")))
#endif

enum { FAILED = -3, INSTANCE_CHAIN = 47, DEVICE_CHAIN = 48, NEXT_LAYER = 0, INTERFACE = 2 };
enum { PAUSE = 1000000 }; /* One time in so many nanoseconds is enough, and keeps the file small. */

typedef void (*Function)(void);
typedef Function (*LookUp)(void *handle, const char *name);
typedef int (*CreateInstance)(const void *info, const void *allocator, void **instance);
typedef int (*CreateDevice)(void *physical, const void *info, const void *allocator, void **device);
typedef int (*Submit)(void *queue, uint32_t count, const void *submits, uint64_t fence);

typedef struct Link {
    struct Link *next;
    LookUp in_instance;
    LookUp in_device;
} Link;

typedef struct Chain {
    int type;
    struct Chain *next;
    int purpose;
    Link *link;
} Chain;

typedef struct {
    int type;
    void *next;
    uint32_t version;
    LookUp in_instance;
    LookUp in_device;
    LookUp in_physical_device;
} Negotiation;

typedef struct {
    uint32_t versions_and_ids[4];
    int type;
    char name[256];
    uint64_t limits[128];
} Properties;

typedef void (*GetProperties)(void *physical, Properties *properties);

static const char *const SUBMITS[] = {"vkQueueSubmit", "vkQueueSubmit2", "vkQueueSubmit2KHR"};

/* An instance or a device. The newest comes first, since a destroyed one's key can be used again. */
typedef struct Object {
    struct Object *older;
    void *key;
    void *handle;
    LookUp look_up;
    GetProperties get_properties;
    Submit submits[3];
    Properties properties;
    FILE *file;
    atomic_llong noted;
} Object;

static _Atomic(Object *) newest;

static long long now(void) {
#ifdef _WIN32
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (long long)(1e9 * (double)ticks.QuadPart / (double)rate.QuadPart);
#else
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
#endif
}

static FILE *open_file(void) {
#ifdef _WIN32
    const wchar_t *path = _wgetenv(L"REGBISECT_SUBMISSIONS");
    return path ? _wfopen(path, L"ab") : NULL;
#else
    const char *path = getenv("REGBISECT_SUBMISSIONS");
    return path ? fopen(path, "ab") : NULL;
#endif
}

/* A queue starts with the same pointer as its device, and a physical device as its instance. */
static Object *owner_of(void *handle) {
    Object *object = handle ? newest : NULL;
    while (object && object->key != *(void **)handle) {
        object = object->older;
    }
    return object;
}

static void remember(Object *object, void *handle) {
    object->handle = handle;
    object->key = *(void **)handle;
    object->older = newest;
    while (!atomic_compare_exchange_weak(&newest, &object->older, object)) {
    }
}

/* Takes our link off the loader's chain, so that the next layer finds its own. */
static Link *take_link(const void *info, int type) {
    for (Chain *chain = ((const Chain *)info)->next; chain; chain = chain->next) {
        if (chain->type == type && chain->purpose == NEXT_LAYER) {
            Link *link = chain->link;
            chain->link = link->next;
            return link;
        }
    }
    return NULL;
}

static void note(Object *device) {
    long long time = now();
    if (!device->file || time - device->noted < PAUSE) {
        return;
    }
    if (!atomic_exchange(&device->noted, time)) {
        fprintf(device->file, "device %d %s\n", device->properties.type, device->properties.name);
    }
    fprintf(device->file, "%lld\n", time);
    fflush(device->file);
}

static int pass_on(int which, void *queue, uint32_t count, const void *submits, uint64_t fence) {
    Object *device = owner_of(queue);
    if (count) { /* An empty submission only signals its fence. */
        note(device);
    }
    return device->submits[which](queue, count, submits, fence);
}

static int submit(void *queue, uint32_t count, const void *submits, uint64_t fence) {
    return pass_on(0, queue, count, submits, fence);
}

static int submit_2(void *queue, uint32_t count, const void *submits, uint64_t fence) {
    return pass_on(1, queue, count, submits, fence);
}

static int submit_2_khr(void *queue, uint32_t count, const void *submits, uint64_t fence) {
    return pass_on(2, queue, count, submits, fence);
}

static const Submit OUR_SUBMITS[] = {submit, submit_2, submit_2_khr};

static int create_instance(const void *info, const void *allocator, void **handle) {
    Link *link = take_link(info, INSTANCE_CHAIN);
    Object *instance = link ? calloc(1, sizeof *instance) : NULL;
    if (!instance) {
        return FAILED;
    }
    instance->look_up = link->in_instance;
    CreateInstance create = (CreateInstance)instance->look_up(NULL, "vkCreateInstance");
    int result = create(info, allocator, handle);
    if (result) {
        free(instance);
        return result;
    }
    Function get_properties = instance->look_up(*handle, "vkGetPhysicalDeviceProperties");
    instance->get_properties = (GetProperties)get_properties;
    remember(instance, *handle);
    return 0;
}

static int create_device(void *physical, const void *info, const void *allocator, void **handle) {
    Object *instance = owner_of(physical);
    Link *link = take_link(info, DEVICE_CHAIN);
    Object *device = instance && link ? calloc(1, sizeof *device) : NULL;
    if (!device) {
        return FAILED;
    }
    device->look_up = link->in_device;
    CreateDevice create = (CreateDevice)link->in_instance(instance->handle, "vkCreateDevice");
    int result = create(physical, info, allocator, handle);
    if (result) {
        free(device);
        return result;
    }
    for (int which = 0; which < 3; which++) {
        device->submits[which] = (Submit)device->look_up(*handle, SUBMITS[which]);
    }
    instance->get_properties(physical, &device->properties);
    device->file = open_file();
    remember(device, *handle);
    return 0;
}

static Function in_device(void *handle, const char *name) {
    if (!strcmp(name, "vkGetDeviceProcAddr")) {
        return (Function)in_device;
    }
    Object *device = owner_of(handle);
    if (!device) {
        return NULL;
    }
    for (int which = 0; which < 3; which++) {
        if (!strcmp(name, SUBMITS[which]) && device->submits[which]) {
            return (Function)OUR_SUBMITS[which];
        }
    }
    return device->look_up(handle, name);
}

static Function in_instance(void *handle, const char *name) {
    if (!strcmp(name, "vkGetInstanceProcAddr")) {
        return (Function)in_instance;
    }
    if (!strcmp(name, "vkCreateInstance")) {
        return (Function)create_instance;
    }
    if (!strcmp(name, "vkCreateDevice")) {
        return (Function)create_device;
    }
    if (!strcmp(name, "vkGetDeviceProcAddr")) {
        return (Function)in_device;
    }
    Object *instance = owner_of(handle);
    return instance ? instance->look_up(handle, name) : NULL;
}

EXPORT int vkNegotiateLoaderLayerInterfaceVersion(Negotiation *negotiation) {
    if (negotiation->version < INTERFACE) {
        return FAILED;
    }
    negotiation->version = INTERFACE;
    negotiation->in_instance = in_instance;
    negotiation->in_device = in_device;
    negotiation->in_physical_device = NULL;
    return 0;
}
