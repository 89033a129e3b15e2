// The stand-in driver's symbols, which driver/ supplies. cuda-bindings asks for each by name.
extern "C" {
void* (*stand_in_lookup)(const char*);

int cuGetProcAddress_v2(const char* name, void** function, int, unsigned long long, int* status) {
    *function = stand_in_lookup(name);
    if (status) *status = !*function;
    return 0;
}

// C++ hosts link against these. All parameters are integers or pointers, so passing on too many does no harm.
using W = unsigned long long;
#define SYMBOL(name, version)                                                                               \
    int name##version(W a, W b, W c, W d, W e, W f, W g, W h, W i, W j, W k) {                              \
        return ((int (*)(W, W, W, W, W, W, W, W, W, W, W))stand_in_lookup(#name))(a, b, c, d, e, f, g, h, i, j, k); \
    }
SYMBOL(cuInit, ) SYMBOL(cuDeviceGet, ) SYMBOL(cuDevicePrimaryCtxRetain, ) SYMBOL(cuGetErrorName, )
SYMBOL(cuCtxGetCurrent, ) SYMBOL(cuCtxPushCurrent, _v2) SYMBOL(cuCtxPopCurrent, _v2) SYMBOL(cuCtxSynchronize, )
SYMBOL(cuStreamCreate, ) SYMBOL(cuStreamDestroy, _v2) SYMBOL(cuStreamSynchronize, )
SYMBOL(cuMemAlloc, _v2) SYMBOL(cuMemFree, _v2) SYMBOL(cuMemsetD8Async, ) SYMBOL(cuMemcpyHtoD, _v2) SYMBOL(cuMemcpyDtoH, _v2)
SYMBOL(cuModuleLoadData, ) SYMBOL(cuModuleUnload, ) SYMBOL(cuModuleGetFunction, ) SYMBOL(cuLaunchKernel, )
}
