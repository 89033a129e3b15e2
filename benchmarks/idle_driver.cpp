// A libcuda.so.1 that does nothing, so that a launch takes only the host's time. It counts its calls.
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

using Word = std::uint64_t;
extern "C" { Word idle_calls = 0; }

namespace {
thread_local std::vector<Word> contexts = {0};
Word next_address = Word(1) << 40;

int nothing() { return ++idle_calls, 0; }
int new_handle(Word* out) { return *out = next_address += 1 << 20, nothing(); }
int version(int* out) { return *out = 13000, nothing(); }
int count(int* out) { return *out = 1, nothing(); }
int first_card(int* out) { return *out = 0, nothing(); }
int name(char* out) { return std::strcpy(out, "Idle"), nothing(); }
// Attributes 75 and 76 are the compute capability. Any other says yes.
int attribute(int* out, int which) { return *out = which == 75 ? 9 : which != 76, nothing(); }
int get_current(Word* out) { return *out = contexts.back(), nothing(); }
int set_current(Word context) { return contexts.back() = context, nothing(); }
int push_current(Word context) { return contexts.push_back(context), nothing(); }
int pop_current(Word* out) { return *out = contexts.back(), contexts.pop_back(), nothing(); }
int is_capturing(Word, int* out) { return *out = 0, nothing(); }
int pin(void** out, std::size_t size) { return *out = std::malloc(size), nothing(); }
int map_to_card(void** out, void* host) { return *out = host, nothing(); }

const std::map<std::string, void*> functions = {
    {"cuDriverGetVersion", (void*)version}, {"cuDeviceGetCount", (void*)count}, {"cuDeviceGet", (void*)first_card},
    {"cuCtxGetDevice", (void*)first_card}, {"cuDeviceGetName", (void*)name}, {"cuDeviceGetAttribute", (void*)attribute},
    {"cuCtxGetCurrent", (void*)get_current}, {"cuCtxSetCurrent", (void*)set_current},
    {"cuCtxPushCurrent", (void*)push_current}, {"cuCtxPopCurrent", (void*)pop_current},
    {"cuStreamIsCapturing", (void*)is_capturing}, {"cuMemHostAlloc", (void*)pin},
    {"cuMemHostGetDevicePointer", (void*)map_to_card}, {"cuDevicePrimaryCtxRetain", (void*)new_handle},
    {"cuMemAlloc", (void*)new_handle}, {"cuMemAllocFromPoolAsync", (void*)new_handle},
    {"cuMemPoolCreate", (void*)new_handle}, {"cuStreamCreate", (void*)new_handle}, {"cuEventCreate", (void*)new_handle},
    {"cuModuleLoadData", (void*)new_handle}, {"cuModuleGetFunction", (void*)new_handle},
};
}  // namespace

extern "C" int cuGetProcAddress_v2(const char* name, void** function, int, Word, int* status) {
    const auto found = functions.find(name);
    *function = found != functions.end() ? found->second : (void*)nothing;
    if (!std::strcmp(name, "cuGetProcAddress")) *function = (void*)cuGetProcAddress_v2;
    if (status) *status = 0;
    return 0;
}
