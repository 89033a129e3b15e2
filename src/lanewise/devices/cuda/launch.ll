; Enqueues a launch whose block the native launcher has filled in. native.py describes the block and the state.

@_Py_TrueStruct = external global i8
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare i32 @PyList_SetItem(ptr, i64, ptr)
declare ptr @PyObject_CallNoArgs(ptr)
declare i64 @PyThread_get_thread_ident()
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)

define internal i64 @get(ptr %words, i64 %at) alwaysinline {
  %word = getelementptr i64, ptr %words, i64 %at
  %number = load i64, ptr %word
  ret i64 %number
}

define internal ptr @pointer(ptr %words, i64 %at) alwaysinline {
  %word = getelementptr i64, ptr %words, i64 %at
  %address = load ptr, ptr %word
  ret ptr %address
}

define internal i32 @half(ptr %words, i64 %at) alwaysinline {
  %number = call i64 @get(ptr %words, i64 %at)
  %low = trunc i64 %number to i32
  ret i32 %low
}

define internal void @set(ptr %words, i64 %at, i64 %number) alwaysinline {
  %word = getelementptr i64, ptr %words, i64 %at
  store i64 %number, ptr %word
  ret void
}

; Launches in the current context, and tells whether it did. The default stream cannot be captured.
define internal i1 @attempt(ptr %block, ptr %state, ptr %parameters, i64 %event) nounwind noinline {
entry:
  %status = alloca i32
  %stream = call i64 @get(ptr %block, i64 $STREAM)
  %is_default = icmp eq i64 %stream, 0
  br i1 %is_default, label %launch, label %ask
ask:
  store i32 0, ptr %status
  %is_capturing = call ptr @pointer(ptr %state, i64 $IS_CAPTURING)
  %asked = call i32 %is_capturing(i64 %stream, ptr %status)
  %capture = load i32, ptr %status
  %either = or i32 %asked, %capture
  %is_free = icmp eq i32 %either, 0
  br i1 %is_free, label %launch, label %declined
launch:
  %entry_point = call ptr @pointer(ptr %block, i64 $LAUNCH)
  %function = call i64 @get(ptr %block, i64 $FUNCTION)
  %shape = getelementptr i64, ptr %block, i64 $GRID
  %gx = call i32 @half(ptr %shape, i64 0)
  %gy = call i32 @half(ptr %shape, i64 1)
  %gz = call i32 @half(ptr %shape, i64 2)
  %bx = call i32 @half(ptr %shape, i64 3)
  %by = call i32 @half(ptr %shape, i64 4)
  %bz = call i32 @half(ptr %shape, i64 5)
  %shared = call i32 @half(ptr %block, i64 $SHARED_BYTES)
  %error = call i32 %entry_point(
    i64 %function, i32 %gx, i32 %gy, i32 %gz, i32 %bx, i32 %by, i32 %bz, i32 %shared, i64 %stream, ptr %parameters, ptr null)
  %is_enqueued = icmp eq i32 %error, 0
  br i1 %is_enqueued, label %enqueued, label %declined
enqueued:
  %has_event = icmp ne i64 %event, 0
  br i1 %has_event, label %record, label %done
record:
  %record_event = call ptr @pointer(ptr %state, i64 $RECORD_EVENT)
  call i32 %record_event(i64 %event, i64 %stream)
  br label %done
done:
  ret i1 true
declined:
  ret i1 false
}

