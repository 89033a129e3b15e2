// Textures and surfaces. What is read from one is unknown.
#pragma once

typedef unsigned long long cudaTextureObject_t, cudaSurfaceObject_t;
typedef struct cudaArray* cudaArray_t;
typedef const struct cudaArray* cudaArray_const_t;
typedef struct cudaMipmappedArray* cudaMipmappedArray_t;
enum cudaTextureReadMode { cudaReadModeElementType, cudaReadModeNormalizedFloat };
enum cudaTextureAddressMode { cudaAddressModeWrap, cudaAddressModeClamp, cudaAddressModeMirror, cudaAddressModeBorder };
enum cudaTextureFilterMode { cudaFilterModePoint, cudaFilterModeLinear };
enum cudaSurfaceBoundaryMode { cudaBoundaryModeZero, cudaBoundaryModeClamp, cudaBoundaryModeTrap };
enum cudaChannelFormatKind { cudaChannelFormatKindSigned, cudaChannelFormatKindUnsigned, cudaChannelFormatKindFloat };
enum cudaResourceType {
    cudaResourceTypeArray, cudaResourceTypeMipmappedArray, cudaResourceTypeLinear, cudaResourceTypePitch2D
};
enum {
    cudaTextureType1D = 1, cudaTextureType2D, cudaTextureType3D, cudaArrayDefault = 0, cudaArrayLayered,
    cudaArraySurfaceLoadStore, cudaArrayCubemap = 4
};
struct cudaChannelFormatDesc { int x, y, z, w; cudaChannelFormatKind f; };
struct cudaResourceDesc {
    cudaResourceType resType;
    union {
        struct { cudaArray_t array; } array;
        struct { cudaMipmappedArray_t mipmap; } mipmap;
        struct { void* devPtr; cudaChannelFormatDesc desc; size_t sizeInBytes; } linear;
        struct { void* devPtr; cudaChannelFormatDesc desc; size_t width, height, pitchInBytes; } pitch2D;
    } res;
};
struct cudaTextureDesc {
    cudaTextureAddressMode addressMode[3];
    cudaTextureFilterMode filterMode, mipmapFilterMode;
    cudaTextureReadMode readMode;
    int sRGB, normalizedCoords;
    float borderColor[4], maxMipmapLevelClamp;
};
template <class T = void, class... A> cudaChannelFormatDesc cudaCreateChannelDesc(A...);
__LW_API(cudaCreateTextureObject) __LW_API(cudaDestroyTextureObject) __LW_API(cudaCreateSurfaceObject)
__LW_API(cudaDestroySurfaceObject) __LW_API(cudaBindTexture) __LW_API(cudaBindTexture2D)
__LW_API(cudaBindTextureToArray) __LW_API(cudaUnbindTexture) __LW_API(cudaMallocArray) __LW_API(cudaMalloc3DArray)
__LW_API(cudaFreeArray) __LW_API(cudaMemcpyToArray) __LW_API(cudaMemcpy2DToArray)

// Texture references, which CUDA 12 removed.
template <class T, int Kind = 1, cudaTextureReadMode Mode = cudaReadModeElementType>
struct __attribute__((device_builtin_texture_type)) texture {
    int normalized;
    cudaTextureFilterMode filterMode;
    cudaTextureAddressMode addressMode[3];
    cudaChannelFormatDesc channelDesc;
};
template <class T, class = void> struct __lw_normalized { using type = float; };
template <class T> struct __lw_normalized<T, std::enable_if_t<sizeof(T) == 2 * sizeof(T::x)>> { using type = float2; };
template <class T> struct __lw_normalized<T, std::enable_if_t<sizeof(T) == 4 * sizeof(T::x)>> { using type = float4; };

#define __LW_TEXTURE(name)                                                                                             \
    template <class T, class... A> __LW_DEVICE T name(cudaTextureObject_t, A...) {                                     \
        return __lw_unknown<T>("a texture");                                                                           \
    }                                                                                                                  \
    template <class T, class... A> __LW_DEVICE void name(T* value, cudaTextureObject_t, A...) {                        \
        *value = __lw_unknown<T>("a texture");                                                                         \
    }                                                                                                                  \
    template <class T, int Kind, cudaTextureReadMode Mode, class... A>                                                 \
    __LW_DEVICE auto name(const texture<T, Kind, Mode>&, A...) {                                                       \
        using Read = std::conditional_t<Mode == cudaReadModeElementType, T, typename __lw_normalized<T>::type>;        \
        return __lw_unknown<Read>("a texture");                                                                        \
    }
__LW_TEXTURE(tex1Dfetch) __LW_TEXTURE(tex1D) __LW_TEXTURE(tex2D) __LW_TEXTURE(tex3D) __LW_TEXTURE(texCubemap)
__LW_TEXTURE(tex1DLod) __LW_TEXTURE(tex2DLod) __LW_TEXTURE(tex3DLod) __LW_TEXTURE(tex2DGrad) __LW_TEXTURE(tex2Dgather)
__LW_TEXTURE(tex1DLayered) __LW_TEXTURE(tex2DLayered) __LW_TEXTURE(texCubemapLayered)

// A store to a surface is not checked, and is refused when running.
#define __LW_SURFACE(name)                                                                                             \
    template <class T, class... A> __LW_DEVICE T name##read(cudaSurfaceObject_t, A...) {                               \
        return __lw_unknown<T>("a surface");                                                                           \
    }                                                                                                                  \
    template <class T, class... A> __LW_DEVICE void name##read(T* value, cudaSurfaceObject_t, A...) {                  \
        *value = __lw_unknown<T>("a surface");                                                                         \
    }                                                                                                                  \
    template <class T, class... A> __LW_DEVICE void name##write(T, cudaSurfaceObject_t, A...) {                        \
        __lw_unknown<int>("a surface");                                                                                \
    }
__LW_SURFACE(surf1D) __LW_SURFACE(surf2D) __LW_SURFACE(surf3D) __LW_SURFACE(surf2DLayered) __LW_SURFACE(surfCubemap)
