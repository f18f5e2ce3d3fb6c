/*
 * Waits in its own poll() loop until gres.conf is complete for this node, and prints each change.
 *
 *     cc watch_gres.c $(pkg-config --cflags --libs nodegate)
 */
#include <nodegate.h>
#include <poll.h>
#include <stdio.h>

int main(void)
{
	nodegate_gres_watcher *watcher;
	nodegate_error *error;
	int result = nodegate_gres_watcher_new(NULL, &watcher, &error);
	struct pollfd news = { .fd = nodegate_gres_watcher_fd(watcher), .events = POLLIN };

	if (result != NODEGATE_OK) {
		fprintf(stderr, "%s\n", nodegate_error_message(error));
		nodegate_error_free(error);
		return result;
	}
	do {
		nodegate_report *report;

		poll(&news, 1, -1);
		result = nodegate_gres_watcher_report(watcher, &report, NULL);
		fprintf(stderr, "%s\n", nodegate_report_summary(report));
		nodegate_report_free(report);
	} while (result == NODEGATE_NOT_READY);

	nodegate_gres_watcher_free(watcher);
	return result;
}
