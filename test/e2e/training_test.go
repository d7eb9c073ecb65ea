package e2e

import (
	"os"
	"os/exec"
	"regexp"
	"testing"
	"time"

	"github.com/gorun/gorun/test/cluster"
)

// trainingLimit allows for a busy machine: importing PyTorch is slow.
const trainingLimit = 5 * time.Minute

func TestPyTorchTrainsAcrossTwoHosts(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.Head.Sh(`cp "$1" train.py`, examples+"torch_ddp.py")
	r := c.Head.Start(cluster.Cmd{
		Args:  []string{"gorun", "-np", "8", "-H", "a:4,b:4", "python", "train.py", "--steps", "20"},
		Env:   []string{"PATH=" + cluster.Tool(t, "horovod/bin") + ":" + cluster.Path},
		Limit: trainingLimit,
	}).Wait().Want(0)
	wantSameWeights(t, r, 8)
	c.AssertClean()
}

func TestPyTorchLosesAHostAndFinishesOnASpare(t *testing.T) {
	c := newCluster(t, "a", "b", "spare")
	job := c.Head.Start(cluster.Cmd{
		Args: []string{
			"gorun", "-np", "2", "-H", "a,b,spare", "--max-restarts", "1", "--prefix", "{host}: ",
			torchPython(t), testdata + "torch_hold.py", examples + "torch_ddp.py", "--steps", "30", "--checkpoint", "model.pt",
		},
		Limit: trainingLimit,
	})
	job.Await("checkpoint saved")
	c.Host("b").Crash()
	r := job.Wait().Want(0).WantStdout("a: resuming after step 10", "a: step  30", "spare: rank 1 of 2")
	wantSameWeights(t, r, 2)
	c.AssertClean()
}

// This is the README's first command, and needs no root.
func TestPlainPythonTrainsOnThisMachine(t *testing.T) {
	t.Parallel()
	cmd := exec.Command(cluster.Binary(t), "-np", "4", cluster.Program(t, "python3"), "../../examples/train.py")
	cmd.Env = []string{"HOME=" + t.TempDir(), "PATH=" + os.Getenv("PATH")}
	out, err := cmd.CombinedOutput()
	if err != nil || !regexp.MustCompile(`step 200: .* accuracy (9[5-9]|100)%`).Match(out) {
		t.Fatalf("want an accuracy of 95%% or more, got error %v and\n%s", err, out)
	}
	wantSameWeights(t, cluster.Result{Stdout: string(out)}, 4)
}
