// Enough of the runtime API for host code to parse, so that its launches can be read. None of it is ever run, so most
// functions take any arguments.
#pragma once

enum cudaError {
    cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation, cudaErrorInitializationError,
    cudaErrorCudartUnloading, cudaErrorInvalidConfiguration = 9, cudaErrorInsufficientDriver = 35,
    cudaErrorInvalidDeviceFunction = 98, cudaErrorNoDevice = 100, cudaErrorInvalidDevice, cudaErrorNotReady = 600,
    cudaErrorIllegalAddress = 700, cudaErrorLaunchOutOfResources, cudaErrorPeerAccessAlreadyEnabled = 704,
    cudaErrorPeerAccessNotEnabled, cudaErrorAssert = 710, cudaErrorLaunchFailure = 719, cudaErrorNotSupported = 801,
    cudaErrorUnknown = 999
};
typedef cudaError cudaError_t;
enum cudaMemcpyKind {
    cudaMemcpyHostToHost, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice, cudaMemcpyDefault
};
enum cudaFuncCache {
    cudaFuncCachePreferNone, cudaFuncCachePreferShared, cudaFuncCachePreferL1, cudaFuncCachePreferEqual
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize = 8, cudaFuncAttributePreferredSharedMemoryCarveout };
enum cudaLimit { cudaLimitStackSize, cudaLimitPrintfFifoSize, cudaLimitMallocHeapSize };
enum cudaComputeMode { cudaComputeModeDefault, cudaComputeModeExclusive, cudaComputeModeProhibited };
enum cudaStreamCaptureMode {
    cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal, cudaStreamCaptureModeRelaxed
};
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
enum cudaDeviceAttr {
    cudaDevAttrMaxThreadsPerBlock = 1, cudaDevAttrMaxBlockDimX, cudaDevAttrMaxBlockDimY, cudaDevAttrMaxBlockDimZ,
    cudaDevAttrMaxGridDimX, cudaDevAttrMaxGridDimY, cudaDevAttrMaxGridDimZ, cudaDevAttrMaxSharedMemoryPerBlock,
    cudaDevAttrTotalConstantMemory, cudaDevAttrWarpSize, cudaDevAttrClockRate = 13, cudaDevAttrMultiProcessorCount = 16,
    cudaDevAttrIntegrated = 18, cudaDevAttrComputeMode = 20, cudaDevAttrMemoryClockRate = 36,
    cudaDevAttrMaxThreadsPerMultiProcessor = 39, cudaDevAttrComputeCapabilityMajor = 75,
    cudaDevAttrComputeCapabilityMinor, cudaDevAttrMaxSharedMemoryPerMultiprocessor = 81,
    cudaDevAttrCooperativeLaunch = 95, cudaDevAttrMaxSharedMemoryPerBlockOptin = 97
};
enum {
    cudaStreamDefault = 0, cudaStreamNonBlocking, cudaEventDefault = 0, cudaEventBlockingSync, cudaEventDisableTiming,
    cudaHostAllocDefault = 0, cudaHostAllocPortable, cudaHostAllocMapped, cudaHostAllocWriteCombined = 4,
    cudaHostRegisterDefault = 0, cudaHostRegisterPortable, cudaHostRegisterMapped, cudaHostRegisterReadOnly = 8,
    cudaMemAttachGlobal = 1, cudaMemAttachHost, cudaMemAttachSingle = 4, cudaDeviceScheduleAuto = 0,
    cudaDeviceScheduleSpin, cudaDeviceScheduleBlockingSync = 4, cudaDeviceMapHost = 8, cudaCpuDeviceId = -1,
    cudaSharedmemCarveoutMaxShared = 100
};

typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;
typedef struct CUgraph_st* cudaGraph_t;
typedef struct CUgraphExec_st* cudaGraphExec_t;
typedef struct CUgraphNode_st* cudaGraphNode_t;
typedef struct CUmemPoolHandle_st* cudaMemPool_t;
typedef struct cudaGraphicsResource* cudaGraphicsResource_t;
typedef unsigned long long cudaGraphConditionalHandle;
__LW_DEVICE void cudaGraphSetConditional(cudaGraphConditionalHandle, unsigned) { __lw_unknown<int>("a graph"); }
typedef void (*cudaHostFn_t)(void*);
#define cudaStreamLegacy ((cudaStream_t)1)
#define cudaStreamPerThread ((cudaStream_t)2)

struct cudaDeviceProp {
    char name[256];
    size_t totalGlobalMem, totalConstMem, sharedMemPerBlock, sharedMemPerBlockOptin, sharedMemPerMultiprocessor;
    size_t memPitch, textureAlignment;
    int major, minor, warpSize, multiProcessorCount, maxThreadsPerBlock, maxThreadsPerMultiProcessor, maxThreadsDim[3];
    int maxGridSize[3], maxBlocksPerMultiProcessor, regsPerBlock, regsPerMultiprocessor, clockRate, memoryClockRate;
    int memoryBusWidth, l2CacheSize, computeMode, integrated, canMapHostMemory, concurrentKernels, deviceOverlap;
    int asyncEngineCount, unifiedAddressing, managedMemory, concurrentManagedAccess, pageableMemoryAccess, ECCEnabled;
    int cooperativeLaunch, pciBusID, pciDeviceID, pciDomainID, kernelExecTimeoutEnabled, tccDriver;
};
struct cudaFuncAttributes {
    size_t sharedSizeBytes, constSizeBytes, localSizeBytes;
    int maxThreadsPerBlock, numRegs, ptxVersion, binaryVersion, maxDynamicSharedSizeBytes;
};
struct cudaExtent { size_t width, height, depth; };
struct cudaPos { size_t x, y, z; };
struct cudaPitchedPtr { void* ptr; size_t pitch, xsize, ysize; };
struct cudaMemcpy3DParms {
    struct cudaArray *srcArray, *dstArray;
    cudaPos srcPos, dstPos;
    cudaPitchedPtr srcPtr, dstPtr;
    cudaExtent extent;
    cudaMemcpyKind kind;
};
struct cudaKernelNodeParams {
    void* func;
    dim3 gridDim, blockDim;
    unsigned sharedMemBytes;
    void **kernelParams, **extra;
};
cudaExtent make_cudaExtent(size_t, size_t, size_t);
cudaPos make_cudaPos(size_t, size_t, size_t);
cudaPitchedPtr make_cudaPitchedPtr(void*, size_t, size_t, size_t);

// Clang reads `<<<...>>>` as a call of one of these two.
extern "C" cudaError_t cudaConfigureCall(dim3 grid, dim3 block, size_t shared = 0, cudaStream_t stream = 0);
extern "C" unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared = 0, cudaStream_t stream = 0);
template <class F>
cudaError_t cudaLaunchKernel(F* kernel, dim3 grid, dim3 block, void** arguments, size_t shared = 0, cudaStream_t = 0);
template <class F>
cudaError_t cudaLaunchCooperativeKernel(F* kernel, dim3 grid, dim3 block, void** arguments, size_t shared = 0,
                                        cudaStream_t = 0);
enum cudaLaunchAttributeID {
    cudaLaunchAttributeCooperative = 2, cudaLaunchAttributeClusterDimension = 4,
    cudaLaunchAttributeProgrammaticStreamSerialization = 6
};
struct cudaLaunchAttribute {
    cudaLaunchAttributeID id;
    union { int cooperative, programmaticStreamSerializationAllowed; uint3 clusterDim; } val;
};
struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
    cudaLaunchAttribute* attrs;
    unsigned numAttrs;
};
template <class F, class... A> cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, F* kernel, A&&...);
__host__ __device__ const char *cudaGetErrorString(cudaError_t), *cudaGetErrorName(cudaError_t);

