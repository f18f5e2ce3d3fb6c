/* Many threads use every part at once, and share one gate, one context, one report and one watcher. */
#include <pthread.h>
#include <stdatomic.h>

#include "check.h"

enum { THREADS = 16, ROUNDS = 2 };

static nodegate_gres_watcher *watcher;
static nodegate_report *shared_report;
static nodegate_context *context;
static nodegate_gate *never_ready;
static pthread_barrier_t all_done;
static atomic_int lines;

static void count_line(void *unused, int level, const char *line)
{
	(void) unused, (void) level;
	lines += strlen(line) > 0;
}

static void *work(void *unused)
{
	nodegate_report *report;

	for (int round = 0; round < ROUNDS; round++) {
		use_everything();
		CHECK(nodegate_gate_check(never_ready, context, &report, NULL) == NODEGATE_NOT_READY);
		CHECK(!strcmp(nodegate_report_summary(report), nodegate_report_summary(shared_report)));
		nodegate_report_free(report);
		CHECK(nodegate_gres_watcher_report(watcher, NULL, NULL) == NODEGATE_NOT_READY);
	}
	pthread_barrier_wait(&all_done);
	CHECK(nodegate_gate_wait(never_ready, context, NULL, NULL) == NODEGATE_CANCELLED);
	return unused;
}

int main(void)
{
	pthread_t threads[THREADS];

	never_ready = gate_from("auto = false\n[rdma]\ndevice = 'stuck0'\n");
	context = nodegate_context_new(count_line, NULL);
	CHECK(nodegate_gate_check(never_ready, NULL, &shared_report, NULL) == NODEGATE_NOT_READY);
	CHECK(nodegate_gres_watcher_new(NULL, &watcher, NULL) == NODEGATE_OK);
	pthread_barrier_init(&all_done, NULL, THREADS + 1);

	for (int i = 0; i < THREADS; i++)
		CHECK(!pthread_create(&threads[i], NULL, work, NULL));
	pthread_barrier_wait(&all_done);
	CHECK(lines >= THREADS * ROUNDS);
	nodegate_context_cancel(context);
	for (int i = 0; i < THREADS; i++)
		CHECK(!pthread_join(threads[i], NULL));

	nodegate_gres_watcher_free(watcher);
	nodegate_report_free(shared_report);
	nodegate_context_free(context);
	nodegate_gate_free(never_ready);
	return 0;
}
