; Interprets a plan's bytecode. bytecode.py describes each instruction, and fills in the names after a dollar sign.
; The GIL is held throughout, except inside a launch. A function that returns an i1 gives false if an exception is set.

declare ptr @PyBool_FromLong(i64)
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare ptr @PyDict_GetItem(ptr, ptr)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Clear()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_NormalizeException(ptr, ptr, ptr)
declare ptr @PyErr_Occurred()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare i32 @PyException_SetTraceback(ptr, ptr)
declare ptr @PyFloat_FromDouble(double)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyLong_FromUnsignedLongLong(i64)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare ptr @PyObject_CallFunctionObjArgs(ptr, ...)
declare ptr @PyObject_CallMethod(ptr, ptr, ptr, ...)
declare ptr @PyObject_CallNoArgs(ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PySequence_GetSlice(ptr, i64, i64)
declare i32 @PySet_Contains(ptr, ptr)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)

%Slot = type { i64, ptr }

@an_integer = private constant [2 x i8] c"K\00"
@copy = private constant [5 x i8] c"copy\00"

define internal i64 @word(ptr %words, i64 %index) alwaysinline {
  %at = getelementptr i64, ptr %words, i64 %index
  %value = load i64, ptr %at
  ret i64 %value
}

define internal ptr @pointer(ptr %words, i64 %index) alwaysinline {
  %at = getelementptr i64, ptr %words, i64 %index
  %value = load ptr, ptr %at
  ret ptr %value
}

define internal void @put(ptr %words, i64 %index, i64 %value) alwaysinline {
  %at = getelementptr i64, ptr %words, i64 %index
  store i64 %value, ptr %at
  ret void
}

; The number, and the cell, of the slot that an operand points to.
define internal i64 @number(ptr %operands, i64 %index) alwaysinline {
  %slot = call ptr @pointer(ptr %operands, i64 %index)
  %value = load i64, ptr %slot
  ret i64 %value
}

define internal ptr @cell(ptr %operands, i64 %index) alwaysinline {
  %slot = call ptr @pointer(ptr %operands, i64 %index)
  %cell = call ptr @pointer(ptr %slot, i64 1)
  ret ptr %cell
}

define internal void @set(ptr %slot, i64 %number, ptr %cell) alwaysinline {
  %second = getelementptr i64, ptr %slot, i64 1
  store i64 %number, ptr %slot
  store ptr %cell, ptr %second
  ret void
}

; Makes a word of a cell own a reference to an object, which may be null.
define void @hold(ptr %cell, i64 %index, ptr %object) nounwind noinline {
  %at = getelementptr i64, ptr %cell, i64 %index
  %old = load ptr, ptr %at
  %is_same = icmp eq ptr %old, %object
  br i1 %is_same, label %done, label %replace
replace:
  call void @Py_IncRef(ptr %object)
  store ptr %object, ptr %at
  call void @Py_DecRef(ptr %old)
  br label %done
done:
  ret void
}

; Calls one of an instruction's Python functions, with one argument or none.
define internal i1 @in_python(ptr %frame, ptr %step, ptr %argument) noinline {
  call void @put(ptr %frame, i64 $FRAME_USED_PYTHON, i64 1)
  %function = call ptr @pointer(ptr %step, i64 2)
  %result = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %function, ptr %argument, ptr null)
  call void @Py_DecRef(ptr %result)
  %went_well = icmp ne ptr %result, null
  ret i1 %went_well
}

; Whether any of some slots refers to a cell.
define internal i1 @is_among(ptr %cell, ptr %slots, i64 %count) {
entry:
  br label %loop
loop:
  %k = phi i64 [0, %entry], [%k.next, %look]
  %more = icmp ult i64 %k, %count
  br i1 %more, label %look, label %done
look:
  %other = call ptr @cell(ptr %slots, i64 %k)
  %k.next = add i64 %k, 1
  %is_it = icmp eq ptr %other, %cell
  br i1 %is_it, label %done, label %loop
done:
  ret i1 %more
}

