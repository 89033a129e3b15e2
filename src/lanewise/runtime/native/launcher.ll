; A METH_FASTCALL | METH_KEYWORDS function that interprets fast paths. fast_paths.py describes each step.
; `self` is a tuple whose first item is the table: the function to fall back on, the fast paths, and a zero.

declare ptr @PyBytes_AsString(ptr)
declare ptr @PyDict_GetItem(ptr, ptr)
declare void @PyErr_Clear()
declare i32 @PyErr_ExceptionMatches(ptr)
declare ptr @PyErr_Occurred()
declare double @PyFloat_AsDouble(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare ptr @PyObject_CallNoArgs(ptr)
declare ptr @PyObject_GetAttr(ptr, ptr)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)
declare ptr @getenv(ptr)
declare i32 @strcmp(ptr, ptr)
declare double @llvm.fabs.f64(double)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

%Step = type { i64, i64, i64, i64, i64 }

@an_integer = private constant [2 x i8] c"K\00"

define ptr @launcher(ptr %self, ptr %args, i64 %count, ptr %names) nounwind {
entry:
  %block = alloca [512 x i64], align 64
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

miss:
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
  %object = load ptr, ptr %current
  %field = getelementptr i8, ptr %object, i64 %a
  %results = load ptr, ptr %returned
  switch i64 %op, label %begin [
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
  ]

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
  %past_start = sub i64 %between, %c
  %allowed = icmp ule i64 %past_start, %d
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
  br i1 %no_answer, label %call.raised, label %next
call.raised:
  %matches = call i32 @PyErr_ExceptionMatches(ptr %b.ptr)
  %is_interruption = icmp eq i32 %matches, 0
  br i1 %is_interruption, label %fail, label %call.forget
call.forget:
  call void @PyErr_Clear()
  br label %miss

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
  %fresh = call ptr @PyObject_CallNoArgs(ptr %b.ptr)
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
  %raised = icmp eq ptr %finished, null
  br i1 %raised, label %fail, label %next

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
