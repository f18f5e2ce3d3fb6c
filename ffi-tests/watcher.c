/* The GRES watcher signals each change through its descriptor. */
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static void write_file(const char *path, const char *text)
{
	FILE *file = fopen("new", "w");

	CHECK(file && fputs(text, file) >= 0 && !fclose(file) && !rename("new", path));
}

static bool has_news(const nodegate_gres_watcher *watcher, int timeout_ms)
{
	struct pollfd news = { .fd = nodegate_gres_watcher_fd(watcher), .events = POLLIN };

	return poll(&news, 1, timeout_ms) == 1;
}

static void await(const nodegate_gres_watcher *watcher, int code, const char *words)
{
	for (bool is_seen = false; !is_seen;) {
		const nodegate_check *gres;
		nodegate_report *report;

		check(has_news(watcher, LONG_ENOUGH_MS), __FILE__, __LINE__, "never saw", words);
		is_seen = nodegate_gres_watcher_report(watcher, &report, NULL) == code;
		CHECK(nodegate_report_check(report, 0, &gres, NULL) == NODEGATE_OK);
		is_seen = is_seen && strstr(nodegate_check_message(gres), words);
		nodegate_report_free(report);
	}
}

static void a_child_can_only_free(nodegate_gres_watcher *watcher)
{
	pid_t child = fork();
	int status;

	if (!child) {
		CHECK_FAILS(nodegate_gres_watcher_report(watcher, NULL, &error),
			    NODEGATE_INVALID_ARGUMENT, "parent");
		nodegate_gres_watcher_free(watcher);
		/* Not exit(): Valgrind would count what the parent's threads own as lost. */
		execl("/bin/true", "true", (char *) NULL);
		abort();
	}
	CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(void)
{
	nodegate_gate *gate = gate_from("[gres]\nslurm_conf = 'slurm.conf'\nsettle = 0.2\n[rdma]\nports = 9");
	nodegate_gres_watcher *watcher;

	write_file("slurm.conf", "GresTypes=gpu\nNodeName=n1 Gres=gpu:2\n");
	write_file("gres.conf", "Name=gpu Count=0\n");
	CHECK(nodegate_gres_watcher_new(gate, &watcher, NULL) == NODEGATE_OK);
	nodegate_gate_free(gate);

	await(watcher, NODEGATE_NOT_READY, "0 of the 2 gpu");
	CHECK(!has_news(watcher, 500));
	write_file("gres.conf", "Name=gpu File=/dev/null,/dev/zero\n");
	await(watcher, NODEGATE_OK, "complete");
	a_child_can_only_free(watcher);
	CHECK(!has_news(watcher, 500));
	CHECK(nodegate_gres_watcher_report(watcher, NULL, NULL) == NODEGATE_OK);
	write_file("gres.conf", "Name=gpu Flie=/dev/null\n");
	await(watcher, NODEGATE_FAILED, "did you mean \"file\"");
	nodegate_gres_watcher_free(watcher);
	return 0;
}
