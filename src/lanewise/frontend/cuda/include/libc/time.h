#pragma once
#include <lanewise_builtins.h>
#include <sys/types.h>

#define CLOCKS_PER_SEC 1000000L
#define CLOCK_REALTIME 0
#define CLOCK_MONOTONIC 1
struct tm { int tm_sec, tm_min, tm_hour, tm_mday, tm_mon, tm_year, tm_wday, tm_yday, tm_isdst; };

extern "C" {
__attribute__((host, device)) inline clock_t clock() { return __lw_clock(); }
time_t time(time_t*), mktime(tm*);
double difftime(time_t, time_t);
tm *localtime(const time_t*), *gmtime(const time_t*);
char *ctime(const time_t*), *asctime(const tm*);
size_t strftime(char*, size_t, const char*, const tm*), strftime_l(char*, size_t, const char*, const tm*, locale_t);
int clock_gettime(clockid_t, timespec*), nanosleep(const timespec*, timespec*);
}
