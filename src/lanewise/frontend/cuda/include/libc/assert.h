// As in C, each inclusion looks at NDEBUG anew.
#include <lanewise_builtins.h>

#undef assert
#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...) __lw_assert(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__)
#endif
