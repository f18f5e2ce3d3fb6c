/*
 * The command's verbs through the C API, so that a scenario can compare the two. Prints the JSON, then
 * the fields, and exits with the result. With $LICENCES, that file is a custom check.
 * Usage: command hold|status|recover|watch|validate TIMEOUT_MS|NODE [ARGUMENTS...]
 */
#include <signal.h>

#include "check.h"
#include "licences.h"

static nodegate_context *context;

static void cancel(int number)
{
	(void) number;
	nodegate_context_cancel(context);
}

static int validate(int argc, const char *const *argv, const char *node)
{
	nodegate_validation *found;
	int result = nodegate_validate(argc, argv, node, &found, NULL);

	puts(nodegate_validation_json(found));
	for (size_t index = 0; index < nodegate_validation_error_count(found); index++)
		fprintf(stderr, "error: %s\n", nodegate_validation_error(found, index));
	for (size_t index = 0; index < nodegate_validation_warning_count(found); index++)
		fprintf(stderr, "warning: %s\n", nodegate_validation_warning(found, index));
	nodegate_validation_free(found);
	return result;
}

int main(int argc, char **argv)
{
	const char *const *words = (const char *const *) argv + 3, *verb = argv[1];
	nodegate_custom_checks *checks;
	nodegate_report *report = NULL;
	bool start_slurmd = false;
	int result;

	if (!strcmp(verb, "validate"))
		return validate(argc - 3, words, argv[2]);
	checks = getenv("LICENCES") ? licence_check(getenv("LICENCES")) : NULL;
	context = nodegate_context_new(NULL, NULL);
	signal(SIGTERM, cancel);
	if (!strcmp(verb, "hold"))
		result = nodegate_hold_with(context, NODEGATE_STAGE_BEFORE_START, argc - 3, words, checks,
					    &start_slurmd, &report, NULL);
	else if (!strcmp(verb, "status"))
		result = nodegate_status(&report, NULL);
	else
		result = (strcmp(verb, "watch") ? nodegate_recover : nodegate_watch)(
			context, argc - 3, words, checks, atoi(argv[2]), &report, NULL);
	puts(nodegate_report_json(report));
	fflush(stdout);
	fprintf(stderr, "decision=%d start=%d running=%d resumed=%d checks=%zu warning=%s\n",
		nodegate_report_decision(report), start_slurmd, nodegate_report_is_running(report),
		nodegate_report_has_resumed(report), nodegate_report_count(report),
		nodegate_report_warning(report, 0));
	nodegate_report_free(report);
	nodegate_custom_checks_free(checks);
	nodegate_context_free(context);
	return result;
}