; Whether the arena has placed a temporary apart from all the temporaries in some slots.
define internal i1 @is_apart(ptr %cell, ptr %slots, i64 %count) {
entry:
  %conflicts = call ptr @pointer(ptr %cell, i64 $CELL_CONFLICTS)
  %is_result = icmp eq ptr %conflicts, null
  br i1 %is_result, label %yes, label %loop
loop:
  %k = phi i64 [0, %entry], [%k.next, %look], [%k.next, %identify], [%k.next, %test]
  %more = icmp ult i64 %k, %count
  br i1 %more, label %look, label %yes
look:
  %other = call ptr @cell(ptr %slots, i64 %k)
  %k.next = add i64 %k, 1
  %is_number = icmp eq ptr %other, null
  br i1 %is_number, label %loop, label %identify
identify:
  %id = call ptr @pointer(ptr %other, i64 $CELL_ID)
  %is_input = icmp eq ptr %id, null
  br i1 %is_input, label %loop, label %test
test:
  %found = call i32 @PySet_Contains(ptr %conflicts, ptr %id)
  %is_known = icmp eq i32 %found, 1
  br i1 %is_known, label %loop, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

; Gives a cell a new array of this shape. Returns null, and sets no exception, if NumPy refuses.
define internal ptr @new_array(ptr %cell, ptr %extents, i64 %rank) {
entry:
  call void @hold(ptr %cell, i64 $CELL_OBJECT, ptr null)
  call void @hold(ptr %cell, i64 $CELL_WHOLE, ptr null)
  %shape = call ptr @PyTuple_New(i64 %rank)
  %no_shape = icmp eq ptr %shape, null
  br i1 %no_shape, label %refused, label %axis
axis:
  %k = phi i64 [0, %entry], [%k.next, %put_extent]
  %extent = call i64 @number(ptr %extents, i64 %k)
  %boxed = call ptr @PyLong_FromLongLong(i64 %extent)
  %no_extent = icmp eq ptr %boxed, null
  br i1 %no_extent, label %refused, label %put_extent
put_extent:
  call i32 @PyTuple_SetItem(ptr %shape, i64 %k, ptr %boxed)
  %k.next = add i64 %k, 1
  %more = icmp ult i64 %k.next, %rank
  br i1 %more, label %axis, label %make
make:
  %maker = call ptr @pointer(ptr %cell, i64 $CELL_MAKE)
  %dtype = call ptr @pointer(ptr %cell, i64 $CELL_DTYPE)
  %memory = call ptr @pointer(ptr %cell, i64 $CELL_MEMORY)
  %offset = call ptr @pointer(ptr %cell, i64 $CELL_OFFSET)
  %array = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %maker, ptr %shape, ptr %dtype, ptr %memory, ptr %offset, ptr null)
  %no_array = icmp eq ptr %array, null
  br i1 %no_array, label %refused, label %made
made:
  call void @Py_DecRef(ptr %shape)
  %whole = getelementptr i64, ptr %cell, i64 $CELL_WHOLE
  store ptr %array, ptr %whole
  ret ptr %array
refused:
  call void @Py_DecRef(ptr %shape)
  call void @PyErr_Clear()
  ret ptr null
}

; Returns false if Python must allocate.
define internal i1 @allocate(ptr %operands) noinline {
entry:
  %target = call ptr @pointer(ptr %operands, i64 0)
  %first = call ptr @pointer(ptr %operands, i64 1)
  %item_bytes = call i64 @word(ptr %operands, i64 2)
  %zeroed = call i64 @word(ptr %operands, i64 3)
  %rank = call i64 @word(ptr %operands, i64 4)
  %live_count = call i64 @word(ptr %operands, i64 5)
  %extents = getelementptr i64, ptr %operands, i64 6
  %live = getelementptr i64, ptr %extents, i64 %rank
  br label %candidate
candidate:
  %cell = phi ptr [%first, %entry], [%following, %look]
  %none_left = icmp eq ptr %cell, null
  br i1 %none_left, label %miss, label %look
look:
  %following = call ptr @pointer(ptr %cell, i64 $CELL_NEXT_SERIAL)
  %is_live = call i1 @is_among(ptr %cell, ptr %live, i64 %live_count)
  br i1 %is_live, label %candidate, label %found
found:
  %is_apart = call i1 @is_apart(ptr %cell, ptr %live, i64 %live_count)
  %old = call ptr @pointer(ptr %cell, i64 $CELL_WHOLE)
  %has_old = icmp ne ptr %old, null
  br i1 %is_apart, label %axis, label %miss
axis:
  %k = phi i64 [0, %found], [%k.next, %next_axis]
  %before = phi i64 [%item_bytes, %found], [%bytes, %next_axis]
  %was_same = phi i1 [%has_old, %found], [%is_same, %next_axis]
  %extent = call i64 @number(ptr %extents, i64 %k)
  %product = call {i64, i1} @llvm.umul.with.overflow(i64 %before, i64 %extent)
  %bytes = extractvalue {i64, i1} %product, 0
  %overflows = extractvalue {i64, i1} %product, 1
  br i1 %overflows, label %miss, label %counted
counted:
  br i1 %was_same, label %compare, label %next_axis
compare:
  %old_shape = call ptr @pointer(ptr %old, i64 $ARRAY_SHAPE)
  %old_extent = call i64 @word(ptr %old_shape, i64 %k)
  %agrees = icmp eq i64 %old_extent, %extent
  br label %next_axis
next_axis:
  %is_same = phi i1 [false, %counted], [%agrees, %compare]
  %k.next = add i64 %k, 1
  %more = icmp ult i64 %k.next, %rank
  br i1 %more, label %axis, label %measured
measured:
  br i1 %is_same, label %take, label %resize
resize:
  %too_many = call i64 @word(ptr %cell, i64 $CELL_TOO_MANY_BYTES)
  %fits = icmp ult i64 %bytes, %too_many
  br i1 %fits, label %make, label %miss
make:
  %new = call ptr @new_array(ptr %cell, ptr %extents, i64 %rank)
  %is_refused = icmp eq ptr %new, null
  br i1 %is_refused, label %miss, label %take
take:
  %array = phi ptr [%old, %measured], [%new, %make]
  call void @hold(ptr %cell, i64 $CELL_OBJECT, ptr %array)
  call void @set(ptr %target, i64 0, ptr %cell)
  %used = call i64 @word(ptr %cell, i64 $CELL_USED_BYTES)
  %most = call i64 @llvm.umax(i64 %used, i64 %bytes)
  call void @put(ptr %cell, i64 $CELL_USED_BYTES, i64 %most)
  %clears = icmp ne i64 %zeroed, 0
  br i1 %clears, label %clear, label %done
clear:
  %data = call ptr @pointer(ptr %array, i64 $ARRAY_DATA)
  call void @llvm.memset(ptr %data, i8 0, i64 %bytes, i1 false)
  br label %done
done:
  ret i1 true
miss:
  ret i1 false
}

