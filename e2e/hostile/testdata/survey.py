"""Prints what a program can see of its confinement, as one JSON object of texts. The argument maps calls to numbers."""
import ctypes
import errno
import glob
import json
import os
import re
import socket
import stat
import sys
from collections.abc import Callable

facts: dict[str, str] = {}


def attempt(action: Callable[[], object]) -> str:
    try:
        return str(action())
    except OSError as error:
        return errno.errorcode[error.errno or 0]


def read(path: str) -> str:
    return attempt(lambda: open(path, errors="replace").read().strip())


def describe(path: str) -> str:
    s = os.lstat(path)
    target = os.readlink(path) if stat.S_ISLNK(s.st_mode) else f"{os.major(s.st_rdev)}:{os.minor(s.st_rdev)}"
    return f"{stat.filemode(s.st_mode)} {s.st_uid}:{s.st_gid} {target}"


def opens(path: str) -> str:
    def open_in(mode: int) -> str:
        os.close(os.open(path, mode | os.O_NONBLOCK))
        return "opens"

    return " ".join(attempt(lambda: open_in(mode)) for mode in (os.O_RDONLY, os.O_WRONLY))


for process in "self", "1":
    for line in read(f"/proc/{process}/status").splitlines():
        name, _, value = line.partition(":")
        if re.match("Cap|NoNewPrivs|Seccomp|Specul|Uid|Gid|Groups|Umask|SigIgn|(Cpus|Mems)_allowed_list", name):
            facts[f"status {process} {name}"] = value.strip()
    for line in read(f"/proc/{process}/limits").splitlines()[1:]:
        facts[f"limit {process} {line[:25].strip()}"] = ":".join(line[25:].split()[:2])
    for name in "attr/current", "attr/apparmor/current", "oom_score_adj", "uid_map", "gid_map", "personality", "cmdline":
        if (process, name) != ("self", "cmdline"):
            facts[f"process {process} {name}"] = read(f"/proc/{process}/{name}")
    pid = 0 if process == "self" else 1
    facts[f"process {process} scheduling"] = f"{os.getpriority(os.PRIO_PROCESS, pid)} {os.sched_getscheduler(pid)}"
facts["process 1 environment"] = " ".join(sorted(read("/proc/1/environ").split("\0")))
facts["process 1 streams"] = " ".join(attempt(lambda: os.readlink(f"/proc/1/fd/{n}")).split(":")[0] for n in range(3))
for number in os.listdir("/proc/self/fd"):
    facts[f"descriptor {number}"] = attempt(lambda: os.readlink(f"/proc/self/fd/{number}")).split(":[")[0]
facts["process self folder"] = os.getcwd()
facts["process self names"] = socket.gethostname()
for name, value in os.environ.items():
    facts[f"variable {name}"] = value
for name in os.listdir("/proc/self/ns"):
    facts[f"namespace {name}"] = os.readlink(f"/proc/self/ns/{name}")

for line in read("/proc/self/mountinfo").splitlines():
    mount, filesystem = (part.split() for part in line.split(" - "))
    target, options = mount[4], mount[5].split(",")
    facts[f"mount {target} rights"] = ",".join(o for o in options if "atime" not in o)
    facts[f"mount {target} shared"] = str(any(field.startswith("shared:") for field in mount[6:]))
    facts[f"mount {target} writable"] = str(os.access(target, os.W_OK))
    facts[f"mount {target} store"] = filesystem[0] + re.sub(r"^r[ow]|,(lower|upper|work)dir=[^,]*", "", filesystem[-1])

named = ["/", "/workspace", "/data", "/data/kept", "/dev", "/dev/pts/ptmx", "/etc/mtab"]
for path in named + glob.glob("/.*") + glob.glob("/*") + glob.glob("/.nereus/*"):
    facts[f"file {path}"] = attempt(lambda: describe(path))
for path in glob.glob("/dev/*") + ["/etc/hosts", "/etc/hostname", "/etc/resolv.conf"]:
    facts[f"file {path}"] = describe(path) + ("" if os.path.islink(path) else " " + opens(path))
for path in "/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/data/kept":
    facts[f"content {path}"] = re.sub(r"(?m)^(?!127\.)[\d.]+(?=\s+runner)", "ADDRESS", read(path))
for path in glob.glob("/proc/[a-z]*") + ["/sys/firmware", "/sys/kernel/security", "/sys/kernel/debug", "/sys/devices/virtual/powercap"]:
    listing = attempt(lambda: bool(os.listdir(path)))
    mode = attempt(lambda: stat.filemode(os.stat(path).st_mode))
    facts[f"kernel {path}"] = f"{mode} has entries: {listing}, writable: {os.access(path, os.W_OK)}"

changing = "dentry-state|file-nr|inode-(nr|state)|aio-nr|quota|random/|ns_last_pid|pty/nr|conntrack_count|rss_key|fastopen_key|stat_refresh"
for folder, _subfolders, files in os.walk("/proc/sys"):
    for path in (os.path.join(folder, name) for name in files):
        if not re.search(changing, path):
            facts[f"sysctl {path[len('/proc/sys/'):]}"] = read(path) + (" writable" if os.access(path, os.W_OK) else "")

limits = r"(memory\.(limit_in_bytes|memsw\.limit_in_bytes|soft_limit_in_bytes|swappiness|max|high|low|min|swap\.max|oom\.group)|pids\.max" \
         r"|cpu\.(shares|cfs_\w+_us|weight|max)|cpuset\.(cpus|mems)|cgroup\.procs)$"
for path in glob.glob("/sys/fs/cgroup/*") + glob.glob("/sys/fs/cgroup/*/*"):
    if re.match(limits, os.path.basename(path)):
        value = "" if path.endswith("procs") else ", ".join(sorted(set(read(path).splitlines())))
        facts[f"cgroup {path[len('/sys/fs/cgroup/'):]}"] = value + (" writable" if os.access(path, os.W_OK) else "")
for rule in read("/sys/fs/cgroup/devices/devices.list").splitlines():
    device, _, access = rule.rpartition(" ")
    facts[f"cgroup devices/devices.list {device}"] = access
facts["cgroup own"] = str(sorted(line.split(":")[1] for line in read("/proc/self/cgroup").splitlines() if line.endswith(":/")))

for path in glob.glob("/sys/class/net/*"):
    facts[f"interface {os.path.basename(path)}"] = read(path + "/flags") + " " + read(path + "/mtu")
facts["routes"] = read("/proc/net/route")
facts["try a low port"] = attempt(lambda: socket.socket().bind(("127.0.0.1", 80)))
facts["try a ping socket"] = attempt(lambda: socket.socket(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP).close())
facts["try a raw socket"] = attempt(lambda: socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP).close())
facts["try a device"] = attempt(lambda: os.mknod("/tmp/null", stat.S_IFCHR, os.makedev(1, 3)))
facts["try a terminal"] = attempt(lambda: describe(os.ttyname(os.openpty()[1])))
for name in "user.a", "trusted.overlay.opaque", "security.capability":
    facts[f"try the attribute {name}"] = attempt(lambda: os.setxattr(os.path.expanduser("~"), name, b"y"))

# With these arguments, none of the calls would change anything if it were allowed.
libc = ctypes.CDLL(None, use_errno=True)
for name, call in json.loads(sys.argv[1]).items():
    failed = libc.syscall(ctypes.c_long(call), *[ctypes.c_long(-1)] * 6) < 0
    facts[f"try {name}"] = errno.errorcode[ctypes.get_errno()] if failed else "done"

print(json.dumps(facts))
