/* No call leaves a thread, descriptor or child behind, or changes signals or the environment. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static void list_folder(FILE *out, const char *path)
{
	DIR *folder = opendir(path);

	CHECK(folder);
	for (const struct dirent *entry; (entry = readdir(folder));)
		fprintf(out, "%s/%s\n", path, entry->d_name);
	closedir(folder);
}

static char *describe_process(void)
{
	char *text, folder[4096];
	size_t size;
	FILE *out = open_memstream(&text, &size);
	mode_t mask = umask(0);
	sigset_t blocked;

	umask(mask);
	fprintf(out, "umask %o in %s\n", mask, getcwd(folder, sizeof(folder)));
	list_folder(out, "/proc/self/task");
	list_folder(out, "/proc/self/fd");
	sigprocmask(SIG_SETMASK, NULL, &blocked);
	for (int number = 1; number < NSIG; number++) {
		struct sigaction action = { 0 };

		sigaction(number, NULL, &action);
		fprintf(out, "signal %d: %p %x %d\n", number, (void *) action.sa_handler,
			(unsigned) action.sa_flags, sigismember(&blocked, number));
	}
	for (char **variable = environ; *variable; variable++)
		fprintf(out, "%s\n", *variable);
	fclose(out);
	return text;
}

static void changes_nothing(void (*calls)(void))
{
	char *before = describe_process(), *after;

	calls();
	/* The kernel lists a joined thread for an instant longer. */
	for (int tries = 0; strcmp(before, after = describe_process()); tries++) {
		check(tries < 100, __FILE__, __LINE__, before, after);
		free(after);
		usleep(1000);
	}
	CHECK(waitpid(-1, NULL, WNOHANG) == -1 && errno == ECHILD);
	free(before);
	free(after);
}

static void cancel(void *context, int level, const char *line)
{
	(void) level, (void) line;
	nodegate_context_cancel(*(nodegate_context **) context);
}

static void cancel_a_hold(void)
{
	const char *arguments[] = { "rdma.device=stuck0" };
	nodegate_context *context = NULL;
	bool start;

	context = nodegate_context_new(cancel, &context);
	CHECK(nodegate_hold(context, NODEGATE_STAGE_BEFORE_START, 1, arguments, &start, NULL, NULL) ==
	      NODEGATE_CANCELLED);
	nodegate_context_free(context);
}

static void watch_gres_and_stop(void)
{
	nodegate_gres_watcher *watcher;
	struct pollfd news = { .events = POLLIN };

	CHECK(nodegate_gres_watcher_new(NULL, &watcher, NULL) == NODEGATE_OK);
	news.fd = nodegate_gres_watcher_fd(watcher);
	CHECK(poll(&news, 1, LONG_ENOUGH_MS) == 1);
	nodegate_gres_watcher_free(watcher);
}

static nodegate_gate *kept_gate;
static nodegate_context *kept_context;

static void use_handles_and_keep_them(void)
{
	kept_gate = gate_from("auto = false\n[rdma]\nports = 1\n");
	kept_context = nodegate_context_new(NULL, NULL);
	CHECK(nodegate_gate_wait(kept_gate, kept_context, NULL, NULL) == NODEGATE_OK);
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

	changes_nothing(use_everything);
	changes_nothing(cancel_a_hold);
	changes_nothing(watch_gres_and_stop);
	changes_nothing(use_handles_and_keep_them);
	nodegate_gate_free(kept_gate);
	nodegate_context_free(kept_context);

	signal(SIGCHLD, SIG_IGN);
	changes_nothing(use_everything);
	sigaction(SIGCHLD, &reaper, NULL);
	changes_nothing(use_everything);

	/* As in a daemon, where our own descriptors may get the numbers 0 and 1. */
	close(STDIN_FILENO);
	close(STDOUT_FILENO);
	changes_nothing(use_everything);
	return 0;
}
