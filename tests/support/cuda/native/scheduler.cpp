// Runs a grid on one host thread, with a fibre for each GPU thread, in a shuffled order.
//
// Lanes never run in lockstep. A fibre runs until it must wait for others, or comes to an atomic. Blocks start in
// order, and one that keeps polling makes way for another. Whatever would hang or be undefined on a GPU is a fault.
#include "scheduler.hpp"

#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <list>
#include <random>
#include <vector>

// Saves the callee-saved registers on the current stack, whose pointer goes to `*from`, and resumes the stack `to`.
extern "C" void harness_switch(void** from, void* to);
#if defined(__x86_64__)
constexpr int FRAME_WORDS = 8, RETURN_WORD = 6;
asm(".text\n.hidden harness_switch\n.globl harness_switch\nharness_switch:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov %rsi, %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
    "ret\n");
#elif defined(__aarch64__)
constexpr int FRAME_WORDS = 20, RETURN_WORD = 11;
asm(".text\n.p2align 2\n.hidden harness_switch\n.globl harness_switch\nharness_switch:\n"
    "sub sp, sp, #160\n"
    "stp x19, x20, [sp, #0]\n stp x21, x22, [sp, #16]\n stp x23, x24, [sp, #32]\n stp x25, x26, [sp, #48]\n"
    "stp x27, x28, [sp, #64]\n stp x29, x30, [sp, #80]\n"
    "stp d8, d9, [sp, #96]\n stp d10, d11, [sp, #112]\n stp d12, d13, [sp, #128]\n stp d14, d15, [sp, #144]\n"
    "mov x2, sp\n str x2, [x0]\n mov sp, x1\n"
    "ldp x19, x20, [sp, #0]\n ldp x21, x22, [sp, #16]\n ldp x23, x24, [sp, #32]\n ldp x25, x26, [sp, #48]\n"
    "ldp x27, x28, [sp, #64]\n ldp x29, x30, [sp, #80]\n"
    "ldp d8, d9, [sp, #96]\n ldp d10, d11, [sp, #112]\n ldp d12, d13, [sp, #128]\n ldp d14, d15, [sp, #144]\n"
    "add sp, sp, #160\n ret\n");
#else
#error "the harness switches fibres on x86-64 and AArch64 only"
#endif

