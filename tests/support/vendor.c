/* The least OpenCL vendor that can run the canary, whose results it works out in C. See c_vendor in icd.py. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What it needs of CL/cl.h and CL/cl_icd.h, so that it builds without them. */
typedef int32_t cl_int;
typedef uint32_t cl_uint, cl_bool;
typedef uint64_t cl_ulong, cl_device_type;
enum { CL_SUCCESS = 0, CL_DEVICE_NOT_FOUND = -1, CL_BUILD_PROGRAM_FAILURE = -11 };
enum { CL_PLATFORM_VERSION = 0x901, CL_PLATFORM_EXTENSIONS = 0x904, CL_DEVICE_TYPE = 0x1000, CL_DEVICE_NAME = 0x102B };
enum { CL_DEVICE_TYPE_CPU = 2, CL_DEVICE_TYPE_GPU = 4 };
/* Places in the dispatch table. */
enum {
    GetPlatformInfo = 1, GetDeviceIDs = 2, GetDeviceInfo = 3, CreateContext = 4, CreateCommandQueue = 9,
    CreateBuffer = 14, CreateProgramWithSource = 26, BuildProgram = 30, GetProgramBuildInfo = 33,
    CreateKernel = 34, SetKernelArg = 38, EnqueueReadBuffer = 48, EnqueueNDRangeKernel = 59,
};

static void *table[256];
static struct { void **dispatch; } object = {table};

static cl_int answer(const void *value, size_t length, size_t room, void *out, size_t *size) {
    if (size) *size = length;
    if (out) memcpy(out, value, length < room ? length : room);
    return CL_SUCCESS;
}

static cl_int list(cl_uint room, void **out, cl_uint *count) {
    if (count) *count = 1;
    if (out && room) *out = &object;
    return CL_SUCCESS;
}

static cl_int platform_info(void *platform, cl_uint what, size_t room, void *out, size_t *size) {
    const char *text = what == CL_PLATFORM_EXTENSIONS ? "cl_khr_icd"
                     : what == CL_PLATFORM_VERSION    ? "OpenCL 1.2 test" : NAME;
    return answer(text, strlen(text) + 1, room, out, size);
}

static cl_int devices(void *platform, cl_device_type type, cl_uint room, void **out, cl_uint *count) {
    return type & (DEVICE_TYPE) ? list(room, out, count) : CL_DEVICE_NOT_FOUND;
}

static cl_int device_info(void *device, cl_uint what, size_t room, void *out, size_t *size) {
    cl_ulong number = what == CL_DEVICE_TYPE ? (DEVICE_TYPE) : 1;
    if (what == CL_DEVICE_NAME) return answer(NAME " device", sizeof(NAME " device"), room, out, size);
    return answer(&number, sizeof number, room, out, size);
}

static void *create(void) { return &object; }
static cl_int succeed(void) { return CL_SUCCESS; }
static cl_int build(void) { ON_BUILD; return CL_SUCCESS; }

static cl_int read_buffer(void *queue, void *buffer, cl_bool wait, size_t offset, size_t size, float *out) {
    for (size_t item = 0; item < size / sizeof(float[3]); item++) {
        float x = 0.5f * (item + 1);
        memcpy(out + 3 * item, (float[]){3 * x + 1, expf(x), sinf(x)}, sizeof(float[3]));
    }
    ON_READ;
    return CL_SUCCESS;
}

__attribute__((constructor)) static void start(void) {
    table[GetPlatformInfo] = platform_info;
    table[GetDeviceIDs] = devices;
    table[GetDeviceInfo] = device_info;
    table[CreateContext] = create;
    table[CreateCommandQueue] = create;
    table[CreateProgramWithSource] = create;
    table[CreateKernel] = create;
    table[CreateBuffer] = create;
    table[BuildProgram] = build;
    table[GetProgramBuildInfo] = succeed;
    table[SetKernelArg] = succeed;
    table[EnqueueNDRangeKernel] = succeed;
    table[EnqueueReadBuffer] = read_buffer;
    ON_LOAD;
}

void *clGetExtensionFunctionAddress(const char *name) {
    if (!strcmp(name, "clGetPlatformInfo")) return platform_info;
    return strcmp(name, "clIcdGetPlatformIDsKHR") ? NULL : list;
}
