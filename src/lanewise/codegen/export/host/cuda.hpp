// The calls that launchers make to CUDA's driver API. Link with libcuda. Memory and streams from the runtime API
// work too.
#ifndef LANEWISE_FORMAT1_CUDA_HPP
#define LANEWISE_FORMAT1_CUDA_HPP

#include <cuda.h>

#include "module.hpp"

namespace lanewise {
inline namespace format1 {
namespace host {

struct Cuda {
    using Stream = CUstream;
    using Function = CUfunction;
    using Place = CUcontext;

    static void check(const std::string& call, CUresult status) {
        const char* name = nullptr;
        if (status == CUDA_SUCCESS) return;
        cuGetErrorName(status, &name);
        throw TargetError(status == CUDA_ERROR_OUT_OF_MEMORY ? "out-of-memory" : "driver-failure",
                          call + " gave " + (name ? name : std::to_string(status)));
    }

    static Place current() {
        CUcontext context = nullptr;
        if (cuCtxGetCurrent(&context) != CUDA_SUCCESS || !context)
            throw TargetError("missing-driver", "no GPU is current in this thread: call cudaSetDevice or cuCtxSetCurrent first");
        return context;
    }

    // Makes a context current until the end of the scope.
    struct Current {
        explicit Current(Place context) { check("cuCtxPushCurrent", cuCtxPushCurrent(context)); }
        Current(const Current&) = delete;
        ~Current() {
            CUcontext context;
            cuCtxPopCurrent(&context);
        }
    };

    static CUmodule load(const std::vector<const void*>& images) {
        for (const void* image : images) {
            CUmodule module;
            const CUresult status = cuModuleLoadData(&module, image);
            if (status == CUDA_SUCCESS) return module;
            if (image == images.back() && status != CUDA_ERROR_NO_BINARY_FOR_GPU && status != CUDA_ERROR_INVALID_PTX)
                check("cuModuleLoadData", status);
        }
        throw TargetError("unsupported-device", "the kernels were not built for this GPU: add it with `lanewise build --arch`");
    }

    static Function find(CUmodule module, const char* name) {
        CUfunction function;
        check("cuModuleGetFunction", cuModuleGetFunction(&function, module, name));
        return function;
    }

    static std::uint64_t allocate(std::size_t size) {
        CUdeviceptr address;
        check("cuMemAlloc", cuMemAlloc(&address, size));
        return address;
    }

    static void unload(CUmodule module) { cuModuleUnload(module); }
    static void release(std::uint64_t address) { cuMemFree(address); }
    static void clear(std::uint64_t address, std::size_t size) { check("cuMemsetD8Async", cuMemsetD8Async(address, 0, size, nullptr)); }
    static void read(void* to, std::uint64_t from, std::size_t size) { check("cuMemcpyDtoH", cuMemcpyDtoH(to, from, size)); }
    static void wait_for(Stream stream) { check("cuStreamSynchronize", cuStreamSynchronize(stream)); }
    static void synchronize() { check("cuCtxSynchronize", cuCtxSynchronize()); }

    static void launch(Function function, Grid grid, Grid block, std::vector<char>& packed, Stream stream) {
        std::size_t size = packed.size();
        void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, packed.data(), CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
        check("cuLaunchKernel", cuLaunchKernel(function, grid.x, grid.y, grid.z, block.x, block.y, block.z, 0, stream, nullptr, extra));
    }
};

}  // namespace host
}  // namespace format1
}  // namespace lanewise

#endif
