# Prints what a task can see of its environment, mounts, limits and rights.
# Nomad interpolates this text, so it must not use a dollar sign with braces.
# All output goes to a file, because on a busy machine Docker's driver drops the end of a short task's output.
# /alloc/logs is left out, because Docker's driver mounts it only from Nomad 2.0.1 on.
if [ -t 1 ]; then terminal=yes; fi
exec >"/alloc/data/$NOMAD_TASK_NAME" 2>&1
{
  echo "terminal: $terminal, input: $(stat -L -c %F /proc/$$/fd/0)"
  env | sort
  id
  pwd
  echo "first process: $(cat /proc/1/comm)"
  awk '{ print "mount", $2, $3, $4 }' /proc/mounts | grep -v -e ' overlay ' -e ' /sys/fs/cgroup' -e ' /alloc/logs ' | sort
  awk '$2 == "/" { print "root", substr($4, 1, 2) }' /proc/mounts
  grep -e ^Cap -e ^NoNewPrivs -e ^Seccomp: /proc/self/status
  cat /proc/self/limits /proc/sys/net/core/somaxconn
  grep -e ^nameserver -e ^search -e ^options /etc/resolv.conf | sort
  grep -w -e db -e ip6-allnodes /etc/hosts | tr -s '\t' ' '
  ls /sys/class/net
  for file in memory/memory.limit_in_bytes memory/memory.soft_limit_in_bytes memory/memory.memsw.limit_in_bytes \
    memory/memory.swappiness cpu/cpu.shares cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us pids/pids.max \
    memory.max memory.low memory.swap.max cpu.weight cpu.max pids.max; do
    if [ -f "/sys/fs/cgroup/$file" ]; then echo "cgroup $file $(cat "/sys/fs/cgroup/$file")"; fi
  done
} | sed -e 's/^HOSTNAME=[0-9a-f]\{12\}$/HOSTNAME=CONTAINER/' -e 's/172\.26\.[0-9]*\.[0-9]*/BRIDGE_ADDRESS/'
