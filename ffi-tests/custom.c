/* A program's own checks: they pass, wait, fail, misbehave, hang and are cancelled. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "check.h"

struct own {
	int state;
	atomic_int calls;
	sem_t may_return, is_freed;
	nodegate_context *context;
};

static pthread_t caller;

static void note_free(void *data)
{
	sem_post(&((struct own *) data)->is_freed);
}

/* Waits twice, and then gives its state. */
static int third_time(void *data, nodegate_attempt *attempt)
{
	struct own *own = data;
	sigset_t blocked;

	pthread_sigmask(SIG_BLOCK, NULL, &blocked);
	CHECK(sigismember(&blocked, SIGTERM) && !pthread_equal(pthread_self(), caller));
	CHECK(nodegate_attempt_time_left_ms(attempt) > 0);
	/* A later attempt may still run when the gate has its verdict, which cancels it. */
	CHECK(own->calls >= 2 || !nodegate_attempt_is_cancelled(attempt));
	nodegate_attempt_set_message(attempt, "100%s\n\xff found");
	nodegate_attempt_warn(attempt, "mind");
	return ++own->calls < 3 ? NODEGATE_STATE_WAITING : own->state;
}

static int hang(void *data, nodegate_attempt *attempt)
{
	struct own *own = data;

	(void) attempt;
	own->calls++;
	sem_wait(&own->may_return);
	return NODEGATE_STATE_READY;
}

static int cancel_and_wait(void *data, nodegate_attempt *attempt)
{
	nodegate_context_cancel(((struct own *) data)->context);
	while (!nodegate_attempt_is_cancelled(attempt))
		usleep(1000);
	CHECK(nodegate_attempt_time_left_ms(attempt) > 0);
	return NODEGATE_STATE_WAITING;
}

static nodegate_gate *gate_with(nodegate_check_fn function, struct own *own, const char *key)
{
	nodegate_gate *gate = gate_from("auto = false\n[rdma]\ndevice = 'mlx5_0'");
	nodegate_custom_checks *checks = nodegate_custom_checks_new();

	sem_init(&own->may_return, 0, 0);
	sem_init(&own->is_freed, 0, 0);
	CHECK(!nodegate_custom_checks_add(checks, "own", function, own, note_free, NULL));
	CHECK(!nodegate_custom_checks_set(checks, "own", "interval=1ms", NULL));
	CHECK(!nodegate_custom_checks_set(checks, "own", key, NULL));
	CHECK(!nodegate_gate_add_checks(gate, checks, NULL));
	CHECK_FAILS(nodegate_gate_add_checks(gate, checks, &error), NODEGATE_BAD_CONFIG, "another check");
	nodegate_custom_checks_free(checks);
	return gate;
}

static void free_gate(nodegate_gate *gate, struct own *own)
{
	CHECK(sem_trywait(&own->is_freed));
	nodegate_gate_free(gate);
	CHECK(!sem_trywait(&own->is_freed) && sem_trywait(&own->is_freed));
}

static void waits_and_passes(void)
{
	struct own own = { .state = NODEGATE_STATE_READY };
	nodegate_gate *gate = gate_with(third_time, &own, "feature=licensed");
	const nodegate_check *found;
	nodegate_report *report;

	CHECK_FAILS(nodegate_gate_check(gate, NULL, NULL, &error), NODEGATE_NOT_READY, "own: 100%s");
	CHECK(nodegate_gate_wait(gate, NULL, &report, NULL) == NODEGATE_OK && own.calls >= 3);
	CHECK(nodegate_report_check(report, 1, &found, NULL) == NODEGATE_OK);
	CHECK(!strcmp(nodegate_check_name(found), "own") && !strcmp(nodegate_check_kind(found), "custom"));
	CHECK(!strcmp(nodegate_check_feature(found), "licensed"));
	CHECK(!strchr(nodegate_check_message(found), '\n'));
	CHECK(!strcmp(nodegate_report_warning(report, 0), "own: mind"));
	nodegate_report_free(report);
	free_gate(gate, &own);
}

static void ends_with(int state, const char *key, int code, const char *words)
{
	struct own own = { .state = state, .calls = 2 };
	nodegate_gate *gate = gate_with(third_time, &own, key);

	if (code == NODEGATE_OK)
		CHECK(nodegate_gate_wait(gate, NULL, NULL, NULL) == NODEGATE_OK);
	else
		CHECK_FAILS(nodegate_gate_wait(gate, NULL, NULL, &error), code, words);
	free_gate(gate, &own);
}

static void hangs(void)
{
	static struct own own;
	nodegate_gate *gate = gate_with(hang, &own, "timeout=50ms");

	for (int round = 0; round < 3; round++)
		CHECK_FAILS(nodegate_gate_check(gate, NULL, NULL, &error), NODEGATE_NOT_READY,
			    "own: did not answer");
	nodegate_gate_free(gate);
	/* The data outlives the gate, for as long as the function uses it. */
	CHECK(own.calls == 1 && sem_trywait(&own.is_freed));
	sem_post(&own.may_return);
	CHECK(!sem_wait(&own.is_freed));
}

static void is_cancelled(void)
{
	struct own own = { .context = nodegate_context_new(NULL, NULL) };
	nodegate_gate *gate = gate_with(cancel_and_wait, &own, "timeout=1m");

	CHECK(nodegate_gate_wait(gate, own.context, NULL, NULL) == NODEGATE_CANCELLED);
	nodegate_context_free(own.context);
	free_gate(gate, &own);
}

static void refuses_bad_arguments(void)
{
	nodegate_custom_checks *checks = nodegate_custom_checks_new();
	struct own own;

	sem_init(&own.is_freed, 0, 0);
	CHECK_FAILS(nodegate_custom_checks_add(checks, "a,b", hang, &own, note_free, &error),
		    NODEGATE_BAD_CONFIG, "no comma");
	CHECK(!sem_trywait(&own.is_freed));
	CHECK_FAILS(nodegate_custom_checks_add(checks, "a", NULL, NULL, NULL, &error),
		    NODEGATE_INVALID_ARGUMENT, "function is NULL");
	CHECK(!nodegate_custom_checks_add(checks, "a", hang, NULL, NULL, NULL));
	CHECK_FAILS(nodegate_custom_checks_add(checks, "a", hang, NULL, NULL, &error),
		    NODEGATE_BAD_CONFIG, "another check");
	CHECK_FAILS(nodegate_custom_checks_set(checks, "b", "settle=1", &error),
		    NODEGATE_INVALID_ARGUMENT, "no check is named");
	CHECK_FAILS(nodegate_custom_checks_set(checks, "a", "setle=1", &error), NODEGATE_BAD_CONFIG,
		    "did you mean \"settle\"");
	nodegate_custom_checks_free(checks);
	nodegate_attempt_set_message(NULL, NULL);
	nodegate_attempt_warn(NULL, "");
	CHECK(!nodegate_attempt_is_cancelled(NULL) && !nodegate_attempt_time_left_ms(NULL));
}

int main(void)
{
	caller = pthread_self();
	/* First, so that its thread is gone by the end. */
	hangs();
	waits_and_passes();
	ends_with(NODEGATE_STATE_FAILED, "required=true", NODEGATE_FAILED, "found");
	ends_with(NODEGATE_STATE_FAILED, "required=false", NODEGATE_OK, "");
	ends_with(NODEGATE_STATE_SKIPPED, "required=true", NODEGATE_OK, "");
	ends_with(-1, "required=true", NODEGATE_FAILED, "returned -1, expected a NODEGATE_STATE_");
	is_cancelled();
	refuses_bad_arguments();
	return 0;
}
