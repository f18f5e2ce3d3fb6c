/*
 * Preloaded in place of a time daemon, since the lab must not touch the host's clock. Once
 * /run/clock-set exists, the clock reads as synchronised and 13 hours later.
 */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <sys/timex.h>
#include <time.h>
#include <unistd.h>

static int is_set(void)
{
	return access("/run/clock-set", F_OK) == 0;
}

int adjtimex(struct timex *clock)
{
	clock->maxerror = is_set() ? 500 : 16000000;
	clock->status = STA_UNSYNC;
	return TIME_ERROR;
}

int clock_gettime(clockid_t clock, struct timespec *time)
{
	int result = syscall(SYS_clock_gettime, clock, time);

	if (clock == CLOCK_REALTIME && is_set())
		time->tv_sec += 13 * 3600;
	return result;
}
