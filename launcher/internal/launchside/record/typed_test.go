package record

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// Each command line has the value hush, which its concealed form must lack. A shell that
// has the variable must then get the original words back.
func TestACommandLineLosesItsValuesAndCanBeTypedAgain(t *testing.T) {
	for _, c := range []struct{ flags, command []string }{
		{flags: []string{"-x", "K=hush", "-xK=hush", "-x=K=hush", "-x", "k=hush", "-x", "PATH"}},
		{flags: []string{"--setup", "export k=hush; K=hush make", "--setup=K=hush run"}},
		{flags: []string{"--mpi-args", "-x K=hush --mca a b", "--srun-args=--export=ALL,K=hush,L=hush"}},
		{flags: []string{"--container-args", "--env K=hush -eL=hush", "--name", "LR=0.1", "--name=LR=0.1"}},
		{command: []string{"k=hush", "env", "-u", "X", "K=hush", "python", "train.py", "LR=0.1", "it's"}},
		{command: []string{"/bin/bash", "-lc", "K=hush python train.py"}},
		{command: []string{"python", "-c", "N=3"}},
	} {
		typed := Retype(slices.Concat([]string{"gorun"}, ConcealFlags(c.flags, "LR=0.1"), ConcealCommand(c.command)))
		shell := exec.Command("/bin/sh", "-c", `printf '%s\n' `+typed)
		shell.Env = []string{"K=hush", "k=hush", "L=hush"}
		got, err := shell.CombinedOutput()
		if want := strings.Join(slices.Concat([]string{"gorun"}, c.flags, c.command), "\n") + "\n"; err != nil || string(got) != want || strings.Contains(typed, "hush") {
			t.Errorf("%s gives %q, %v; want %q", typed, got, err, want)
		}
	}
}
