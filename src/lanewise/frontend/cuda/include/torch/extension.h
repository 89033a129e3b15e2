// What a PyTorch extension's kernels use: scalar types, accessors and dispatch macros. The rest is declared only so that
// the host code around a launch parses, and so takes any arguments.
#pragma once
#include <cuda_bf16.h>

#include <algorithm>
#include <iostream>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#define C10_HOST_DEVICE __host__ __device__
#define C10_DEVICE __device__
#define C10_WARP_SIZE 32
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__(threads)
#define C10_LAUNCH_BOUNDS_2(threads, blocks) __launch_bounds__(threads, blocks)
#define CUDA_KERNEL_ASSERT(...) __lw_assert(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__)
#define CUDA_KERNEL_LOOP_TYPE(i, n, T) \
    for (T i = (T)blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)
#define CUDA_KERNEL_LOOP(i, n) CUDA_KERNEL_LOOP_TYPE(i, n, int)

// A failed check leaves the function, which tells the reader of launches what holds after it.
#define TORCH_CHECK(holds, ...) do { if (!(holds)) abort(); } while (0)
#define TORCH_INTERNAL_ASSERT TORCH_CHECK
#define TORCH_CHECK_EQ(a, b) TORCH_CHECK((a) == (b))
#define AT_ASSERT TORCH_CHECK
#define AT_ASSERTM TORCH_CHECK
#define AT_ERROR(...) abort()
#define TORCH_WARN(...) ((void)0)
#define C10_CUDA_CHECK(call) ((void)(call))
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define C10_CUDA_KERNEL_LAUNCH_CHECK() ((void)0)
#define __LW_JOIN(a, b) a##b
#define __LW_REGISTRATION(line, m) static void __LW_JOIN(__lw_registration, line)(c10::__Registry & m)
#define PYBIND11_MODULE(name, m) __LW_REGISTRATION(__COUNTER__, m)
#define TORCH_LIBRARY(name, m) __LW_REGISTRATION(__COUNTER__, m)
#define TORCH_LIBRARY_FRAGMENT(name, m) __LW_REGISTRATION(__COUNTER__, m)
#define TORCH_LIBRARY_IMPL(name, key, m) __LW_REGISTRATION(__COUNTER__, m)

