/*
 * Keeps every core busy, as a job does. Prints the longest time in ms for which another task had one
 * of them, and the sum of all such times. A pause that a hypervisor makes does not count.
 *
 * Usage: pause SECONDS
 */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "clock.h"

/* One turn of the loop takes far less, and a switch to another task and back takes more. */
#define SHORTEST_PAUSE_MS 0.002

static struct loop {
	pthread_t thread;
	double longest, sum;
} loops[CPU_SETSIZE];
static double end;

static long preemptions(void)
{
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_nivcsw;
}

static void *spin(void *argument)
{
	struct loop *loop = argument;
	long seen = preemptions();

	for (double last = now_ms(), now; (now = now_ms()) < end; last = now) {
		long count;

		if (now - last < SHORTEST_PAUSE_MS || (count = preemptions()) == seen)
			continue;
		seen = count;
		loop->sum += now - last;
		if (now - last > loop->longest)
			loop->longest = now - last;
	}
	return NULL;
}

int main(int argc, char **argv)
{
	double longest = 0, sum = 0;
	cpu_set_t cores;
	int count = 0;

	if (argc != 2 || sched_getaffinity(0, sizeof(cores), &cores))
		errx(2, "usage: pause SECONDS");
	end = now_ms() + 1e3 * atof(argv[1]);
	for (int core = 0; core < CPU_SETSIZE; core++) {
		pthread_attr_t attributes;
		cpu_set_t one;

		if (!CPU_ISSET(core, &cores))
			continue;
		CPU_ZERO(&one);
		CPU_SET(core, &one);
		pthread_attr_init(&attributes);
		pthread_attr_setaffinity_np(&attributes, sizeof(one), &one);
		if (pthread_create(&loops[count].thread, &attributes, spin, &loops[count]))
			errx(1, "cannot start a thread");
		pthread_attr_destroy(&attributes);
		count++;
	}
	while (count--) {
		pthread_join(loops[count].thread, NULL);
		sum += loops[count].sum;
		if (loops[count].longest > longest)
			longest = loops[count].longest;
	}
	printf("%.3f %.3f\n", longest, sum);
	return 0;
}
