/*
 * A Prolog that checks for /run/licences, beside the configured checks. No other program has that
 * check, so with the argument "recover" it returns the node once the file is back.
 *
 *     cc job_prolog.c $(pkg-config --cflags --libs nodegate)
 */
#include <nodegate.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int has_licences(void *path, nodegate_attempt *attempt)
{
	bool is_ready = !access(path, F_OK);

	nodegate_attempt_set_message(attempt, is_ready ? "they are there" : "there are none");
	return is_ready ? NODEGATE_STATE_READY : NODEGATE_STATE_WAITING;
}

int main(int argc, char **argv)
{
	nodegate_custom_checks *checks = nodegate_custom_checks_new();
	nodegate_report *report;
	bool fails;

	nodegate_custom_checks_add(checks, "licences", has_licences, "/run/licences", NULL, NULL);
	nodegate_custom_checks_set(checks, "licences", "at_job=start", NULL);
	if (argc > 1 && !strcmp(argv[1], "recover"))
		fails = nodegate_recover(NULL, 0, NULL, checks, NODEGATE_NO_TIMEOUT, &report, NULL);
	else
		nodegate_job_check(NULL, NODEGATE_JOB_START, 0, NULL, checks, &fails, &report, NULL);
	/* slurmd logs what a failed Prolog has printed. */
	puts(nodegate_report_summary(report));
	nodegate_report_free(report);
	nodegate_custom_checks_free(checks);
	return fails;
}