namespace c10 {

// Unlike CUDA's types, these mix with other numbers: with an integer they stay narrow, and with a float they widen.
#define __LW_TORCH_OPERATOR(H, op)                                                                                     \
    __LW_INLINE H operator op(H a, H b) { return (float)a op (float)b; }                                               \
    template <class T> __LW_INLINE __Mixed<H, T> operator op(H a, T b) { return (float)a op __widened<H>(b); }         \
    template <class T> __LW_INLINE __Mixed<H, T> operator op(T a, H b) { return __widened<H>(a) op (float)b; }         \
    __LW_INLINE H& operator op##=(H& a, const H& b) { return a = a op b; }
#define __LW_TORCH_FLOAT(H, Cuda, Bits)                                                                                \
    struct H {                                                                                                         \
        Bits __x;                                                                                                      \
        H() = default;                                                                                                 \
        __LW_INLINE constexpr H(float x) : __x((Bits)x) {}                                                             \
        __LW_INLINE H(const Cuda& x) : __x(x.__x) {}                                                                   \
        __LW_INLINE constexpr operator float() const { return (float)__x; }                                            \
        __LW_INLINE operator Cuda() const { Cuda same; same.__x = __x; return same; }                                  \
    };                                                                                                                 \
    __LW_TORCH_OPERATOR(H, +) __LW_TORCH_OPERATOR(H, -) __LW_TORCH_OPERATOR(H, *) __LW_TORCH_OPERATOR(H, /)            \
    __LW_INLINE H operator-(H a) { return -(float)a; }
template <class H, class T>
using __Mixed = std::enable_if_t<std::is_arithmetic<T>::value, std::conditional_t<std::is_integral<T>::value, H, T>>;
template <class H, class T> __LW_INLINE auto __widened(T x) {
    if constexpr (std::is_integral<T>::value) return (float)H((float)x);
    else return x;
}
__LW_TORCH_FLOAT(Half, __half, _Float16)
__LW_TORCH_FLOAT(BFloat16, __nv_bfloat16, __bf16)

#define __LW_SCALAR_TYPES(X)                                                                                           \
    X(Byte, uint8_t, kUInt8) X(Char, int8_t, kInt8) X(Short, int16_t, kInt16) X(Int, int, kInt32)                      \
    X(Long, int64_t, kInt64) X(Half, Half, kFloat16) X(Float, float, kFloat32) X(Double, double, kFloat64)             \
    X(Bool, bool, __kBool) X(BFloat16, BFloat16, __kBFloat16)
#define __LW_ENUMERATOR(name, T, other) name,
enum class ScalarType : int8_t { __LW_SCALAR_TYPES(__LW_ENUMERATOR) };
template <ScalarType> struct __TypeOf;
#define __LW_SCALAR_TYPE(name, T, other)                                                                               \
    constexpr ScalarType k##name = ScalarType::name, other = k##name;                                                  \
    template <> struct __TypeOf<k##name> { using type = T; };
__LW_SCALAR_TYPES(__LW_SCALAR_TYPE)

enum class DeviceType { CPU, CUDA };
constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA;
using std::nullopt, std::optional;

struct __Any {
    __Any();
    template <class T> __Any(const T&);
    __Any(std::initializer_list<__Any>);
};
#define __LW_ANY c10::__Any = {}, c10::__Any = {}, c10::__Any = {}, c10::__Any = {}
struct __Registry { __Registry &def(__Any, ...), &impl(__Any, ...); };
struct Device {
    Device(__Any, int = 0);
    bool is_cuda() const, is_cpu() const, operator==(const Device&) const;
    DeviceType type() const;
    int index() const;
};
struct IntArrayRef : std::vector<int64_t> {
    using vector::vector;
    IntArrayRef(const vector&);
    vector vec() const;
};
struct Scalar {
    template <class T> Scalar(T);
    template <class T> T to() const;
};
struct TensorOptions {
    TensorOptions(__Any = {});
    ScalarType dtype() const;
    Device device() const;
    template <class Stream> friend Stream& operator<<(Stream& stream, const TensorOptions&) { return stream; }
    TensorOptions dtype(__Any) const, device(__Any, __Any = {}) const, requires_grad(bool) const, layout(__Any) const;
};
struct DeviceGuard { DeviceGuard(__Any = {}); };
using OptionalDeviceGuard = DeviceGuard;

namespace cuda {
struct CUDAStream {
    operator cudaStream_t() const;
    cudaStream_t stream() const;
};
CUDAStream getCurrentCUDAStream(int = -1), getDefaultCUDAStream(int = -1);
using CUDAGuard = DeviceGuard;
using OptionalCUDAGuard = DeviceGuard;
int current_device();
}  // namespace cuda

}  // namespace c10

#define __LW_TORCH_LIMITS(H, largest, smallest, step)                                                                  \
    template <> struct std::numeric_limits<H> : std::numeric_limits<float> {                                           \
        static constexpr H max() { return largest; }                                                                   \
        static constexpr H lowest() { return -largest; }                                                               \
        static constexpr H min() { return smallest; }                                                                  \
        static constexpr H epsilon() { return step; }                                                                  \
        static constexpr H infinity() { return INFINITY; }                                                             \
    };
__LW_TORCH_LIMITS(c10::Half, 65504.0f, 0x1p-14f, 0x1p-10f)
__LW_TORCH_LIMITS(c10::BFloat16, 0x1.fep127f, 0x1p-126f, 0x1p-7f)

namespace at {
using namespace c10;

template <class T> using opmath_type = std::conditional_t<std::is_class<T>::value, float, T>;
template <class T, bool IsCuda>
using acc_type = std::conditional_t<std::is_integral<T>::value && !std::is_same<T, bool>::value, int64_t,
                                    std::conditional_t<!IsCuda && std::is_same<T, float>::value, double, opmath_type<T>>>;
template <class T> constexpr T ceil_div(T a, T b) { return (a + b - 1) / b; }

template <class T> struct DefaultPtrTraits { typedef T* PtrType; };
template <class T> struct RestrictPtrTraits { typedef T* __restrict__ PtrType; };

// Both kinds of accessor hold their sizes and strides by value.
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
struct GenericPackedTensorAccessor {
    typename Traits<T>::PtrType data_;
    Index sizes_[N], strides_[N];

