; Striped locks, under which a launch updates an array with plain loads and stores. It is a part of the pool's module.
; codegen/llvm/memory/striped_locks.py explains the design.

; Four times the number of running launches. 2 is added while one of them may hold locks, and 1 while it may take more.
@launches = internal global i64 0, align 64
@stripes = internal global [$STRIPES x [$CACHE_LINE x i8]] zeroinitializer, align 64
; What a worker holds for one array: the first address covered, how many addresses an update may start at, and two locks.
%Hold = type {i64, i64, ptr, ptr}

define internal void @reset_locks() nounwind {
entry:
  %state = atomicrmw xchg ptr @launches, i64 0 monotonic
  %held = and i64 %state, 2
  %may_be_held = icmp ne i64 %held, 0
  br i1 %may_be_held, label %clear, label %done
clear:
  %size = mul i64 $STRIPES, $CACHE_LINE
  call void @llvm.memset(ptr @stripes, i8 0, i64 %size, i1 false)
  br label %done
done:
  ret void
}

; Every launch starts with this. Its LOCKED word is cleared unless no other launch is running.
define void @begin_launch(ptr %buffer) nounwind {
entry:
  %locked_word = getelementptr i64, ptr %buffer, i64 $LOCKED
  %locked = load i64, ptr %locked_word
  %wants_locks = icmp ne i64 %locked, 0
  br i1 %wants_locks, label %try_alone, label %join
try_alone:
  %attempt = cmpxchg ptr @launches, i64 0, i64 7 seq_cst seq_cst
  %is_alone = extractvalue {i64, i1} %attempt, 1
  br i1 %is_alone, label %done, label %join
join:
  store i64 0, ptr %locked_word
  %state = atomicrmw add ptr @launches, i64 4 seq_cst
  %held = and i64 %state, 2
  %may_be_held = icmp ne i64 %held, 0
  br i1 %may_be_held, label %revoke, label %done
revoke:
  call void @revoke_locks()
  br label %done
done:
  ret void
}

define void @end_launch(ptr %buffer) nounwind {
entry:
  %locked_word = getelementptr i64, ptr %buffer, i64 $LOCKED
  %locked = load i64, ptr %locked_word
  %had_locks = icmp ne i64 %locked, 0
  br i1 %had_locks, label %clear, label %leave
clear:
  atomicrmw and ptr @launches, i64 -4 seq_cst
  br label %leave
leave:
  atomicrmw sub ptr @launches, i64 4 seq_cst
  ret void
}

; Forbids further locking, and waits until each lock has been seen free. No plain update happens after that.
define internal void @revoke_locks() nounwind {
entry:
  atomicrmw and ptr @launches, i64 -2 seq_cst
  br label %look
look:
  %number = phi i64 [0, %entry], [%number, %wait], [%next_number, %next]
  %stripe = getelementptr [$CACHE_LINE x i8], ptr @stripes, i64 %number
  %is_held = load atomic i8, ptr %stripe seq_cst, align 1
  %is_free = icmp eq i8 %is_held, 0
  br i1 %is_free, label %next, label %wait
wait:
  call i32 @sched_yield()
  br label %look
next:
  %next_number = add i64 %number, 1
  %more = icmp ult i64 %next_number, $STRIPES
  br i1 %more, label %look, label %done
done:
  ret void
}

; Releases the locks of `count` holds, which is at least one.
define void @unlock(ptr %holds, i64 %count) nounwind {
entry:
  br label %each
each:
  %number = phi i64 [0, %entry], [%next_number, %next]
  %starts_field = getelementptr %Hold, ptr %holds, i64 %number, i32 1
  %starts = load i64, ptr %starts_field
  %is_held = icmp ne i64 %starts, 0
  br i1 %is_held, label %release, label %next
release:
  store i64 0, ptr %starts_field
  %first_field = getelementptr %Hold, ptr %holds, i64 %number, i32 2
  %last_field = getelementptr %Hold, ptr %holds, i64 %number, i32 3
  %first = load ptr, ptr %first_field
  %last = load ptr, ptr %last_field
  store atomic i8 0, ptr %first release, align 1
  %is_one = icmp eq ptr %first, %last
  br i1 %is_one, label %next, label %release_last
release_last:
  store atomic i8 0, ptr %last release, align 1
  br label %next
next:
  %next_number = add i64 %number, 1
  %more = icmp ult i64 %next_number, %count
  br i1 %more, label %each, label %done
done:
  ret void
}

; A multiplicative hash keeps two arrays that are walked together from colliding at every page.
define internal ptr @stripe_of(i64 %page) nounwind {
  %mixed = mul i64 %page, -7046029254386353131
  %high = lshr i64 %mixed, 40
  %number = urem i64 %high, $STRIPES
  %stripe = getelementptr [$CACHE_LINE x i8], ptr @stripes, i64 %number
  ret ptr %stripe
}

; Moves `hold`, which is one of `holds`, to the one or two pages of `bytes` bytes at `start`. With no bytes, it ends the
; launch's locking instead. Gives 0 once that has ended. A worker never waits while it holds a lock.
define i64 @relock(ptr %holds, i64 %count, ptr %hold, i64 %start, i64 %bytes) nounwind {
entry:
  call void @unlock(ptr %hold, i64 1)
  %beyond = sub i64 %bytes, 1
  %end = add i64 %start, %beyond
  %first_page = lshr i64 %start, 12
  %last_page = lshr i64 %end, 12
  %first = call ptr @stripe_of(i64 %first_page)
  %last = call ptr @stripe_of(i64 %last_page)
  %gives_up = icmp eq i64 %bytes, 0
  br i1 %gives_up, label %ended, label %take_first
take_first:
  %has_failed = phi i1 [false, %entry], [true, %back_off], [true, %wait]
  %first_was = atomicrmw xchg ptr %first, i8 1 seq_cst
  %has_first = icmp eq i8 %first_was, 0
  br i1 %has_first, label %first_taken, label %back_off
first_taken:
  %is_one = icmp eq ptr %first, %last
  br i1 %is_one, label %taken, label %take_last
take_last:
  %last_was = atomicrmw xchg ptr %last, i8 1 seq_cst
  %has_last = icmp eq i8 %last_was, 0
  br i1 %has_last, label %taken, label %return_first
return_first:
  store atomic i8 0, ptr %first release, align 1
  br label %back_off
back_off:
  call void @unlock(ptr %holds, i64 %count)
  br i1 %has_failed, label %wait, label %take_first
wait:
  call i32 @sched_yield()
  br label %take_first
taken:
  %low = shl i64 %first_page, 12
  %high = or i64 %end, 4095
  %last_start = sub i64 %high, %beyond
  %span = sub i64 %last_start, %low
  %starts = add i64 %span, 1
  %starts_field = getelementptr %Hold, ptr %hold, i64 0, i32 1
  %first_field = getelementptr %Hold, ptr %hold, i64 0, i32 2
  %last_field = getelementptr %Hold, ptr %hold, i64 0, i32 3
  store i64 %low, ptr %hold
  store i64 %starts, ptr %starts_field
  store ptr %first, ptr %first_field
  store ptr %last, ptr %last_field
  %state = load atomic i64, ptr @launches seq_cst, align 8
  %is_allowed = trunc i64 %state to i1
  br i1 %is_allowed, label %done, label %ended
done:
  ret i64 1
ended:
  call void @unlock(ptr %holds, i64 %count)
  call void @revoke_locks()
  ret i64 0
}
