/* A wait that would last a week ends when another thread, or a signal handler, says so. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

#include "check.h"

#define WEEK_MS (7 * 24 * 3600 * 1000LL)

static nodegate_context *context;
static sem_t is_waiting;

static void announce(void *unused, int level, const char *line)
{
	(void) unused, (void) level, (void) line;
	sem_post(&is_waiting);
}

static void *wait_for_a_week(void *gate)
{
	nodegate_report *report;

	CHECK_FAILS(nodegate_gate_wait(gate, context, &report, &error), NODEGATE_CANCELLED,
		    "cancelled");
	CHECK(strstr(nodegate_report_summary(report), "stuck0"));
	nodegate_report_free(report);
	pthread_testcancel();
	return NULL;
}

static pthread_t start_waiting(nodegate_gate *gate)
{
	pthread_t thread;

	nodegate_context_free(context);
	context = nodegate_context_new(announce, NULL);
	CHECK(!pthread_create(&thread, NULL, wait_for_a_week, gate));
	CHECK(!sem_wait(&is_waiting));
	return thread;
}

static void cancel(int signal_number)
{
	(void) signal_number;
	nodegate_context_cancel(context);
}

int main(void)
{
	nodegate_gate *gate = gate_from("auto = false\ntimeout = '7d'\n[rdma]\ndevice = 'stuck0'\n");
	pthread_t thread;
	void *ending;

	sem_init(&is_waiting, 0, 0);
	thread = start_waiting(gate);
	nodegate_context_cancel(context);
	CHECK(!pthread_join(thread, NULL));

	signal(SIGUSR1, cancel);
	thread = start_waiting(gate);
	CHECK(!pthread_kill(thread, SIGUSR1) && !pthread_join(thread, NULL));

	/* pthread_cancel() takes effect only once the call has returned. */
	thread = start_waiting(gate);
	CHECK(!pthread_cancel(thread));
	nodegate_context_cancel(context);
	CHECK(!pthread_join(thread, &ending) && ending == PTHREAD_CANCELED);

	CHECK_FAILS(nodegate_srv_resolve(context, "_none._tcp", WEEK_MS, NULL, &error),
		    NODEGATE_CANCELLED, "cancelled");
	nodegate_context_free(context);
	nodegate_gate_free(gate);
	return 0;
}
