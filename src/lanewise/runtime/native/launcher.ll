; A METH_FASTCALL | METH_KEYWORDS function that interprets fast paths. fast_paths.py describes each step.
; `self` is a tuple whose first item is the table: the function to fall back on, the fast paths, and a zero.

@PyExc_Exception = external global ptr
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyDict_GetItem(ptr, ptr)
declare void @PyErr_Clear()
declare i32 @PyErr_ExceptionMatches(ptr)
declare ptr @PyErr_Occurred()
declare double @PyFloat_AsDouble(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare ptr @PyObject_CallNoArgs(ptr)
declare ptr @PyObject_GetAttr(ptr, ptr)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare i64 @PyTuple_Size(ptr)
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)
declare ptr @getenv(ptr)
declare ptr @memset(ptr, i32, i64)
declare i32 @strcmp(ptr, ptr)
declare double @llvm.fabs.f64(double)
declare {i64, i1} @llvm.sadd.with.overflow.i64(i64, i64)
declare {i64, i1} @llvm.ssub.with.overflow.i64(i64, i64)
declare {i64, i1} @llvm.smul.with.overflow.i64(i64, i64)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

%Step = type { i64, i64, i64, i64, i64 }

@an_integer = private constant [2 x i8] c"K\00"

@a_list = private constant [4 x i8] c"[O]\00"

; Calls a function of one object. A null object gives null, with no exception.
define internal ptr @apply(ptr %function, ptr %object) nounwind noinline {
entry:
  %argument = alloca ptr
  %is_missing = icmp eq ptr %object, null
  br i1 %is_missing, label %missing, label %present
missing:
  ret ptr null
present:
  store ptr %object, ptr %argument
  %result = call ptr @PyObject_Vectorcall(ptr %function, ptr %argument, i64 1, ptr null)
  ret ptr %result
}

; Stores the items of a tuple of `count` integers, and tells whether it was one.
define internal i1 @unpack(ptr %tuple, ptr %words, i64 %count) nounwind noinline {
entry:
  %length = call i64 @PyTuple_Size(ptr %tuple)
  %is_as_long = icmp eq i64 %length, %count
  br i1 %is_as_long, label %test, label %other
other:
  ret i1 false
test:
  %at = phi i64 [ 0, %entry ], [ %following, %item ]
  %is_done = icmp eq i64 %at, %count
  br i1 %is_done, label %done, label %item
item:
  %object = call ptr @PyTuple_GetItem(ptr %tuple, i64 %at)
  %number = call i64 @PyLong_AsLongLong(ptr %object)
  %word = getelementptr i64, ptr %words, i64 %at
  store i64 %number, ptr %word
  %following = add i64 %at, 1
  br label %test
done:
  %error = call ptr @PyErr_Occurred()
  %is_good = icmp eq ptr %error, null
  ret i1 %is_good
}

; Makes a result. `recipe` is a tuple of the function and its arguments. With `words`, they replace the first of those.
define internal ptr @make(ptr %recipe, ptr %words, i64 %rank) nounwind noinline {
entry:
  %arguments = alloca [2 x ptr]
  %function = call ptr @PyTuple_GetItem(ptr %recipe, i64 0)
  %constant = call ptr @PyTuple_GetItem(ptr %recipe, i64 1)
  %length = call i64 @PyTuple_Size(ptr %recipe)
  %count = sub i64 %length, 1
  %last = call ptr @PyTuple_GetItem(ptr %recipe, i64 %count)
  %second = getelementptr ptr, ptr %arguments, i64 1
  store ptr %last, ptr %second
  %is_constant = icmp eq ptr %words, null
  br i1 %is_constant, label %call, label %new
new:
  %tuple = call ptr @PyTuple_New(i64 %rank)
  %no_tuple = icmp eq ptr %tuple, null
  br i1 %no_tuple, label %refused, label %test
test:
  %at = phi i64 [ 0, %new ], [ %following, %item ]
  %is_done = icmp eq i64 %at, %rank
  br i1 %is_done, label %call, label %item
item:
  %word = getelementptr i64, ptr %words, i64 %at
  %number = load i64, ptr %word
  %extent = call ptr @PyLong_FromLongLong(i64 %number)
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %at, ptr %extent)
  %following = add i64 %at, 1
  %no_extent = icmp eq ptr %extent, null
  br i1 %no_extent, label %refused, label %test
