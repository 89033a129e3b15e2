// The functions of scheduler.cpp and maths.cpp that a kernel on the harness calls.
#pragma once

namespace harness {

using Word = unsigned long long;
struct Dim3 { unsigned x, y, z; };
struct Position { Dim3 thread, block, block_dim, grid_dim; };
enum Collective { SYNC_LANES, BALLOT, ALL, ANY, MATCH, SHUFFLE, ADD, MIN, MAX, UMIN, UMAX, AND, OR, XOR };
enum Vote { NO_VOTE, COUNT_VOTE, AND_VOTE, OR_VOTE };
enum Special { ERFINV, ERFCINV, SINPI, COSPI, BESSEL_I0, BESSEL_I1 };

struct Kernel {
    void (*entry)(const char*);
    char *shared, *shared_end;
};

extern Position here;
extern int lanes;
int lane();
Word run_collective(Collective collective, Word mask, Word value, int source = 0);
int barrier(Vote vote, bool predicate, void* site);
void counted_barrier(unsigned threads);
void start_copy(unsigned shared_address, const void* source, int bytes);
void commit_copies();
void wait_copies(unsigned pending);
Word shared_address(const void* pointer);
Word workspace();
void grid_barrier();
Word nanoseconds();
void pause();
[[noreturn]] void fault(const char* message);
Word ticks();
double special(Special function, double a);
float from_half(unsigned short bits);
unsigned short to_half(double a);
unsigned short to_bfloat(double a);
float towards_zero(long double a);

}  // namespace harness
