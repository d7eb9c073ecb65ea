package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// startHeldInSetup returns once the job, named held, is in a set-up that lasts until it is stopped.
func startHeldInSetup(c *cluster.Cluster, flags ...string) *cluster.Process {
	c.Head.Sh("rm -f /srv/shared/in")
	start := inProject(c, nil, append(flags, "--sync", "--grace", "2", "--name", "held", "-H", "a,b", "--setup", "touch /srv/shared/in; sleep 600", "true")...)
	c.Eventually("the set-up", func() bool { return c.Head.Exists("/srv/shared/in") })
	return start
}

func wantNoSnapshots(t *testing.T, c *cluster.Cluster) {
	t.Helper()
	for _, h := range c.Workers {
		wantEqual(t, "the snapshots on "+h.Name, h.Sh("ls "+snapshotStore), "")
	}
}

func TestRemoveLeavesTheReportLogsAndFetchedFilesOnACoordinator(t *testing.T) {
	c := syncCluster(t, cluster.Config{Hosts: []string{"a", "b"}})
	for _, keep := range [][]string{{"--report", "result"}, {"--output-filename", "result"}, {"--fetch", "result"}} {
		inProject(c, nil, append(keep, "--sync", "--coordinator", "a", "--name", "far", "-H", "b,a", "sh", "-c", `[ $RANK = 1 ] || echo x >result`)...).Wait().Want(0)
		jobOn(c.Head, "wait", "far").Want(0)
		c.AssertClean()
		removal := jobOn(c.Head, "remove", "--delete-rank-files", "far").Want(0)
		wantEqual(t, "what stays of "+keep[0], c.Host("a").Sh("find "+snapshotStore+" -name result | wc -l"), "1")
		removal.WantStderr("report, logs or fetched files", "removed job far").WantNo("ranks")
		jobOn(c.Head, "status", "far").Want(2)
		c.Host("a").Sh("rm -r " + snapshotStore + "/for-*")
		wantNoSnapshots(t, c)
	}
}

func TestAJobOnACoordinatorCanBeStoppedAfterItsStartWasKilled(t *testing.T) {
	c := syncCluster(t, cluster.Config{Hosts: []string{"a", "b"}})
	start := startHeldInSetup(c, "--coordinator", "a")
	start.Signal(syscall.SIGKILL)
	start.Wait()
	jobOn(c.Head, "list").Want(0).WantStdout("held", "starting")
	jobOn(c.Head, "stop", "held").Want(0)
	c.AssertClean()
}

func TestAStartThatLosesItsCoordinatorSaysThatTheJobMayRun(t *testing.T) {
	for name, interrupts := range map[string]bool{"two interrupts": true, "silence": false} {
		t.Run(name, func(t *testing.T) {
			c := syncCluster(t, cluster.Config{Hosts: []string{"a", "b"}})
			timeout, status := "4", 1
			if interrupts {
				timeout, status = "600", killedBy(syscall.SIGINT)
			}
			start := startHeldInSetup(c, "--coordinator", "a", "--host-timeout", timeout)
			id := strings.TrimSuffix(c.Head.Sh("ls .local/state/gorun/jobs | grep copy"), ".copy")
			c.Head.Cut()
			if interrupts {
				start.Signal(syscall.SIGINT)
				start.Await("a second Ctrl-C")
				start.Signal(syscall.SIGINT)
			}
			start.Wait().Want(status).WantStderr("may be running", "gorun job stop "+id).WantNo("before anything had started")
			c.Head.Restore()
			jobOn(c.Head, "stop", "held").Want(0)
			wantEqual(t, "the jobs on record", c.Head.Sh("ls .local/state/gorun/jobs | grep -E 'json|copy'"), id+".copy")
			c.AssertClean()
		})
	}
}

func TestACoordinatorMayBeNamedWithItsUser(t *testing.T) {
	c := syncCluster(t, cluster.Config{Hosts: []string{"a", "b"}})
	user := c.Head.Sh("id -un")
	c.Gorun("--coordinator", user+"@a", "-H", user+"@a,b", "true").Want(0)
	jobOn(c.Head, "wait").Want(0)
	c.Gorun("--coordinator", "other@a", "-H", user+"@a,b", "true").Want(2).WantStderr("logs in to a as " + user)
	c.AssertClean()
}

func TestADetachedStartThatFailsIsRemovedWithItsSnapshots(t *testing.T) {
	c := syncCluster(t, cluster.Config{Hosts: []string{"a", "b"}})
	for _, mode := range []string{"--coordinator=a", "--detach"} {
		start := startHeldInSetup(c, mode)
		start.Signal(syscall.SIGINT)
		start.Wait().Want(killedBy(syscall.SIGINT)).WantStderr("stopped by SIGINT").WantNo("context canceled")
		c.AssertClean()
		jobOn(c.Head, "wait", "held").Want(killedBy(syscall.SIGINT))
		jobOn(c.Head, "remove", "held").Want(0)
		wantNoSnapshots(t, c)

		inProject(c, nil, "--sync", mode, "--name", "failed", "-H", "a,b", "--setup", "false", "true").Wait().Want(1)
		c.AssertClean()
		jobOn(c.Head, "remove", "failed").Want(0)
		wantNoSnapshots(t, c)
		jobOn(c.Head, "list").Want(0).WantNo("held", "failed")
	}
}

// While it had none, "gorun job wait NAME" would answer for an earlier job of that name.
func TestAStartThatFailsIsNeverWithoutARecord(t *testing.T) {
	c := syncCluster(t, cluster.Config{Hosts: []string{"a", "b"}})
	for _, mode := range []string{"--coordinator=a", "--detach"} {
		start := startHeldInSetup(c, mode)
		watch := c.Head.Start(cluster.Cmd{Args: []string{"sh", "-c", `cd .local/state/gorun/jobs; id=$(ls | head -1); id=${id%%.*}; echo watching
until [ -e ~/over ]; do [ -e "$id.copy" ] || [ -e "$id.json" ] || exit 1; done; rm ~/over`}})
		watch.Await("watching")
		start.Signal(syscall.SIGINT)
		start.Wait().Want(killedBy(syscall.SIGINT))
		c.Head.Sh("touch over")
		watch.Wait().Want(0)
		c.AssertClean()
		jobOn(c.Head, "wait", "held").Want(killedBy(syscall.SIGINT))
		jobOn(c.Head, "remove", "held").Want(0)
		wantEqual(t, "what is kept", c.Head.Sh("ls .local/state/gorun/jobs | grep -E 'json|copy|log' || true"), "")
	}
}