; Appends a number's magnitude to a key: the number itself up to `exact`, and otherwise its length in bits.
define internal ptr @note(ptr %key, i64 %number, i64 %exact) alwaysinline {
  %zeros = call i64 @llvm.ctlz(i64 %number, i1 false)
  %length = sub i64 255, %zeros
  %is_short = icmp ule i64 %number, %exact
  %class = select i1 %is_short, i64 %number, i64 %length
  %byte = trunc i64 %class to i8
  store i8 %byte, ptr %key
  %rest = getelementptr i8, ptr %key, i64 1
  ret ptr %rest
}

; Writes an array's extents, its address and its strides, as `RuntimeArray.launch_info` gives them, and notes all that
; its layout depends on.
define internal ptr @pass_array(ptr %operands, ptr %block, ptr %key) {
entry:
  %cell = call ptr @cell(ptr %operands, i64 0)
  %rank = call i64 @word(ptr %operands, i64 1)
  %item_bytes = call i64 @word(ptr %operands, i64 2)
  %unit_shift = call i64 @word(ptr %operands, i64 3)
  %extents_at = call i64 @word(ptr %operands, i64 4)
  %address_at = call i64 @word(ptr %operands, i64 5)
  %array = call ptr @pointer(ptr %cell, i64 $CELL_OBJECT)
  %data = call i64 @word(ptr %array, i64 $ARRAY_DATA)
  %shape = call ptr @pointer(ptr %array, i64 $ARRAY_SHAPE)
  %strides = call ptr @pointer(ptr %array, i64 $ARRAY_STRIDES)
  %extents = getelementptr i64, ptr %block, i64 %extents_at
  %address = getelementptr i64, ptr %block, i64 %address_at
  store i64 %data, ptr %address
  br label %count
count:
  %j = phi i64 [0, %entry], [%j.next, %count]
  %was_empty = phi i1 [false, %entry], [%is_empty, %count]
  %length = call i64 @word(ptr %shape, i64 %j)
  call void @put(ptr %extents, i64 %j, i64 %length)
  %is_zero = icmp eq i64 %length, 0
  %is_empty = or i1 %was_empty, %is_zero
  %j.next = add i64 %j, 1
  %more_lengths = icmp ult i64 %j.next, %rank
  br i1 %more_lengths, label %count, label %axis
axis:
  %above = phi i64 [%rank, %count], [%k, %axis]
  %dense = phi i64 [%item_bytes, %count], [%row, %axis]
  %span.before = phi i64 [%item_bytes, %count], [%span, %axis]
  %bits.before = phi i64 [%data, %count], [%bits, %axis]
  %key.0 = phi ptr [%key, %count], [%key.2, %axis]
  %k = sub i64 %above, 1
  %extent = call i64 @word(ptr %shape, i64 %k)
  %stride = call i64 @word(ptr %strides, i64 %k)
  %is_single = icmp eq i64 %extent, 1
  %is_unused = or i1 %is_single, %is_empty
  %is_last = icmp eq i64 %above, %rank
  %unused = select i1 %is_last, i64 %item_bytes, i64 0
  %step = select i1 %is_unused, i64 %unused, i64 %stride
  %bits = or i64 %bits.before, %step
  %units = ashr i64 %step, %unit_shift
  call void @put(ptr %address, i64 %above, i64 %units)
  %row = mul i64 %step, %extent
  %to_last = sub i64 %row, %step
  %reach = call i64 @llvm.abs(i64 %to_last, i1 false)
  %span = add i64 %span.before, %reach
  %is_dense = icmp eq i64 %step, %dense
  %dense_flag = zext i1 %is_dense to i64
  %key.1 = call ptr @note(ptr %key.0, i64 %extent, i64 $SHORT)
  %key.2 = call ptr @note(ptr %key.1, i64 %dense_flag, i64 1)
  %more = icmp ugt i64 %k, 0
  br i1 %more, label %axis, label %done
done:
  %key.3 = call ptr @note(ptr %key.2, i64 %span, i64 0)
  %zeros = call i64 @llvm.cttz(i64 %bits, i1 false)
  %is_misaligned = icmp ult i64 %zeros, %unit_shift
  %misaligned_flag = zext i1 %is_misaligned to i64
  %key.4 = call ptr @note(ptr %key.3, i64 %misaligned_flag, i64 1)
  ret ptr %key.4
}

; The bytes that a dictionary has for a key. If it has none, Python runs the instruction, and may add them.
define internal {ptr, i1} @look_up(ptr %frame, ptr %step, ptr %table, ptr %start, i64 %length) {
entry:
  %key = call ptr @PyBytes_FromStringAndSize(ptr %start, i64 %length)
  %no_key = icmp eq ptr %key, null
  br i1 %no_key, label %done, label %look
look:
  %found = call ptr @PyDict_GetItem(ptr %table, ptr %key)
  %is_missing = icmp eq ptr %found, null
  br i1 %is_missing, label %miss, label %hit
hit:
  %bytes = call ptr @PyBytes_AsString(ptr %found)
  br label %done
miss:
  %has_run = call i1 @in_python(ptr %frame, ptr %step, ptr %key)
  br label %done
done:
  %words = phi ptr [null, %entry], [%bytes, %hit], [null, %miss]
  %went_well = phi i1 [false, %entry], [true, %hit], [%has_run, %miss]
  call void @Py_DecRef(ptr %key)
  %half = insertvalue {ptr, i1} poison, ptr %words, 0
  %both = insertvalue {ptr, i1} %half, i1 %went_well, 1
  ret {ptr, i1} %both
}

