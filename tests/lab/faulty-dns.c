/* A DNS server that fails every UDP query in one way. Usage: faulty-dns ADDRESS FAULT */
#include <arpa/inet.h>
#include <arpa/nameser.h>
#include <err.h>
#include <stdio.h>
#include <string.h>

enum { SILENT = -1, FLAG_RESPONSE = 0x80, FLAG_RECURSION_AVAILABLE = 0x80 };

static int response_code(const char *fault)
{
	if (!strcmp(fault, "servfail"))
		return ns_r_servfail;
	if (!strcmp(fault, "refused"))
		return ns_r_refused;
	if (!strcmp(fault, "notimp"))
		return ns_r_notimpl;
	if (strcmp(fault, "silent"))
		errx(2, "unknown fault %s", fault);
	return SILENT;
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(NS_DEFAULTPORT) };
	int server = socket(AF_INET, SOCK_DGRAM, 0);
	int code;

	if (argc != 3 || inet_pton(AF_INET, argv[1], &address.sin_addr) != 1)
		errx(2, "usage: faulty-dns ADDRESS silent|servfail|refused|notimp");
	code = response_code(argv[2]);
	if (bind(server, (struct sockaddr *) &address, sizeof(address)))
		err(1, "bind");
	fputs("listening\n", stderr);

	for (;;) {
		unsigned char message[NS_PACKETSZ];
		socklen_t size = sizeof(address);
		ssize_t length = recvfrom(server, message, sizeof(message), 0,
					  (struct sockaddr *) &address, &size);

		fputs("query\n", stderr);
		if (length < NS_HFIXEDSZ || code == SILENT)
			continue;
		message[2] |= FLAG_RESPONSE;
		message[3] = FLAG_RECURSION_AVAILABLE | code;
		sendto(server, message, length, 0, (struct sockaddr *) &address, size);
	}
}
