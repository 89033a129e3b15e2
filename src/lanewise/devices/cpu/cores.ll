; Keeps the pool's threads off the caller's core. It is a part of the pool's module on Linux.
; Unless another core is idle, Linux wakes a thread where it last ran. One that started on the caller's core would
; stay there, and launches would gain nothing from it.

@callers_core = internal global i32 -1

declare i32 @sched_getcpu()
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sched_setaffinity(i32, i64, ptr)

define internal void @note_callers_core() nounwind {
  %core = call i32 @sched_getcpu()
  store atomic i32 %core, ptr @callers_core monotonic, align 4
  ret void
}

; Forbids the core for a moment, which moves the thread. It may then run wherever it could before.
define internal void @leave_callers_core() nounwind {
entry:
  %allowed = alloca [16 x i64]
  %core = call i32 @sched_getcpu()
  %taken = load atomic i32, ptr @callers_core monotonic, align 4
  %is_same = icmp eq i32 %core, %taken
  %is_known = icmp ult i32 %core, 1024
  %must_move = and i1 %is_same, %is_known
  br i1 %must_move, label %ask, label %done
ask:
  %error = call i32 @sched_getaffinity(i32 0, i64 128, ptr %allowed)
  %has_answer = icmp eq i32 %error, 0
  br i1 %has_answer, label %move, label %done
move:
  %number = zext i32 %core to i64
  %position = lshr i64 %number, 6
  %shift = and i64 %number, 63
  %bit = shl i64 1, %shift
  %rest = xor i64 %bit, -1
  %word = getelementptr i64, ptr %allowed, i64 %position
  %before = load i64, ptr %word
  %without = and i64 %before, %rest
  store i64 %without, ptr %word
  call i32 @sched_setaffinity(i32 0, i64 128, ptr %allowed)
  store i64 %before, ptr %word
  call i32 @sched_setaffinity(i32 0, i64 128, ptr %allowed)
  br label %done
done:
  ret void
}