define internal i1 @launch(ptr %frame, ptr %step, ptr %operands) noinline {
entry:
  %block = alloca [$BLOCK_WORDS x i64], align 64
  %key = alloca [$BLOCK_WORDS x i32]
  %blocks = call i64 @number(ptr %operands, i64 1)
  %is_empty = icmp eq i64 %blocks, 0
  br i1 %is_empty, label %done, label %begin
begin:
  %table = call ptr @pointer(ptr %operands, i64 0)
  %number_count = call i64 @word(ptr %operands, i64 2)
  %array_count = call i64 @word(ptr %operands, i64 3)
  %numbers = getelementptr i64, ptr %operands, i64 4
  %setting = call i64 @word(ptr %frame, i64 $FRAME_SETTING)
  store i64 %setting, ptr %key
  %key.3 = getelementptr i64, ptr %key, i64 1
  br label %numbers.loop
numbers.loop:
  %j = phi i64 [0, %begin], [%j.next, %pass_number]
  %item = phi ptr [%numbers, %begin], [%item.next, %pass_number]
  %key.4 = phi ptr [%key.3, %begin], [%key.5, %pass_number]
  %more_numbers = icmp ult i64 %j, %number_count
  br i1 %more_numbers, label %pass_number, label %arrays.loop
pass_number:
  %number = call i64 @number(ptr %item, i64 0)
  %position = call i64 @word(ptr %item, i64 1)
  %kind = call i64 @word(ptr %item, i64 2)
  %double = bitcast i64 %number to double
  %single = fptrunc double %double to float
  %single.bits = bitcast float %single to i32
  %single.word = zext i32 %single.bits to i64
  %is_single = icmp eq i64 %kind, $KIND_SINGLE
  %passed = select i1 %is_single, i64 %single.word, i64 %number
  call void @put(ptr %block, i64 %position, i64 %passed)
  %is_float = icmp uge i64 %kind, $KIND_DOUBLE
  %is_size = icmp eq i64 %kind, $KIND_SIZE
  ; A scalar only helps to guess the work, so all the small ones count as the same.
  %floor = select i1 %is_size, i64 0, i64 $SHORT
  %raised_number = call i64 @llvm.umax(i64 %number, i64 %floor)
  %noted = select i1 %is_float, i64 0, i64 %raised_number
  %key.5 = call ptr @note(ptr %key.4, i64 %noted, i64 $SHORT)
  %j.next = add i64 %j, 1
  %item.next = getelementptr i64, ptr %item, i64 3
  br label %numbers.loop
arrays.loop:
  %k = phi i64 [0, %numbers.loop], [%k.next, %pass_array]
  %array = phi ptr [%item, %numbers.loop], [%array.next, %pass_array]
  %key.6 = phi ptr [%key.4, %numbers.loop], [%key.7, %pass_array]
  %more_arrays = icmp ult i64 %k, %array_count
  br i1 %more_arrays, label %pass_array, label %look
pass_array:
  %key.7 = call ptr @pass_array(ptr %array, ptr %block, ptr %key.6)
  %k.next = add i64 %k, 1
  %array.next = getelementptr i64, ptr %array, i64 6
  br label %arrays.loop
look:
  %key.start = ptrtoint ptr %key to i64
  %key.end = ptrtoint ptr %key.6 to i64
  %key.length = sub i64 %key.end, %key.start
  %answer = call {ptr, i1} @look_up(ptr %frame, ptr %step, ptr %table, ptr %key, i64 %key.length)
  %model = extractvalue {ptr, i1} %answer, 0
  %went_well = extractvalue {ptr, i1} %answer, 1
  %is_missing = icmp eq ptr %model, null
  br i1 %is_missing, label %missed, label %run
missed:
  ret i1 %went_well
run:
  %run_block = call ptr @pointer(ptr %model, i64 0)
  %finish = call ptr @pointer(ptr %model, i64 1)
  %head = getelementptr i64, ptr %model, i64 3
  %head_bytes = mul i64 $GRID, 8
  call void @llvm.memcpy(ptr %block, ptr %head, i64 %head_bytes, i1 false)
  %model_blocks = call i64 @word(ptr %model, i64 2)
  %chunk = call i64 @word(ptr %block, i64 $CHUNK)
  %differs = icmp ne i64 %model_blocks, %blocks
  %has_chunks = icmp ugt i64 %chunk, 1
  %rescales = and i1 %differs, %has_chunks
  br i1 %rescales, label %rescale, label %start
rescale:
  ; Keep the number of chunks, which the device chose to balance its workers.
  %scaled = mul i64 %chunk, %blocks
  %below = sub i64 %scaled, 1
  %quotient = udiv i64 %below, %model_blocks
  %new_chunk = add i64 %quotient, 1
  call void @put(ptr %block, i64 $CHUNK, i64 %new_chunk)
  br label %start
start:
  %status = call i64 %run_block(ptr %block)
  %has_ended = icmp eq i64 %status, 0
  br i1 %has_ended, label %done, label %stopped
stopped:
  %error = call ptr @PyErr_Occurred()
  %is_silent = icmp eq ptr %error, null
  br i1 %is_silent, label %explain, label %failed
explain:
  %finished = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %finish, ptr @an_integer, ptr %block)
  call void @Py_DecRef(ptr %finished)
  %raised = icmp eq ptr %finished, null
  br i1 %raised, label %failed, label %done
failed:
  ret i1 false
