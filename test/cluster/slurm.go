package cluster

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
)

// slurmConf describes nodes of 8 CPUs and 4 GPUs, whatever the machine has.
// The scheduler is told not to dawdle, so that a job starts at once.
const slurmConf = `ClusterName=test
SlurmctldHost=head
SlurmUser=root
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/spool
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
SlurmdParameters=config_overrides
MessageTimeout=60
GresTypes=gpu
NodeName=%s CPUs=8 RealMemory=8000 Gres=gpu:4
PartitionName=all Nodes=ALL Default=YES
%s
`

// StartSlurm makes the workers the nodes of a real Slurm, controlled from the
// head, and closes every host's SSH. The lines are added to slurm.conf.
func (c *Cluster) StartSlurm(lines ...string) {
	c.t.Helper()
	for _, name := range []string{"munged", "slurmctld", "slurmd", "sbatch"} {
		Program(c.t, name)
	}
	var nodes []string
	for _, h := range c.Workers {
		nodes = append(nodes, h.Name)
	}
	files := map[string]string{
		"/etc/slurm/slurm.conf":  fmt.Sprintf(slurmConf, strings.Join(nodes, ","), strings.Join(lines, "\n")),
		"/etc/slurm/cgroup.conf": "CgroupPlugin=cgroup/v1\n",
		// Slurm wants a device file for each GPU, and never opens it.
		"/etc/slurm/gres.conf":   "Name=gpu File=/run/slurm/gpu[0-3]\n",
		"/run/slurm/state/.keep": "",
		"/run/slurm/spool/.keep": "",
		"/run/munge/key":         rand.Text() + rand.Text(),
	}
	c.check(c.each(func(h *Host) error {
		h.StopSSHD()
		var errs []error
		for name, content := range files {
			errs = append(errs, h.write(name, content, 0o644))
		}
		errs = append(errs, h.Do(func() error {
			return runTool("", "sh", "-ec", `for i in 0 1 2 3; do ln -s /dev/null /run/slurm/gpu$i; done; chmod 600 /run/munge/key`)
		}))
		return errors.Join(append(errs, h.startDaemon("Created 2 work threads", "munged", "--foreground", "--force",
			"--key-file=/run/munge/key", "--seed-file=/run/munge/seed"))...)
	}))
	c.check(c.Head.startDaemon("Running as primary controller", "slurmctld", "-D"))
	c.check(c.each(func(h *Host) error {
		if h == c.Head {
			return nil
		}
		return h.startDaemon("slurmd started on", "slurmd", "-D")
	}))
	c.Eventually("idle Slurm nodes", func() bool {
		return c.Head.Run("sinfo", "--noheader", "--format=%T").Stdout == "idle\n"
	})
}

// startDaemon runs a program as root, and waits for it to print ready.
func (h *Host) startDaemon(ready string, args ...string) error {
	daemon, err := h.start(Cmd{Args: args, User: "root"})
	if err != nil {
		return err
	}
	return daemon.await(ready, 1)
}

// followJob submits a job and mirrors it. The job's output comes through FIFOs
// in the shared home, because sbatch --wait looks only every few seconds.
const followJob = `dir=$(mktemp -d -p "$PWD")
mkfifo "$dir/out" "$dir/err"
id=$(sbatch --parsable --output="$dir/out" --error="$dir/err" "$@") || exit
cat "$dir/err" >&2 &
cat "$dir/out"
wait
while test -n "$(squeue --noheader --jobs="$id")"; do sleep 0.05; done
set -- $(scontrol --oneliner show job "$id" | sed 's/.* ExitCode=\([0-9]*\):\([0-9]*\).*/\1 \2/;q')
exit $(($2 ? 128 + $2 : $1))`

// Sbatch submits a job with these arguments of sbatch's, and with env added to
// its environment. The process prints the job's output as it comes, and ends
// with the batch script's status once the job has left the queue.
func (c *Cluster) Sbatch(env []string, args ...string) *Process {
	c.t.Helper()
	return c.Head.Start(Cmd{Args: append([]string{"sh", "-c", followJob, "sbatch"}, args...), Env: env})
}
