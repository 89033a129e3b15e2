; The function that every worker runs. worker.py describes its loops, and fills in the fields in braces.
; Without alignstack, LLVM may spill vectors across cache lines.
define void @{abi.ENTRY}(ptr %arguments, i64 %worker) nounwind alignstack(64) "prefer-vector-width"="512" "min-legal-vector-width"="512" "no-builtins" "no-jump-tables"="true" {{
entry:
  %scratch = {scratch}
{frames_apart}
  %warp_slot = alloca i64
  %frame_slot = alloca ptr
{entry}
  %next_block = getelementptr i64, ptr %arguments, i64 {abi.NEXT_BLOCK}
  %chunk_word = getelementptr i64, ptr %arguments, i64 {abi.CHUNK}
  %least = load i64, ptr %chunk_word
  %workers_word = getelementptr i64, ptr %arguments, i64 {abi.WORKERS}
  %workers = load i64, ptr %workers_word
  %plane = mul i64 {d.grid[0].name}, {d.grid[1].name}
  %blocks = mul i64 %plane, {d.grid[2].name}
  %counters_word = getelementptr i64, ptr %arguments, i64 {abi.COUNTERS}
  %pools_counters = load ptr, ptr %counters_word
  %has_counters = icmp ne ptr %pools_counters, null
  %is_parted = and i1 %has_counters, {any_order}
  %counters = select i1 %is_parted, ptr %pools_counters, ptr %next_block
  %most_parts = select i1 %is_parted, i64 {abi.MAX_PARTS}, i64 1
  %parts = call i64 @llvm.umin(i64 %workers, i64 %most_parts)
  %visited_slot = alloca i64
  store i64 0, ptr %visited_slot
  store i64 {fuel}, {d.fuel.address}
  store i32 {polls}, {d.until_yield.address}
  store i32 0, {d.votes.address}
  %no_memory = icmp eq ptr %scratch, null
  br i1 %no_memory, label %out_of_memory, label %prologue
out_of_memory:
  %refused = cmpxchg ptr %arguments, i64 0, i64 {abi.OUT_OF_MEMORY} monotonic monotonic
  ret void
prologue:
{prologue}
  br label %take_chunk
; Claim the next chunk of a part: a share of the blocks that remain in it, clamped between a minimum and a maximum.
take_chunk:
  %visited = load i64, ptr %visited_slot
  %part_unwrapped = add i64 %worker, %visited
  %part = urem i64 %part_unwrapped, %parts
  %last_block = sub i64 %blocks, 1
  %part_last = udiv i64 %last_block, %parts
  %part_blocks = add i64 %part_last, 1
  %part_start = mul i64 %part, %part_blocks
  %from_part_on = call i64 @llvm.usub.sat(i64 %blocks, i64 %part_start)
  %part_size = call i64 @llvm.umin(i64 %part_blocks, i64 %from_part_on)
  %counter_offset = mul i64 %part, {abi.COUNTER_BYTES}
  %counter = getelementptr i8, ptr %counters, i64 %counter_offset
  %taken = load atomic i64, ptr %counter monotonic, align 8
  %has_blocks = icmp ult i64 %taken, %part_size
  br i1 %has_blocks, label %claim_chunk, label %next_part
next_part:
  %visited_after = add i64 %visited, 1
  store i64 %visited_after, ptr %visited_slot
  %more_parts = icmp ult i64 %visited_after, %parts
  br i1 %more_parts, label %take_chunk, label %finish
claim_chunk:
  %untaken = call i64 @llvm.usub.sat(i64 {divisible}, i64 %taken)
  %share = udiv i64 %untaken, {chunks}
  %wanted = call i64 @llvm.umax(i64 %least, i64 %share)
  %chunk = call i64 @llvm.umin(i64 %wanted, i64 {max_chunk})
  %claimed = atomicrmw add ptr %counter, i64 %chunk monotonic
  %is_left = icmp ult i64 %claimed, %part_size
  br i1 %is_left, label %check_stop, label %next_part
check_stop:
  %stop = load atomic i64, ptr %arguments monotonic, align 8
  %goes_on = icmp eq i64 %stop, 0
  br i1 %goes_on, label %begin_chunk, label %finish
; From here on, x is the axis that the schedule runs fastest.
begin_chunk:
  %first = add i64 %part_start, %claimed
  %chunk_end = add i64 %claimed, %chunk
  %end_in_part = call i64 @llvm.umin(i64 %chunk_end, i64 %part_size)
  %end = add i64 %part_start, %end_in_part
  %first_x = urem i64 %first, {grid[0]}
  %first_row = udiv i64 %first, {grid[0]}
  %first_y = urem i64 %first_row, {grid[1]}
  %first_z = udiv i64 %first_row, {grid[1]}
  br label %begin_pass
; One pass over the blocks of the chunk. Only the interleaved and warp-major orders need more than one.
begin_pass:
  %resumed = phi i1 [false, %begin_chunk], [{resumes}, %end_pass]
  %pass = phi i64 [0, %begin_chunk], [%pass_after, %end_pass]
  store i1 false, {d.unfinished.address}
  br label %begin_block
begin_block:
  %block = phi i64 [%first, %begin_pass], [%block_after, %step_block]
  {index[0]} = phi i64 [%first_x, %begin_pass], [%next_x, %step_block]
  {index[1]} = phi i64 [%first_y, %begin_pass], [%next_y, %step_block]
  {index[2]} = phi i64 [%first_z, %begin_pass], [%next_z, %step_block]
  %in_chunk = sub nuw i64 %block, %first
  %block_offset = mul nuw nsw i64 %in_chunk, {block_bytes}
  %block_memory = getelementptr i8, ptr %scratch, i64 %block_offset
  %frames = getelementptr i8, {frames}
{block_entry}
{block}
; Spend fuel for the block, so that a kernel without loops also reaches the host regularly.
end_block:
{block_exit}
  %fuel = load i64, {d.fuel.address}
  %fuel_left = sub i64 %fuel, {work}
  store i64 %fuel_left, {d.fuel.address}
  %is_due = icmp slt i64 %fuel_left, 0
  br i1 %is_due, label %attend, label %step_block, !prof !{{!"branch_weights", i32 1, i32 2000}}
attend:
  store i64 {fuel}, {d.fuel.address}
  %attend_word = getelementptr i64, ptr %arguments, i64 {abi.ATTEND}
  %host = load ptr, ptr %attend_word
  %answer = call i64 %host(ptr %arguments, i64 %worker, i64 {abi.NO_SLEEP}) nounwind memory(inaccessiblemem: readwrite)
  %stays = icmp eq i64 %answer, 0
  br i1 %stays, label %step_block, label %finish
; Advance the block's coordinates with carries, which is cheaper than dividing its number.
step_block:
  %block_after = add i64 %block, 1
  %x_after = add i64 {index[0]}, 1
  %ends_row = icmp eq i64 %x_after, {grid[0]}
  %next_x = select i1 %ends_row, i64 0, i64 %x_after
  %y_step = zext i1 %ends_row to i64
  %y_after = add i64 {index[1]}, %y_step
  %ends_plane = icmp eq i64 %y_after, {grid[1]}
  %next_y = select i1 %ends_plane, i64 0, i64 %y_after
  %z_step = zext i1 %ends_plane to i64
  %next_z = add i64 {index[2]}, %z_step
  %more_blocks = icmp ult i64 %block_after, %end
  br i1 %more_blocks, label %begin_block, label %end_pass{no_unroll[0]}
end_pass:
  %unfinished = load i1, {d.unfinished.address}
  %pass_after = add i64 %pass, 1
  %more_passes = icmp ult i64 %pass_after, {passes}
  %passes_again = or i1 %unfinished, %more_passes
  br i1 %passes_again, label %begin_pass, label %take_chunk{no_unroll[1]}
finish:
{exit}
  {release}
  ret void
}}
