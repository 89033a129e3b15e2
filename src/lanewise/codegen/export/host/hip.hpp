// The calls that launchers make to HIP's runtime. Link with libamdhip64.
#ifndef LANEWISE_FORMAT1_HIP_HPP
#define LANEWISE_FORMAT1_HIP_HPP

#include <hip/hip_runtime_api.h>

#include "module.hpp"

namespace lanewise {
inline namespace format1 {
namespace host {

struct Hip {
    using Stream = hipStream_t;
    using Function = hipFunction_t;
    using Place = int;

    static void check(const std::string& call, hipError_t status) {
        if (status != hipSuccess)
            throw TargetError(status == hipErrorOutOfMemory ? "out-of-memory" : "driver-failure", call + " gave " + hipGetErrorName(status));
    }

    static Place current() {
        int device;
        check("hipGetDevice", hipGetDevice(&device));
        return device;
    }

    // Makes a device current until the end of the scope.
    struct Current {
        explicit Current(Place device) : before(current()) { check("hipSetDevice", hipSetDevice(device)); }
        Current(const Current&) = delete;
        ~Current() { (void)hipSetDevice(before); }
        Place before;
    };

    static hipModule_t load(const std::vector<const void*>& images) {
        for (const void* image : images) {
            hipModule_t module;
            const hipError_t status = hipModuleLoadData(&module, image);
            if (status == hipSuccess) return module;
            if (status == hipErrorOutOfMemory) check("hipModuleLoadData", status);
            // Clear the error, so that the caller's next hipGetLastError does not report it.
            (void)hipGetLastError();
        }
        throw TargetError("unsupported-device", "the kernels were not built for this GPU: add it with `lanewise build --arch`");
    }

    static Function find(hipModule_t module, const char* name) {
        hipFunction_t function;
        check("hipModuleGetFunction", hipModuleGetFunction(&function, module, name));
        return function;
    }

    static std::uint64_t allocate(std::size_t size) {
        void* pointer;
        check("hipMalloc", hipMalloc(&pointer, size));
        return reinterpret_cast<std::uint64_t>(pointer);
    }

    static void* at(std::uint64_t address) { return reinterpret_cast<void*>(address); }
    static void unload(hipModule_t module) { (void)hipModuleUnload(module); }
    static void release(std::uint64_t address) { (void)hipFree(at(address)); }
    static void clear(std::uint64_t address, std::size_t size) { check("hipMemsetAsync", hipMemsetAsync(at(address), 0, size, nullptr)); }
    static void read(void* to, std::uint64_t from, std::size_t size) { check("hipMemcpyDtoH", hipMemcpyDtoH(to, at(from), size)); }
    static void wait_for(Stream stream) { check("hipStreamSynchronize", hipStreamSynchronize(stream)); }
    static void synchronize() { check("hipDeviceSynchronize", hipDeviceSynchronize()); }

    static void launch(Function function, Grid grid, Grid block, std::vector<char>& packed, Stream stream) {
        if (grid.x * block.x >> 32)
            throw ArgumentError("bad-launch", "grid", "fewer than 2^32 threads along x, as HIP has it", std::to_string(grid.x * block.x));
        std::size_t size = packed.size();
        void* extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, packed.data(), HIP_LAUNCH_PARAM_BUFFER_SIZE, &size, HIP_LAUNCH_PARAM_END};
        check("hipModuleLaunchKernel",
              hipModuleLaunchKernel(function, grid.x, grid.y, grid.z, block.x, block.y, block.z, 0, stream, nullptr, extra));
    }
};

}  // namespace host
}  // namespace format1
}  // namespace lanewise

#endif
