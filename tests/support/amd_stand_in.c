/* A stand-in for AMD's runtimes, built as the HSA library with -DHSA and as HIP with -DHIP.
 *
 * It plays one GPU, GPU_TARGET, and holds every call to what the real one demands. STAND_IN_FAULT names a
 * way to go wrong. With -DREAL_HEADERS its definitions are compiled against AMD's own declarations. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef REAL_HEADERS
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>
#include <hsa/hsa.h>
#else
typedef int hsa_status_t, hsa_agent_info_t, hipError_t, hipMemcpyKind, hiprtcResult;
typedef struct { uint64_t handle; } hsa_agent_t;
typedef void *hipModule_t, *hipFunction_t, *hipStream_t, *hiprtcProgram;
typedef struct { char name[256], others[140], gcnArchName[256]; } hipDeviceProp_t;
#endif

static inline int fault(const char *name) {
    const char *wanted = getenv("STAND_IN_FAULT");
    return wanted && !strcmp(wanted, name);
}

static inline int hidden(const char *variable) {
    const char *value = getenv(variable);
    return value && value[0] != '0';
}

/* Null for a malformed override. */
static inline const char *target(void) {
    static char name[64];
    const char *override = getenv("HSA_OVERRIDE_GFX_VERSION_1");
    unsigned major, minor, stepping;
    char rest;
    if (!override) override = getenv("HSA_OVERRIDE_GFX_VERSION");
    if (!override) return GPU_TARGET;
    if (sscanf(override, "%u.%u.%u%c", &major, &minor, &stepping, &rest) != 3) return NULL;
    snprintf(name, sizeof name, "gfx%u%x%x", major, minor, stepping);
    return name;
}

#ifdef HSA
hsa_status_t hsa_init(void) {
    if (fault("crash-in-init") || getenv("HSA_STAND_IN_POISON")) *(volatile int *)8 = 0;
    return (hsa_status_t)(target() ? 0 : 0x1008);
}

hsa_status_t hsa_iterate_agents(hsa_status_t (*callback)(hsa_agent_t, void *), void *data) {
    hsa_agent_t cpu = {0x100000001}, gpu = {0x100000002};
    callback(cpu, data);
    if (!fault("unknown-gpu") && !hidden("ROCR_VISIBLE_DEVICES")) callback(gpu, data);
    return (hsa_status_t)0;
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void *value) {
    if (agent.handle >> 32 != 1) return (hsa_status_t)0x1004;
    if (attribute == 17) *(int *)value = agent.handle == 0x100000002;
    else if (attribute == 0) strncpy((char *)value, target(), 64);
    else return (hsa_status_t)0x1001;
    return (hsa_status_t)0;
}
#endif

#ifdef HIP
#define OK ((hipError_t)0)
#define INVALID ((hipError_t)1)
#define NO_DEVICE ((hipError_t)100)
static char code[256] = "\177ELF..............\340\0square.kd", *const code_target = code + 64;
static float memory[64];

static int count(void) {
    return target() && !hidden("ROCR_VISIBLE_DEVICES") && !hidden("HIP_VISIBLE_DEVICES");
}

hipError_t hipInit(unsigned flags) { return flags ? INVALID : count() ? OK : NO_DEVICE; }
hipError_t hipGetDeviceCount(int *number) { return (*number = count()) ? OK : NO_DEVICE; }
hipError_t hipSetDevice(int device) { return device ? INVALID : OK; }
hipError_t hipDeviceSynchronize(void) { return OK; }
hipError_t hipModuleUnload(hipModule_t module) { return (void *)module == code ? OK : INVALID; }
hipError_t hipFree(void *pointer) { return pointer == memory ? OK : INVALID; }
const char *hipGetErrorName(hipError_t error) { return error == 209 ? "hipErrorNoBinaryForGpu" : "hipError"; }

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
    memset(properties, 0, sizeof *properties);
    strcpy(properties->name, "Stand-in Radeon");
    strcpy(properties->gcnArchName, target());
    return device ? INVALID : OK;
}

/* An offload bundle, whose table comes first, or the output of the compiler below. */
hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    const char *at = (const char *)image + 32;
    uint64_t entries, length;
    int fits = !memcmp(image, code, 4) && !strcmp((const char *)image + 64, target());
    if (!memcmp(image, "__CLANG_OFFLOAD_BUNDLE__", 24))
        for (memcpy(&entries, at - 8, 8); entries--; at += 24 + length) {
            size_t size = strlen(target());
            memcpy(&length, at + 16, 8);
            fits |= length > size && !memcmp(at + 24 + length - size, target(), size);
        }
    *module = (hipModule_t)code;
    return (hipError_t)(fits ? 0 : 209);
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    *function = (hipFunction_t)memory;
    return (void *)module == code && !strcmp(name, "square") ? OK : INVALID;
}

hipError_t hipMalloc(void **pointer, size_t size) {
    *pointer = memset(memory, 0xff, sizeof memory);
    return fault("full") ? (hipError_t)2 : size == sizeof memory ? OK : INVALID;
}

hipError_t hipMemcpy(void *to, const void *from, size_t size, hipMemcpyKind kind) {
    if (size != sizeof memory || (kind == 1 ? to != memory : kind != 2 || from != memory)) return INVALID;
    memcpy(to, from, size);
    return OK;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                 unsigned x, unsigned y, unsigned z, unsigned shared, hipStream_t stream,
                                 void **parameters, void **extra) {
    float *out = *(float **)parameters[0], offset = *(float *)parameters[1];
    if (getenv("STAND_IN_LAUNCHES")) {
        FILE *log = fopen(getenv("STAND_IN_LAUNCHES"), "a");
        fprintf(log, "%s\n", target());
        fclose(log);
    }
    if ((void *)function != memory || grid_x * grid_y * grid_z * y * z != 1 || x > 64) return INVALID;
    if (shared || stream || extra || out != memory) return INVALID;
    if (fault("launch")) return (hipError_t)719;
    for (unsigned thread = 0; thread < x; thread++)
        out[thread] += offset + thread * thread + (fault("wrong-value") && thread == 63);
    return OK;
}

hiprtcResult hiprtcCreateProgram(hiprtcProgram *program, const char *source, const char *name, int headers,
                                 const char **contents, const char **names) {
    *program = (hiprtcProgram)code;
    return (hiprtcResult)(strstr(source, "square") && name && !headers && !contents && !names ? 0 : 3);
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int options, const char **values) {
    if ((void *)program != code || options != 1 || sscanf(values[0], "--offload-arch=%63s", code_target) != 1)
        return (hiprtcResult)3;
    return (hiprtcResult)(fault("compile") || (fault("old") && strcmp(code_target, "gfx90a")) ? 6 : 0);
}

static const char log_text[] = "In file included from square.hip:1:\nfatal error: 'limits' file not found";
hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram program, size_t *size) {
    *size = sizeof log_text;
    return (hiprtcResult)!program;
}
hiprtcResult hiprtcGetProgramLog(hiprtcProgram program, char *log) {
    strcpy(log, log_text);
    return (hiprtcResult)!program;
}
hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t *size) {
    *size = sizeof code;
    return (hiprtcResult)!program;
}
hiprtcResult hiprtcGetCode(hiprtcProgram program, char *out) {
    memcpy(out, code, sizeof code);
    return (hiprtcResult)!program;
}
#endif
