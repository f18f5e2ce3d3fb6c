/* The checks that start programs or touch mounts give right answers in any host, and leave no zombie. */
#include <errno.h>
#include <signal.h>
#include <sys/wait.h>

#include "check.h"

static void expect(const char *check_, int code, const char *words)
{
	nodegate_gate *gate = gate_from(check_);

	CHECK(nodegate_gate_set(gate, "auto=false", NULL) == NODEGATE_OK);
	CHECK_FAILS(nodegate_gate_check(gate, NULL, NULL, &error), code, words);
	nodegate_gate_free(gate);
	CHECK(waitpid(-1, NULL, WNOHANG) == -1 && errno == ECHILD);
}

static void answers_are_right(void)
{
	expect("[command]\nrun = ['true']\n[mount]\npath = '/dev'\n[file]\npath = '/etc'", NODEGATE_OK, "");
	expect("[command]\nrun = ['false']", NODEGATE_NOT_READY, "exited with 1");
	expect("[command]\nrun = ['sh', '-c', 'exit 7']\nfail_on = [7]", NODEGATE_FAILED, "exited with 7");
	expect("[command]\nrun = ['sh', '-c', 'kill $$; sleep 5']", NODEGATE_NOT_READY, "signal 15");
	expect("[command]\nrun = ['sleep', '600']\ntimeout = 2", NODEGATE_NOT_READY, "hung");
	expect("[mount]\npath = '/etc'", NODEGATE_NOT_READY, "not mounted");
}

static void reap_all(int signal_number)
{
	int saved = errno;

	(void) signal_number;
	while (waitpid(-1, NULL, WNOHANG) > 0)
		;
	errno = saved;
}

int main(void)
{
	struct sigaction reaper = { .sa_handler = reap_all };
	sigset_t all;

	answers_are_right();
	sigaction(SIGCHLD, &reaper, NULL);
	answers_are_right();
	signal(SIGCHLD, SIG_IGN);
	signal(SIGTERM, SIG_IGN);
	answers_are_right();
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	answers_are_right();
	return 0;
}
