"""A stand-in for libcuda.so.1, under the real cuda-bindings. It tests our calls, but says nothing about a GPU.

Each `cu...` method is that driver function. A call that breaks the driver's documented rules gets an error code and
is noted in `misuses`, which `cuda_target` turns into a failed test. A kernel runs as its source, on the harness.
"""

import ctypes
import inspect
import itertools
import math
import re
import struct
import threading
import time
from contextlib import ExitStack
from ctypes import c_float, c_int, c_size_t, c_uint64
from functools import lru_cache

from support.cuda import build, cubins
from support.cuda.driver import captures
from support.cuda.driver.memory import DeviceMemory
from support.cuda.driver.streams import Event, Resident, Stream
from support.cuda.harness import HostKernel

INVALID_VALUE, OUT_OF_MEMORY, NOT_FOUND, NOT_READY, LAUNCH_FAILED = 1, 2, 500, 600, 719
INVALID_CONTEXT, NO_BINARY_FOR_GPU = 201, 209
_ERROR_NAME = ctypes.create_string_buffer(b"CUDA_ERROR_OF_THE_STAND_IN")
_CONTEXT = 0xC000
_MAX_GRID, _MAX_BLOCK = ((1 << 31) - 1, 65535, 65535), (1024, 1024, 64)
_MULTIPROCESSORS, _BLOCKS_ON_EACH = 2, 4
_SHARED_KIB = {75: 64, 80: 163, 90: 227, 100: 227}
_ACTORS = "actor_system"
"""Their product is the number of blocks that the harness keeps resident."""
_MAY_WAIT_FOR_THE_CARD = {
    *("cuCtxSynchronize", "cuMemAlloc", "cuMemHostAlloc", "cuMemFreeHost"),
    *("cuModuleLoadData", "cuModuleGetFunction", "cuModuleUnload", "cuLaunchCooperativeKernel"),
}


_host_kernel = lru_cache(HostKernel)


def _write_result(pointer, value, kind=c_uint64):
    kind.from_address(pointer).value = value


def _gathered(entry, pointers):
    """The parameters that an array of pointers points to, in the kernel's layout."""
    arguments = bytearray(max(map(sum, entry.parameters), default=0))
    for position, (at, size) in enumerate(entry.parameters):
        arguments[at : at + size] = ctypes.string_at(c_size_t.from_address(pointers + 8 * position).value, size)
    return bytes(arguments)


