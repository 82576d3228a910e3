// Prints what the runner's seccomp filter says to every system call of one ABI, as lines of "number argument answer".
//
// None of them is carried out. A second filter hands each to another process, which answers with MARK. A refusal by
// the runner's filter takes precedence over that.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MARK 0x4e657265
#define X32_BIT 0x40000000

static long call(const char *abi, long number, long argument) {
	long result;
#ifdef __x86_64__
	if (!strcmp(abi, "i386")) {
		__asm__ volatile("push %%rbx; mov %%rcx, %%rbx; int $0x80; pop %%rbx" : "=a"(result) : "a"(number), "c"(argument), "D"((long)MARK));
		return (int)result;
	}
	if (!strcmp(abi, "x32")) number |= X32_BIT;
	// The kernel shows uretprobe and uprobe to no filter.
	if (number == 335 || number == 336) return MARK;
#endif
	result = syscall(number, argument, 0L, 0L, 0L, (long)MARK, 0L);
	return result < 0 ? -errno : result;
}

static void ask(const char *abi, long number, long argument) {
	long result = call(abi, number, argument);
	printf("%ld %#lx %s\n", number, argument, result == MARK ? "allowed" : strerror(-result));
}

// The arguments are the ABI, and the numbers of the calls whose first argument matters.
int main(int count, char **words) {
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[4])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MARK, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = {sizeof code / sizeof *code, code};
	int listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter);
	if (listener < 0) return perror("seccomp"), 1;
	int answerer = fork();
	while (answerer == 0) {
		struct seccomp_notif asked = {0};
		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &asked)) continue;
		struct seccomp_notif_resp answer = {asked.id, MARK};
		ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
	}
	for (long number = 0; number < 560; number++) ask(words[1], number, 0);
	for (int i = 2; i < count; i++)
		for (long bit = 0; bit < 64; bit++) {
			ask(words[1], atol(words[i]), bit);
			ask(words[1], atol(words[i]), 1L << bit);
		}
	kill(answerer, SIGKILL);
	return wait(NULL) != answerer;
}
