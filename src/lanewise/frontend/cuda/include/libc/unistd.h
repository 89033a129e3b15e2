#pragma once
#include <sys/types.h>

enum { F_OK = 0, X_OK = 1, W_OK = 2, R_OK = 4, STDIN_FILENO = 0, STDOUT_FILENO = 1, STDERR_FILENO = 2 };

extern "C" {
extern char* optarg;
extern int optind, opterr, optopt;
int getopt(int, char* const*, const char*), access(const char*, int), close(int), usleep(useconds_t), isatty(int);
int unlink(const char*), gethostname(char*, size_t);
unsigned sleep(unsigned);
pid_t getpid();
ssize_t read(int, void*, size_t), write(int, const void*, size_t);
off_t lseek(int, off_t, int);
}
