// A stand-in for CUDA, under which ONNX Runtime's real CUDA provider loads and runs.
// Device memory is host memory, and kernels do nothing. Every call not defined here succeeds.
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define OUT_OF_MEMORY 2
#define PAGE 4096
#define DEVICE_TO_DEVICE 3
#define RETURNS(name, value) int name(int *out) { *out = value; return 0; }
#define MAKES_HANDLE(name) int name(void **out) { *out = malloc(1); return 0; }

_Atomic long mock_copies, mock_registrations;
size_t mock_card_bytes = 80UL << 30;
static _Atomic size_t used_bytes;
static _Thread_local long launches;

RETURNS(cudaGetDeviceCount, 1) RETURNS(cudaGetDevice, 0) RETURNS(cuDeviceGet, 0)
RETURNS(cudaRuntimeGetVersion, 13000) RETURNS(cudaDriverGetVersion, 13000)
RETURNS(cuDriverGetVersion, 13000) RETURNS(cudaDeviceGetAttribute, 1024)
RETURNS(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 2)
MAKES_HANDLE(cudaStreamCreateWithFlags) MAKES_HANDLE(cudaEventCreateWithFlags)
MAKES_HANDLE(cublasCreate_v2) MAKES_HANDLE(cublasLtCreate) MAKES_HANDLE(cudnnCreate)

int cuInit(void) { return 0; }
int cuDeviceGetName(char *name) { strcpy(name, "a mock GPU"); return 0; }
// With this variable set, the provider has no code for the GPU: a launch leaves error 209.
int cudaGetLastError(void) { return launches && getenv("MOCK_NO_KERNEL_IMAGE") ? 209 : 0; }
const char *cudaGetErrorName(void) { return "mock"; }
const char *cudaGetErrorString(int error) {
    return error == 209 ? "no kernel image is available for execution on the device" : "mock";
}
int cudaStreamIsCapturing(void *stream, int *status) { *status = 0; return 0; }

// An H100's limits, at their byte offsets in cudaDeviceProp.
int cudaGetDeviceProperties(char *properties) {
    static const int fields[][2] = {
        {296, 49152}, {308, 32}, {320, 1024}, {324, 1024}, {328, 1024}, {332, 64},
        {336, 2147483647}, {340, 65535}, {344, 65535}, {360, 9}, {384, 132}, {604, 2048},
        {624, 233472}, {672, 232448},
    };
    memset(properties, 0, 1008);
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        memcpy(properties + fields[i][0], &fields[i][1], sizeof(int));
    return 0;
}

int cudaGetDeviceProperties_v2(char *properties) { return cudaGetDeviceProperties(properties); }

// A block's first page holds its size.
int cudaMalloc(char **out, size_t bytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    size_t used = used_bytes;
    do {
        if (used + bytes > mock_card_bytes) return OUT_OF_MEMORY;
    } while (!atomic_compare_exchange_weak(&used_bytes, &used, used + bytes));
    size_t *block = mmap(NULL, PAGE + bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    *block = bytes;
    *out = (char *)block + PAGE;
    return 0;
}

int cudaFree(char *memory) {
    if (!memory) return 0;
    size_t *block = (size_t *)(memory - PAGE);
    used_bytes -= *block;
    return munmap(block, PAGE + *block);
}

int cudaMemGetInfo(size_t *free, size_t *total) {
    *free = (*total = mock_card_bytes) - used_bytes;
    return 0;
}

int cudaMallocHost(void **out, size_t bytes) { return posix_memalign(out, PAGE, bytes); }
int cudaFreeHost(void *memory) { free(memory); return 0; }
int cudaMemcpy(void *to, void *from, size_t bytes, int kind) {
    mock_copies += kind != DEVICE_TO_DEVICE;
    memmove(to, from, bytes);
    return 0;
}

int cudaMemcpyAsync(void *to, void *from, size_t bytes, int kind) {
    return cudaMemcpy(to, from, bytes, kind);
}

int cudaHostRegister(void) { mock_registrations++; return 0; }
int cudaHostUnregister(void) { return 0; }
int cudaStreamEndCapture(void *stream, void **graph) { *graph = malloc(1); return 0; }

// Kernels take a while, so that runs on several threads hold their memory at the same time.
int cudaLaunchKernel(void) { launches++; return 0; }
int __cudaLaunchKernel(void) { return cudaLaunchKernel(); }
int cudaStreamSynchronize(void) {
    if (launches) usleep(100 * launches);
    launches = 0;
    return 0;
}

// What it takes to open an LSTM: each of its weights has one element, at the start of their space.
int cudnnDropoutGetStatesSize(void *handle, size_t *bytes) { *bytes = PAGE; return 0; }
int cudnnGetRNNWeightSpaceSize(void *handle, void *rnn, size_t *bytes) { *bytes = PAGE; return 0; }
int cudnnGetRNNWeightParams(void *handle, void *rnn, int layer, size_t bytes, void *space, int id,
                            void *matrix_kind, void **matrix, void *bias_kind, void **bias) {
    *matrix = *bias = space;
    return 0;
}
int cudnnGetTensorNdDescriptor(void *tensor, int most, int *type, int *axes, int *sizes,
                               int *strides) {
    for (*axes = 0; *axes < most; ++*axes) sizes[*axes] = strides[*axes] = 1;
    return 0;
}

// With this variable set, cuDNN has no code for the GPU.
int cudnnRNNForward(void) { return getenv("MOCK_NO_CUDNN_CODE") ? 5000 : 0; }
const char *cudnnGetErrorString(void) { return "mock"; }

int cudnnGetRNNTempSpaceSizes(void *handle, void *rnn, int mode, void *x, size_t *work, size_t *reserve) {
    *work = *reserve = 1 << 20;
    return 0;
}