    __LW_INLINE Index size(Index axis) const { return sizes_[axis]; }
    __LW_INLINE Index stride(Index axis) const { return strides_[axis]; }
    __LW_INLINE T* data() const { return data_; }
    __LW_INLINE decltype(auto) operator[](Index i) const {
        if constexpr (N == 1) return data_[strides_[0] * i];
        else return __row(i, std::make_index_sequence<N - 1>());
    }
    template <size_t... Axis> __LW_INLINE auto __row(Index i, std::index_sequence<Axis...>) const {
        using Row = GenericPackedTensorAccessor<T, N - 1, Traits, Index>;
        return Row{data_ + strides_[0] * i, {sizes_[Axis + 1]...}, {strides_[Axis + 1]...}};
    }
};
#define __LW_ACCESSOR template <class T, size_t N, template <class> class Traits = DefaultPtrTraits
__LW_ACCESSOR> using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, N, Traits, int32_t>;
__LW_ACCESSOR> using PackedTensorAccessor64 = GenericPackedTensorAccessor<T, N, Traits, int64_t>;
__LW_ACCESSOR, class Index = int64_t> using PackedTensorAccessor = GenericPackedTensorAccessor<T, N, Traits, Index>;
__LW_ACCESSOR, class Index = int64_t> using TensorAccessor = GenericPackedTensorAccessor<T, N, Traits, Index>;

struct DeprecatedTypeProperties {
    operator ScalarType() const;
    ScalarType scalarType() const;
    bool is_cuda() const;
};

#define __LW_TENSOR_FUNCTIONS(X)                                                                                       \
    X(abs) X(add) X(add_) X(addmm) X(arange) X(argsort) X(bmm) X(cat) X(clone) X(contiguous) X(copy_) X(cpu) X(cumsum) \
    X(detach) X(div) X(empty) X(empty_like) X(exp) X(expand) X(fill_) X(flatten) X(from_blob) X(full) X(full_like)     \
    X(index) X(index_select) X(matmul) X(mean) X(mm) X(mul) X(narrow) X(new_empty) X(new_full) X(new_zeros) X(ones)    \
    X(ones_like) X(permute) X(rand) X(randn) X(reshape) X(resize_) X(select) X(sigmoid) X(slice) X(squeeze) X(stack)   \
    X(sum) X(t) X(tensor) X(to) X(toType) X(transpose) X(type_as) X(unsqueeze) X(view) X(view_as) X(zero_) X(zeros)    \
    X(zeros_like)
#define __LW_TENSOR_METHOD(name) Tensor name(__LW_ANY) const;
#define __LW_TENSOR_FUNCTION(name) Tensor name(c10::__Any, __LW_ANY);

struct Tensor {
    int64_t size(int64_t) const, stride(int64_t) const, numel() const, dim() const, ndimension() const;
    int64_t element_size() const, get_device() const, nbytes() const;
    IntArrayRef sizes() const, strides() const;
    bool defined() const, is_cuda() const, is_cpu() const, is_contiguous(__Any = {}) const, requires_grad() const;
    ScalarType scalar_type() const, dtype() const;
    DeprecatedTypeProperties type() const;
    Device device() const;
    TensorOptions options() const;
    template <class T = void> T* data_ptr() const;
    template <class T = void> T* mutable_data_ptr() const;
    template <class T = void> const T* const_data_ptr() const;
    template <class T> T* data() const;
    template <class T = Scalar> T item() const;
    template <class T, size_t N> TensorAccessor<T, N> accessor() const;
    __LW_ACCESSOR> PackedTensorAccessor32<T, N, Traits> packed_accessor32() const;
    __LW_ACCESSOR> PackedTensorAccessor64<T, N, Traits> packed_accessor64() const;
    __LW_ACCESSOR, class Index = int64_t> PackedTensorAccessor<T, N, Traits, Index> packed_accessor() const;
    Tensor operator[](__Any) const, operator+(__Any) const, operator-(__Any) const, operator*(__Any) const;
    Tensor operator/(__Any) const, cuda() const;
    __LW_TENSOR_FUNCTIONS(__LW_TENSOR_METHOD)
};
using TensorBase = Tensor;
__LW_TENSOR_FUNCTIONS(__LW_TENSOR_FUNCTION)
TensorOptions dtype(__Any), device(__Any);
optional<Device> device_of(const Tensor&);

namespace cuda {
using namespace c10::cuda;
cudaDeviceProp* getCurrentDeviceProperties();
int warp_size();
template <class T> constexpr T ATenCeilDiv(T a, T b) { return (a + b - 1) / b; }
}  // namespace cuda

}  // namespace at

namespace torch {
using namespace at;
namespace cuda = at::cuda;
using Dtype = ScalarType;
}  // namespace torch

template <class T> __LW_DEVICE T gpuAtomicAdd(T* address, std::remove_cv_t<T> value) {
    if constexpr (std::is_class<T>::value) return (float)__lw_atomic("add", &address->__x, value.__x);
    else return __lw_atomic<T>("add", address, value);
}
template <class T> __LW_DEVICE void gpuAtomicAddNoReturn(T* address, std::remove_cv_t<T> value) { gpuAtomicAdd(address, value); }
__LW_DEVICE at::Half atomicAdd(at::Half* address, at::Half value) { return gpuAtomicAdd(address, value); }
__LW_DEVICE at::BFloat16 atomicAdd(at::BFloat16* address, at::BFloat16 value) { return gpuAtomicAdd(address, value); }

