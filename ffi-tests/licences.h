/* A custom check that waits for a file. */
#include <nodegate.h>
#include <stdlib.h>
#include <unistd.h>

static int has_licences(void *path, nodegate_attempt *attempt)
{
	bool is_ready = !access(path, F_OK);

	nodegate_attempt_set_message(attempt, is_ready ? "they are there" : "there are none");
	return is_ready ? NODEGATE_STATE_READY : NODEGATE_STATE_WAITING;
}

static nodegate_custom_checks *licence_check(char *path)
{
	nodegate_custom_checks *checks = nodegate_custom_checks_new();

	if (nodegate_custom_checks_add(checks, "licences", has_licences, path, NULL, NULL))
		abort();
	return checks;
}