namespace harness {

Position here;
int lanes;

namespace {

constexpr size_t STACK_BYTES = 256 << 10, RESIDENT_BLOCKS = 8;
constexpr int POLLS_PER_SLICE = 64;
constexpr Word GARBAGE = 0xcdcdcdcdcdcdcdcd;
constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};

struct Copy {
    char* into;
    const void* source;
    int bytes;
    Word batch;
};

struct Fibre {
    enum { READY, AT_COLLECTIVE, AT_BARRIER, ENDED } state = READY;
    Dim3 thread;
    int rank, source;
    Collective collective;
    Word mask, value, result;
    void* stack_pointer;
    std::vector<Copy> copies;
    Word batches = 0;
};

struct Block {
    Vote vote;
    Dim3 index;
    std::vector<Fibre> fibres;
    std::vector<Fibre*> ready;
    std::vector<char> shared;
    char* stacks;
    size_t waiting = 0, votes = 0, counted = 0;
    void* barrier;
};

void (*entry)(const char*);
const char* arguments;
const Kernel* running;
std::list<Block> resident;
std::vector<char*> spare_stacks;
Block* block;
Fibre* fibre;
void* scheduler;
bool polled, returns_leave, cooperative;
unsigned workspace_words[2];
Word grid_arrivals;
sigjmp_buf abandon;
char report[256];

void suspend() { harness_switch(&fibre->stack_pointer, scheduler); }

void wake(Fibre& other, Word result) {
    other.state = Fibre::READY, other.result = result;
    block->ready.push_back(&other);
}

// A barrier for the first n threads opens when each of them has either reached it or returned.
void try_counted_barrier() {
    if (!block->counted || block->waiting + lanes <= block->counted) return;
    const size_t reach = std::min(block->counted, block->fibres.size());
    for (size_t rank = 0; rank < reach; ++rank)
        if (block->fibres[rank].state != Fibre::AT_BARRIER && block->fibres[rank].state != Fibre::ENDED) return;
    block->waiting = block->counted = 0;
    for (size_t rank = 0; rank < reach; ++rank)
        if (block->fibres[rank].state == Fibre::AT_BARRIER) wake(block->fibres[rank], 0);
}

void run_fibre() {
    entry(arguments);
    fibre->state = Fibre::ENDED;
    try_counted_barrier();
    suspend();
}

void start(Dim3 index, size_t shared_bytes) {
    const Dim3 shape = here.block_dim;
    if (spare_stacks.empty())
        spare_stacks.push_back((char*)mmap(0, 1024 * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    Block& fresh = resident.emplace_front();
    fresh.index = index, fresh.stacks = spare_stacks.back();
    spare_stacks.pop_back();
    fresh.shared.assign(shared_bytes, (char)GARBAGE);
    fresh.fibres.resize(shape.x * shape.y * shape.z);
    for (unsigned rank = 0; rank < fresh.fibres.size(); ++rank) {
        Fibre& made = fresh.fibres[rank];
        made.rank = rank, made.thread = {rank % shape.x, rank / shape.x % shape.y, rank / shape.x / shape.y};
        // The tops of the stacks are staggered, or they would all map to the same few cache sets.
        void** frame = (void**)(fresh.stacks + (rank + 1) * STACK_BYTES - rank % 64 * 320) - FRAME_WORDS;
        frame[RETURN_WORD] = (void*)run_fibre, made.stack_pointer = frame;
        fresh.ready.push_back(&made);
    }
}

Word combine(Collective collective, Word a, Word b) {
    switch (collective) {
        case ADD: return a + b;
        case MIN: return std::min((int)a, (int)b);
        case MAX: return std::max((int)a, (int)b);
        case UMIN: return std::min(a, b);
        case UMAX: return std::max(a, b);
        case AND: case ALL: return a & b;
        case OR: case ANY: return a | b;
        default: return a ^ b;
    }
}

// Completes the collective that `own` waits at, if all its members do.
void try_collective(Fibre& own) {
    Fibre* const warp = &own - own.rank % lanes;
    const Collective collective = own.collective;
    const Word mask = own.mask;
    // The lanes that a block's last warp lacks count as having returned, as on a GPU.
    const int present = std::min<size_t>(lanes, block->fibres.size() - warp->rank);
    Word members = mask & ~0ull >> (64 - present);
    for (Word rest = members; rest; rest &= rest - 1) {
        const Fibre& other = warp[__builtin_ctzll(rest)];
        if (returns_leave && other.state == Fibre::ENDED) members ^= rest & -rest;
        else if (other.state != Fibre::AT_COLLECTIVE || other.mask != mask) return;
    }
    const auto each = [&](auto visit) {
        for (Word rest = members; rest; rest &= rest - 1) visit(warp[__builtin_ctzll(rest)], rest & -rest);
    };
    Word total = collective == BALLOT ? 0 : own.value;
    each([&](Fibre& other, Word bit) {
        if (other.collective != collective) fault("meets a lane of its mask at another kind of collective");
        if (collective == BALLOT) total |= other.value ? bit : 0;
        else if (&other != &own) total = combine(collective, total, other.value);
    });
    // On a GPU, a vote may include lanes outside the mask that happen to run the same instruction.
    const Word strangers = ~mask & GARBAGE;
    each([&](Fibre& other, Word) {
        Word result = collective == BALLOT ? total | strangers : collective == MATCH ? strangers : total;
        if (collective == SHUFFLE) result = members >> other.source & 1 ? warp[other.source].value : GARBAGE;
        if (collective == MATCH) each([&](Fibre& third, Word bit) { result |= third.value == other.value ? bit : 0; });
        wake(other, result);
    });
}

// Opens the barrier if every thread that has not ended waits at it.
void try_barrier() {
    for (const Fibre& each : block->fibres)
        if (each.state != Fibre::AT_BARRIER && each.state != Fibre::ENDED) return;
    const size_t votes = block->votes;
    const Word result = block->vote == AND_VOTE ? votes == block->waiting : block->vote == OR_VOTE ? votes != 0 : votes;
    block->waiting = block->votes = 0;
    for (Fibre& each : block->fibres)
        if (each.state == Fibre::AT_BARRIER) wake(each, result);
}

// With `returns_leave`, a thread's end may be what a barrier or a collective was waiting for.
bool release_waiting() {
    if (!returns_leave) return false;
    for (Fibre& each : block->fibres)
        if (each.state == Fibre::AT_COLLECTIVE) try_collective(each);
    try_barrier();
    return !block->ready.empty();
}

// Runs the block until it ends, which gives true, or until it has polled for a whole time slice.
bool run_block(std::minstd_rand& random) {
    static std::vector<Fibre*> round;
    here.block = block->index;
    for (int polls = 0; !block->ready.empty() || release_waiting(); polls += polled) {
        if (polls == POLLS_PER_SLICE) return false;
        round.clear(), round.swap(block->ready), polled = false;
        std::shuffle(round.begin(), round.end(), random);
        for (Fibre* next : round) {
            fibre = next, here.thread = next->thread;
            harness_switch(&scheduler, next->stack_pointer);
        }
    }
    for (Fibre& stuck : block->fibres) {
        here.thread = stuck.thread;
        if (stuck.state == Fibre::AT_COLLECTIVE) fault("waits at a collective that a lane in its mask does not reach with that mask");
    }
    for (Fibre& stuck : block->fibres) {
        here.thread = stuck.thread;
        if (stuck.state == Fibre::AT_BARRIER) fault("waits at a barrier that a thread of its block does not reach");
    }
    return true;
}

void on_signal(int signal) {
    fault(signal == SIGSEGV || signal == SIGBUS ? "touches memory that is not its own" : "does what C++ leaves undefined");
}

void run_grid(char* shared, size_t shared_bytes, Word seed) {
    const Dim3 grid = here.grid_dim;
    const Word count = (Word)grid.x * grid.y * grid.z;
    std::minstd_rand random(seed);
    for (Word started = 0; started < count || !resident.empty();) {
        if (started < count && (cooperative || resident.size() < RESIDENT_BLOCKS)) {
            start({unsigned(started % grid.x), unsigned(started / grid.x % grid.y), unsigned(started / grid.x / grid.y)}, shared_bytes);
            ++started;
        }
        block = &resident.front();
        std::copy_n(block->shared.begin(), shared_bytes, shared);
        if (run_block(random)) {
            spare_stacks.push_back(block->stacks);
            resident.pop_front();
        } else {
            std::copy_n(shared, shared_bytes, block->shared.begin());
            resident.splice(resident.end(), resident, resident.begin());
            // It may be polling for the host, which may need this core.
            sched_yield();
        }
    }
}

}  // namespace

void fault(const char* message) {
    const Dim3 t = here.thread, b = here.block;
    snprintf(report, sizeof report, "thread (%u, %u, %u) of block (%u, %u, %u) %s", t.x, t.y, t.z, b.x, b.y, b.z, message);
    siglongjmp(abandon, 1);
}

int lane() { return fibre->rank % lanes; }

Word ticks() {
    static Word count;
    return count += 10;
}

void pause() {
    polled = true;
    block->ready.push_back(fibre);
    suspend();
}

Word run_collective(Collective collective, Word mask, Word value, int source) {
    Fibre& own = *fibre;
    if (!(mask >> lane() & 1)) fault("calls a collective with a mask that leaves it out");
    own.state = Fibre::AT_COLLECTIVE, own.collective = collective, own.mask = mask, own.value = value, own.source = source;
    try_collective(own);
    return suspend(), own.result;
}

int barrier(Vote vote, bool predicate, void* site) {
    Fibre& own = *fibre;
    if (block->waiting++ && block->barrier != site) fault("is at another barrier than the rest of its block");
    own.state = Fibre::AT_BARRIER, block->barrier = site, block->vote = vote, block->votes += predicate;
    if (block->waiting == block->fibres.size()) try_barrier();
    return suspend(), own.result;
}

void counted_barrier(unsigned threads) {
    if (threads % lanes || (unsigned)fibre->rank >= threads) fault("comes to a barrier whose thread count is wrong");
    if (block->waiting++ && block->counted != threads) fault("is at another barrier than the rest of its block");
    fibre->state = Fibre::AT_BARRIER, block->counted = threads;
    try_counted_barrier();
    suspend();
}

Word shared_address(const void* pointer) {
    if (pointer < running->shared || pointer >= running->shared_end) fault("takes other memory for shared memory");
    // The section starts at some multiple of its own alignment, which an address must keep.
    return (const char*)pointer - running->shared + (Word)running->shared % 1024;
}

// A copy happens at the last moment that PTX allows, and until then its destination holds garbage.
void start_copy(unsigned address, const void* source, int bytes) {
    char* const into = running->shared + (address - (Word)running->shared % 1024);
    if ((bytes != 4 && bytes != 8 && bytes != 16) || ((Word)into | (Word)source) % bytes) fault("starts a misaligned copy");
    if (into < running->shared || into + bytes > running->shared_end) fault("copies to memory that is not shared");
    std::memset(into, (char)GARBAGE, bytes);
    fibre->copies.push_back({into, source, bytes, fibre->batches});
}

void commit_copies() { ++fibre->batches; }

void wait_copies(unsigned pending) {
    auto& copies = fibre->copies;
    auto next = copies.begin();
    for (; next != copies.end() && next->batch + pending < fibre->batches; ++next) std::memcpy(next->into, next->source, next->bytes);
    copies.erase(copies.begin(), next);
}

Word workspace() { return (Word)workspace_words; }

void grid_barrier() {
    const Dim3 grid = here.grid_dim, shape = here.block_dim;
    const Word threads = (Word)grid.x * grid.y * grid.z * shape.x * shape.y * shape.z;
    for (const Word all = (grid_arrivals++ / threads + 1) * threads; grid_arrivals < all;) pause();
}

// Like a GPU's timer, it does not start at the host's epoch.
Word nanoseconds() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// Runs a grid, and returns the message of its fault, or null. Only one grid runs at a time.
extern "C" const char* harness_run(const Kernel* kernel, const Dim3* shape, int warp_size, const char* packed, Word seed, bool leave, bool together) {
    returns_leave = leave, cooperative = together, grid_arrivals = 0;
    running = kernel;
    entry = kernel->entry, arguments = packed, lanes = warp_size, here.grid_dim = shape[0], here.block_dim = shape[1];
    struct sigaction handler = {}, before[std::size(SIGNALS)];
    handler.sa_handler = on_signal;
    for (size_t k = 0; k < std::size(SIGNALS); ++k) sigaction(SIGNALS[k], &handler, before + k);
    report[0] = 0;
    if (!sigsetjmp(abandon, 1)) run_grid(kernel->shared, kernel->shared_end - kernel->shared, seed);
    if (!report[0] && workspace_words[1] << 1) snprintf(report, sizeof report, "the grid left its barrier half done");
    workspace_words[1] &= 1u << 31;
    for (size_t k = 0; k < std::size(SIGNALS); ++k) sigaction(SIGNALS[k], before + k, nullptr);
    for (const Block& abandoned : resident) spare_stacks.push_back(abandoned.stacks);
    resident.clear();
    return report[0] ? report : nullptr;
}

}  // namespace harness
