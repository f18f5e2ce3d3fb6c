/*
 * Waits in its own poll() loop until a file is not empty, beside the configured checks. It is its
 * own worker, so it can be linked with the static library too.
 *
 *     cc own_check.c $(pkg-config --cflags --libs nodegate)
 *     ./a.out /run/licences
 */
#include <nodegate.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>

/* Runs on a thread of nodegate's. */
static int has_licences(void *path, nodegate_attempt *attempt)
{
	struct stat file;
	bool is_ready = !stat(path, &file) && file.st_size > 0;

	nodegate_attempt_set_message(attempt, is_ready ? "they are there" : "there are none yet");
	return is_ready ? NODEGATE_STATE_READY : NODEGATE_STATE_WAITING;
}

static int start(char *path, nodegate_running_gate **running, nodegate_error **error)
{
	nodegate_custom_checks *checks = nodegate_custom_checks_new();
	nodegate_gate *gate;
	int result = nodegate_gate_from_file(NULL, &gate, error);

	if (result == NODEGATE_OK)
		result = nodegate_custom_checks_add(checks, "licences", has_licences, path, NULL, error);
	if (result == NODEGATE_OK)
		result = nodegate_custom_checks_set(checks, "licences", "settle=1s", error);
	if (result == NODEGATE_OK)
		result = nodegate_gate_add_checks(gate, checks, error);
	if (result == NODEGATE_OK)
		result = nodegate_gate_start(gate, running, error);
	nodegate_gate_free(gate);
	nodegate_custom_checks_free(checks);
	return result;
}

int main(int argc, char **argv)
{
	nodegate_running_gate *running;
	nodegate_error *error;
	int result;

	nodegate_serve_if_worker(argc, argv);
	result = start(argc > 1 ? argv[1] : "/run/licences", &running, &error);
	if (result != NODEGATE_OK) {
		fprintf(stderr, "%s\n", nodegate_error_message(error));
		nodegate_error_free(error);
		return result;
	}
	for (bool has_ended = false; !has_ended;) {
		struct pollfd news = { .fd = nodegate_running_gate_fd(running), .events = POLLIN };
		nodegate_report *report;

		poll(&news, 1, -1);
		result = nodegate_running_gate_report(running, &has_ended, &report, NULL);
		fprintf(stderr, "%s\n", nodegate_report_summary(report));
		nodegate_report_free(report);
	}
	nodegate_running_gate_free(running);
	return result;
}
