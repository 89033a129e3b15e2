#pragma once
#include <sched.h>
#include <time.h>

#define PTHREAD_MUTEX_INITIALIZER {}
#define PTHREAD_COND_INITIALIZER {}
#define PTHREAD_ONCE_INIT 0
#define PTHREAD_MUTEX_RECURSIVE 1
typedef unsigned long pthread_t;
typedef unsigned pthread_key_t;
typedef int pthread_once_t, pthread_mutexattr_t, pthread_condattr_t;
typedef struct { long __state[7]; } pthread_attr_t;
typedef struct { long __state[5]; } pthread_mutex_t;
typedef struct { long __state[6]; } pthread_cond_t;

extern "C" {
pthread_t pthread_self();
int pthread_create(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*), pthread_join(pthread_t, void**);
int pthread_detach(pthread_t), pthread_equal(pthread_t, pthread_t), pthread_once(pthread_once_t*, void (*)());
int pthread_mutex_init(pthread_mutex_t*, const pthread_mutexattr_t*), pthread_mutex_destroy(pthread_mutex_t*);
int pthread_mutex_lock(pthread_mutex_t*), pthread_mutex_trylock(pthread_mutex_t*);
int pthread_mutex_unlock(pthread_mutex_t*), pthread_mutexattr_init(pthread_mutexattr_t*);
int pthread_mutexattr_settype(pthread_mutexattr_t*, int), pthread_mutexattr_destroy(pthread_mutexattr_t*);
int pthread_cond_init(pthread_cond_t*, const pthread_condattr_t*), pthread_cond_destroy(pthread_cond_t*);
int pthread_cond_signal(pthread_cond_t*), pthread_cond_broadcast(pthread_cond_t*);
int pthread_cond_wait(pthread_cond_t*, pthread_mutex_t*);
int pthread_cond_timedwait(pthread_cond_t*, pthread_mutex_t*, const timespec*);
int pthread_cond_clockwait(pthread_cond_t*, pthread_mutex_t*, clockid_t, const timespec*);
int pthread_key_create(pthread_key_t*, void (*)(void*)), pthread_setspecific(pthread_key_t, const void*);
void *pthread_getspecific(pthread_key_t), pthread_exit(void*);
}
