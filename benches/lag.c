/*
 * Starts some waiters, makes what they wait for happen, and prints how many milliseconds after that
 * each of them exited. The moment is random within part N of the M parts of a second, so that M runs
 * cover a second evenly.
 *
 * Usage: lag N/M EVENT ARGUMENT SHELL_COMMAND...
 *   address INTERFACE   gives it 198.51.100.1
 *   mount PATH          binds the mount at PATH.new there
 *   rename PATH         renames PATH.new to it
 */
#include <arpa/inet.h>
#include <err.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clock.h"

enum { MAX_WAITERS = 4, START_UP_US = 400000, SECOND_US = 1000000 };

static int add_address(const char *interface)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = { inet_addr("198.51.100.1") } };
	struct ifreq request = { 0 };

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", interface);
	memcpy(&request.ifr_addr, &address, sizeof(address));
	return ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFADDR, &request);
}

static int cause(const char *event, const char *argument)
{
	char staged[256];

	snprintf(staged, sizeof(staged), "%s.new", argument);
	if (!strcmp(event, "address"))
		return add_address(argument);
	if (!strcmp(event, "mount"))
		return mount(staged, argument, NULL, MS_BIND, NULL);
	return rename(staged, argument);
}

int main(int argc, char **argv)
{
	int count = argc - 4, status, part, parts;
	double lags[MAX_WAITERS] = { 0 }, happened;
	pid_t waiters[MAX_WAITERS], ended;

	if (count < 1 || count > MAX_WAITERS || sscanf(argv[1], "%d/%d", &part, &parts) != 2)
		errx(2, "usage: lag N/M EVENT ARGUMENT SHELL_COMMAND...");
	for (int i = 0; i < count; i++) {
		if (!(waiters[i] = fork())) {
			dup2(STDERR_FILENO, STDOUT_FILENO);
			execl("/bin/sh", "sh", "-c", argv[4 + i], NULL);
			err(2, "sh");
		}
	}
	srandom(getpid() + (unsigned long) (now_ms() * 1000));
	usleep(START_UP_US + (part * SECOND_US + random() % SECOND_US) / parts);
	if (waitpid(-1, NULL, WNOHANG))
		errx(1, "a waiter ended before the event");

	happened = now_ms();
	if (cause(argv[2], argv[3]))
		err(1, "%s", argv[2]);
	while ((ended = wait(&status)) > 0) {
		if (status)
			errx(1, "a waiter failed");
		for (int i = 0; i < count; i++)
			lags[i] = waiters[i] == ended ? now_ms() - happened : lags[i];
	}
	for (int i = 0; i < count; i++)
		printf("%.3f%c", lags[i], i + 1 < count ? ' ' : '\n');
	return 0;
}
