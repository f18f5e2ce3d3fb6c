/*
 * Runs a command, and prints its time in ms, its CPU time in ms, the KiB that its largest process had
 * resident, and how often it slept and woke. The last three count its orphans too, such as nodegate's
 * workers.
 *
 * Usage: cost EXPECTED_STATUS COMMAND...
 */
#include <err.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clock.h"

static double ms(struct timeval span)
{
	return span.tv_sec * 1e3 + span.tv_usec / 1e3;
}

int main(int argc, char **argv)
{
	double began = now_ms(), took;
	struct rusage usage;
	pid_t command;
	int status;

	if (argc < 3 || prctl(PR_SET_CHILD_SUBREAPER, 1))
		errx(2, "usage: cost EXPECTED_STATUS COMMAND...");
	if (!(command = fork())) {
		dup2(STDERR_FILENO, STDOUT_FILENO);
		execvp(argv[2], argv + 2);
		err(127, "%s", argv[2]);
	}
	waitpid(command, &status, 0);
	took = now_ms() - began;
	if (!WIFEXITED(status) || WEXITSTATUS(status) != atoi(argv[1]))
		errx(1, "%s did not exit with %s", argv[2], argv[1]);
	while (wait(NULL) > 0)
		;
	getrusage(RUSAGE_CHILDREN, &usage);
	printf("%.3f %.3f %ld %ld\n", took, ms(usage.ru_utime) + ms(usage.ru_stime), usage.ru_maxrss,
	       usage.ru_nvcsw);
	return 0;
}
