"""Warp intrinsics with raw masks, each as `(mask, value, ...)`, for porting. Masks are checked where possible."""

from lanewise.language.stubs import stubs as _stubs

warp_active_mask, warp_shfl, warp_shfl_up = _stubs("unsafe.warp_active_mask unsafe.warp_shfl unsafe.warp_shfl_up")
warp_shfl_down, warp_shfl_xor, warp_ballot = _stubs("unsafe.warp_shfl_down unsafe.warp_shfl_xor unsafe.warp_ballot")
warp_all, warp_any, warp_match_any = _stubs("unsafe.warp_all unsafe.warp_any unsafe.warp_match_any")
warp_match_all, warp_reduce_add = _stubs("unsafe.warp_match_all unsafe.warp_reduce_add")
warp_reduce_min, warp_reduce_max = _stubs("unsafe.warp_reduce_min unsafe.warp_reduce_max")
warp_reduce_and, warp_reduce_or = _stubs("unsafe.warp_reduce_and unsafe.warp_reduce_or")
(warp_reduce_xor,) = _stubs("unsafe.warp_reduce_xor")
