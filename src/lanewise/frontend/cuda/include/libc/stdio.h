#pragma once
#include <stdarg.h>
#include <sys/types.h>

#define EOF (-1)
#define BUFSIZ 8192
#define FILENAME_MAX 4096
#define SEEK_SET 0
#define SEEK_CUR 1
#define SEEK_END 2
#define _IOFBF 0
#define _IOLBF 1
#define _IONBF 2
typedef struct _IO_FILE FILE;
typedef long fpos_t;

extern "C" {
extern FILE *stdin, *stdout, *stderr;
__attribute__((host, device)) int printf(const char*, ...);
int fprintf(FILE*, const char*, ...), sprintf(char*, const char*, ...), snprintf(char*, size_t, const char*, ...);
int vprintf(const char*, va_list), vfprintf(FILE*, const char*, va_list), vsprintf(char*, const char*, va_list);
int vsnprintf(char*, size_t, const char*, va_list), vasprintf(char**, const char*, va_list);
int scanf(const char*, ...), fscanf(FILE*, const char*, ...), sscanf(const char*, const char*, ...);
int vsscanf(const char*, const char*, va_list), asprintf(char**, const char*, ...);
FILE *fopen(const char*, const char*), *fdopen(int, const char*), *popen(const char*, const char*);
int fclose(FILE*), pclose(FILE*), fflush(FILE*), feof(FILE*), ferror(FILE*), fileno(FILE*);
int fgetc(FILE*), getc(FILE*), getchar(), ungetc(int, FILE*), fputc(int, FILE*), putc(int, FILE*), putchar(int);
int puts(const char*), fputs(const char*, FILE*), remove(const char*), rename(const char*, const char*);
int fseek(FILE*, long, int), fseeko(FILE*, off_t, int), setvbuf(FILE*, char*, int, size_t);
long ftell(FILE*), ftello(FILE*);
char* fgets(char*, int, FILE*);
size_t fread(void*, size_t, size_t, FILE*), fwrite(const void*, size_t, size_t, FILE*);
void rewind(FILE*), perror(const char*), setbuf(FILE*, char*), clearerr(FILE*);
}
