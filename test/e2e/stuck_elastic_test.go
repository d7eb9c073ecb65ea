package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun/gorun/test/cluster"
)

func TestElasticWrappedWorkerOnABannedHostGetsItsGrace(t *testing.T) {
	c := newCluster(t, "a", "b")
	job := c.StartGorun("-np", "3", "--min-np", "1", "-H", "a,b:2", "--output-filename", "logs", "sh", "-c", `"$@"; exit $?`, "sh",
		puppet, `[ $RANK != 2 ] || trap "sleep 8; echo saved; exit" TERM`).AwaitPuppets(3)
	c.Tell("exit 3", 1)
	c.Eventually("the banned host's processes to end", func() bool { return len(c.Host("b").Processes()) == 0 })
	job.Signal(syscall.SIGTERM)
	job.Wait().WantStdout("[2]<stdout>:saved")
	c.AssertClean()
}

func TestElasticKeepsAFailedRanksLastWordsWhileTheReaderPauses(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.Head.WriteFile("train", `case $RANK in
		0) sleep 600 ;;
		1) touch chatty; yes "$(printf %01000d 0)" ;;
		2) `+outputAwait+`await chatty; sleep 1; echo last words >&2; touch failed; exit 3 ;;
		esac`, 0o644)
	pipe := cluster.NewStuckPipe(t)
	job := c.Head.Start(cluster.Cmd{Stdout: pipe.Writer, Stderr: pipe.Writer,
		Args: gorunArgs("-np", "3", "--min-np", "1", "-H", "a,b:2", "--output-filename", "logs", "sh", "train")})
	awaitFile(c, "failed")
	time.Sleep(10 * time.Second) // past every wait for a host that is being let go
	console := pipe.Resume()
	c.Eventually("the banned host's processes to end", func() bool { return len(c.Host("b").Processes()) == 0 })
	job.Signal(syscall.SIGTERM)
	job.Wait()
	const words = "[2]<stderr>:last words\n"
	wantEqual(t, "the log", c.Head.ReadFile("logs/rank.2/stderr"), words)
	wantEqual(t, "the console has them", strings.Contains(string(console()), words), true)
	c.AssertClean()
}
