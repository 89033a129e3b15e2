// It replaces libc++'s stdlib.h, whose `abs` is for the host only.
#pragma once
#define _LIBCPP_STDLIB_H
#include <stddef.h>
#include <sys/types.h>

#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1
#define RAND_MAX 2147483647
#define MB_CUR_MAX ((size_t)4)
#define alloca __builtin_alloca
typedef struct { int quot, rem; } div_t;
typedef struct { long quot, rem; } ldiv_t;
typedef struct { long long quot, rem; } lldiv_t;

extern "C" {
__attribute__((host, device)) void *malloc(size_t), free(void*);
void *calloc(size_t, size_t), *realloc(void*, size_t), *aligned_alloc(size_t, size_t), *memalign(size_t, size_t);
int posix_memalign(void**, size_t, size_t), atexit(void (*)()), system(const char*);
[[noreturn]] void abort(), exit(int), _Exit(int);
char *getenv(const char*), *realpath(const char*, char*);
int setenv(const char*, const char*, int), putenv(char*), atoi(const char*), rand(), rand_r(unsigned*);
long atol(const char*), strtol(const char*, char**, int), random(), lrand48();
long long atoll(const char*), strtoll(const char*, char**, int);
unsigned long strtoul(const char*, char**, int);
unsigned long long strtoull(const char*, char**, int);
float strtof(const char*, char**);
double atof(const char*), strtod(const char*, char**), drand48();
long double strtold(const char*, char**);
void srand(unsigned), srandom(unsigned), srand48(long), qsort(void*, size_t, size_t, int (*)(const void*, const void*));
void* bsearch(const void*, const void*, size_t, size_t, int (*)(const void*, const void*));
div_t div(int, int);
ldiv_t ldiv(long, long);
lldiv_t lldiv(long long, long long);
int mbtowc(wchar_t*, const char*, size_t);
}

#include <math.h>
