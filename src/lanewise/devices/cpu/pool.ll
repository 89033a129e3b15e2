; The CPU's thread pool. pool.py explains the design, and fills in the names that follow a dollar sign.

@lock = internal global [128 x i8] zeroinitializer, align 64
@wake = internal global [128 x i8] zeroinitializer, align 64
@is_taken = internal global i64 0, align 64
@started = internal global i64 0
@last_ended = internal global i64 0
; The threads numbered up to the high half may join the launch, and the low half counts the slots that are still free.
@offer = internal global i64 0, align 64
@job = internal global ptr null
@counters = internal global [$MAX_PARTS x [$COUNTER_BYTES x i8]] zeroinitializer, align $COUNTER_BYTES
@sleepers = internal global i64 0, align 64
@finished = internal global i64 0, align 64

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
declare i32 @usleep(i32)
declare i32 @clock_gettime(i32, ptr)
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()

; Called before the first launch, and in the child of a fork, which has none of the threads.
define void @reset() nounwind {
  call i32 @pthread_mutex_init(ptr @lock, ptr null)
  call i32 @pthread_cond_init(ptr @wake, ptr null)
  call void @reset_locks()
  store i64 0, ptr @is_taken
  store i64 0, ptr @started
  store i64 0, ptr @offer
  store i64 0, ptr @sleepers
  store i64 0, ptr @finished
  ret void
}

define internal i64 @now() nounwind noinline {
  %moment = alloca [2 x i64]
  call i32 @clock_gettime(i32 $CLOCK, ptr %moment)
  %fraction = getelementptr i64, ptr %moment, i64 1
  %seconds = load i64, ptr %moment
  %nanoseconds = load i64, ptr %fraction
  %whole = mul i64 %seconds, 1000000000
  %time = add i64 %whole, %nanoseconds
  ret i64 %time
}