// Each case instantiates the kernels that its body launches.
#define AT_DISPATCH_SWITCH(kind, name, ...) [&] { switch ((at::ScalarType)(kind)) { __VA_ARGS__ default: abort(); } }()
#define AT_PRIVATE_CASE_TYPE_USING_HINT(kind, name, ...)                                                               \
    case kind: { using name = typename c10::__TypeOf<kind>::type; return __VA_ARGS__(); }
#define AT_DISPATCH_CASE(kind, ...) AT_PRIVATE_CASE_TYPE_USING_HINT(kind, scalar_t, __VA_ARGS__)
#define AT_DISPATCH_CASE_FLOATING_TYPES(...) AT_DISPATCH_CASE(at::kFloat, __VA_ARGS__) AT_DISPATCH_CASE(at::kDouble, __VA_ARGS__)
#define AT_DISPATCH_CASE_INTEGRAL_TYPES(...)                                                                           \
    AT_DISPATCH_CASE(at::kInt, __VA_ARGS__) AT_DISPATCH_CASE(at::kLong, __VA_ARGS__)                                   \
    AT_DISPATCH_CASE(at::kShort, __VA_ARGS__) AT_DISPATCH_CASE(at::kChar, __VA_ARGS__)                                 \
    AT_DISPATCH_CASE(at::kByte, __VA_ARGS__)
#define AT_DISPATCH_CASE_ALL_TYPES(...)                                                                                \
    AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__) AT_DISPATCH_CASE_INTEGRAL_TYPES(__VA_ARGS__)

#define __LW_DISPATCH(cases, kind, name, ...) AT_DISPATCH_SWITCH(kind, name, cases(__VA_ARGS__))
#define __LW_DISPATCH1(cases, a, kind, name, ...)                                                                      \
    AT_DISPATCH_SWITCH(kind, name, cases(__VA_ARGS__) AT_DISPATCH_CASE(a, __VA_ARGS__))
#define __LW_DISPATCH2(cases, a, b, kind, name, ...)                                                                   \
    AT_DISPATCH_SWITCH(kind, name, cases(__VA_ARGS__) AT_DISPATCH_CASE(a, __VA_ARGS__) AT_DISPATCH_CASE(b, __VA_ARGS__))
#define __LW_DISPATCH3(cases, a, b, c, kind, name, ...)                                                                \
    AT_DISPATCH_SWITCH(kind, name, cases(__VA_ARGS__) AT_DISPATCH_CASE(a, __VA_ARGS__)                                 \
                                       AT_DISPATCH_CASE(b, __VA_ARGS__) AT_DISPATCH_CASE(c, __VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES(...) __LW_DISPATCH(AT_DISPATCH_CASE_FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND(...) __LW_DISPATCH1(AT_DISPATCH_CASE_FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND2(...) __LW_DISPATCH2(AT_DISPATCH_CASE_FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(...) AT_DISPATCH_FLOATING_TYPES_AND(at::kHalf, __VA_ARGS__)
#define AT_DISPATCH_INTEGRAL_TYPES(...) __LW_DISPATCH(AT_DISPATCH_CASE_INTEGRAL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_INTEGRAL_TYPES_AND(...) __LW_DISPATCH1(AT_DISPATCH_CASE_INTEGRAL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES(...) __LW_DISPATCH(AT_DISPATCH_CASE_ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND(...) __LW_DISPATCH1(AT_DISPATCH_CASE_ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND2(...) __LW_DISPATCH2(AT_DISPATCH_CASE_ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND3(...) __LW_DISPATCH3(AT_DISPATCH_CASE_ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_REDUCED_FLOATING_TYPES(kind, name, ...)                                                            \
    AT_DISPATCH_SWITCH(kind, name, AT_DISPATCH_CASE(at::kHalf, __VA_ARGS__) AT_DISPATCH_CASE(at::kBFloat16, __VA_ARGS__))
#define AT_DISPATCH_INDEX_TYPES(kind, name, ...)                                                                       \
    AT_DISPATCH_SWITCH(kind, name, AT_PRIVATE_CASE_TYPE_USING_HINT(at::kInt, index_t, __VA_ARGS__)                     \
                                       AT_PRIVATE_CASE_TYPE_USING_HINT(at::kLong, index_t, __VA_ARGS__))
