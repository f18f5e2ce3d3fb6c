/*
 * Preloaded to put a program's time() SKEW seconds behind. The lab must not touch the real clock.
 * With CLOCK_GETTIME it shifts that call instead, from which Rust takes the time.
 */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifndef SKEW
#define SKEW 0
#endif

#ifdef CLOCK_GETTIME
int clock_gettime(clockid_t clock, struct timespec *now)
{
	int result = (int) syscall(SYS_clock_gettime, clock, now);

	if (result == 0 && clock == CLOCK_REALTIME)
		now->tv_sec -= SKEW;
	return result;
}
#else
time_t time(time_t *result)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	now.tv_sec -= SKEW;
	if (result)
		*result = now.tv_sec;
	return now.tv_sec;
}
#endif
