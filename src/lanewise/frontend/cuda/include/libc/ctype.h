#pragma once
#include <sys/types.h>

#define _ISbit(n) (1 << (n))
enum {
    _ISupper = 1, _ISlower = 2, _ISalpha = 4, _ISdigit = 8, _ISxdigit = 16, _ISspace = 32, _ISprint = 64,
    _ISgraph = 128, _ISblank = 256, _IScntrl = 512, _ISpunct = 1024, _ISalnum = 2048
};

extern "C" {
int isalnum(int), isalpha(int), isblank(int), iscntrl(int), isdigit(int), isgraph(int), islower(int), isprint(int);
int ispunct(int), isspace(int), isupper(int), isxdigit(int), isascii(int), tolower(int), toupper(int);
int isdigit_l(int, locale_t), isxdigit_l(int, locale_t), tolower_l(int, locale_t), toupper_l(int, locale_t);
}
