// Hands the launchers of kernels.py to test_launchers.py. Each function gives the error's text, or null.
#include "kernels.hpp"

using namespace lanewise::exported::kernels;
using lanewise::Array;
using Int = std::int64_t;

// As the test describes an array.
struct Given {
    void* data;
    Int shape[2], strides[2];
    template <class T> operator Array<T, 1>() const { return {(T*)data, {shape[0]}, {strides[0]}}; }
    template <class T> operator Array<T, 2>() const { return {(T*)data, {shape[0], shape[1]}, {strides[0], strides[1]}}; }
};

static std::unique_ptr<Kernels> gpu;

template <class Work> const char* attempt(Work work) {
    static std::string text;
    try {
        return work(), nullptr;
    } catch (const lanewise::KernelError& error) {
        text = error.code + " " + error.file + " " + std::to_string(error.line) + " " + std::to_string(error.thread[0]) + " " +
               std::to_string(error.block[0]) + "\n" + error.what();
    } catch (const lanewise::Error& error) {
        text = error.what();
    }
    return text.c_str();
}

#define EXPORT(name, ...) \
    extern "C" const char* name([[maybe_unused]] const Given* a, [[maybe_unused]] const Int* n) { return attempt([&] { __VA_ARGS__; }); }

EXPORT(load, gpu = std::make_unique<Kernels>())
EXPORT(unload, gpu.reset())
EXPORT(synchronize, gpu->synchronize())
EXPORT(saxpy, gpu->saxpy(2, a[0], a[1], (CUstream)n[0]))
EXPORT(saxpy_by_pointer, gpu->saxpy(2, {(float*)a[0].data, a[0].shape[0]}, {(float*)a[1].data, {a[1].shape[0]}}))
EXPORT(differences_i32, gpu->differences(a[0].operator Array<std::int32_t, 1>(), a[1], a[2]))
EXPORT(differences_f64, gpu->differences({(double*)a[0].data, a[0].shape[0]}, a[1], a[2]))
EXPORT(below, gpu->below(a[0], a[1]))
EXPORT(below_in_c_order, gpu->below({(float*)a[0].data, {a[0].shape[0], a[0].shape[1]}}, a[1]))
EXPORT(shift, gpu->shift(true, Kernel{{1.5f, 0}, -7}, {lanewise::f16{0x4000}, 0.25}, a[0]))
EXPORT(gather, gpu->gather(a[0], a[1], a[2]))
EXPORT(trusting, gpu->trusting(a[0], a[1], n[0], a[2]))
EXPORT(greet, gpu->greet({n[0], n[1]}, 0.1f, n[2], n[3]))
