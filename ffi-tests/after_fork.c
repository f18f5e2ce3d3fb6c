/* Calls and handles work in a forked child, also after it has closed every descriptor. */
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static void in_a_child(nodegate_gate *gate, int generations)
{
	pid_t child = fork();
	int status;

	CHECK(child >= 0);
	if (!child) {
		for (int descriptor = 3; descriptor < 256; descriptor++)
			close(descriptor);
		CHECK(nodegate_gate_wait(gate, NULL, NULL, NULL) == NODEGATE_OK);
		use_everything();
		if (generations > 1)
			in_a_child(gate, generations - 1);
		nodegate_gate_free(gate);
		exit(0);
	}
	CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(void)
{
	nodegate_gate *gate = gate_from("auto = false\n[dns]\nsrv = '_slurmctld._tcp'\n[rdma]\nports = 1\n");

	in_a_child(gate, 1);
	CHECK(nodegate_gate_wait(gate, NULL, NULL, NULL) == NODEGATE_OK);
	in_a_child(gate, 2);
	CHECK(nodegate_gate_wait(gate, NULL, NULL, NULL) == NODEGATE_OK);
	nodegate_gate_free(gate);
	return 0;
}