done:
  ret i1 true
}

define internal i1 @choose(ptr %frame, ptr %step, ptr %operands) noinline {
entry:
  %table = call ptr @pointer(ptr %operands, i64 0)
  %count = call i64 @word(ptr %operands, i64 1)
  %measures = getelementptr i64, ptr %operands, i64 2
  %key = alloca i64, i64 %count
  br label %measure
measure:
  %k = phi i64 [0, %entry], [%k.next, %measure]
  %value = call i64 @number(ptr %measures, i64 %k)
  call void @put(ptr %key, i64 %k, i64 %value)
  %k.next = add i64 %k, 1
  %more = icmp ult i64 %k.next, %count
  br i1 %more, label %measure, label %look
look:
  %length = mul i64 %count, 8
  %answer = call {ptr, i1} @look_up(ptr %frame, ptr %step, ptr %table, ptr %key, i64 %length)
  %found = extractvalue {ptr, i1} %answer, 0
  %went_well = extractvalue {ptr, i1} %answer, 1
  %is_missing = icmp eq ptr %found, null
  br i1 %is_missing, label %missed, label %run
missed:
  br i1 %went_well, label %look, label %failed
run:
  %code = load ptr, ptr %found
  %has_run = call i1 @execute(ptr %frame, ptr %code)
  ret i1 %has_run
failed:
  ret i1 false
}

; A new reference to what a slot holds.
define internal ptr @boxed(ptr %slot, i64 %kind) {
entry:
  %number = load i64, ptr %slot
  %cell = call ptr @pointer(ptr %slot, i64 1)
  %is_number = icmp eq ptr %cell, null
  br i1 %is_number, label %by_kind, label %object
object:
  %held = call ptr @pointer(ptr %cell, i64 $CELL_OBJECT)
  call void @Py_IncRef(ptr %held)
  ret ptr %held
by_kind:
  switch i64 %kind, label %float [ i64 $KIND_SIGNED, label %signed  i64 $KIND_UNSIGNED, label %unsigned  i64 $KIND_BOOLEAN, label %boolean ]
float:
  %double = bitcast i64 %number to double
  %a_float = call ptr @PyFloat_FromDouble(double %double)
  ret ptr %a_float
signed:
  %an_int = call ptr @PyLong_FromLongLong(i64 %number)
  ret ptr %an_int
unsigned:
  %a_natural = call ptr @PyLong_FromUnsignedLongLong(i64 %number)
  ret ptr %a_natural
boolean:
  %a_bool = call ptr @PyBool_FromLong(i64 %number)
  ret ptr %a_bool
}

; Puts a new reference in a slot's cell. It may be null, after an exception.
define internal i1 @give(ptr %slot, ptr %object) {
  %cell = call ptr @pointer(ptr %slot, i64 1)
  call void @hold(ptr %cell, i64 $CELL_OBJECT, ptr %object)
  call void @Py_DecRef(ptr %object)
  %exists = icmp ne ptr %object, null
  ret i1 %exists
}

define internal i1 @call(ptr %operands) noinline {
entry:
  %target = call ptr @pointer(ptr %operands, i64 0)
  %callee_slot = call ptr @pointer(ptr %operands, i64 1)
  %names = call ptr @pointer(ptr %operands, i64 2)
  %positional = call i64 @word(ptr %operands, i64 3)
  %count = call i64 @word(ptr %operands, i64 4)
  %first = getelementptr i64, ptr %operands, i64 5
  %arguments = call ptr @PyTuple_New(i64 %count)
  %no_tuple = icmp eq ptr %arguments, null
  br i1 %no_tuple, label %done, label %loop
loop:
  %k = phi i64 [0, %entry], [%k.next, %argument]
  %item = phi ptr [%first, %entry], [%item.next, %argument]
  %more = icmp ult i64 %k, %count
  br i1 %more, label %argument, label %packed
argument:
  %slot = call ptr @pointer(ptr %item, i64 0)
  %kind = call i64 @word(ptr %item, i64 1)
  %object = call ptr @boxed(ptr %slot, i64 %kind)
  call i32 @PyTuple_SetItem(ptr %arguments, i64 %k, ptr %object)
  %k.next = add i64 %k, 1
  %item.next = getelementptr i64, ptr %item, i64 2
  %no_object = icmp eq ptr %object, null
  br i1 %no_object, label %called, label %loop
packed:
  %only_packs = icmp eq ptr %callee_slot, null
  br i1 %only_packs, label %done, label %apply
apply:
  %callee_cell = call ptr @pointer(ptr %callee_slot, i64 1)
  %callee = call ptr @pointer(ptr %callee_cell, i64 $CELL_OBJECT)
  %items = getelementptr i64, ptr %arguments, i64 $TUPLE_ITEMS
  %returned = call ptr @PyObject_Vectorcall(ptr %callee, ptr %items, i64 %positional, ptr %names)
  br label %called
called:
  %outcome = phi ptr [null, %argument], [%returned, %apply]
  call void @Py_DecRef(ptr %arguments)
  br label %done
done:
  %result = phi ptr [null, %entry], [%arguments, %packed], [%outcome, %called]
  %went_well = call i1 @give(ptr %target, ptr %result)
  ret i1 %went_well
}

