/* A panic becomes an error and prints nothing. Needs a library built with panic-injection. */
#include "check.h"

int main(void)
{
	const char *arguments[] = { "panic.in_look=true", "on_error=fail" };
	nodegate_gate *gate = gate_from("auto = false\n[rdma]\nports = 1\n");
	nodegate_report *report = GARBAGE;
	bool start;

	CHECK_FAILS(nodegate_gate_set(gate, "panic.in_look=false", &error), NODEGATE_INTERNAL_ERROR,
		    "injected in the calling thread");
	CHECK(nodegate_gate_check(gate, NULL, NULL, NULL) == NODEGATE_OK);

	CHECK(nodegate_gate_set(gate, "panic.in_look=true", NULL) == NODEGATE_OK);
	CHECK_FAILS(nodegate_gate_wait(gate, NULL, &report, &error), NODEGATE_INTERNAL_ERROR,
		    "injected in a look");
	CHECK(!report);
	nodegate_gate_free(gate);

	CHECK_FAILS(nodegate_hold(NULL, NODEGATE_STAGE_BEFORE_START, 1, arguments, &start, NULL, &error),
		    NODEGATE_INTERNAL_ERROR, "injected");
	CHECK(start);
	CHECK_FAILS(nodegate_hold(NULL, NODEGATE_STAGE_BEFORE_START, 2, arguments, &start, NULL, &error),
		    NODEGATE_INTERNAL_ERROR, "injected");
	CHECK(!start);

	use_everything();
	return 0;
}
