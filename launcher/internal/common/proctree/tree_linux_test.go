package proctree

import (
	"bufio"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/procfs"
)

func newTree(t *testing.T) *Tree {
	tree := New()
	t.Cleanup(func() {
		Kill(func() []Process { return tree.Descendants(nil) })
		tree.Close()
	})
	return tree
}

// shell starts a script, and returns its pid, its status to come and its first line.
func shell(t *testing.T, tree *Tree, spec Spec, script string) (int, <-chan Status, string) {
	t.Helper()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = reader.Close() }()
	exited := make(chan Status, 1)
	spec.Path, spec.Args, spec.Files = "/bin/sh", []string{"sh", "-c", script}, []*os.File{nil, writer}
	pid, err := tree.Start(spec, func(s Status) { exited <- s })
	_ = writer.Close()
	if err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(reader).ReadString('\n')
	return pid, exited, strings.TrimSpace(line)
}

func pids(processes []Process) (pids []int) {
	for _, p := range processes {
		pids = append(pids, p.PID)
	}
	slices.Sort(pids)
	return pids
}

func TestEveryExitIsReportedHoweverQuick(t *testing.T) {
	tree := newTree(t)
	for code := range 100 {
		if _, exited, _ := shell(t, tree, Spec{}, "exit "+strconv.Itoa(code)); (<-exited).Code != code {
			t.Fatalf("the status of exit %d was another", code)
		}
	}
	_, exited, _ := shell(t, tree, Spec{}, "kill -KILL $$")
	if s := <-exited; s.Code != 128+int(syscall.SIGKILL) || s.Signal != "SIGKILL" {
		t.Errorf("%+v", s)
	}
}

func TestADaemonStaysADescendantAndTheSparedAreLeftOut(t *testing.T) {
	tree := newTree(t)
	_, exited, line := shell(t, tree, Spec{}, "setsid sleep 600 >/dev/null & echo $!")
	<-exited
	daemon, _ := strconv.Atoi(line)
	spared, _, _ := shell(t, tree, Spec{}, "sleep 600 & echo; wait")
	if got := pids(tree.Descendants([]int{spared})); !slices.Equal(got, []int{daemon}) {
		t.Errorf("found %v, want %d", got, daemon)
	}
	if left := Kill(func() []Process { return tree.Descendants([]int{spared}) }); left != nil || len(tree.Descendants(nil)) != 2 {
		t.Errorf("%v survived, of %v", left, tree.Descendants(nil))
	}
}

func TestMarkedFindsAProcessByItsWholeVariable(t *testing.T) {
	tree, mark := newTree(t), "MARK="+strconv.Itoa(os.Getpid())
	pid, _, _ := shell(t, tree, Spec{Env: []string{mark}}, "echo; kill -STOP $$")
	shell(t, tree, Spec{Env: []string{mark + "0"}}, "echo; kill -STOP $$")
	if got := pids(Marked(mark)); !slices.Equal(got, []int{pid}) {
		t.Errorf("found %v, want %d", got, pid)
	}
}

func TestCPUsConfineOnlyTheirOwnChild(t *testing.T) {
	const script = "grep Cpus_allowed_list /proc/self/status | cut -f2"
	tree, last := newTree(t), slices.Max(CPUs())
	_, _, before := shell(t, tree, Spec{}, script)
	_, _, bound := shell(t, tree, Spec{CPUs: []int{last}}, script)
	if _, _, after := shell(t, tree, Spec{}, script); bound != strconv.Itoa(last) || after != before {
		t.Errorf("the children had %q, %q and %q", before, bound, after)
	}
}

func TestAClosedTreeLeavesChildrenToTheirParent(t *testing.T) {
	New().Close()
	for range 20 {
		if err := exec.Command("/bin/sh", "-c", ":").Run(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestACommandKeepsItsStatusBesideATree(t *testing.T) {
	tree := newTree(t)
	pid, exited, _ := shell(t, tree, Spec{}, "echo; exec sleep 600")
	WithoutReaping(func() {
		command := exec.Command("/bin/sh", "-c", "exit 7")
		if err := command.Start(); err != nil {
			t.Fatal(err)
		}
		tree.Signal(pid, syscall.SIGKILL)
		for _, child := range []int{pid, command.Process.Pid} {
			for state := byte('R'); state != 'Z' && state != 0; state = procfs.Process(child).Stat().State {
				time.Sleep(time.Millisecond)
			}
		}
		tree.Descendants(nil)
		if err := command.Wait(); command.ProcessState.ExitCode() != 7 {
			t.Errorf("the command ended with %v", err)
		}
	})
	if s := <-exited; s.Signal != "SIGKILL" {
		t.Errorf("the tree's own child ended with %+v", s)
	}
}
