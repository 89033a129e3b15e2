; The host's implementation of library/mail/device.py. wakeups.py explains the design, and fills in each `$$NAME`.
;
; No wake is lost. A waiter sets the armed flag, fences, and tests its condition once more before it sleeps. A waker
; stores, fences, and reads the flag. So either the waiter sees the store, or the waker sees the flag and raises the
; count of wakes under the mutex, which the waiter compares before it sleeps.

declare i32 @clock_gettime(i32, ptr)
declare i32 @sched_yield()
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_timedwait(ptr, ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)

@pool_attend = global ptr null

define internal i64 @nanoseconds(i32 %clock) nounwind {
  %moment = alloca [2 x i64]
  call i32 @clock_gettime(i32 %clock, ptr %moment)
  %seconds = load i64, ptr %moment
  %second_word = getelementptr i64, ptr %moment, i64 1
  %fraction = load i64, ptr %second_word
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %fraction
  ret i64 %total
}

define i64 @now() nounwind {
  %time = call i64 @nanoseconds(i32 $WALL_CLOCK)
  %microseconds = udiv i64 %time, 1000
  ret i64 %microseconds
}

define void @prepare(ptr %wakeup) nounwind {
  %mutex = getelementptr i64, ptr %wakeup, i64 $MUTEX
  %condition = getelementptr i64, ptr %wakeup, i64 $CONDITION
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  ret void
}

define i64 @lock(ptr %wakeup) nounwind {
  %mutex = getelementptr i64, ptr %wakeup, i64 $MUTEX
  call i32 @pthread_mutex_lock(ptr %mutex)
  ret i64 0
}

define i64 @unlock(ptr %wakeup) nounwind {
  %mutex = getelementptr i64, ptr %wakeup, i64 $MUTEX
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret i64 0
}

define i64 @wake(ptr %wakeup) nounwind {
  fence seq_cst
  %armed = load atomic i64, ptr %wakeup monotonic, align 8
  %is_armed = icmp ne i64 %armed, 0
  br i1 %is_armed, label %signal, label %done
signal:
  call i64 @lock(ptr %wakeup)
  store atomic i64 0, ptr %wakeup monotonic, align 8
  %wakes_word = getelementptr i64, ptr %wakeup, i64 $WAKES
  %wakes = load i64, ptr %wakes_word
  %more_wakes = add i64 %wakes, 1
  store i64 %more_wakes, ptr %wakes_word
  call i64 @unlock(ptr %wakeup)
  %condition = getelementptr i64, ptr %wakeup, i64 $CONDITION
  call i32 @pthread_cond_broadcast(ptr %condition)
  br label %done
done:
  ret i64 0
}