; Runs one launch, and gives its STOP word. The caller holds the GIL. If a signal handler raised, its exception is set.
define i64 @run(ptr %buffer) nounwind {
entry:
  %thread = alloca ptr
  %caller_word = getelementptr i64, ptr %buffer, i64 $CALLER
  %kernel_word = getelementptr i64, ptr %buffer, i64 $KERNEL
  %workers_word = getelementptr i64, ptr %buffer, i64 $WORKERS
  %kernel = load ptr, ptr %kernel_word
  %workers = load i64, ptr %workers_word
  %helpers = sub i64 %workers, 1
  %caller = call ptr @PyEval_SaveThread()
  store ptr %caller, ptr %caller_word
  call void @begin_launch(ptr %buffer)
  %wants_help = icmp sgt i64 %helpers, 0
  br i1 %wants_help, label %take_pool, label %alone
take_pool:
  %was_taken = atomicrmw xchg ptr @is_taken, i64 1 acquire
  %is_mine = icmp eq i64 %was_taken, 0
  br i1 %is_mine, label %own_pool, label %alone
; A short launch wakes no thread, unless it follows another so closely that more are likely to come.
own_pool:
  %short_word = getelementptr i64, ptr %buffer, i64 $IS_SHORT
  %short = load i64, ptr %short_word
  %is_long = icmp eq i64 %short, 0
  %began = call i64 @now()
  %ended_last = load i64, ptr @last_ended
  %gap = sub i64 %began, %ended_last
  %follows = icmp ult i64 %gap, $SPIN_FOR
  %shares = or i1 %is_long, %follows
  br i1 %shares, label %note_core, label %short_and_alone
short_and_alone:
  store i64 1, ptr %workers_word
  call void %kernel(ptr %buffer, i64 0)
  br label %release_pool
note_core:
  call void @note_callers_core()
  br label %count_threads
alone:
  store i64 1, ptr %workers_word
  call void %kernel(ptr %buffer, i64 0)
  br label %done
count_threads:
  %count = load i64, ptr @started
  %too_few = icmp slt i64 %count, %helpers
  br i1 %too_few, label %start_thread, label %offer
start_thread:
  %more = add i64 %count, 1
  %number = inttoptr i64 %more to ptr
  %error = call i32 @pthread_create(ptr %thread, ptr null, ptr @pool_thread, ptr %number)
  %has_started = icmp eq i32 %error, 0
  br i1 %has_started, label %count_it, label %offer
count_it:
  store i64 %more, ptr @started
  br label %count_threads
offer:
  %parts = call i64 @llvm.umin(i64 %workers, i64 $MAX_PARTS)
  %counter_bytes = mul i64 %parts, $COUNTER_BYTES
  call void @llvm.memset(ptr @counters, i8 0, i64 %counter_bytes, i1 false)
  %counters_word = getelementptr i64, ptr %buffer, i64 $COUNTERS
  store ptr @counters, ptr %counters_word
  store ptr %buffer, ptr @job
  store i64 0, ptr @finished
  %invited = shl i64 %helpers, 32
  %offered = or i64 %invited, %helpers
  store atomic i64 %offered, ptr @offer seq_cst, align 8
  %asleep = load atomic i64, ptr @sleepers seq_cst, align 8
  %any_asleep = icmp ne i64 %asleep, 0
  br i1 %any_asleep, label %wake_them, label %work
wake_them:
  call i32 @pthread_mutex_lock(ptr @lock)
  call i32 @pthread_mutex_unlock(ptr @lock)
  call i32 @pthread_cond_broadcast(ptr @wake)
  br label %work
work:
  call void %kernel(ptr %buffer, i64 0)
  %withdrawn = atomicrmw xchg ptr @offer, i64 0 seq_cst
  %unused = and i64 %withdrawn, 4294967295
  %joined = sub i64 %helpers, %unused
  %ended_word = getelementptr i64, ptr %buffer, i64 $ENDED
  %gone = add i64 %unused, 1
  atomicrmw add ptr %ended_word, i64 %gone release
  %since = call i64 @now()
  br label %wait
wait:
  %iteration = phi i64 [0, %work], [%iteration, %spin], [%next_iteration, %pause_caller]
  %finished_count = load atomic i64, ptr @finished acquire, align 8
  %all_finished = icmp sge i64 %finished_count, %joined
  br i1 %all_finished, label %release_pool, label %spin
spin:
  %time = call i64 @now()
  %waited = sub i64 %time, %since
  %spins = icmp ult i64 %waited, $SPIN_FOR
  br i1 %spins, label %wait, label %pause_caller
pause_caller:
  %next_iteration = add i64 %iteration, 1
  %is_early = icmp ult i64 %iteration, $YIELDS_BEFORE_SLEEP
  %pause = select i1 %is_early, i64 0, i64 $SHORTEST_SLEEP
  call i64 @attend(ptr %buffer, i64 0, i64 %pause)
  br label %wait
release_pool:
  %ended_at = call i64 @now()
  store i64 %ended_at, ptr @last_ended
  store atomic i64 0, ptr @is_taken release, align 8
  br label %done
done:
  call void @end_launch(ptr %buffer)
  call void @PyEval_RestoreThread(ptr %caller)
  %stop = load atomic i64, ptr %buffer monotonic, align 8
  ret i64 %stop
}

define internal i1 @is_open_to(i64 %offer, i64 %number) nounwind {
  %invited = lshr i64 %offer, 32
  %free = trunc i64 %offer to i32
  %is_invited = icmp ule i64 %number, %invited
  %is_free = icmp ne i32 %free, 0
  %is_open = and i1 %is_invited, %is_free
  ret i1 %is_open
}

