package e2e

import (
	"os"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// The filter covers the launcher and, through sshd, all that runs on the workers.
func TestOnlyTheSystemCallsOfLinux310AreNeeded(t *testing.T) {
	const filter = testdata + "linux310.py"
	c := newClusterWith(t, cluster.Config{
		Hosts:      []string{"a", "b"},
		SSHDConfig: "ForceCommand exec python3 " + filter + ` sh -c "$SSH_ORIGINAL_COMMAND"`,
	})
	c.Head.Hide(cluster.Program(t, "ssh")) // Debian's needs getrandom
	start := func(command ...string) *cluster.Process {
		return c.Head.Start(cluster.Cmd{Args: append([]string{"python3", filter, "gorun", "-H", "localhost,a,b"}, command...)})
	}

	const tryNewCalls = `
import errno, os
for call in lambda: os.memfd_create("x"), lambda: os.pidfd_open(1), lambda: os.open("/tmp", os.O_TMPFILE | os.O_RDWR):
    try:
        call()
    except OSError as e:
        print(errno.errorcode[e.errno], end=" ")`
	const refused = "ENOSYS ENOSYS EISDIR "
	wantRanks(t, start("python3", "-c", tryNewCalls).Wait().Want(0), refused, refused, refused)
	wantSameWeights(t, start("python3", examples+"train.py").Wait().Want(0), 3)

	job := start("sh", "-c", "(setsid sleep 600 &); echo up; sleep 600")
	job.AwaitCount("up", 3)
	job.Signal(syscall.SIGKILL)
	job.Wait()
	c.AssertClean()
}

// LDAP reaches programs through a module of libc, which a static binary cannot
// load. extrausers is another such module, and needs no server.
func TestUserWhoIsNotInEtcPasswd(t *testing.T) {
	c := newCluster(t, "a", "b")
	if _, err := os.Stat("/var/lib/extrausers"); err != nil {
		cluster.Missing(t, "libnss-extrausers")
	}
	for _, h := range c.All() {
		h.MountTmpfs("/var/lib/extrausers", "size=64k")
		h.Root(`for table in passwd group; do
				grep "^$1:" /etc/$table >/var/lib/extrausers/$table
				sed -i "/^$1:/d" /etc/$table
				sed -i "s/^$table:.*/& extrausers/" /etc/nsswitch.conf
			done`, cluster.User)
		h.Run("grep", cluster.User, "/etc/passwd").Want(1)
	}
	job := []string{"gorun", "-H", "localhost,a,b", "id", "-un"}
	wantRanks(t, c.Head.Run(job...).Want(0), cluster.User, cluster.User, cluster.User)

	// A service manager or a container may not name the user or the home either.
	bare := append([]string{"env", "-i", "PATH=" + cluster.Path}, job...)
	wantRanks(t, c.Head.Run(bare...).Want(0), cluster.User, cluster.User, cluster.User)
}

// emulate runs a build for another processor. The kernel is not taught to run
// such files, so it cannot start copies of itself: on host a, a script starts
// the agent proper, without its guard.
func emulate(t *testing.T, binary, machine string) {
	qemu := cluster.Program(t, "qemu-"+machine+"-static")
	c := newCluster(t, "a", "b")
	const foreign = cluster.Shared + "/gorun"
	installCopy(t, binary, c.Head, foreign)
	gorun := func(env []string, args ...string) cluster.Result {
		return c.Head.Start(cluster.Cmd{Args: append([]string{qemu, foreign}, args...), Env: env}).Wait()
	}
	gorun(nil, "--gloo", "-H", "a,b", "true").Want(1).WantStderr("x86_64", "--agent-path")

	c.Host("a").WriteFile(cluster.GorunPath, `#!/usr/bin/python3
import os, socket
first, second = socket.socketpair()
for end in first, second:
    end.set_inheritable(True)
os.dup2(first.fileno(), 3)
os.execl("`+qemu+`", "qemu", "`+foreign+`", "_agent", "guarded")
`, 0o755)
	installCopy(t, c.Head.Path(cluster.GorunPath), c.Host("b"), cluster.GorunPath)
	wantSameWeights(t, gorun(nil, "--gloo", "-H", "a:2,b", "python3", examples+"train.py").Want(0), 3)

	installLSF(t, c, summitNode, powerPrograms...)
	gorun(powerJob, "--dry-run", "python", "train.py").Want(0).WantStdout("12 on a:6,b:6", "jsrun -n 2 -r 1 -a 6 -c ALL_CPUS -g ALL_GPUS -d packed -b packed:7 ")
}