; The token is the state of a wait: 0 at its start, 1 after a sleep, a larger number for the time at which to stop
; spinning, and a negative one for the complement of the count of wakes when the flag was armed.
;
; Each call that spins also yields, since the awaited thread is often on this very core. After a spin that fails, the
; next SKIPS waits do not spin. PENALTY is that number: it doubles after a failure and halves after a success. If a yield
; takes long, other work wants the core, and the penalty goes to its maximum, since a sleeper gets the core back sooner.
define i64 @wait(ptr %wakeup, i64 %token, i64 %spins, i64 %longest_sleep) nounwind {
entry:
  %deadline = alloca [2 x i64]
  %wakes_word = getelementptr i64, ptr %wakeup, i64 $WAKES
  %spun_word = getelementptr i64, ptr %wakeup, i64 $SPUN
  %skips_word = getelementptr i64, ptr %wakeup, i64 $SKIPS
  %penalty_word = getelementptr i64, ptr %wakeup, i64 $PENALTY
  %penalty = load atomic i64, ptr %penalty_word monotonic, align 8
  %has_armed = icmp slt i64 %token, 0
  br i1 %has_armed, label %sleep, label %awake
awake:
  switch i64 %token, label %spinning [i64 0, label %begin  i64 1, label %arm]
begin:
  %spun = load atomic i64, ptr %spun_word monotonic, align 8
  %decayed = lshr i64 %penalty, %spun
  store atomic i64 %decayed, ptr %penalty_word monotonic, align 8
  %skips = load atomic i64, ptr %skips_word monotonic, align 8
  %may_spin = icmp sle i64 %skips, 0
  br i1 %may_spin, label %start_spinning, label %skip
skip:
  %fewer_skips = sub i64 %skips, 1
  store atomic i64 %fewer_skips, ptr %skips_word monotonic, align 8
  br label %arm
start_spinning:
  store atomic i64 1, ptr %spun_word monotonic, align 8
  br label %spinning
spinning:
  %start = call i64 @nanoseconds(i32 $STEADY_CLOCK)
  %is_new = icmp eq i64 %token, 0
  %new_limit = add i64 %start, $SPIN_FOR
  %limit = select i1 %is_new, i64 %new_limit, i64 %token
  %spin_time = mul i64 %spins, $ONE_SPIN
  %until = add i64 %start, %spin_time
  %in_time = icmp slt i64 %start, %limit
  br i1 %in_time, label %yield, label %give_up
yield:
  call i32 @sched_yield()
  %back = call i64 @nanoseconds(i32 $STEADY_CLOCK)
  %away = sub i64 %back, %start
  %was_brief = icmp slt i64 %away, $LONG_YIELD
  br i1 %was_brief, label %spin, label %core_is_busy
core_is_busy:
  %all_skips_word = getelementptr i64, ptr %wakeup, i64 $MOST_SKIPS
  %all_skips = load i64, ptr %all_skips_word
  store atomic i64 %all_skips, ptr %penalty_word monotonic, align 8
  store atomic i64 %all_skips, ptr %skips_word monotonic, align 8
  store atomic i64 0, ptr %spun_word monotonic, align 8
  br label %arm
spin:
  $RELAX
  %time = call i64 @nanoseconds(i32 $STEADY_CLOCK)
  %keeps_spinning = icmp slt i64 %time, %until
  br i1 %keeps_spinning, label %spin, label %spin_done
spin_done:
  ret i64 %limit
give_up:
  %most_word = getelementptr i64, ptr %wakeup, i64 $MOST_SKIPS
  %most = load i64, ptr %most_word
  %doubled = shl i64 %penalty, 1
  %raised = or i64 %doubled, 1
  %capped = call i64 @llvm.smin(i64 %raised, i64 %most)
  store atomic i64 %capped, ptr %penalty_word monotonic, align 8
  store atomic i64 %capped, ptr %skips_word monotonic, align 8
  store atomic i64 0, ptr %spun_word monotonic, align 8
  br label %arm
arm:
  call i64 @lock(ptr %wakeup)
  store atomic i64 1, ptr %wakeup monotonic, align 8
  %wakes = load i64, ptr %wakes_word
  call i64 @unlock(ptr %wakeup)
  fence seq_cst
  %armed_at = xor i64 %wakes, -1
  ret i64 %armed_at
sleep:
  %mutex = getelementptr i64, ptr %wakeup, i64 $MUTEX
  %condition = getelementptr i64, ptr %wakeup, i64 $CONDITION
  call i64 @lock(ptr %wakeup)
  %wakes_now = load i64, ptr %wakes_word
  %token_now = xor i64 %wakes_now, -1
  %is_unchanged = icmp eq i64 %token_now, %token
  br i1 %is_unchanged, label %block_thread, label %woken
block_thread:
  %is_timed = icmp sgt i64 %longest_sleep, 0
  br i1 %is_timed, label %timed, label %untimed
untimed:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %woken
timed:
  %wall = call i64 @nanoseconds(i32 $WALL_CLOCK)
  %length = mul i64 %longest_sleep, 1000
  %end = add i64 %wall, %length
  %seconds = udiv i64 %end, 1000000000
  %fraction = urem i64 %end, 1000000000
  store i64 %seconds, ptr %deadline
  %second_word = getelementptr i64, ptr %deadline, i64 1
  store i64 %fraction, ptr %second_word
  call i32 @pthread_cond_timedwait(ptr %condition, ptr %mutex, ptr %deadline)
  br label %woken
woken:
  call i64 @unlock(ptr %wakeup)
  ret i64 1
}

; Replaces the pool's `attend`, which yields in every polling loop. In an actor, `wait` decides when to yield.
define i64 @attend(ptr %buffer, i64 %worker, i64 %nanoseconds) nounwind {
  %sleeps = icmp sgt i64 %nanoseconds, 0
  br i1 %sleeps, label %sleep, label %read_stop
sleep:
  %function = load ptr, ptr @pool_attend
  %answer = call i64 %function(ptr %buffer, i64 %worker, i64 %nanoseconds)
  ret i64 %answer
read_stop:
  %stop = load atomic i64, ptr %buffer monotonic, align 8
  ret i64 %stop
}
