/* A wait that is driven through one descriptor. */
#include <poll.h>

#include "check.h"

static bool has_news(const nodegate_running_gate *running, int timeout_ms)
{
	struct pollfd news = { .fd = nodegate_running_gate_fd(running), .events = POLLIN };

	return poll(&news, 1, timeout_ms) == 1;
}

static nodegate_running_gate *start(const char *text)
{
	nodegate_gate *gate = gate_from(text);
	nodegate_running_gate *running;

	CHECK(nodegate_gate_start(gate, &running, NULL) == NODEGATE_OK);
	nodegate_gate_free(gate);
	return running;
}

static void await(const nodegate_running_gate *running, bool is_end, int code, const char *words)
{
	for (bool is_seen = false; !is_seen;) {
		nodegate_report *report;
		bool has_ended;
		int result;

		check(has_news(running, LONG_ENOUGH_MS), __FILE__, __LINE__, "never saw", words);
		result = nodegate_running_gate_report(running, &has_ended, &report, NULL);
		is_seen = result == code && has_ended == is_end && strstr(nodegate_report_json(report), words);
		CHECK(is_seen || (result == NODEGATE_NOT_READY && !has_ended));
		nodegate_report_free(report);
	}
	CHECK(!has_news(running, 300));
}

int main(void)
{
	nodegate_running_gate *running;
	bool has_ended;
	FILE *file;

	remove("/tmp/awaited");
	running = start("auto = false\n[file]\npath = '/tmp/awaited'");
	await(running, false, NODEGATE_NOT_READY, "/tmp/awaited");
	CHECK((file = fopen("/tmp/awaited", "w")) && !fclose(file));
	await(running, true, NODEGATE_OK, "\"outcome\":\"ready\"");
	CHECK(nodegate_running_gate_report(running, &has_ended, NULL, NULL) == NODEGATE_OK && has_ended);
	nodegate_running_gate_free(running);

	running = start("auto = false\ntimeout = 0.2\n[rdma]\ndevice = 'stuck0'");
	await(running, true, NODEGATE_NOT_READY, "\"outcome\":\"timed_out\"");
	nodegate_running_gate_free(running);

	running = start("auto = false\n[command]\nrun = 'false'\nfail_on = 1");
	await(running, true, NODEGATE_FAILED, "\"outcome\":\"failed\"");
	nodegate_running_gate_free(running);

	/* Freeing it ends a wait that would last a week. */
	running = start("auto = false\ntimeout = '7d'\n[rdma]\ndevice = 'stuck0'");
	await(running, false, NODEGATE_NOT_READY, "stuck0");
	nodegate_running_gate_free(running);

	CHECK_FAILS(nodegate_gate_start(NULL, &running, &error), NODEGATE_INVALID_ARGUMENT, "gate is NULL");
	CHECK(!running && nodegate_running_gate_fd(running) == -1);
	CHECK_FAILS(nodegate_running_gate_report(NULL, &has_ended, NULL, &error),
		    NODEGATE_INVALID_ARGUMENT, "running is NULL");
	CHECK(has_ended);
	return 0;
}