refused:
  call void @Py_DecRef(ptr %tuple)
  ret ptr null
call:
  %shape = phi ptr [ %constant, %entry ], [ %tuple, %test ]
  %owned = phi ptr [ null, %entry ], [ %tuple, %test ]
  store ptr %shape, ptr %arguments
  %result = call ptr @PyObject_Vectorcall(ptr %function, ptr %arguments, i64 %count, ptr null)
  call void @Py_DecRef(ptr %owned)
  ret ptr %result
}

define ptr @launcher(ptr %self, ptr %args, i64 %count, ptr %names) nounwind {
entry:
  %block = alloca [2048 x i64], align 64
  %current = alloca ptr
  %returned = alloca ptr
  %overflow = alloca i32
  store ptr null, ptr %returned
  %bytes = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %table = call ptr @PyBytes_AsString(ptr %bytes)
  %first = getelementptr i64, ptr %table, i64 1
  br label %try

try:
  %path = phi ptr [ %first, %entry ], [ %following, %miss ]
  %length = load i64, ptr %path
  %following = getelementptr i64, ptr %path, i64 %length
  %steps = getelementptr i64, ptr %path, i64 1
  %none_left = icmp eq i64 %length, 0
  br i1 %none_left, label %fall_back, label %dispatch

fall_back:
  %python = load ptr, ptr %table
  %its_result = call ptr @PyObject_Vectorcall(ptr %python, ptr %args, i64 %count, ptr %names)
  ret ptr %its_result

; A guard whose function raised an ordinary exception has failed. Ctrl-C ends the call.
raised:
  %error = call ptr @PyErr_Occurred()
  %is_quiet = icmp eq ptr %error, null
  br i1 %is_quiet, label %miss, label %raised.which
raised.which:
  %ordinary = load ptr, ptr @PyExc_Exception
  %matches = call i32 @PyErr_ExceptionMatches(ptr %ordinary)
  %is_interruption = icmp eq i32 %matches, 0
  br i1 %is_interruption, label %fail, label %raised.forget
raised.forget:
  call void @PyErr_Clear()
  br label %miss

miss:
  call void @Py_DecRef(ptr %results)
  store ptr null, ptr %returned
  br label %try

next:
  %after = getelementptr %Step, ptr %step, i64 1
  br label %dispatch

dispatch:
  %step = phi ptr [ %steps, %try ], [ %after, %next ]
  %fields = load %Step, ptr %step
  %op = extractvalue %Step %fields, 0
  %a = extractvalue %Step %fields, 1
  %b = extractvalue %Step %fields, 2
  %c = extractvalue %Step %fields, 3
  %d = extractvalue %Step %fields, 4
  %a.ptr = inttoptr i64 %a to ptr
  %b.ptr = inttoptr i64 %b to ptr
  %a.word = getelementptr i64, ptr %block, i64 %a
  %b.word = getelementptr i64, ptr %block, i64 %b
  %c.word = getelementptr i64, ptr %block, i64 %c
  %object = load ptr, ptr %current
  %field = getelementptr i8, ptr %object, i64 %a
  %results = load ptr, ptr %returned
  switch i64 %op, label %arithmetic [
    i64 0, label %begin
    i64 1, label %argument
    i64 2, label %attribute
    i64 3, label %is
    i64 4, label %bits
    i64 5, label %item
    i64 6, label %equal
    i64 7, label %address
    i64 8, label %integer
    i64 9, label %float
    i64 10, label %distance
    i64 11, label %lookup
    i64 12, label %call
    i64 13, label %make_results
    i64 14, label %allocate
    i64 15, label %keep
    i64 16, label %run
    i64 17, label %return
    i64 18, label %variable
    i64 19, label %store
    i64 20, label %enter
    i64 21, label %choose
    i64 22, label %gives
    i64 23, label %read_integer
    i64 24, label %read_integers
    i64 25, label %read_item
    i64 26, label %is_aligned
    i64 27, label %clear
    i64 28, label %call_with_list
    i64 29, label %hand_over
    i64 30, label %fallback
  ]

; A constant operand is read from the step itself.
arithmetic:
  %b.own = getelementptr i64, ptr %step, i64 2
  %c.own = getelementptr i64, ptr %step, i64 3
  %b.is_constant = trunc i64 %d to i1
  %c.is_constant = icmp uge i64 %d, 2
  %x.at = select i1 %b.is_constant, ptr %b.own, ptr %b.word
  %y.at = select i1 %c.is_constant, ptr %c.own, ptr %c.word
  %x = load i64, ptr %x.at
  %y = load i64, ptr %y.at
  switch i64 %op, label %add [
    i64 32, label %sub
    i64 33, label %mul
    i64 34, label %floordiv
    i64 35, label %min
    i64 36, label %max
    i64 37, label %lt
    i64 38, label %le
    i64 39, label %eq
    i64 40, label %ne
  ]
add:
  %sum = call {i64, i1} @llvm.sadd.with.overflow.i64(i64 %x, i64 %y)
  br label %checked
sub:
  %difference = call {i64, i1} @llvm.ssub.with.overflow.i64(i64 %x, i64 %y)
  br label %checked
mul:
  %product = call {i64, i1} @llvm.smul.with.overflow.i64(i64 %x, i64 %y)
  br label %checked
checked:
  %pair = phi {i64, i1} [ %sum, %add ], [ %difference, %sub ], [ %product, %mul ]
  %wrapped = extractvalue {i64, i1} %pair, 0
  %has_wrapped = extractvalue {i64, i1} %pair, 1
  store i64 %wrapped, ptr %a.word
  br i1 %has_wrapped, label %miss, label %next
floordiv:
  %is_positive = icmp sgt i64 %y, 0
  br i1 %is_positive, label %floordiv.divide, label %miss
floordiv.divide:
  ; For a negative x, x // y is ~(~x // y).
  %sign = ashr i64 %x, 63
  %natural = xor i64 %x, %sign
  %quotient = udiv i64 %natural, %y
  %floored = xor i64 %quotient, %sign
  store i64 %floored, ptr %a.word
  br label %next
min:
  %is_least = icmp slt i64 %x, %y
  %least = select i1 %is_least, i64 %x, i64 %y
  store i64 %least, ptr %a.word
  br label %next
max:
  %is_greatest = icmp sgt i64 %x, %y
  %greatest = select i1 %is_greatest, i64 %x, i64 %y
  store i64 %greatest, ptr %a.word
  br label %next
lt:
  %is_lt = icmp slt i64 %x, %y
  br i1 %is_lt, label %next, label %miss
le:
  %is_le = icmp sle i64 %x, %y
  br i1 %is_le, label %next, label %miss
eq:
  %is_eq = icmp eq i64 %x, %y
  br i1 %is_eq, label %next, label %miss
ne:
  %is_ne = icmp ne i64 %x, %y
  br i1 %is_ne, label %next, label %miss

fallback:
  %method = load ptr, ptr %table
  store ptr %method, ptr %current
  br label %next

choose:
  store ptr %a.ptr, ptr %current
  br label %next

gives:
  %given = call ptr @apply(ptr %a.ptr, ptr %object)
  %none_given = icmp eq ptr %given, null
  br i1 %none_given, label %raised, label %gives.compare
gives.compare:
  %given_verdict = call i32 @PyObject_RichCompareBool(ptr %given, ptr %b.ptr, i32 2)
  call void @Py_DecRef(ptr %given)
  switch i32 %given_verdict, label %raised [ i32 0, label %miss  i32 1, label %next ]

read_integer:
  %boxed = call ptr @apply(ptr %a.ptr, ptr %object)
  %none_boxed = icmp eq ptr %boxed, null
  br i1 %none_boxed, label %raised, label %read_integer.unbox
read_integer.unbox:
  %unboxed = call i64 @PyLong_AsLongLong(ptr %boxed)
  call void @Py_DecRef(ptr %boxed)
  store i64 %unboxed, ptr %b.word
  %is_unreadable = icmp eq i64 %unboxed, -1
  br i1 %is_unreadable, label %raised, label %next

read_integers:
  %packed = call ptr @apply(ptr %a.ptr, ptr %object)
  %none_packed = icmp eq ptr %packed, null
  br i1 %none_packed, label %raised, label %read_integers.unpack
read_integers.unpack:
  %is_unpacked = call i1 @unpack(ptr %packed, ptr %b.word, i64 %c)
  call void @Py_DecRef(ptr %packed)
  br i1 %is_unpacked, label %next, label %raised

read_item:
  %numbers = load ptr, ptr %field
  %number.at = getelementptr i64, ptr %numbers, i64 %c
  %number = load i64, ptr %number.at
  store i64 %number, ptr %b.word
  br label %next

is_aligned:
  %location = load i64, ptr %a.word
  %low_bits = and i64 %location, %b
  %has_no_low_bits = icmp eq i64 %low_bits, 0
  br i1 %has_no_low_bits, label %next, label %miss

clear:
  %cleared = load ptr, ptr %a.word
  %cleared_size = load i64, ptr %b.word
  call ptr @memset(ptr %cleared, i32 0, i64 %cleared_size)
  br label %next

call_with_list:
  %ignored = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %a.ptr, ptr @a_list, ptr %object)
  call void @Py_DecRef(ptr %ignored)
  %was_refused = icmp eq ptr %ignored, null
  br i1 %was_refused, label %fail, label %next

