/*
 * Looks the controller up through nodegate and through glibc in turn, and prints each pair of times
 * in ms. With "nodegate" or "glibc", it makes one lookup, so that each is the first of its process.
 * Usage: srv COUNT|nodegate|glibc
 */
#include <err.h>
#include <nodegate.h>
#include <resolv.h>
#include <stdlib.h>
#include <string.h>

#include "clock.h"

static double with_nodegate(void)
{
	double began = now_ms();
	nodegate_srv *srv;

	if (nodegate_srv_resolve(NULL, NULL, 0, &srv, NULL) != NODEGATE_OK)
		errx(1, "%s", nodegate_srv_summary(srv));
	nodegate_srv_free(srv);
	return now_ms() - began;
}

/* As slurmd does it. */
static double with_glibc(void)
{
	double began = now_ms();
	struct __res_state resolver = { 0 };
	unsigned char answer[512];

	if (res_ninit(&resolver) ||
	    res_nsearch(&resolver, "_slurmctld._tcp", ns_c_in, ns_t_srv, answer, sizeof(answer)) < 0)
		errx(1, "res_nsearch found nothing");
	res_nclose(&resolver);
	return now_ms() - began;
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: srv COUNT|nodegate|glibc");
	if (!strcmp(argv[1], "nodegate"))
		printf("%.4f\n", with_nodegate());
	if (!strcmp(argv[1], "glibc"))
		printf("%.4f\n", with_glibc());
	for (int count = atoi(argv[1]); count > 0; count--) {
		double ours = with_nodegate();

		printf("%.4f %.4f\n", ours, with_glibc());
	}
	return 0;
}