#define __LW_API(name) template <class... A> __host__ __device__ cudaError_t name(const A&...);
__LW_API(cudaGetLastError) __LW_API(cudaPeekAtLastError) __LW_API(cudaDeviceSynchronize) __LW_API(cudaThreadSynchronize)
__LW_API(cudaDeviceReset) __LW_API(cudaThreadExit) __LW_API(cudaSetDevice) __LW_API(cudaGetDevice)
__LW_API(cudaGetDeviceCount) __LW_API(cudaGetDeviceProperties) __LW_API(cudaDeviceGetAttribute)
__LW_API(cudaSetDeviceFlags) __LW_API(cudaDeviceSetLimit) __LW_API(cudaDeviceGetLimit)
__LW_API(cudaDeviceSetCacheConfig) __LW_API(cudaDeviceCanAccessPeer) __LW_API(cudaDeviceEnablePeerAccess)
__LW_API(cudaDeviceDisablePeerAccess) __LW_API(cudaDeviceGetStreamPriorityRange) __LW_API(cudaDriverGetVersion)
__LW_API(cudaRuntimeGetVersion) __LW_API(cudaMalloc) __LW_API(cudaMallocHost) __LW_API(cudaMallocManaged)
__LW_API(cudaMallocPitch) __LW_API(cudaMalloc3D) __LW_API(cudaMallocAsync) __LW_API(cudaHostAlloc)
__LW_API(cudaHostRegister) __LW_API(cudaHostUnregister) __LW_API(cudaHostGetDevicePointer) __LW_API(cudaFree)
__LW_API(cudaFreeHost) __LW_API(cudaFreeAsync) __LW_API(cudaMemGetInfo) __LW_API(cudaMemAdvise)
__LW_API(cudaMemPrefetchAsync) __LW_API(cudaMemcpy) __LW_API(cudaMemcpyAsync) __LW_API(cudaMemcpy2D)
__LW_API(cudaMemcpy2DAsync) __LW_API(cudaMemcpy3D) __LW_API(cudaMemcpyPeer) __LW_API(cudaMemcpyPeerAsync)
__LW_API(cudaMemcpyToSymbol) __LW_API(cudaMemcpyToSymbolAsync) __LW_API(cudaMemcpyFromSymbol)
__LW_API(cudaMemcpyFromSymbolAsync) __LW_API(cudaGetSymbolAddress) __LW_API(cudaMemset) __LW_API(cudaMemsetAsync)
__LW_API(cudaMemset2D) __LW_API(cudaStreamCreate) __LW_API(cudaStreamCreateWithFlags)
__LW_API(cudaStreamCreateWithPriority) __LW_API(cudaStreamDestroy) __LW_API(cudaStreamSynchronize)
__LW_API(cudaStreamQuery) __LW_API(cudaStreamWaitEvent) __LW_API(cudaStreamAddCallback)
__LW_API(cudaStreamAttachMemAsync) __LW_API(cudaStreamBeginCapture) __LW_API(cudaStreamEndCapture)
__LW_API(cudaStreamIsCapturing) __LW_API(cudaEventCreate) __LW_API(cudaEventCreateWithFlags) __LW_API(cudaEventDestroy)
__LW_API(cudaEventRecord) __LW_API(cudaEventQuery) __LW_API(cudaEventSynchronize) __LW_API(cudaEventElapsedTime)
__LW_API(cudaFuncSetAttribute) __LW_API(cudaFuncGetAttributes) __LW_API(cudaFuncSetCacheConfig)
__LW_API(cudaLaunchHostFunc) __LW_API(cudaGraphCreate) __LW_API(cudaGraphInstantiate) __LW_API(cudaGraphLaunch)
__LW_API(cudaGraphDestroy) __LW_API(cudaGraphExecDestroy) __LW_API(cudaGraphAddKernelNode)
__LW_API(cudaOccupancyMaxActiveBlocksPerMultiprocessor) __LW_API(cudaOccupancyMaxPotentialBlockSize)
__LW_API(cudaProfilerStart) __LW_API(cudaProfilerStop)
__LW_API(cudaGraphicsMapResources) __LW_API(cudaGraphicsUnmapResources) __LW_API(cudaGraphicsResourceGetMappedPointer)