hand_over:
  %handed = call ptr @PyObject_Vectorcall(ptr %a.ptr, ptr %args, i64 %count, ptr %names)
  ret ptr %handed

begin:
  %same_count = icmp eq i64 %count, %a
  br i1 %same_count, label %begin.names, label %miss
begin.names:
  %same_names = icmp eq ptr %names, %b.ptr
  br i1 %same_names, label %begin.copy, label %begin.differ
begin.differ:
  %has_names = icmp ne ptr %names, null
  %wants_names = icmp ne i64 %b, 0
  %both_names = and i1 %has_names, %wants_names
  br i1 %both_names, label %begin.compare, label %miss
begin.compare:
  %names_verdict = call i32 @PyObject_RichCompareBool(ptr %names, ptr %b.ptr, i32 2)
  switch i32 %names_verdict, label %fail [ i32 0, label %miss  i32 1, label %begin.copy ]
begin.copy:
  %template = inttoptr i64 %c to ptr
  call void @llvm.memcpy.p0.p0.i64(ptr %block, ptr %template, i64 %d, i1 false)
  br label %next

argument:
  %slot = getelementptr ptr, ptr %args, i64 %a
  %returnn = load ptr, ptr %slot
  store ptr %returnn, ptr %current
  br label %next

attribute:
  %held = call ptr @PyObject_GetAttr(ptr %object, ptr %a.ptr)
  store ptr %held, ptr %current
  call void @Py_DecRef(ptr %held)
  %no_attribute = icmp eq ptr %held, null
  br i1 %no_attribute, label %fail, label %next

