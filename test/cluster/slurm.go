package cluster

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

// slurmConf describes nodes of 4 GPUs, whatever the machine has. The scheduler
// is told not to dawdle, so that a job starts at once.
const slurmConf = `ClusterName=test
SlurmUser=root
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/spool
SlurmdPidFile=/run/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectTypeParameters=%s
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
MessageTimeout=60
GresTypes=gpu
NodeName=%s %s RealMemory=8000 Gres=gpu:a100:4
PartitionName=all Nodes=ALL Default=YES
%s
`

// prepareSlurmHost also puts the commands of another installation, in $0, in
// place of the system's, since a test may have either first on its PATH.
const prepareSlurmHost = `for i in 0 1 2 3; do ln -s /dev/null /run/slurm/gpu$i; done
chmod 600 /run/munge/key
test "$0" != /usr/bin || exit 0
for program in "$0"/*; do
	ln -s "$program" /usr/local/bin
	test ! -e "/usr/bin/${program##*/}" || mount --bind "$program" "/usr/bin/${program##*/}"
done`

// A SlurmSite is how a Slurm is set up. The zero value has nodes of 8 CPUs,
// which are granted one by one.
type SlurmSite struct {
	CPUs   string   // a node's, as "Sockets=2 CoresPerSocket=2 ThreadsPerCore=2"
	Select string   // SelectTypeParameters
	Lines  []string // more of slurm.conf
}

// SlurmProgram returns the path of one of Slurm's programs: from the
// installation whose prefix GORUN_TEST_SLURM names, or else the system's.
// Another installation must read its configuration from /etc/slurm.
func SlurmProgram(t T, name string) string {
	t.Helper()
	prefix := os.Getenv("GORUN_TEST_SLURM")
	if prefix == "" {
		return Program(t, name)
	}
	path := lookPath(name, prefix+"/bin:"+prefix+"/sbin")
	if path == "" {
		t.Fatalf("GORUN_TEST_SLURM: %s has no %s", prefix, name)
	}
	return path
}

// SlurmRelease returns the release under test, as "22.05". Releases compare as text.
func SlurmRelease(t T) string {
	t.Helper()
	// Unlike the other programs, slurmd needs no configuration to say this.
	out, err := exec.Command(SlurmProgram(t, "slurmd"), "-V").Output()
	release := regexp.MustCompile(`\d\d\.\d\d`).Find(out)
	if release == nil {
		t.Fatalf("slurmd -V printed %q: %v", out, err)
	}
	return string(release)
}

// StartSlurm makes the workers the nodes of a real Slurm, controlled from the
// head, and closes every host's SSH. The lines are added to slurm.conf.
func (c *Cluster) StartSlurm(lines ...string) {
	c.t.Helper()
	c.StartSlurmSite(SlurmSite{Lines: lines})
}

// StartSlurmSite is StartSlurm with more choices.
func (c *Cluster) StartSlurmSite(site SlurmSite) {
	c.t.Helper()
	Program(c.t, "munged")
	files, commands := c.slurmFiles(site), filepath.Dir(SlurmProgram(c.t, "sbatch"))
	c.check(c.each(func(h *Host) error {
		h.StopSSHD()
		var errs []error
		for name, content := range files {
			errs = append(errs, h.write(name, content, 0o644))
		}
		errs = append(errs, h.Do(func() error {
			return runTool("", "sh", "-ec", prepareSlurmHost, commands)
		}))
		return errors.Join(append(errs, startDaemon(h, "Created 2 work threads", "munged", "--foreground", "--force",
			"--key-file=/run/munge/key", "--seed-file=/run/munge/seed"))...)
	}))
	c.check(startDaemon(c.Head, "Running as primary controller", SlurmProgram(c.t, "slurmctld"), "-D"))
	slurmd := SlurmProgram(c.t, "slurmd")
	c.check(c.each(func(h *Host) error {
		if h == c.Head {
			return nil
		}
		return startDaemon(h, "slurmd started on", slurmd, "-D")
	}))
	c.Eventually("idle Slurm nodes", func() bool {
		return c.Head.Run("sinfo", "--noheader", "--format=%T").Stdout == "idle\n"
	})
}

// slurmFiles spells the configuration as the release under test wants it.
func (c *Cluster) slurmFiles(site SlurmSite) map[string]string {
	release := SlurmRelease(c.t)
	since := func(first, then, before string) string {
		if release >= first {
			return then
		}
		return before
	}
	var nodes []string
	for _, h := range c.Workers {
		nodes = append(nodes, h.Name)
	}
	lines := append([]string{
		since("18.08", "SlurmctldHost=head", "ControlMachine=head"),
		since("19.05", "SelectType=select/cons_tres", "SelectType=select/cons_res"),
		since("20.02", "SlurmdParameters=config_overrides", "FastSchedule=2"),
	}, site.Lines...)
	return map[string]string{
		"/etc/slurm/slurm.conf": fmt.Sprintf(slurmConf,
			cmp.Or(site.Select, "CR_CPU"), strings.Join(nodes, ","), cmp.Or(site.CPUs, "CPUs=8"), strings.Join(lines, "\n")),
		"/etc/slurm/cgroup.conf": since("24.05", "CgroupPlugin=disabled\n", since("21.08", "CgroupPlugin=cgroup/v1\n", "")),
		// Slurm wants a device file for each GPU, and never opens it.
		"/etc/slurm/gres.conf":   "Name=gpu Type=a100 File=/run/slurm/gpu[0-3]\n",
		"/run/slurm/state/.keep": "",
		"/run/slurm/spool/.keep": "",
		"/run/munge/key":         rand.Text() + rand.Text(),
	}
}

// startDaemon runs a program as root, and waits for it to print ready.
func startDaemon(h *Host, ready string, args ...string) error {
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
