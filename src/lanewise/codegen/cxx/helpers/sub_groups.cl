// A warp's collectives on a sub-group of 32 lanes. Lowering has all of its lanes call each one, so masks are ignored.

void lw_sync_warp(uint mask) { sub_group_barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE); }

bool lw_warp_any(uint mask, bool p) { return sub_group_any(p); }

uint lw_warp_ballot(uint mask, bool p) { return sub_group_ballot(p).x; }

$T lw_shuffle_${scalar}(uint mask, $T v, int lane) { return sub_group_shuffle(v, lane); }

$T lw_broadcast_${scalar}(uint mask, $T v, int lane) { return sub_group_broadcast(v, lane); }

$T lw_inclusive_scan_${scalar}(uint mask, $T v) { return sub_group_scan_inclusive_add(v); }

$T lw_reduce_add_${scalar}(uint mask, $T v) { return sub_group_reduce_add(v); }

$T lw_reduce_min_${scalar}(uint mask, $T v) { return sub_group_reduce_min(v); }

$T lw_reduce_max_${scalar}(uint mask, $T v) { return sub_group_reduce_max(v); }