; Claims a worker slot and runs the kernel, for ever. Without work it spins, then yields, and then sleeps.
define internal ptr @pool_thread(ptr %argument) nounwind {
entry:
  %number = ptrtoint ptr %argument to i64
  br label %start_idling
start_idling:
  call void @leave_callers_core()
  %since = call i64 @now()
  br label %poll
poll:
  %slot = load atomic i64, ptr @offer monotonic, align 8
  %is_free = call i1 @is_open_to(i64 %slot, i64 %number)
  br i1 %is_free, label %claim, label %idle
claim:
  %fewer = sub i64 %slot, 1
  %attempt = cmpxchg ptr @offer, i64 %slot, i64 %fewer acquire monotonic
  %has_claimed = extractvalue {i64, i1} %attempt, 1
  br i1 %has_claimed, label %work, label %poll
work:
  %buffer = load ptr, ptr @job
  %kernel_word = getelementptr i64, ptr %buffer, i64 $KERNEL
  %kernel = load ptr, ptr %kernel_word
  call void %kernel(ptr %buffer, i64 %number)
  %ended_word = getelementptr i64, ptr %buffer, i64 $ENDED
  atomicrmw add ptr %ended_word, i64 1 release
  atomicrmw add ptr @finished, i64 1 release
  br label %start_idling
idle:
  %time = call i64 @now()
  %waited = sub i64 %time, %since
  %spins = icmp ult i64 %waited, $SPIN_FOR
  br i1 %spins, label %poll, label %yield
yield:
  call i32 @sched_yield()
  %stays_awake = icmp ult i64 %waited, $AWAKE_FOR
  br i1 %stays_awake, label %poll, label %prepare_sleep
prepare_sleep:
  call i32 @pthread_mutex_lock(ptr @lock)
  atomicrmw add ptr @sleepers, i64 1 seq_cst
  %offered = load atomic i64, ptr @offer seq_cst, align 8
  %is_offered = call i1 @is_open_to(i64 %offered, i64 %number)
  br i1 %is_offered, label %woken, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr @wake, ptr @lock)
  br label %woken
woken:
  atomicrmw sub ptr @sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr @lock)
  br label %start_idling
}

; Sleeps or yields as a running kernel asks, and gives STOP. Only the calling Python thread can run signal handlers, so
; worker 0 takes the GIL for that now and then.
define i64 @attend(ptr %buffer, i64 %worker, i64 %nanoseconds) nounwind noinline {
entry:
  %skips_sleep = icmp eq i64 %nanoseconds, $NO_SLEEP
  br i1 %skips_sleep, label %after_sleep, label %yield_or_sleep
yield_or_sleep:
  %is_short = icmp ult i64 %nanoseconds, $SHORTEST_SLEEP
  br i1 %is_short, label %yield, label %sleep
yield:
  call i32 @sched_yield()
  br label %after_sleep
sleep:
  %capped = call i64 @llvm.umin(i64 %nanoseconds, i64 $LONGEST_SLEEP)
  %narrow = trunc i64 %capped to i32
  %microseconds = udiv i32 %narrow, 1000
  call i32 @usleep(i32 %microseconds)
  br label %after_sleep
after_sleep:
  %caller_word = getelementptr i64, ptr %buffer, i64 $CALLER
  %caller = load ptr, ptr %caller_word
  %has_caller = icmp ne ptr %caller, null
  %is_first = icmp eq i64 %worker, 0
  %is_caller = and i1 %has_caller, %is_first
  br i1 %is_caller, label %read_clock, label %done
read_clock:
  %due_word = getelementptr i64, ptr %buffer, i64 $SIGNALS_DUE
  %due = load i64, ptr %due_word
  %time = call i64 @now()
  %is_due = icmp uge i64 %time, %due
  br i1 %is_due, label %schedule_next, label %done
schedule_next:
  %next_due = add i64 %time, $SIGNAL_PERIOD
  store i64 %next_due, ptr %due_word
  %has_just_begun = icmp eq i64 %due, 0
  br i1 %has_just_begun, label %done, label %handle
handle:
  call void @PyEval_RestoreThread(ptr %caller)
  %status = call i32 @PyErr_CheckSignals()
  call ptr @PyEval_SaveThread()
  %has_raised = icmp ne i32 %status, 0
  br i1 %has_raised, label %interrupt, label %done
interrupt:
  store ptr null, ptr %caller_word
  store atomic i64 $INTERRUPTED, ptr %buffer monotonic, align 8
  br label %done
done:
  %stop = load atomic i64, ptr %buffer monotonic, align 8
  ret i64 %stop
}

