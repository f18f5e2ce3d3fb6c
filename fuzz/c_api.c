/*
 * Takes an input for a series of calls. Each is a letter, a byte whose bits make arguments NULL, a
 * byte for a number, and a string. For the lab only: a hold writes to /run.
 */
#include <nodegate.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_CALLS = 8 };

#define UNLESS(bit, argument) (nulls & 1 << (bit) ? NULL : (argument))

static void is_one_line(const char *text)
{
	if (strchr(text, '\n'))
		abort();
}

static void log_line(void *unused, int level, const char *line)
{
	(void) unused, (void) level;
	is_one_line(line);
}

static void read_report(const nodegate_report *report, size_t index)
{
	const nodegate_check *check;

	is_one_line(nodegate_report_summary(report));
	is_one_line(nodegate_report_json(report));
	if (!nodegate_report_check(report, index, &check, NULL) != (index < nodegate_report_count(report)))
		abort();
	is_one_line(nodegate_check_name(check));
	is_one_line(nodegate_check_kind(check));
	is_one_line(nodegate_check_message(check));
	is_one_line(nodegate_check_source(check));
	is_one_line(nodegate_check_feature(check));
	is_one_line(nodegate_check_cure(check));
	is_one_line(nodegate_report_incident_kind(report, index));
	is_one_line(nodegate_report_incident_message(report, index));
}

static void read_lookup(const nodegate_srv *srv, size_t index)
{
	const nodegate_record *record;

	is_one_line(nodegate_srv_summary(srv));
	is_one_line(nodegate_srv_json(srv));
	nodegate_srv_record(srv, index, &record, NULL);
	is_one_line(nodegate_record_target(record));
}

static int say(void *text, nodegate_attempt *attempt)
{
	nodegate_attempt_set_message(attempt, text);
	nodegate_attempt_warn(attempt, text);
	return *(const char *) text & 7;
}

static void call(nodegate_gate **gate, char letter, int nulls, int number, const char *text)
{
	/* Last, so that they prevail: nothing may wait, or run a program. */
	const char *argv[] = { UNLESS(1, strcmp(text, "--") ? text : ""), "auto=false", "only=clock",
			       "timeout=0", "on_timeout=proceed", "--", text };
	nodegate_context *own = nodegate_context_new(log_line, NULL), *context = UNLESS(0, own);
	int64_t timeout = number < 0 ? number : number > 100 ? INT64_MAX - number : 0;
	nodegate_custom_checks *checks = nodegate_custom_checks_new();
	nodegate_validation *validation = NULL;
	nodegate_gres_watcher *watcher = NULL;
	nodegate_report *report = NULL;
	nodegate_error *error = NULL;
	nodegate_gate *made = NULL;
	nodegate_srv *srv = NULL;
	bool start_slurmd;
	char *list;
	int result;

	if (nulls & 1 << 7)
		nodegate_context_cancel(context);
	switch (letter) {
	case 't':
		result = nodegate_gate_from_text(UNLESS(1, text), UNLESS(2, &made), &error);
		break;
	case 'f':
		result = nodegate_gate_from_file(UNLESS(1, text), UNLESS(2, &made), &error);
		break;
	case 's':
		result = nodegate_gate_set(UNLESS(2, *gate), UNLESS(1, text), &error);
		break;
	case 'c':
		if (nodegate_gate_set(*gate, "only=network,rdma,file,node,gres,gpu,dns", NULL) ||
		    nodegate_gate_set(*gate, "timeout=0", NULL))
			abort();
		result = (number & 1 ? nodegate_gate_wait : nodegate_gate_check)(
			UNLESS(1, *gate), context, UNLESS(2, &report), &error);
		break;
	case 'r':
		result = nodegate_srv_resolve(context, UNLESS(1, text), timeout, UNLESS(2, &srv), &error);
		break;
	case 'n':
		result = nodegate_network_wait(context, UNLESS(1, text), timeout, UNLESS(2, &report), &error);
		break;
	case 'i':
		result = nodegate_rdma_wait(context, UNLESS(1, text), number, 0, UNLESS(2, &report), &error);
		break;
	case 'g':
		result = nodegate_gpu_wait(context, number, timeout, UNLESS(2, &report), &error);
		break;
	case 'h':
		unlink("/run/nodegate/released");
		result = nodegate_hold(context, number & 7, number < 0 ? number : 7, UNLESS(3, argv),
				       UNLESS(4, &start_slurmd), UNLESS(2, &report), &error);
		break;
	case 'o':
		nodegate_custom_checks_add(checks, "own", say, strdup(text), free, NULL);
		nodegate_custom_checks_add(UNLESS(5, checks), UNLESS(6, text), say, strdup(text), free, NULL);
		nodegate_custom_checks_set(checks, "own", UNLESS(6, text), NULL);
		nodegate_custom_checks_set(checks, "own", "settle=0", NULL);
		unlink("/run/nodegate/released");
		result = nodegate_hold_with(context, number & 7, 5, (const char *[]) { argv[0], "auto=false",
					    "only=clock", "timeout=0", "on_timeout=proceed" }, checks,
					    UNLESS(4, &start_slurmd), UNLESS(2, &report), &error);
		break;
	case 'u':
		result = nodegate_status(UNLESS(2, &report), &error);
		break;
	case 'v':
		result = nodegate_validate(number < 0 ? number : 1, UNLESS(3, argv), UNLESS(4, text),
					   UNLESS(2, &validation), &error);
		is_one_line(nodegate_validation_json(validation));
		is_one_line(nodegate_validation_error(validation, number & 1));
		is_one_line(nodegate_validation_warning(validation, number & 1));
		break;
	case 'l':
		list = malloc(number & 15);
		result = nodegate_node_features(context, UNLESS(1, list), number & 15, &error);
		free(list);
		break;
	case 'w':
		result = nodegate_gres_watcher_new(UNLESS(1, *gate), UNLESS(2, &watcher), &error);
		nodegate_gres_watcher_report(watcher, &report, NULL);
		break;
	default:
		result = NODEGATE_OK;
	}
	if (result == NODEGATE_INTERNAL_ERROR || result != nodegate_error_code(error))
		abort();
	is_one_line(nodegate_error_message(error));
	read_report(report, number);
	read_lookup(srv, number);
	if (made) {
		nodegate_gate_free(*gate);
		*gate = made;
	}
	nodegate_custom_checks_free(checks);
	nodegate_validation_free(validation);
	nodegate_gres_watcher_free(watcher);
	nodegate_report_free(report);
	nodegate_error_free(error);
	nodegate_srv_free(srv);
	nodegate_context_free(own);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	char *copy = calloc(size + 1, 1);
	nodegate_gate *gate;

	if (!copy || nodegate_gate_new(&gate, NULL))
		abort();
	memcpy(copy, input, size);
	for (size_t at = 0, calls = 0; at + 3 <= size && calls < MAX_CALLS; calls++) {
		call(&gate, copy[at], input[at + 1], (int8_t) input[at + 2], copy + at + 3);
		at += 3 + strlen(copy + at + 3) + 1;
	}
	nodegate_gate_free(gate);
	free(copy);
	return 0;
}
