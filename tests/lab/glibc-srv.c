/* Prints the SRV records that glibc's res_nsearch finds. Usage: glibc-srv NAME */
#include <err.h>
#include <resolv.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	static unsigned char answer[NS_MAXMSG];
	static struct __res_state resolver;
	ns_msg message;
	int length;

	if (argc != 2 || res_ninit(&resolver))
		errx(2, "usage: glibc-srv NAME");
	length = res_nsearch(&resolver, argv[1], ns_c_in, ns_t_srv, answer, sizeof(answer));
	if (length < 0)
		return 0;
	if (ns_initparse(answer, length, &message))
		errx(2, "cannot parse the answer");

	for (int index = 0; index < ns_msg_count(message, ns_s_an); index++) {
		char target[NS_MAXDNAME];
		const unsigned char *data;
		ns_rr record;

		if (ns_parserr(&message, ns_s_an, index, &record))
			errx(2, "cannot parse a record");
		if (ns_rr_type(record) != ns_t_srv)
			continue;
		data = ns_rr_rdata(record);
		if (dn_expand(answer, answer + length, data + 3 * NS_INT16SZ, target, sizeof(target)) < 0)
			errx(2, "cannot parse a target");
		printf("%s %u %u %u\n", target, ns_get16(data + 2 * NS_INT16SZ), ns_get16(data),
		       ns_get16(data + NS_INT16SZ));
	}
	return 0;
}
