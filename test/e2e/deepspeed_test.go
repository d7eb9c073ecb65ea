//go:build frameworks

package e2e

import (
	"os"
	"regexp"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

func TestFrameworkDeepSpeed(t *testing.T) {
	deepspeed := os.Getenv("GORUN_TEST_DEEPSPEED")
	if deepspeed == "" {
		t.Skip("GORUN_TEST_DEEPSPEED does not name DeepSpeed's launcher")
	}
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, GorunEverywhere: true})
	refused := c.Gorun("-H", "a,b", deepspeed, "--num_gpus", "1", testdata+"frameworks/with_deepspeed.py").Want(2)
	offer := regexp.MustCompile(`(?m)^    gorun .*`).FindString(refused.Stderr)
	wantOneJob(c.Head.Start(cluster.Cmd{Args: []string{"sh", "-c", offer}, Env: deadProxy, Limit: trainingLimit}))
}