; A round is named by the time at which it started. The token is 0 from a worker that has newly stalled. Otherwise it is
; the round that the worker saw last, negated if it has voted in it. Gives the next token, or 0 for a deadlock.
define i64 @stalled(ptr %buffer, i64 %token) nounwind noinline {
entry:
  %workers_word = getelementptr i64, ptr %buffer, i64 $WORKERS
  %ended_word = getelementptr i64, ptr %buffer, i64 $ENDED
  %round_word = getelementptr i64, ptr %buffer, i64 $STALL_ROUND
  %votes_word = getelementptr i64, ptr %buffer, i64 $STALL_VOTES
  %ended_before_word = getelementptr i64, ptr %buffer, i64 $STALL_ENDED
  call i32 @pthread_mutex_lock(ptr @lock)
  %time = call i64 @now()
  %round = load i64, ptr %round_word
  %ended = load atomic i64, ptr %ended_word acquire, align 8
  %ended_before = load i64, ptr %ended_before_word
  %has_stalled = icmp eq i64 %token, 0
  %one_has_ended = icmp ne i64 %ended, %ended_before
  %is_news = or i1 %has_stalled, %one_has_ended
  br i1 %is_news, label %start_round, label %same_round
start_round:
  %after = add i64 %round, 1
  %new_round = call i64 @llvm.smax(i64 %time, i64 %after)
  store i64 %new_round, ptr %round_word
  store i64 0, ptr %votes_word
  store i64 %ended, ptr %ended_before_word
  br label %done
same_round:
  %voted_token = sub i64 0, %round
  %votes_now = icmp eq i64 %token, %round
  %has_voted = icmp eq i64 %token, %voted_token
  %is_in_round = or i1 %votes_now, %has_voted
  br i1 %is_in_round, label %count, label %done
count:
  %vote = zext i1 %votes_now to i64
  %earlier_votes = load i64, ptr %votes_word
  %votes = add i64 %earlier_votes, %vote
  store i64 %votes, ptr %votes_word
  %workers = load i64, ptr %workers_word
  %running = sub i64 %workers, %ended
  %all_agree = icmp sge i64 %votes, %running
  %waited = sub i64 %time, %round
  %is_overdue = icmp sge i64 %waited, $STALL_GRACE
  %is_deadlock = and i1 %all_agree, %is_overdue
  %verdict = select i1 %is_deadlock, i64 0, i64 %voted_token
  br label %done
done:
  %next_token = phi i64 [%new_round, %start_round], [%round, %same_round], [%verdict, %count]
  call i32 @pthread_mutex_unlock(ptr @lock)
  ret i64 %next_token
}

; As `run`, for a buffer that has offsets in place of the addresses of its scratch arrays.
define i64 @run_with_scratch(ptr %buffer) nounwind {
entry:
  %table_word = getelementptr i64, ptr %buffer, i64 $SCRATCH
  %table_at = load i64, ptr %table_word
  %table = getelementptr i64, ptr %buffer, i64 %table_at
  %bytes = load i64, ptr %table
  %padded = add i64 %bytes, $CACHE_LINE
  %memory = call ptr @calloc(i64 1, i64 %padded)
  %address = ptrtoint ptr %memory to i64
  %past = add i64 %address, $CACHE_LINE
  %base = and i64 %past, -$CACHE_LINE
  %is_refused = icmp eq ptr %memory, null
  br i1 %is_refused, label %refused, label %next
refused:
  store i64 $OUT_OF_MEMORY, ptr %buffer
  ret i64 $OUT_OF_MEMORY
next:
  %previous = phi ptr [%table, %entry], [%item, %relocate]
  %item = getelementptr i64, ptr %previous, i64 1
  %position = load i64, ptr %item
  %is_end = icmp eq i64 %position, 0
  br i1 %is_end, label %launch, label %relocate
relocate:
  %word = getelementptr i64, ptr %buffer, i64 %position
  %offset = load i64, ptr %word
  %relocated = add i64 %base, %offset
  store i64 %relocated, ptr %word
  br label %next
launch:
  %stop = call i64 @run(ptr %buffer)
  call void @free(ptr %memory)
  ret i64 %stop
}