; As `RunState.export_result`, where the caller's arrays are NumPy's.
define internal i1 @export(ptr %operands) noinline {
entry:
  %target = call ptr @pointer(ptr %operands, i64 0)
  %cell = call ptr @cell(ptr %operands, i64 1)
  %array = call ptr @pointer(ptr %cell, i64 $CELL_OBJECT)
  %whole = call ptr @pointer(ptr %cell, i64 $CELL_WHOLE)
  %is_result = call i64 @word(ptr %cell, i64 $CELL_IS_RESULT)
  %is_foreign = icmp eq i64 %is_result, 0
  br i1 %is_foreign, label %copy, label %measure
measure:
  %shape = call ptr @pointer(ptr %array, i64 $ARRAY_SHAPE)
  %whole_shape = call ptr @pointer(ptr %whole, i64 $ARRAY_SHAPE)
  %strides = call ptr @pointer(ptr %whole, i64 $ARRAY_STRIDES)
  %rows = load i64, ptr %shape
  %all_rows = load i64, ptr %whole_shape
  %row_bytes = load i64, ptr %strides
  %twice = shl i64 %rows, 1
  %spare_rows = sub i64 %all_rows, %twice
  %spare = mul i64 %spare_rows, %row_bytes
  %wastes = icmp sgt i64 %spare, $SPARE_BYTES
  br i1 %wastes, label %copy, label %as_it_is
as_it_is:
  call void @Py_IncRef(ptr %array)
  br label %done
copy:
  %copied = call ptr (ptr, ptr, ptr, ...) @PyObject_CallMethod(ptr %array, ptr @copy, ptr null)
  br label %done
done:
  %result = phi ptr [%array, %as_it_is], [%copied, %copy]
  %went_well = call i1 @give(ptr %target, ptr %result)
  ret i1 %went_well
}

define internal i1 @trim(ptr %operands) noinline {
entry:
  %target = call ptr @pointer(ptr %operands, i64 0)
  %cell = call ptr @cell(ptr %operands, i64 1)
  %length = call i64 @number(ptr %operands, i64 2)
  %array = call ptr @pointer(ptr %cell, i64 $CELL_OBJECT)
  %shape = call ptr @pointer(ptr %array, i64 $ARRAY_SHAPE)
  %rows = load i64, ptr %shape
  call void @set(ptr %target, i64 0, ptr %cell)
  %keeps_all = icmp eq i64 %length, %rows
  br i1 %keeps_all, label %unchanged, label %slice
unchanged:
  ret i1 true
slice:
  %part = call ptr @PySequence_GetSlice(ptr %array, i64 0, i64 %length)
  %went_well = call i1 @give(ptr %target, ptr %part)
  ret i1 %went_well
}

; Returns false if an index is out of bounds.
define internal i1 @read(ptr %operands) noinline {
entry:
  %target = call ptr @pointer(ptr %operands, i64 0)
  %cell = call ptr @cell(ptr %operands, i64 1)
  %offset = call i64 @word(ptr %operands, i64 2)
  %bytes = call i64 @word(ptr %operands, i64 3)
  %rank = call i64 @word(ptr %operands, i64 5)
  %indices = getelementptr i64, ptr %operands, i64 6
  %array = call ptr @pointer(ptr %cell, i64 $CELL_OBJECT)
  %data = call ptr @pointer(ptr %array, i64 $ARRAY_DATA)
  %shape = call ptr @pointer(ptr %array, i64 $ARRAY_SHAPE)
  %strides = call ptr @pointer(ptr %array, i64 $ARRAY_STRIDES)
  br label %axis
axis:
  %k = phi i64 [0, %entry], [%k.next, %inside]
  %before = phi i64 [%offset, %entry], [%distance, %inside]
  %index = call i64 @number(ptr %indices, i64 %k)
  %extent = call i64 @word(ptr %shape, i64 %k)
  %is_inside = icmp ult i64 %index, %extent
  br i1 %is_inside, label %inside, label %outside
inside:
  %stride = call i64 @word(ptr %strides, i64 %k)
  %term = mul i64 %index, %stride
  %distance = add i64 %before, %term
  %k.next = add i64 %k, 1
  %more = icmp ult i64 %k.next, %rank
  br i1 %more, label %axis, label %load
load:
  %element = getelementptr i8, ptr %data, i64 %distance
  call void @set(ptr %target, i64 0, ptr null)
  call void @llvm.memcpy(ptr %target, ptr %element, i64 %bytes, i1 false)
  ret i1 true
outside:
  ret i1 false
}

; Runs signal handlers, and now and then lets other threads run, which a loop that launches nothing would not.
define internal i1 @poll(ptr %frame) noinline {
entry:
  %before = call i64 @word(ptr %frame, i64 $FRAME_ITERATIONS)
  %iterations = add i64 %before, 1
  call void @put(ptr %frame, i64 $FRAME_ITERATIONS, i64 %iterations)
  %low = and i64 %iterations, 4095
  %is_due = icmp eq i64 %low, 0
  br i1 %is_due, label %yield, label %signals
yield:
  %thread = call ptr @PyEval_SaveThread()
  call void @PyEval_RestoreThread(ptr %thread)
  br label %signals
signals:
  %status = call i32 @PyErr_CheckSignals()
  %goes_on = icmp eq i32 %status, 0
  ret i1 %goes_on
}

