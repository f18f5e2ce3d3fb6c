/*
 * Shared by the C tests. They run on a lab node (tests/scenarios/c_api.sh) that has eth0, a DNS
 * server, an ACTIVE port on mlx5_0 and an INIT one on stuck0, and four stand-in GPUs. A test that
 * passes prints nothing.
 */
#include <nodegate.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check((condition), __FILE__, __LINE__, #condition, "")

/* `call` must pass `&error` last. */
#define CHECK_FAILS(call, code, words)                                                   \
	do {                                                                             \
		nodegate_error *error = GARBAGE;                                         \
		int result = (call);                                                     \
		const char *message = nodegate_error_message(error);                     \
		check(result == (code) && nodegate_error_code(error) == (code) &&        \
		      strstr(message, words), __FILE__, __LINE__, #call, message);       \
		nodegate_error_free(error);                                              \
	} while (0)

/* What an output holds before the library has cleared it. */
#define GARBAGE ((void *) 1)

#define LONG_ENOUGH_MS 60000

static inline void check(bool holds, const char *file, int line, const char *what, const char *why)
{
	if (holds)
		return;
	fprintf(stderr, "%s:%d: failed: %s %s\n", file, line, what, why);
	exit(1);
}

static inline nodegate_gate *gate_from(const char *text)
{
	nodegate_gate *gate;

	CHECK(nodegate_gate_from_text(text, &gate, NULL) == NODEGATE_OK);
	return gate;
}

/* Goes through every part that opens a socket, starts a thread or starts a worker. */
static inline void use_everything(void)
{
	nodegate_gate *gate = gate_from("auto = false\n"
					"[[dns]]\nsrv = '_slurmctld._tcp'\n"
					"[[dns]]\nhost = 'ctl'\n"
					"[network]\nconnect = 'head:53'\n"
					"[rdma]\nports = 1\n[gpu]\ncount = 4\n");

	CHECK_FAILS(nodegate_gate_check(gate, NULL, NULL, &error), NODEGATE_OK, "");
	CHECK(nodegate_gate_wait(gate, NULL, NULL, NULL) == NODEGATE_OK);
	CHECK(nodegate_srv_resolve(NULL, NULL, LONG_ENOUGH_MS, NULL, NULL) == NODEGATE_OK);
	CHECK(nodegate_rdma_wait(NULL, "stuck0", 1, 200, NULL, NULL) == NODEGATE_NOT_READY);
	nodegate_gate_free(gate);
}
