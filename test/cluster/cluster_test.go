package cluster

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

func twoHosts(t *testing.T, config Config) (c *Cluster, a, b *Host) {
	t.Helper()
	t.Parallel()
	config.Hosts, config.NoGorun = []string{"a", "b"}, true
	c = New(t, config)
	return c, c.Host("a"), c.Host("b")
}

func want[V comparable](t *testing.T, what string, got, want V) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// reaches reports whether from can log in to the host, address or alias to.
func reaches(from *Host, to string) bool {
	return from.Run("ssh", "-o", "ConnectTimeout=2", to, "true").Status == 0
}

func TestHostsShareOnlyTheirHome(t *testing.T) {
	c, a, b := twoHosts(t, Config{})
	want(t, "login", c.Head.Sh(`ssh a 'echo $(whoami)@$(hostname)'`), "tester@a")
	a.Sh("touch note /tmp/note")
	want(t, "b sees a's home", b.Exists("note"), true)
	want(t, "b sees a's /tmp", b.Exists("/tmp/note"), false)
	want(t, "routes out", a.Sh("ip route show default"), "")
	want(t, "mpirun", a.Sh("command -v mpirun || true"), "")
	a.Sh("test -r $1/go.mod", Source)
	a.Run("touch", Source+"/new").Want(1).WantStderr("Read-only")
	a.Root("! test -w /usr")
}

func TestOptions(t *testing.T) {
	c, a, b := twoHosts(t, Config{
		IPv6: true, PrivateHomes: true, SSHPort: 2222, Shell: "/bin/sh", SSHDConfig: "SetEnv SITE=north",
	})
	a.RenameInterface("ib0")
	want(t, "login", c.Head.Sh(`ssh -p 2222 a 'echo $SHELL $SITE ${SSH_CONNECTION%% *}'`), "/bin/sh north fd77::1")
	want(t, "interfaces", a.Sh("echo $(ls /sys/class/net | grep -e eth -e ib)"), "ib0")
	a.WriteFile("dir/note", "", 0o600)
	a.Sh("rm dir/note")
	want(t, "b sees a's home", b.Exists("dir"), false)
}

func TestNetworkFaults(t *testing.T) {
	c, a, b := twoHosts(t, Config{})
	a.Cut()
	want(t, "cut host reached", reaches(c.Head, "a"), false)
	a.Restore()
	c.Eventually("the restored host", func() bool { return reaches(c.Head, "a") })

	a.StopSSHD()
	c.Head.Run("ssh", "a", "true").Want(255).WantStderr("refused")
	a.StartSSHD("Match User tester", "SetEnv AGAIN=yes")
	want(t, "new setting", c.Head.Sh("ssh a printenv AGAIN"), "yes")

	c.Head.BlockInbound()
	want(t, "blocked head reached", reaches(a, "head"), false)
	c.Head.Sh("ssh a true")

	second := c.AddNetwork("ib0", "10.78.0.0/24", a, b)
	want(t, "second network", a.Sh(`ssh -o HostKeyAlias=b "$1" hostname`, second[b].String()), "b")

	a.AddDockerBridge()
	a.Run("ip", "-br", "addr").WantStdout("docker0", "172.17.0.1/16")
	a.ResolveToLoopback()
	a.Run("getent", "ahosts", "a").WantStdout("127.0.1.1").WantNo(a.Addr.String())
}

func TestLeftoversAreSeenUntilTheHostCrashes(t *testing.T) {
	c, a, _ := twoHosts(t, Config{})
	c.AssertClean()
	p := a.Start(Cmd{Args: []string{"sh", "-c", "touch /dev/shm/x; echo up; exec sleep 600"}})
	p.Await("up")
	c.Eventually("sleep", func() bool { return len(c.Leftovers("sleep 600")) == 1 })
	want(t, "file", c.Leftovers("sleep 600")[0], "a: /dev/shm/x")
	want(t, "processes", len(c.Processes()), 1)
	a.Crash()
	p.Wait().Want(128 + int(syscall.SIGKILL))
	c.AssertClean()
}

func TestAStuckCommandShowsTheProcesses(t *testing.T) {
	New(t, Config{NoGorun: true}) // skips where Script would fail
	err := Script(func(t T) {
		c := New(t, Config{NoGorun: true})
		c.Head.Start(Cmd{Args: []string{"sleep", "600"}, Limit: 10 * time.Millisecond}).Wait()
	})
	if err == nil || !strings.Contains(err.Error(), "did not exit") || !strings.Contains(err.Error(), "sshd") {
		t.Errorf("got %v, want a time-out with a process listing", err)
	}
}

func TestHostsEndWithAKilledProgram(t *testing.T) {
	c := New(t, Config{NoGorun: true})
	if os.Getenv("CLUSTER_TEST_VICTIM") != "" {
		fmt.Println(c.Head.Start(Cmd{Args: []string{"sleep", "600"}}).Pid())
		time.Sleep(patience)
	}
	victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), "CLUSTER_TEST_VICTIM=1")
	out, err := victim.StdoutPipe()
	c.check(err)
	c.check(victim.Start())
	var pid int
	_, err = fmt.Fscan(bufio.NewReader(out), &pid)
	c.check(victim.Process.Kill())
	_ = victim.Wait()
	c.check(err)
	c.Eventually("the victim's host to end", func() bool {
		_, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
		return err != nil
	})
}