define i1 @execute(ptr %frame, ptr %code) nounwind {
entry:
  br label %dispatch
next:
  %length = call i64 @word(ptr %step, i64 1)
  %after = getelementptr i64, ptr %step, i64 %length
  br label %dispatch
dispatch:
  %step = phi ptr [%code, %entry], [%after, %next], [%destination, %jump.taken], [%decoded, %read.python]
  %op = load i64, ptr %step
  %operands = getelementptr i64, ptr %step, i64 3
  %a = call ptr @pointer(ptr %operands, i64 0)
  switch i64 %op, label %arithmetic [
    i64 $END, label %end
    i64 $PYTHON, label %python
    i64 $JUMP, label %jump
    i64 $POLL, label %poll
    i64 $REQUIRE, label %require
    i64 $STAGE, label %stage
    i64 $SELECT, label %select
    i64 $EXTENT, label %extent
    i64 $READ, label %read
    i64 $ALLOCATE, label %allocate
    i64 $TRIM, label %trim
    i64 $LAUNCH, label %launch
    i64 $CHOOSE, label %choose
    i64 $CALL, label %call
    i64 $EXPORT, label %export
    i64 $INDIRECT, label %indirect
    i64 $SAME, label %same
  ]
end:
  ret i1 true
failed:
  ret i1 false
python:
  %python.ok = call i1 @in_python(ptr %frame, ptr %step, ptr null)
  br i1 %python.ok, label %next, label %failed
jump:
  %unless = load i64, ptr %a
  %jumps = icmp eq i64 %unless, 0
  br i1 %jumps, label %jump.taken, label %next
jump.taken:
  %distance = call i64 @word(ptr %operands, i64 1)
  %destination = getelementptr i64, ptr %step, i64 %distance
  br label %dispatch
poll:
  %poll.ok = call i1 @poll(ptr %frame)
  br i1 %poll.ok, label %next, label %failed
require:
  %condition = load i64, ptr %a
  %holds = icmp ne i64 %condition, 0
  br i1 %holds, label %next, label %python
stage:
  %name = ptrtoint ptr %a to i64
  call void @put(ptr %frame, i64 $FRAME_STAGE, i64 %name)
  %is_watched = call i64 @word(ptr %frame, i64 $FRAME_IS_WATCHED)
  %is_unwatched = icmp eq i64 %is_watched, 0
  br i1 %is_unwatched, label %next, label %python
select:
  %test = call i64 @number(ptr %operands, i64 1)
  %takes_first = icmp ne i64 %test, 0
  %which = select i1 %takes_first, i64 2, i64 3
  %source = call ptr @pointer(ptr %operands, i64 %which)
  %selected = load %Slot, ptr %source
  store %Slot %selected, ptr %a
  br label %next
extent:
  %measured = call ptr @cell(ptr %operands, i64 1)
  %axis = call i64 @number(ptr %operands, i64 2)
  %array = call ptr @pointer(ptr %measured, i64 $CELL_OBJECT)
  %shape = call ptr @pointer(ptr %array, i64 $ARRAY_SHAPE)
  %its_extent = call i64 @word(ptr %shape, i64 %axis)
  call void @set(ptr %a, i64 %its_extent, ptr null)
  br label %next
read:
  %has_read = call i1 @read(ptr %operands)
  br i1 %has_read, label %next, label %read.python
read.python:
  %read.length = call i64 @word(ptr %step, i64 1)
  %decoders = call i64 @word(ptr %operands, i64 4)
  %decoder_words = mul i64 %decoders, 6
  %skipped = add i64 %read.length, %decoder_words
  %decoded = getelementptr i64, ptr %step, i64 %skipped
  %read.ok = call i1 @in_python(ptr %frame, ptr %step, ptr null)
  br i1 %read.ok, label %dispatch, label %failed
allocate:
  %has_allocated = call i1 @allocate(ptr %operands)
  br i1 %has_allocated, label %next, label %python
trim:
  %trim.ok = call i1 @trim(ptr %operands)
  br i1 %trim.ok, label %next, label %failed
launch:
  %launch.ok = call i1 @launch(ptr %frame, ptr %step, ptr %operands)
  br i1 %launch.ok, label %next, label %failed
choose:
  %choose.ok = call i1 @choose(ptr %frame, ptr %step, ptr %operands)
  br i1 %choose.ok, label %next, label %failed
call:
  %call.ok = call i1 @call(ptr %operands)
  br i1 %call.ok, label %next, label %failed
export:
  %export.ok = call i1 @export(ptr %operands)
  br i1 %export.ok, label %next, label %failed
indirect:
  %inner = load ptr, ptr %a
  %indirect.ok = call i1 @execute(ptr %frame, ptr %inner)
  br i1 %indirect.ok, label %next, label %failed
same:
  %its_number = call i64 @number(ptr %operands, i64 1)
  %its_cell = call ptr @cell(ptr %operands, i64 1)
  %has_no_cell = icmp eq ptr %its_cell, null
  br i1 %has_no_cell, label %same.compare, label %same.object
same.object:
  %held = call i64 @word(ptr %its_cell, i64 $CELL_OBJECT)
  br label %same.compare
same.compare:
  %its_object = phi i64 [0, %same], [%held, %same.object]
  %wanted_number = call i64 @word(ptr %operands, i64 2)
  %wanted_object = call i64 @word(ptr %operands, i64 3)
  %same_number = icmp eq i64 %its_number, %wanted_number
  %same_object = icmp eq i64 %its_object, %wanted_object
  %is_same = and i1 %same_number, %same_object
  %same_flag = zext i1 %is_same to i64
  call void @set(ptr %a, i64 %same_flag, ptr null)
  br label %next
arithmetic:
  %x = call i64 @number(ptr %operands, i64 1)
  %y = call i64 @number(ptr %operands, i64 2)
  %computed = call i64 @compute(i64 %op, i64 %x, i64 %y)
  call void @set(ptr %a, i64 %computed, ptr null)
  br label %next
}