; Launches in the card's context. Another stream than the default one belongs to a context, so the driver either
; takes that or refuses. It is tried first, which spares the question of which context is current.
define internal i1 @in_context(ptr %block, ptr %state, ptr %parameters, i64 %event) nounwind {
entry:
  %found = alloca i64
  %stream = call i64 @get(ptr %block, i64 $STREAM)
  %is_default = icmp eq i64 %stream, 0
  br i1 %is_default, label %ask, label %at_once
at_once:
  %is_done = call i1 @attempt(ptr %block, ptr %state, ptr %parameters, i64 %event)
  br i1 %is_done, label %done, label %ask
done:
  ret i1 true
ask:
  store i64 0, ptr %found
  %get_current = call ptr @pointer(ptr %state, i64 $GET_CURRENT)
  call i32 %get_current(ptr %found)
  %current = load i64, ptr %found
  %ours = call i64 @get(ptr %state, i64 $CONTEXT)
  %is_ours = icmp eq i64 %current, %ours
  br i1 %is_ours, label %plainly, label %another
another:
  %ordinal = call i64 @get(ptr %state, i64 $ORDINAL)
  %either = or i64 %current, %ordinal
  %may_stay = icmp eq i64 %either, 0
  br i1 %may_stay, label %bind, label %push
bind:
  ; CUDA's runtime also binds the first card's context to a thread that has none, so no library sees a change.
  %set_current = call ptr @pointer(ptr %state, i64 $SET_CURRENT)
  call i32 %set_current(i64 %ours)
  br label %plainly
plainly:
  %outcome = call i1 @attempt(ptr %block, ptr %state, ptr %parameters, i64 %event)
  ret i1 %outcome
push:
  %push_current = call ptr @pointer(ptr %state, i64 $PUSH_CURRENT)
  %push_error = call i32 %push_current(i64 %ours)
  %is_pushed = icmp eq i32 %push_error, 0
  br i1 %is_pushed, label %pushed, label %declined
pushed:
  %pushed_outcome = call i1 @attempt(ptr %block, ptr %state, ptr %parameters, i64 %event)
  %pop_current = call ptr @pointer(ptr %state, i64 $POP_CURRENT)
  call i32 %pop_current(ptr %found)
  ret i1 %pushed_outcome
declined:
  ret i1 false
}

; The driver blocks while its queue is full, so the GIL is released.
define internal i1 @enqueue(ptr %block, ptr %state, i64 %event) nounwind noinline {
entry:
  %parameters = alloca [$MOST_PARAMETERS x ptr]
  %count = call i64 @get(ptr %block, i64 $PARAMETER_COUNT)
  %first = getelementptr i64, ptr %block, i64 $PARAMETERS
  br label %point
point:
  %at = phi i64 [ 0, %entry ], [ %following, %point ]
  %word = getelementptr i64, ptr %first, i64 %at
  %cell = getelementptr ptr, ptr %parameters, i64 %at
  store ptr %word, ptr %cell
  %following = add i64 %at, 1
  %has_more = icmp ult i64 %following, %count
  br i1 %has_more, label %point, label %launch
launch:
  %thread = call ptr @PyEval_SaveThread()
  %outcome = call i1 @in_context(ptr %block, ptr %state, ptr %parameters, i64 %event)
  call void @PyEval_RestoreThread(ptr %thread)
  ret i1 %outcome
}

; Adds the launch to the open batch, if that is this thread's, on this stream. The queue's lock is held.
define internal i1 @in_batch(ptr %block, ptr %state) nounwind {
entry:
  %stream = call i64 @get(ptr %block, i64 $STREAM)
  %batch_stream = call i64 @get(ptr %state, i64 $BATCH_STREAM)
  %same_stream = icmp eq i64 %stream, %batch_stream
  %thread = call i64 @PyThread_get_thread_ident()
  %batch_thread = call i64 @get(ptr %state, i64 $BATCH_THREAD)
  %same_thread = icmp eq i64 %thread, %batch_thread
  %is_open = and i1 %same_stream, %same_thread
  %event = call i64 @get(ptr %state, i64 $BATCH_EVENT)
  %sites = call ptr @pointer(ptr %block, i64 $SITES)
  %is_proved = icmp eq ptr %sites, null
  br i1 %is_open, label %open, label %declined
open:
  br i1 %is_proved, label %proved, label %checked
proved:
  %is_enqueued = call i1 @enqueue(ptr %block, ptr %state, i64 %event)
  br i1 %is_enqueued, label %done, label %declined
checked:
  %left = call i64 @get(ptr %state, i64 $SLOTS_LEFT)
  %has_slot = icmp sgt i64 %left, 0
  br i1 %has_slot, label %take, label %declined
take:
  %slot = sub i64 %left, 1
  %offset = mul i64 %slot, 3
  %flag_at = add i64 %offset, $SLOTS
  %flag = call i64 @get(ptr %state, i64 %flag_at)
  %record_at = add i64 %flag_at, 1
  %record = call i64 @get(ptr %state, i64 %record_at)
  %count = call i64 @get(ptr %block, i64 $PARAMETER_COUNT)
  %end = add i64 %count, $PARAMETERS
  %after_last = getelementptr i64, ptr %block, i64 %end
  call void @set(ptr %after_last, i64 -2, i64 %flag)
  call void @set(ptr %after_last, i64 -1, i64 %record)
  %is_launched = call i1 @enqueue(ptr %block, ptr %state, i64 %event)
  br i1 %is_launched, label %keep, label %declined
keep:
  call void @set(ptr %state, i64 $SLOTS_LEFT, i64 %slot)
  %all_sites = call ptr @pointer(ptr %state, i64 $SITES_OF_SLOTS)
  call void @Py_IncRef(ptr %sites)
  call i32 @PyList_SetItem(ptr %all_sites, i64 %slot, ptr %sites)
  %on_host_at = add i64 %flag_at, 2
  %on_host = call i64 @get(ptr %state, i64 %on_host_at)
  %turn = call i64 @get(ptr %state, i64 $WATCH_TURN)
  %next_turn = add i64 %turn, 1
  call void @set(ptr %state, i64 $WATCH_TURN, i64 %next_turn)
  %place = urem i64 %turn, $WATCHED
  %watch_at = add i64 %place, $WATCH
  call void @set(ptr %state, i64 %watch_at, i64 %on_host)
  br label %done
done:
  call void @set(ptr %state, i64 $BATCH_IS_USED, i64 1)
  %countdown = call i64 @get(ptr %state, i64 $COUNTDOWN)
  %is_sooner = icmp slt i64 %countdown, $POLL_PERIOD
  %soonest = select i1 %is_sooner, i64 %countdown, i64 $POLL_PERIOD
  call void @set(ptr %state, i64 $COUNTDOWN, i64 %soonest)
  ret i1 true
declined:
  ret i1 false
}

