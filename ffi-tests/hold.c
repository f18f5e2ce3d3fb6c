/* What a hold returns, and whether it lets slurmd start. */
#include <unistd.h>

#include "check.h"

#define STUCK "auto=false", "rdma.device=stuck0", "timeout=0"

#define HOLD(code, starts, words, ...)                                                          \
	do {                                                                                    \
		const char *argv[] = { __VA_ARGS__ };                                           \
		bool start = !(starts);                                                         \
		unlink("/run/nodegate/released");                                               \
		CHECK_FAILS(nodegate_hold(NULL, NODEGATE_STAGE_BEFORE_START,                    \
					  sizeof(argv) / sizeof(*argv), argv, &start, NULL,     \
					  &error), code, words);                                \
		CHECK(start == (starts));                                                       \
	} while (0)

static void bad_call(int stage, int argc, const char *words)
{
	bool start = false;

	unlink("/run/nodegate/released");
	CHECK_FAILS(nodegate_hold(NULL, stage, argc, NULL, &start, NULL, &error),
		    NODEGATE_INVALID_ARGUMENT, words);
	CHECK(start);
}

static void features(void)
{
	char list[NODEGATE_FEATURES_SIZE] = "stale";
	FILE *config = fopen("/etc/nodegate/nodegate.toml", "w");

	fputs("[[rdma]]\nfeature = 'up'\nports = 1\n[[rdma]]\nfeature = 'both'\nports = 1\n"
	      "[[rdma]]\nfeature = 'both'\ndevice = 'stuck0'\n"
	      "[[rdma]]\nfeature = 'elsewhere'\nnodes = 'n2'\n", config);
	fclose(config);
	CHECK(nodegate_node_features(NULL, list, sizeof(list), NULL) == NODEGATE_OK);
	CHECK(!strcmp(list, "up,!both"));
	CHECK_FAILS(nodegate_node_features(NULL, list, 8, &error), NODEGATE_INVALID_ARGUMENT,
		    "size is 8, expected 9");
	CHECK(!*list);
	CHECK_FAILS(nodegate_node_features(NULL, NULL, 8, &error), NODEGATE_INVALID_ARGUMENT,
		    "list is NULL");
	unlink("/etc/nodegate/nodegate.toml");
}

int main(void)
{
	HOLD(NODEGATE_OK, true, "", "auto=false", "rdma.ports=1");
	HOLD(NODEGATE_OK, true, "", STUCK, "on_timeout=fail", "--", "-G");
	HOLD(NODEGATE_NOT_READY, false, "stuck0", STUCK, "on_timeout=fail");
	HOLD(NODEGATE_NOT_READY, true, "stuck0", STUCK, "on_timeout=proceed");
	HOLD(NODEGATE_FAILED, false, "head:0", "on_timeout=fail", "--", "--conf-server=head:0");

	HOLD(NODEGATE_NOT_READY, false, "stuck0", STUCK, "on_timeout=fail", "config=/absent");
	HOLD(NODEGATE_BAD_CONFIG, false, "/absent", "config=/absent", "on_error=fail");
	HOLD(NODEGATE_INVALID_ARGUMENT, true, "argv[1] is NULL", "auto=false", NULL);
	HOLD(NODEGATE_INVALID_ARGUMENT, true, "argv[0] is not UTF-8", "\xff");
	HOLD(NODEGATE_INVALID_ARGUMENT, false, "argv[0] is not UTF-8", "\xff", "on_error=fail");

	features();

	bad_call(99, 0, "stage is 99");
	bad_call(NODEGATE_STAGE_PLUGIN, -1, "argc is -1");
	bad_call(NODEGATE_STAGE_PLUGIN, 5000, "argc is 5000");
	bad_call(NODEGATE_STAGE_PLUGIN, 1, "argv is NULL");
	CHECK_FAILS(nodegate_hold(NULL, NODEGATE_STAGE_PLUGIN, 0, NULL, NULL, NULL, &error),
		    NODEGATE_INVALID_ARGUMENT, "start_slurmd is NULL");
	return 0;
}
