/*
 * A FUSE filesystem with an empty root. Usage: faulty-fs PATH BEHAVIOUR
 *
 * With "answer" it refuses writes as a read-only export does, and with "image" it also has no free
 * inodes, as an exported squashfs. With "squashed" it refuses them as root_squash does. With
 * "stale", "denied" and "busy", each request fails.
 *
 * With "hang" it reads each request and never replies, which leaves callers in a sleep that not
 * even SIGKILL ends. SIGUSR1 makes any server start to hang. It logs each request
 * for its usage.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

enum { ANSWER, IMAGE, SQUASHED, STALE, DENIED, BUSY, HANG, BEHAVIOURS, CACHE_SECONDS = 3600 };

static const char *const names[BEHAVIOURS] = { "answer", "image", "squashed", "stale",
					       "denied", "busy", "hang" };
static const int errors[BEHAVIOURS] = { [STALE] = ESTALE, [DENIED] = EPERM, [BUSY] = EBUSY };

static volatile sig_atomic_t behaviour;
static int device;

static void start_to_hang(int signal_number)
{
	(void) signal_number;
	behaviour = HANG;
}

static void reply(const struct fuse_in_header *request, int error, void *body, size_t size)
{
	struct fuse_out_header header = { sizeof(header) + size, -error, request->unique };
	struct iovec parts[] = { { &header, sizeof(header) }, { body, size } };

	if (writev(device, parts, 2) < 0 && errno != ENOENT)
		err(1, "reply");
}

static void serve(const struct fuse_in_header *request)
{
	struct fuse_init_out init = { .major = FUSE_KERNEL_VERSION, .minor = 26, .max_write = 4096 };
	struct fuse_attr_out root = { .attr_valid = CACHE_SECONDS,
				      .attr = { .ino = 1, .mode = S_IFDIR | 0755 } };
	struct fuse_statfs_out usage = { .st.bsize = 4096, .st.files = behaviour == IMAGE };

	if (request->opcode == FUSE_STATFS)
		fputs("statfs\n", stderr);
	if (request->opcode == FUSE_INIT) {
		reply(request, 0, &init, sizeof(init));
		fputs("mounted\n", stderr);
		return;
	}
	fputs("request\n", stderr);
	if (behaviour == HANG || request->opcode == FUSE_INTERRUPT || request->opcode == FUSE_FORGET)
		return;
	if (errors[behaviour])
		reply(request, errors[behaviour], NULL, 0);
	else if (request->opcode == FUSE_GETATTR)
		reply(request, 0, &root, sizeof(root));
	else if (request->opcode == FUSE_STATFS)
		reply(request, 0, &usage, sizeof(usage));
	else if (request->opcode == FUSE_LOOKUP)
		reply(request, ENOENT, NULL, 0);
	else
		reply(request, behaviour == SQUASHED ? EACCES : EROFS, NULL, 0);
}

int main(int argc, char **argv)
{
	static union { struct fuse_in_header header; char bytes[FUSE_MIN_READ_BUFFER]; } request;
	char options[100];

	while (argc == 3 && behaviour < BEHAVIOURS && strcmp(argv[2], names[behaviour]))
		behaviour++;
	if (argc != 3 || behaviour == BEHAVIOURS)
		errx(2, "usage: faulty-fs PATH answer|image|squashed|stale|denied|busy|hang");
	signal(SIGUSR1, start_to_hang);
	device = open("/dev/fuse", O_RDWR);
	snprintf(options, sizeof(options), "fd=%d,rootmode=40000,user_id=0,group_id=0", device);
	if (device < 0 || mount("server:/export", argv[1], "fuse.faulty", 0, options))
		err(1, "mount");
	while (read(device, &request, sizeof(request)) > 0)
		serve(&request.header);
	return 0;
}