; Gives 0 if the kernel was enqueued, and 1 if nothing was done. The caller holds the GIL.
define i64 @launch(ptr %block) nounwind {
entry:
  %state = call ptr @pointer(ptr %block, i64 $STATE)
  %given = call i64 @get(ptr %block, i64 $STREAM)
  %is_default = icmp ule i64 %given, 2
  %stream = select i1 %is_default, i64 0, i64 %given
  call void @set(ptr %block, i64 $STREAM, i64 %stream)
  %countdown = call i64 @get(ptr %state, i64 $COUNTDOWN)
  %is_due = icmp sle i64 %countdown, 0
  br i1 %is_due, label %declined, label %watch
watch:
  %place = phi i64 [ 0, %entry ], [ %next_place, %unfailed ]
  %watch_at = add i64 %place, $WATCH
  %record = call ptr @pointer(ptr %state, i64 %watch_at)
  %site = load volatile i64, ptr %record
  %has_failed = icmp ne i64 %site, 0
  br i1 %has_failed, label %declined, label %unfailed
unfailed:
  %next_place = add i64 %place, 1
  %has_more = icmp ult i64 %next_place, $WATCHED
  br i1 %has_more, label %watch, label %choose
choose:
  %fewer = sub i64 %countdown, 1
  call void @set(ptr %state, i64 $COUNTDOWN, i64 %fewer)
  %uses_pool = call i64 @get(ptr %block, i64 $USES_POOL)
  %pool_matters = select i1 %is_default, i64 0, i64 %uses_pool
  %sites = call i64 @get(ptr %block, i64 $SITES)
  %either = or i64 %pool_matters, %sites
  %needs_event = icmp ne i64 %either, 0
  br i1 %needs_event, label %lock, label %untracked
untracked:
  %is_enqueued = call i1 @enqueue(ptr %block, ptr %state, i64 0)
  br i1 %is_enqueued, label %done, label %declined
lock:
  %acquire = call ptr @pointer(ptr %state, i64 $ACQUIRE)
  %acquired = call ptr @PyObject_CallNoArgs(ptr %acquire)
  call void @Py_DecRef(ptr %acquired)
  %is_locked = icmp eq ptr %acquired, @_Py_TrueStruct
  br i1 %is_locked, label %tracked, label %declined
tracked:
  %is_batched = call i1 @in_batch(ptr %block, ptr %state)
  %release = call ptr @pointer(ptr %state, i64 $RELEASE)
  %none = call ptr @PyObject_CallNoArgs(ptr %release)
  call void @Py_DecRef(ptr %none)
  br i1 %is_batched, label %done, label %declined
done:
  ret i64 0
declined:
  ret i64 1
}
