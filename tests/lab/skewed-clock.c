/* Preloaded to put a program's time() SKEW seconds behind. The lab must not touch the real clock. */
#include <time.h>

#ifndef SKEW
#define SKEW 0
#endif

time_t time(time_t *result)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	now.tv_sec -= SKEW;
	if (result)
		*result = now.tv_sec;
	return now.tv_sec;
}
