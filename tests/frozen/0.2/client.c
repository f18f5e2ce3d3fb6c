/*
 * A program that uses each function that release 0.2 added. It never changes. It runs on a lab node
 * that has no config, no slurm.conf and no controller.
 */
#include <assert.h>
#include <nodegate.h>
#include <poll.h>
#include <string.h>

static int own(void *unused, nodegate_attempt *attempt)
{
	(void) unused;
	assert(nodegate_attempt_time_left_ms(attempt) > 0 && !nodegate_attempt_is_cancelled(attempt));
	nodegate_attempt_set_message(attempt, "fine");
	nodegate_attempt_warn(attempt, "mind");
	return NODEGATE_STATE_READY;
}

static void count(void *frees)
{
	++*(int *) frees;
}

static void run_gate(const nodegate_custom_checks *checks)
{
	nodegate_running_gate *running;
	nodegate_report *report = NULL;
	const nodegate_check *check;
	nodegate_gate *gate;

	assert(!nodegate_gate_from_text("auto = false", &gate, NULL));
	assert(!nodegate_gate_add_checks(gate, checks, NULL) && !nodegate_gate_start(gate, &running, NULL));
	for (bool has_ended = false; !has_ended;) {
		poll(&(struct pollfd) { .fd = nodegate_running_gate_fd(running), .events = POLLIN }, 1, -1);
		nodegate_report_free(report);
		nodegate_running_gate_report(running, &has_ended, &report, NULL);
	}
	assert(!nodegate_report_check(report, 0, &check, NULL));
	assert(nodegate_check_warning_count(check) == 1 && !strcmp(nodegate_check_warning(check, 0), "mind"));
	assert(nodegate_report_warning_count(report) == 1 && strstr(nodegate_report_warning(report, 0), "mind"));
	nodegate_report_free(report);
	nodegate_running_gate_free(running);
	nodegate_gate_free(gate);
}

static void hold(const nodegate_custom_checks *checks)
{
	const char *const argv[] = { "auto=false" };
	nodegate_context *context = nodegate_context_new(NULL, NULL);
	nodegate_report *report;
	bool start_slurmd;

	assert(!nodegate_hold_with(NULL, NODEGATE_STAGE_BEFORE_START, 1, argv, checks, &start_slurmd,
				   &report, NULL));
	assert(start_slurmd && nodegate_report_decision(report) == NODEGATE_DECISION_RELEASED);
	nodegate_report_free(report);
	assert(!nodegate_status(&report, NULL) && !nodegate_report_is_running(report));
	nodegate_report_free(report);

	nodegate_context_cancel(context);
	assert(nodegate_watch(context, 0, NULL, NULL, 1000, NULL, NULL) == NODEGATE_CANCELLED);
	assert(nodegate_recover(context, 1, argv, checks, NODEGATE_NO_TIMEOUT, &report, NULL) ==
	       NODEGATE_CANCELLED);
	assert(!nodegate_report_has_resumed(report));
	nodegate_report_free(report);
	nodegate_context_free(context);
}

static void validate(void)
{
	const char *const argv[] = { "absent=1" };
	nodegate_validation *found;

	assert(nodegate_validate(1, argv, "n1", &found, NULL) == NODEGATE_BAD_CONFIG);
	assert(nodegate_validation_error_count(found) == 1 && *nodegate_validation_error(found, 0));
	assert(!*nodegate_validation_warning(found, nodegate_validation_warning_count(found)));
	assert(strstr(nodegate_validation_json(found), "\"valid\":false"));
	nodegate_validation_free(found);
}

int main(int argc, char **argv)
{
	nodegate_custom_checks *checks;
	char list[NODEGATE_FEATURES_SIZE];
	int frees = 0;

	nodegate_serve_if_worker(argc, argv);
	checks = nodegate_custom_checks_new();
	assert(!nodegate_custom_checks_add(checks, "own", own, &frees, count, NULL));
	assert(!nodegate_custom_checks_set(checks, "own", "feature=licensed", NULL));
	assert(!nodegate_node_features_with(NULL, checks, list, sizeof(list), NULL) && !strcmp(list, "licensed"));
	run_gate(checks);
	hold(checks);
	validate();
	nodegate_custom_checks_free(checks);
	assert(frees == 1);
	return 0;
}
