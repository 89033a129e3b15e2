#pragma once
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#define WEOF 0xffffffffu
typedef unsigned wint_t;
typedef struct { int __count, __value; } mbstate_t;

extern "C" {
size_t wcslen(const wchar_t*), wcsxfrm_l(wchar_t*, const wchar_t*, size_t, locale_t);
wchar_t *wcschr(const wchar_t*, wchar_t), *wcsrchr(const wchar_t*, wchar_t), *wmemchr(const wchar_t*, wchar_t, size_t);
wchar_t *wcspbrk(const wchar_t*, const wchar_t*), *wcsstr(const wchar_t*, const wchar_t*);
int wmemcmp(const wchar_t*, const wchar_t*, size_t), wcscoll_l(const wchar_t*, const wchar_t*, locale_t);
int swprintf(wchar_t*, size_t, const wchar_t*, ...);
}
