/*
 * Waits up to five minutes for InfiniBand ports, logs each change, and stops cleanly on SIGTERM.
 *
 *     cc -o wait_for_fabric wait_for_fabric.c $(pkg-config --cflags --libs nodegate)
 *     ./wait_for_fabric 2
 */
#include <nodegate.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static nodegate_context *context;

static void print_line(void *stream, int level, const char *line)
{
	fprintf(stream, "<%d>%s\n", level, line);
}

static void stop(int signal_number)
{
	(void) signal_number;
	nodegate_context_cancel(context);
}

int main(int argc, char **argv)
{
	int ports = argc > 1 ? atoi(argv[1]) : 1;
	nodegate_error *error;
	int result;

	context = nodegate_context_new(print_line, stderr);
	signal(SIGTERM, stop);
	result = nodegate_rdma_wait(context, NULL, ports, 5 * 60 * 1000, NULL, &error);
	signal(SIGTERM, SIG_DFL);

	if (result != NODEGATE_OK)
		print_line(stderr, NODEGATE_LOG_ERROR, nodegate_error_message(error));
	nodegate_error_free(error);
	nodegate_context_free(context);
	return result;
}