is:
  %identical = icmp eq ptr %object, %a.ptr
  br i1 %identical, label %next, label %miss

bits:
  %word = load i64, ptr %field
  %masked = and i64 %word, %b
  %same_bits = icmp eq i64 %masked, %c
  br i1 %same_bits, label %next, label %miss

item:
  %items = load ptr, ptr %field
  %item.at = getelementptr i64, ptr %items, i64 %b
  %item.value = load i64, ptr %item.at
  %same_item = icmp eq i64 %item.value, %c
  br i1 %same_item, label %next, label %miss

equal:
  %member = load ptr, ptr %field
  %is_whole = icmp eq i64 %a, 0
  %compared = select i1 %is_whole, ptr %object, ptr %member
  %verdict = call i32 @PyObject_RichCompareBool(ptr %compared, ptr %b.ptr, i32 2)
  switch i32 %verdict, label %fail [ i32 0, label %miss  i32 1, label %next ]

address:
  %data = load i64, ptr %field
  store i64 %data, ptr %b.word
  %excess = and i64 %data, %c
  %aligned = icmp eq i64 %excess, 0
  br i1 %aligned, label %next, label %miss

store:
  store ptr %object, ptr %a.word
  br label %next

enter:
  %outcome = call ptr %a.ptr(ptr %block)
  ret ptr %outcome

integer:
  %whole = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %overflow)
  store i64 %whole, ptr %a.word
  %integer.error = call ptr @PyErr_Occurred()
  %integer.read = icmp eq ptr %integer.error, null
  br i1 %integer.read, label %integer.range, label %fail
integer.range:
  %overflowed = load i32, ptr %overflow
  %fits = icmp eq i32 %overflowed, 0
  %above_lowest = sub i64 %whole, %b
  %in_range = icmp ule i64 %above_lowest, %c
  %integer.good = and i1 %fits, %in_range
  br i1 %integer.good, label %next, label %miss

float:
  %real = call double @PyFloat_AsDouble(ptr %object)
  store double %real, ptr %a.word
  %float.error = call ptr @PyErr_Occurred()
  %float.read = icmp eq ptr %float.error, null
  br i1 %float.read, label %float.width, label %fail
