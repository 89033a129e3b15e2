#pragma once
#include <sys/types.h>

extern "C" {
__attribute__((host, device)) void *memcpy(void*, const void*, size_t), *memset(void*, int, size_t);
void *memmove(void*, const void*, size_t), *memchr(const void*, int, size_t), bzero(void*, size_t);
int memcmp(const void*, const void*, size_t), strcmp(const char*, const char*), strcoll(const char*, const char*);
int strncmp(const char*, const char*, size_t), strcoll_l(const char*, const char*, locale_t);
int strcasecmp(const char*, const char*), strncasecmp(const char*, const char*, size_t);
size_t strlen(const char*), strnlen(const char*, size_t), strspn(const char*, const char*);
size_t strcspn(const char*, const char*), strxfrm_l(char*, const char*, size_t, locale_t);
char *strcpy(char*, const char*), *strncpy(char*, const char*, size_t), *strcat(char*, const char*);
char *strncat(char*, const char*, size_t), *strchr(const char*, int), *strrchr(const char*, int);
char *strstr(const char*, const char*), *strpbrk(const char*, const char*), *strtok(char*, const char*);
char *strdup(const char*), *strerror(int);
}
