/* A thousand tries at /dead, which never answers, cost the host nothing that lasts. */
#include <dirent.h>
#include <malloc.h>

#include "check.h"

enum { WARM_UP = 20, TRIES = 1000, HEAP_SLACK_BYTES = 64 << 10 };

static int entries(const char *path)
{
	DIR *folder = opendir(path);
	int count = 0;

	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static void try_often(const nodegate_gate *gate, int times)
{
	while (times--)
		CHECK_FAILS(nodegate_gate_check(gate, NULL, NULL, &error), NODEGATE_NOT_READY, "");
}

int main(void)
{
	nodegate_gate *gate = gate_from("auto = false\n"
					"[mount]\npath = '/dead'\ntimeout = 0.02\n"
					"[command]\nrun = ['/dead/nhc']\ntimeout = 0.02\n"
					"[file]\npath = '/dead/marker'\ntimeout = 0.02\n");
	int descriptors = entries("/proc/self/fd"), threads = entries("/proc/self/task");
	size_t heap;

	/* One arena, so that mallinfo2() sees what every thread allocates. */
	mallopt(M_ARENA_MAX, 1);
	try_often(gate, WARM_UP);
	heap = mallinfo2().uordblks;
	try_often(gate, TRIES);
	CHECK(mallinfo2().uordblks < heap + HEAP_SLACK_BYTES);
	CHECK(entries("/proc/self/fd") == descriptors);
	/* The kernel lists a joined thread for an instant longer. */
	CHECK(system("sleep 0.2") == 0 && entries("/proc/self/task") == threads);
	nodegate_gate_free(gate);
	return 0;
}