float.width:
  %is_double = icmp eq i64 %b, 64
  br i1 %is_double, label %next, label %float.narrow
float.narrow:
  %single = fptrunc double %real to float
  store i64 0, ptr %a.word
  store float %single, ptr %a.word
  %magnitude = call double @llvm.fabs.f64(double %real)
  %is_finite = fcmp ole double %magnitude, 0x47EFFFFFE0000000
  br i1 %is_finite, label %next, label %miss

distance:
  %from = load i64, ptr %a.word
  %to = load i64, ptr %b.word
  %between = sub i64 %to, %from
  %nearest = load i64, ptr %c.word
  %furthest.at = getelementptr i64, ptr %c.word, i64 1
  %furthest = load i64, ptr %furthest.at
  %range = sub i64 %furthest, %nearest
  %past_start = sub i64 %between, %nearest
  %allowed = icmp ule i64 %past_start, %range
  br i1 %allowed, label %next, label %miss

lookup:
  %found = call ptr @PyDict_GetItem(ptr %a.ptr, ptr %b.ptr)
  store ptr %found, ptr %current
  br label %next

call:
  %answer = call ptr @PyObject_CallNoArgs(ptr %a.ptr)
  store ptr %answer, ptr %current
  call void @Py_DecRef(ptr %answer)
  %no_answer = icmp eq ptr %answer, null
  br i1 %no_answer, label %raised, label %next

variable:
  %setting = call ptr @getenv(ptr %a.ptr)
  %is_unset = icmp eq ptr %setting, null
  br i1 %is_unset, label %variable.unset, label %variable.compare
variable.unset:
  %first_letter = load i8, ptr %b.ptr
  %wants_none = icmp eq i8 %first_letter, 0
  br i1 %wants_none, label %next, label %miss
variable.compare:
  %order = call i32 @strcmp(ptr %setting, ptr %b.ptr)
  %same_setting = icmp eq i32 %order, 0
  br i1 %same_setting, label %next, label %miss

make_results:
  %tuple = call ptr @PyTuple_New(i64 %a)
  store ptr %tuple, ptr %returned
  %no_tuple = icmp eq ptr %tuple, null
  br i1 %no_tuple, label %fail, label %next

allocate:
  %has_fixed_shape = icmp eq i64 %c, 0
  %extents = select i1 %has_fixed_shape, ptr null, ptr %c.word
  %fresh = call ptr @make(ptr %b.ptr, ptr %extents, i64 %d)
  store ptr %fresh, ptr %current
  %no_array = icmp eq ptr %fresh, null
  br i1 %no_array, label %fail, label %put
keep:
  call void @Py_IncRef(ptr %object)
  br label %put
put:
  %result = phi ptr [ %fresh, %allocate ], [ %object, %keep ]
  call i32 @PyTuple_SetItem(ptr %results, i64 %a, ptr %result)
  br label %next

run:
  %status = call i64 %a.ptr(ptr %block)
  %went_well = icmp eq i64 %status, 0
  br i1 %went_well, label %next, label %run.stopped
run.stopped:
  %run.error = call ptr @PyErr_Occurred()
  %is_silent = icmp eq ptr %run.error, null
  br i1 %is_silent, label %run.finish, label %fail
run.finish:
  %finished = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %b.ptr, ptr @an_integer, ptr %block)
  call void @Py_DecRef(ptr %finished)
  %has_raised = icmp eq ptr %finished, null
  br i1 %has_raised, label %fail, label %run.again
run.again:
  %second_status = call i64 %a.ptr(ptr %block)
  %went_well_now = icmp eq i64 %second_status, 0
  br i1 %went_well_now, label %next, label %run.declined
run.declined:
  call void @Py_DecRef(ptr %results)
  br label %fall_back

return:
  switch i64 %a, label %return.all [ i64 0, label %return.it  i64 1, label %return.only ]
return.all:
  ret ptr %results
return.only:
  %only = call ptr @PyTuple_GetItem(ptr %results, i64 0)
  br label %return.it
return.it:
  %return_value = phi ptr [ %b.ptr, %return ], [ %only, %return.only ]
  call void @Py_IncRef(ptr %return_value)
  call void @Py_DecRef(ptr %results)
  ret ptr %return_value

fail:
  call void @Py_DecRef(ptr %results)
  ret ptr null
}
