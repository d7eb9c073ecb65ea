package procfs

import (
	"bufio"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestAProcessWithAnAwkwardName(t *testing.T) {
	const name = "a) R 1 (b"
	child := exec.Command("/bin/sh", "-c", `printf "$0" >/proc/$$/comm; echo named; read line`, name)
	child.Env = []string{"LONG=" + strings.Repeat("x", 20<<10), "LAST=1"}
	stdin, _ := child.StdinPipe()
	stdout, _ := child.StdoutPipe()
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	_, _ = bufio.NewReader(stdout).ReadString('\n')
	pid := child.Process.Pid
	dir := Process(pid)

	if s := dir.Stat(); s.Name != name || s.Parent != os.Getpid() || s.Ended() || s.Stopped() || s.Resident == 0 {
		t.Errorf("Stat: %+v", s)
	}
	if !slices.Equal(dir.Environ(), child.Env) {
		t.Errorf("Environ: %.80q", dir.Environ())
	}
	if got := Field(dir.Read("status"), "Pid"); got != uint64(pid) || !slices.Contains(Root.Numbers(""), pid) {
		t.Errorf("process %d is not listed, or its status says %d", pid, got)
	}

	_ = stdin.Close()
	_ = child.Wait()
	if s := dir.Stat(); !s.Ended() || len(dir.Environ())+len(dir.OpenFiles()) > 0 {
		t.Errorf("a process that has gone: %+v", s)
	}
}

func TestListenersAreFoundByTheirDescriptors(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	open := Process(os.Getpid()).OpenFiles()
	for inode, address := range Listeners() {
		if address.String() == listener.Addr().String() && slices.Contains(open, "socket:["+inode+"]") {
			return
		}
	}
	t.Errorf("%s is not among %v", listener.Addr(), Listeners())
}

func TestOOMKillsAreTheCgroupsBeforeTheHosts(t *testing.T) {
	const host = "pgfault 1\noom_kill 90\n"
	for name, test := range map[string]struct {
		cgroup, vmstat string
		count          int
		counted        bool
	}{
		"cgroup v2":            {"0::/job\n", host, 2, true},
		"cgroup v1":            {"5:cpu:/other\n4:memory:/job\n0::/\n", host, 3, true},
		"no memory controller": {"0::/other\n", host, 90, true},
		"before Linux 4.13":    {"", "pgfault 1\n", 0, false},
	} {
		count, counted := oomKills(fstest.MapFS{
			"proc/self/cgroup":                            {Data: []byte(test.cgroup)},
			"proc/vmstat":                                 {Data: []byte(test.vmstat)},
			"sys/fs/cgroup/job/memory.events":             {Data: []byte("max 7\noom 5\noom_kill 2\noom_group_kill 0\n")},
			"sys/fs/cgroup/memory/job/memory.oom_control": {Data: []byte("oom_kill_disable 0\nunder_oom 0\noom_kill 3\n")},
		})
		if count != test.count || counted != test.counted {
			t.Errorf("%s: got %d, %v", name, count, counted)
		}
	}
}