; Drops all that belongs to one run: every object but the arrays over the arena.
define void @release(ptr %frame) nounwind noinline {
entry:
  %first = call ptr @pointer(ptr %frame, i64 $FRAME_CELLS)
  call void @put(ptr %frame, i64 $FRAME_USED_PYTHON, i64 0)
  call void @put(ptr %frame, i64 $FRAME_STAGE, i64 0)
  call void @put(ptr %frame, i64 $FRAME_IS_WATCHED, i64 0)
  br label %loop
loop:
  %cell = phi ptr [%first, %entry], [%following, %look], [%following, %drop]
  %none_left = icmp eq ptr %cell, null
  br i1 %none_left, label %done, label %look
look:
  %following = call ptr @pointer(ptr %cell, i64 $CELL_NEXT)
  call void @put(ptr %cell, i64 $CELL_USED_BYTES, i64 0)
  %is_kept = call i64 @word(ptr %cell, i64 $CELL_IS_KEPT)
  %stays = icmp ne i64 %is_kept, 0
  br i1 %stays, label %loop, label %drop
drop:
  call void @hold(ptr %cell, i64 $CELL_OBJECT, ptr null)
  call void @hold(ptr %cell, i64 $CELL_WHOLE, ptr null)
  br label %loop
done:
  ret void
}

; A whole call, from a fast path that has locked the frame. entry.py describes the block.
define ptr @enter(ptr %block) nounwind {
entry:
  %type_at = alloca ptr
  %error_at = alloca ptr
  %traceback_at = alloca ptr
  %frame = call ptr @pointer(ptr %block, i64 0)
  %caller = call i64 @word(ptr %block, i64 1)
  %setting = call i64 @word(ptr %block, i64 2)
  %body = call ptr @pointer(ptr %block, i64 3)
  %ending = call ptr @pointer(ptr %block, i64 4)
  %result_cell = call ptr @cell(ptr %block, i64 5)
  %unlock = call ptr @pointer(ptr %block, i64 6)
  %conclude = call ptr @pointer(ptr %block, i64 7)
  %count = call i64 @word(ptr %block, i64 8)
  %first = getelementptr i64, ptr %block, i64 9
  call void @put(ptr %frame, i64 $FRAME_CALLER, i64 %caller)
  call void @put(ptr %frame, i64 $FRAME_SETTING, i64 %setting)
  br label %loop
loop:
  %k = phi i64 [0, %entry], [%k.next, %input], [%k.next, %keep]
  %item = phi ptr [%first, %entry], [%item.next, %input], [%item.next, %keep]
  %more = icmp ult i64 %k, %count
  br i1 %more, label %input, label %run
input:
  %slot = call ptr @pointer(ptr %item, i64 0)
  %is_single = call i64 @word(ptr %item, i64 1)
  %given = call i64 @word(ptr %item, i64 2)
  %cell = call ptr @pointer(ptr %item, i64 3)
  %given.bits = trunc i64 %given to i32
  %single = bitcast i32 %given.bits to float
  %double = fpext float %single to double
  %widened = bitcast double %double to i64
  %widens = icmp ne i64 %is_single, 0
  %number = select i1 %widens, i64 %widened, i64 %given
  call void @set(ptr %slot, i64 %number, ptr %cell)
  %k.next = add i64 %k, 1
  %item.next = getelementptr i64, ptr %item, i64 5
  %is_number = icmp eq ptr %cell, null
  br i1 %is_number, label %loop, label %keep
keep:
  %object = call ptr @pointer(ptr %item, i64 4)
  call void @hold(ptr %cell, i64 $CELL_OBJECT, ptr %object)
  br label %loop
run:
  %has_run = call i1 @execute(ptr %frame, ptr %body)
  br i1 %has_run, label %ran, label %failed
ran:
  %used_python = call i64 @word(ptr %frame, i64 $FRAME_USED_PYTHON)
  %is_native = icmp eq i64 %used_python, 0
  br i1 %is_native, label %pack, label %end_in_python
pack:
  %has_packed = call i1 @execute(ptr %frame, ptr %ending)
  br i1 %has_packed, label %return, label %failed
return:
  %result = call ptr @pointer(ptr %result_cell, i64 $CELL_OBJECT)
  call void @Py_IncRef(ptr %result)
  call void @release(ptr %frame)
  %none = call ptr @PyObject_CallNoArgs(ptr %unlock)
  call void @Py_DecRef(ptr %none)
  ret ptr %result
failed:
  call void @PyErr_Fetch(ptr %type_at, ptr %error_at, ptr %traceback_at)
  call void @PyErr_NormalizeException(ptr %type_at, ptr %error_at, ptr %traceback_at)
  %type = load ptr, ptr %type_at
  %raised = load ptr, ptr %error_at
  %traceback = load ptr, ptr %traceback_at
  call void @Py_DecRef(ptr %type)
  %has_traceback = icmp ne ptr %traceback, null
  br i1 %has_traceback, label %attach, label %end_in_python
attach:
  call i32 @PyException_SetTraceback(ptr %raised, ptr %traceback)
  call void @Py_DecRef(ptr %traceback)
  br label %end_in_python
end_in_python:
  %error = phi ptr [null, %ran], [%raised, %failed], [%raised, %attach]
  %concluded = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %conclude, ptr %error, ptr null)
  call void @Py_DecRef(ptr %error)
  ret ptr %concluded
}
