package torchrun

import (
	goflag "flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

var (
	cases = goflag.Int("cases", 8, "how many generated jobs to run under both launchers")
	first = goflag.Int("first", 0, "the number of the first, which is its seed")
)

// testdata/differential.py says what is generated, and what is compared.
func TestGeneratedJobsRunAlikeUnderBothLaunchers(t *testing.T) {
	python, link := cluster.Tool(t, "torch/bin/python"), filepath.Join(t.TempDir(), "torchrun")
	check(t, os.Symlink(cluster.Binary(t), link))
	output, err := exec.CommandContext(t.Context(), python, "testdata/differential.py", link, t.TempDir(), fmt.Sprint(*first), fmt.Sprint(*cases)).CombinedOutput()
	t.Logf("%s", output)
	check(t, err)
}
