; Runs a block's warps in rounds, as coroutines. It is a part of worker.ll, and worker.py fills in its fields.
  br i1 %resumed, label %go_on, label %first_round
first_round:
{begin_block}
  br label %block_begun
block_begun:
  br label %begin_round
go_on:
  br label %begin_round
; One round over the warps of the block. While the barrier is closed, the warps that wait at it are skipped.
begin_round:
  %closed = phi i1 [false, %block_begun], [true, %go_on], [false, %open_barrier]
  store i1 false, {d.suspended.address}
  store i1 false, {d.yielded.address}
  br label %begin_warp
begin_warp:
  %warp = phi i64 [{first_warp}, %begin_round], [%warp_after, %next_warp]
  %frame_offset = mul nuw nsw i64 %warp, {stride}
  %frame = getelementptr i8, ptr %frames, i64 %frame_offset
  store i64 %warp, ptr %warp_slot
  store ptr %frame, ptr %frame_slot
{on_resume}
{dispatch}
{body}
next_warp:
  %warp_after = add nuw nsw i64 %warp, 1
  %more_warps = icmp ult i64 %warp_after, {last_warp}
  br i1 %more_warps, label %begin_warp, label %end_round{no_unroll_warps}
; If a warp yielded, the barrier stays closed. Otherwise every warp has ended or is waiting at the barrier.
end_round:
  %has_yielded = load i1, {d.yielded.address}
  br i1 %has_yielded, label %{after_yield}, label %none_yielded
leave_block:
  store i1 true, {d.unfinished.address}
  br label %end_block
none_yielded:
  %has_suspended = load i1, {d.suspended.address}
  %is_waiting = or i1 %has_suspended, %closed
  br i1 %is_waiting, label %open_barrier, label %end_block
open_barrier:
  %voted = load i32, {d.votes.address}
  store i32 %voted, {d.outcome.address}
  store i32 0, {d.votes.address}
  br label %begin_round{no_unroll}
