"""The stubs that `lanewise` exports, spelt out so that editors and type checkers see each name."""

from lanewise.language.stubs import stubs as _stubs

# Where a thread is
thread_idx, block_idx, block_dim, grid_dim, global_idx = _stubs("thread_idx block_idx block_dim grid_dim global_idx")
lane_idx, warp_idx, warp_size = _stubs("lane_idx warp_idx warp_size")

# Memory and conversions
shared, local, ldg, prefetch_l1, prefetch_l2, cast = _stubs("shared local ldg prefetch_l1 prefetch_l2 cast")
(bitcast,) = _stubs("bitcast")
copy_async, commit_copies, wait_copies = _stubs("copy_async commit_copies wait_copies")

# Loops
(unroll,) = _stubs("unroll")

# Groups
grid, block, warp, active_lanes, merge, with_diverged = _stubs("grid block warp active_lanes merge with_diverged")

# Tensor cores
(fragment,) = _stubs("fragment")

# Barriers and fences
sync_threads, sync_threads_count, sync_threads_and = _stubs("sync_threads sync_threads_count sync_threads_and")
sync_threads_or, thread_fence, thread_fence_block = _stubs("sync_threads_or thread_fence thread_fence_block")
(thread_fence_system,) = _stubs("thread_fence_system")

# Atomics
atomic_add, atomic_sub, atomic_min, atomic_max = _stubs("atomic_add atomic_sub atomic_min atomic_max")
atomic_exchange, atomic_and, atomic_or, atomic_xor = _stubs("atomic_exchange atomic_and atomic_or atomic_xor")
atomic_inc, atomic_dec, atomic_cas, atomic_load = _stubs("atomic_inc atomic_dec atomic_cas atomic_load")
(atomic_store,) = _stubs("atomic_store")

# Time
clock, clock64, nanosleep = _stubs("clock clock64 nanosleep")

# Maths and bits
sqrt, rsqrt, cbrt, hypot, abs, floor, ceil, round, trunc = _stubs("sqrt rsqrt cbrt hypot abs floor ceil round trunc")
fma, fmin, fmax, fmod, remainder, copysign, fdim = _stubs("fma fmin fmax fmod remainder copysign fdim")
nextafter, sin, cos, tan, asin, acos, atan, atan2, sincos = _stubs("nextafter sin cos tan asin acos atan atan2 sincos")
sinpi, cospi, sinh, cosh, tanh, asinh, acosh, atanh, exp = _stubs("sinpi cospi sinh cosh tanh asinh acosh atanh exp")
exp2, exp10, expm1, log, log2, log10, log1p, pow, powi = _stubs("exp2 exp10 expm1 log log2 log10 log1p pow powi")
ldexp, scalbn, ilogb, erf, erfc, erfinv, erfcinv, lgamma = _stubs("ldexp scalbn ilogb erf erfc erfinv erfcinv lgamma")
tgamma, isnan, isinf, isfinite, isnormal, signbit, popc = _stubs("tgamma isnan isinf isfinite isnormal signbit popc")
clz, ctz, ffs, brev, byte_perm, funnel_shift_left = _stubs("clz ctz ffs brev byte_perm funnel_shift_left")
funnel_shift_right, rcp, fast_div, saturate, j0, j1, jn = _stubs("funnel_shift_right rcp fast_div saturate j0 j1 jn")
y0, y1, yn, normcdf, normcdfinv, cyl_bessel_i0 = _stubs("y0 y1 yn normcdf normcdfinv cyl_bessel_i0")
(cyl_bessel_i1,) = _stubs("cyl_bessel_i1")

# Linear algebra
dot, cross, outer, norm, trace, eye, det, inv, solve = _stubs("dot cross outer norm trace eye det inv solve")
cholesky, svd = _stubs("cholesky svd")

# Array functions
map, reduce, scan, exclusive_scan, segmented_scan = _stubs("map reduce scan exclusive_scan segmented_scan")
segmented_reduce, sum, min, max, argmin, argmax, where = _stubs("segmented_reduce sum min max argmin argmax where")
filter, partition, expand, scatter, hist, sort, rotate = _stubs("filter partition expand scatter hist sort rotate")
iota, indices, replicate, zip, unzip, concat, split = _stubs("iota indices replicate zip unzip concat split")
transpose, flatten, unflatten, coerce = _stubs("transpose flatten unflatten coerce")
any, all, segmented_sort = _stubs("any all segmented_sort")