class StandIn:
    """A parameter of a driver function has 32 bits if it is annotated `int`, and otherwise 64."""

    def __init__(self):
        self.cards, self.fault_at_start = 0, 0
        self._shared_limits = {}
        self.arch, self.version, self.capacity = 90, 13000, 1 << 30
        self.misuses, self.calls, self.last_entry, self.last_card = [], [], None, None
        self.memory, self.modules, self.pageable_bytes = {}, {}, 0
        self._mapped, self._handles, self._defaults, self._retained = {}, {}, {}, set()
        self._numbers = itertools.count(0x1000, 0x10)
        self._thread = threading.local()
        self._lock = threading.RLock()
        self._callbacks = {}
        self._resident, self._capture_mode, self._captures = None, captures.CaptureMode(), set()
        self._lookup = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(self._find)
        self._library = library = ctypes.CDLL(str(build.driver_library()))
        ctypes.c_void_p.in_dll(library, "stand_in_lookup").value = ctypes.cast(self._lookup, ctypes.c_void_p).value

    def _find(self, name):
        if name == b"cuGetProcAddress":
            return ctypes.cast(self._library.cuGetProcAddress_v2, ctypes.c_void_p).value
        if (method := getattr(self, name.decode(), None)) is None:
            return None

        def checked(*arguments):
            with self._lock:
                self.calls.append(method.__name__)
                try:
                    assert not self._could_wait_for_resident(method.__name__), "it would hang"
                    self._capture_mode.check(method.__name__, self._captures)
                    return method(*arguments) or 0
                except captures.Violation as violation:
                    for capture in violation.captures:
                        capture.is_invalidated = True
                        self.misuses.append(f"{method.__name__} invalidated a graph capture")
                    return violation.code
                except Exception as error:
                    self.misuses.append(f"{method.__name__}: {error!r}")
                    return LAUNCH_FAILED if "Synchronize" in method.__name__ else INVALID_VALUE

        kinds = [c_int if p.annotation is int else c_uint64 for p in inspect.signature(method).parameters.values()]
        callback = self._callbacks.setdefault(name, ctypes.CFUNCTYPE(c_int, *kinds)(checked))
        return ctypes.cast(callback, ctypes.c_void_p).value

    @property
    def contexts(self):
        """The contexts that this thread has pushed."""
        return vars(self._thread).setdefault("contexts", [])

    @property
    def current(self):
        return self.contexts[-1] if self.contexts else vars(self._thread).get("bound", 0)

    @property
    def _ordinal(self):
        assert self.current, "no context is current"
        return self.current - _CONTEXT

    def _new(self, pointer, thing):
        self._handles[number := next(self._numbers)] = thing
        _write_result(pointer, number)
        return number

    def _blocking_captures(self):
        return [it for it in self._captures if it.origin.is_blocking and it.origin.ordinal == self._ordinal]

    def _is_of_another_context(self, stream):
        """cuda.h does not say whether such a stream may be used, so the stand-in refuses it."""
        return stream > 2 and self._handles[stream].ordinal != self.current - _CONTEXT

    def _uncaptured(self, handle):
        """No mode allows a query of a capturing stream, or a wait for one."""
        if (stream := self._stream(handle)).capture:
            raise captures.Violation(captures.UNSUPPORTED, stream.capture)
        return stream

    def _uncaptured_event(self, handle):
        if (event := self._handles[handle]).capture:
            raise captures.Violation(captures.CAPTURED_EVENT, event.capture)
        return event

    def _stream(self, handle):
        if handle <= 1 and (broken := self._blocking_captures()):
            raise captures.Violation(captures.IMPLICIT, *broken)
        stream = (
            self._defaults.setdefault(self._ordinal, Stream(self._ordinal)) if handle <= 2 else self._handles[handle]
        )
        assert stream.ordinal == self._ordinal, "the stream is of another context"
        return stream

    def _memory_at(self, address, size=0):
        found = next((memory for memory in list(self.memory.values()) if memory.holds(address, size)), None)
        assert found and not found.released, f"{size} bytes at {address:#x} are not allocated"
        return found

    def finish(self):
        """Runs all the queued work, as a GPU eventually would."""
        with self._lock:
            for stream in [*self._defaults.values(), *self._handles.values()]:
                if isinstance(stream, Stream):
                    stream.run()

    # Cards and contexts

    def cuInit(self, flags: int):
        assert flags == 0
        return self.fault_at_start

    def cuDriverGetVersion(self, out):
        _write_result(out, self.version, c_int)

    def cuDeviceGetCount(self, out):
        _write_result(out, self.cards, c_int)

    def cuDeviceGet(self, out, ordinal: int):
        assert 0 <= ordinal < self.cards
        _write_result(out, ordinal, c_int)

    def cuDeviceGetName(self, out, length: int, card: int):
        ctypes.memmove(out, b"Stand-in\0", min(length, 9))

    def cuDeviceGetAttribute(self, out, attribute: int, card: int):
        answers = {16: _MULTIPROCESSORS, 75: self.arch // 10, 76: self.arch % 10, 95: 1, 115: 1}
        _write_result(out, (answers | {97: _SHARED_KIB.get(self.arch, 99) << 10})[attribute], c_int)

    def cuDevicePrimaryCtxRetain(self, out, card: int):
        self._retained.add(_CONTEXT + card)
        _write_result(out, _CONTEXT + card)

    def cuCtxPushCurrent(self, context):
        assert context in self._retained
        self.contexts.append(context)

    def cuCtxPopCurrent(self, out):
        _write_result(out, self.contexts.pop())

    def cuCtxGetCurrent(self, out):
        _write_result(out, self.current)

    def cuCtxSetCurrent(self, context):
        assert not self.contexts and (not context or context in self._retained)
        self._thread.bound = context

    def cuCtxGetDevice(self, out):
        return _write_result(out, self._ordinal, c_int) if self.current else INVALID_CONTEXT

    def cuGetErrorName(self, status: int, out):
        _write_result(out, ctypes.addressof(_ERROR_NAME))

    def cuCtxSynchronize(self):
        assert self._ordinal >= 0
        self.finish()

    # Streams and events

    def cuStreamCreate(self, out, flags: int):
        self._new(out, Stream(self._ordinal, is_blocking=not flags & 1))

    def cuStreamDestroy(self, handle):
        self._handles.pop(handle).run()

    def cuStreamSynchronize(self, stream):
        self._uncaptured(stream).run()
        if self._resident and self._resident.stream is self._stream(stream):
            self._resident.join()

    def cuStreamQuery(self, stream):
        self._uncaptured(stream).run()
        if self._is_resident() and self._resident.stream is self._stream(stream):
            return NOT_READY
        return self.cuStreamSynchronize(stream)

    def cuStreamWaitEvent(self, stream, event, flags: int):
        stream, event = self._stream(stream), self._handles[event]
        if event.capture:
            assert event.capture in self._captures, "the event's capture has ended"
            if stream.capture not in (None, event.capture):
                raise captures.Violation(captures.MERGE, stream.capture, event.capture)
            event.capture.join(stream, event.ancestors)
        elif stream.capture:
            raise captures.Violation(captures.ISOLATION, stream.capture)
        else:
            producer, position = event.stream, event.position
            stream.put(lambda: producer.run(position))

    def cuEventCreate(self, out, flags: int):
        self._new(out, Event(self._ordinal, timed=not flags & 2))

    def cuEventRecord(self, handle, stream):
        event, stream = self._handles[handle], self._stream(stream)
        assert event.ordinal == stream.ordinal, "the event is of another context"
        event.capture = stream.capture
        if stream.capture:
            event.ancestors = stream.capture.ancestors[stream]
            return
        stream.put(lambda: setattr(event, "time", time.perf_counter()))
        event.stream, event.position = stream, stream.end

    def cuEventDestroy(self, handle):
        del self._handles[handle]

    def cuEventQuery(self, handle):
        event = self._uncaptured_event(handle)
        return NOT_READY * (event.stream.done < event.position)

    def cuEventSynchronize(self, handle):
        event = self._uncaptured_event(handle)
        event.stream.run(event.position)

    def cuEventElapsedTime(self, out, start, end):
        assert all(self._handles[event].timed and not self.cuEventQuery(event) for event in (start, end))
        _write_result(out, 1000 * (self._handles[end].time - self._handles[start].time), c_float)

    # Graphs

    def cuStreamBeginCapture(self, handle, mode: int):
        stream = self._stream(handle)
        assert handle > 1 and not stream.capture
        stream.capture = captures.Capture(mode, stream)
        self._captures.add(stream.capture)

    def cuStreamEndCapture(self, handle, out):
        error = (capture := self._stream(handle).capture).end(self._stream(handle))
        self._captures.remove(capture)
        if error:
            capture.graph.destroy()
            return error
        self._new(out, capture.graph)

    def cuStreamIsCapturing(self, stream, out):
        if self._is_of_another_context(stream):
            return INVALID_CONTEXT
        if stream <= 1 and self._blocking_captures():
            return captures.IMPLICIT
        capture = self._stream(stream).capture
        _write_result(out, 1 + capture.is_invalidated if capture else 0, c_int)

    def cuStreamGetCaptureInfo(self, stream, status, number, graph):
        if not (error := self.cuStreamIsCapturing(stream, status)) and (capture := self._stream(stream).capture):
            _write_result(number, capture.id)
            self._new(graph, capture.graph)
        return error

    def cuThreadExchangeStreamCaptureMode(self, pointer):
        mode = c_int.from_address(pointer)
        mode.value, self._capture_mode.mode = self._capture_mode.mode, mode.value

    def cuUserObjectCreate(self, out, pointer, destructor, references: int, flags: int):
        assert (references, flags) == (1, 1)
        self._new(out, captures.UserObject(pointer, destructor))

    def cuGraphRetainUserObject(self, graph, user_object, count: int, flags: int):
        assert (count, flags) == (1, 1), "the stand-in only moves a reference"
        self._handles[graph].retain(self._handles.pop(user_object))

    def cuGraphInstantiateWithFlags(self, out, graph, flags):
        self._new(out, captures.Graph(self._handles[graph].nodes, self._handles[graph].objects))

    def cuGraphLaunch(self, executable, stream):
        self._handles[executable].launch(self._stream(stream))

    def cuGraphDestroy(self, graph):
        self._handles.pop(graph).destroy()

    def cuGraphExecDestroy(self, executable):
        self.cuGraphDestroy(executable)

    # Memory

    def cuMemPoolCreate(self, out, properties):
        pinned, handle_types, on_device, ordinal = struct.unpack("4i", ctypes.string_at(properties, 16))
        assert (pinned, handle_types, on_device) == (1, 0, 1)
        self._new(out, ordinal)

    def cuMemPoolSetAttribute(self, pool, attribute: int, value):
        assert pool in self._handles and attribute == 4

    def _allocate(self, out, size):
        assert size > 0
        if size + sum(memory.size for memory in self.memory.values()) > self.capacity:
            return None
        memory = DeviceMemory(size, self._ordinal)
        self.memory[memory.address] = memory
        _write_result(out, memory.address)
        return memory

    def cuMemAlloc(self, out, size):
        self._allocate(out, size).live = True

    def cuMemFree(self, address):
        assert self._memory_at(address).ordinal == self._ordinal
        self.finish()
        self.memory.pop(address).live = False

    def cuMemAllocFromPoolAsync(self, out, size, pool, stream):
        assert self._handles[pool] == self._ordinal
        assert not self._stream(stream).capture, "the graph would own the memory, and allocate it in each replay"
        if (memory := self._allocate(out, size)) is None:
            return OUT_OF_MEMORY
        self._stream(stream).put(lambda: setattr(memory, "live", True))

    def cuMemFreeAsync(self, address, stream):
        assert not self._stream(stream).capture, "a graph can free only its own memory"
        memory = self._memory_at(address)
        memory.released = True

        def free():
            assert memory.live, "memory is freed before it is allocated, in stream order"
            self.memory.pop(address).live = False

        self._stream(stream).put(free)

    def cuMemHostAlloc(self, out, size, flags: int):
        assert self._ordinal >= 0 and flags in (0, 2)
        pinned = ctypes.create_string_buffer(b"\xcd" * size, size)
        self._mapped[ctypes.addressof(pinned)] = pinned
        _write_result(out, ctypes.addressof(pinned))

    def cuMemFreeHost(self, host):
        del self._mapped[host]

    def cuMemHostGetDevicePointer(self, out, host, flags: int):
        assert host in self._mapped and flags == 0
        _write_result(out, host)

    def cuPointerGetAttribute(self, out, attribute: int, address):
        assert attribute == 9
        found = [memory for memory in list(self.memory.values()) if memory.holds(address) and not memory.released]
        return _write_result(out, found[0].ordinal, c_int) if found else INVALID_VALUE

    def _touch(self, stream, size, addresses, work):
        memories = {self._memory_at(address, size) for address in addresses}

        def opened():
            with ExitStack() as stack:
                for memory in memories:
                    stack.enter_context(memory.opened())
                work()

        self._stream(stream).put(opened)

    def cuMemsetD8Async(self, address, byte: int, size, stream):
        self._touch(stream, size, [address], lambda: ctypes.memset(address, byte & 255, size))

    def _note_host_copy(self, host, size):
        is_pinned = any(0 <= host - start <= len(pinned) - size for start, pinned in self._mapped.items())
        self.pageable_bytes += 0 if is_pinned else size

    def cuMemcpyHtoDAsync(self, address, host, size, stream):
        self._note_host_copy(host, size)
        self._touch(stream, size, [address], lambda: ctypes.memmove(address, host, size))

    def cuMemcpyDtoHAsync(self, host, address, size, stream):
        self._note_host_copy(host, size)
        self._touch(stream, size, [address], lambda: ctypes.memmove(host, address, size))

    def cuMemcpyDtoDAsync(self, to, address, size, stream):
        assert abs(to - address) >= size, "the two overlap"
        self._touch(stream, size, [to, address], lambda: ctypes.memmove(to, address, size))

    def cuMemcpyHtoD(self, address, host, size):
        self.cuMemcpyHtoDAsync(address, host, size, 0)
        self.cuStreamSynchronize(0)

    def cuMemcpyDtoH(self, host, address, size):
        self.cuMemcpyDtoHAsync(host, address, size, 0)
        self.cuStreamSynchronize(0)

    # Code

    def cuModuleLoadData(self, out, pointer):
        header = ctypes.string_at(pointer, 64)
        # The architecture moved within the ELF flags in version 8 of NVIDIA's ABI.
        arch = header[49 if header[8] >= 8 else 48]
        # The stand-in cannot compile PTX, so it accepts only cubins.
        if not header.startswith(b"\x7fELF") or arch // 10 != self.arch // 10 or arch > self.arch:
            return NO_BINARY_FOR_GPU
        module = self._ordinal, arch, ctypes.string_at(pointer, cubins.elf_size(header))
        self.modules[self._new(out, module)] = module

    def cuModuleUnload(self, module):
        assert self.modules.pop(module)[0] == self._ordinal
        del self._handles[module]

    def cuModuleGetFunction(self, out, module, name):
        (_, arch, image), name = self.modules[module], ctypes.string_at(name).decode()
        if (entry := cubins.entry_of(image, name)) is None:
            return NOT_FOUND
        # `_host_kernel` is looked up at each launch, since a test may replace it after the function was loaded.
        source = cubins.source_of(image)
        self._new(out, (module, entry, name, lambda: _host_kernel(source, name, arch)))

    def cuLaunchKernel(
        self, function, gx: int, gy: int, gz: int, bx: int, by: int, bz: int, shared: int, stream, pointers, extra
    ):
        if self._is_of_another_context(stream):
            return INVALID_CONTEXT
        (module, entry, name, _), grid, block = self._handles[function], (gx, gy, gz), (bx, by, bz)
        self.last_entry, self.last_card = name, self._ordinal
        assert self.modules[module][0] == self._ordinal, "the function is of another context"
        assert all(0 < size <= most for size, most in zip(grid + block, _MAX_GRID + _MAX_BLOCK, strict=True))
        assert math.prod(block) <= entry.max_threads and not (pointers and extra)
        arguments = _gathered(entry, pointers) if pointers else b""
        if extra:
            key, buffer, size_key, size, end = struct.unpack("5Q", ctypes.string_at(extra, 40))
            assert (key, size_key, end) == (1, 2, 0)
            arguments = ctypes.string_at(buffer, c_size_t.from_address(size).value)
        self._enqueue_kernel(function, grid, block, shared, stream, arguments)

    def _enqueue_kernel(self, function, grid, block, shared, stream, arguments, *, cooperative=False):
        module, entry, name, kernel = self._handles[function]
        asked = re.findall(r"(\d+) bytes of dynamic shared", source := cubins.source_of(self.modules[module][2]))
        assert shared == int(*asked or "0") <= self._shared_limits.get(function, 48 << 10), "wrong shared memory"
        assert cooperative or "lw_grid_sync" not in source, f"{name} needs a cooperative launch"
        assert len(arguments) == max(map(sum, entry.parameters), default=0), "the parameters have another size"
        # The kernel may touch only the allocations that its arguments point into.
        words = [int.from_bytes(arguments[at : at + 8], "little") for at, size in entry.parameters if size == 8]
        known = list(self.memory.values())

        def run():
            assert module in self.modules, "a module was unloaded before its kernel ran"
            assert not self._is_resident(), "the harness runs one grid at a time"
            kernel().run(grid, block, arguments)

        self._touch(stream, 0, [word for word in words if any(memory.holds(word) for memory in known)], run)

    def _is_resident(self):
        return self._resident is not None and self._resident.is_alive()

    def _could_wait_for_resident(self, function):
        if function not in _MAY_WAIT_FOR_THE_CARD or not self._is_resident():
            return False
        return function != "cuCtxSynchronize" or self._resident.stream.ordinal == self._ordinal

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, out, function, threads: int, shared):
        assert threads <= self._handles[function][1].max_threads
        _write_result(out, self._blocks_on_each(function, threads, shared), c_int)

    def _blocks_on_each(self, function, threads, shared):
        is_system = self._handles[function][2] == _ACTORS
        return _BLOCKS_ON_EACH if is_system else min(32, 2048 // threads, (227 << 10) // max(shared, 1))

    def cuFuncSetAttribute(self, function, attribute: int, value: int):
        assert attribute == 8 and value <= _SHARED_KIB.get(self.arch, 99) << 10
        self._shared_limits[function] = value

    def cuLaunchCooperativeKernel(
        self, function, gx: int, gy: int, gz: int, bx: int, by: int, bz: int, shared: int, stream, pointers
    ):
        """Actors run on a thread of their own, which starts only when the host queries or waits for their stream."""
        (_, entry, name, kernel), grid, block = self._handles[function], (gx, gy, gz), (bx, by, bz)
        room = _MULTIPROCESSORS * self._blocks_on_each(function, math.prod(block), shared)
        assert math.prod(grid) <= room, "the blocks cannot all be resident"
        assert math.prod(block) <= entry.max_threads
        arguments = _gathered(entry, pointers)
        if name != _ACTORS:
            return self._enqueue_kernel(function, grid, block, shared, stream, arguments, cooperative=True)
        assert shared == 0 and stream > 2
        words = [int.from_bytes(arguments[at : at + 8], "little") for at, size in entry.parameters if size == 8]
        memories = {memory for memory in list(self.memory.values()) if any(map(memory.holds, words))}
        built = kernel()

        def run():
            with ExitStack() as stack:
                for memory in memories:
                    stack.enter_context(memory.opened())
                built.run(grid, block, arguments)

        self._resident = Resident(self._stream(stream), run)
