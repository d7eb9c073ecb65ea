package record

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/shlex"
)

// In each case a value is between « and ». It must give way to the mark, and all else must stay.
// A shell must then refuse the line, or else get the same words from it.
func TestACommandLineLosesItsValuesAndNothingElse(t *testing.T) {
	for _, c := range [][2]string{
		{`-x K=«hush» -xK=«hush» -x=K=«hush» -x 'k=«a b»' -x PATH -x K:«hush» -xK:«hush» --env 'K=«a b»' --env=K=«hush»`, ``},
		{`--setup 'export k=«hush:$USER»; K+=«hush» make' '--setup=export T=«"a $(date) b"» U=«(a b)»; ls'`, ``},
		{`--mpi-args '-x K=«hush» --mca a b' --srun-args=--export=ALL,K=«hush,L=hush»`, ``},
		{`--mpi-args '-genv K «hush»' '--mpi-args=-x A=«a» -l -env K «"a b" -l»' --mpi-args '-genv K=«hush» -genvlist A -l'`, ``},
		{`--container-args '--env K=«hush» -eL=«hush» --rm' --container-args '-e K=«a;b»' --rsh 'env T=«hush» ./rsh'`, ``},
		{`--service 'gen=T=«hush» python gen.py'`, `k=«hush» env -u X a.b=«hush» python train.py LR=0.1`},
		{``, `/bin/bash -lc 'token=«hush» printenv token'`},
		{``, `sh -c -- 'T=«"a;b"» printenv T # U=«hush»'`},
		{``, `sh -c 'T=«"never closed; echo»'`},
		{``, `sh -c "sh -c 'T=«x» echo important'"`},
		{``, `env -S 'T=«x» echo important'`},
		{``, `env '-ST=«x» echo important'`},
		{`-x T=«one»`, `sh -c 'echo $T; T=«two»; echo $T'`},
		{`--name LR=0.1 --name=LR=0.1 --srun-args --gres=gpu:8 --service 'gen=python gen.py'`, `python -c N=3 "it's" ''`},
		{``, `sh -c 'python train.py --lr=3 runs/a=b'`},
	} {
		var typed, want [2][]string
		for i, line := range c {
			words, err := shlex.Split(line)
			if err != nil {
				t.Fatal(err)
			}
			for _, word := range words {
				typed[i] = append(typed[i], strings.NewReplacer("«", "", "»", "").Replace(word))
				for strings.Contains(word, "«") {
					word = word[:strings.Index(word, "«")] + mark + word[strings.Index(word, "»")+len("»"):]
				}
				want[i] = append(want[i], word)
			}
		}
		got := slices.Concat(new(Concealer).Flags(typed[0], "LR=0.1"), ConcealCommand(typed[1]))
		if !slices.Equal(got, slices.Concat(want[:]...)) {
			t.Errorf("got %q, want %q", got, want)
		}
		whole := !strings.Contains(c[0]+c[1], "«")
		for _, shell := range []string{"sh", "bash"} {
			out, err := exec.Command(shell, "-c", `printf '%s\n' `+Retype(got)).Output()
			if whole && string(out) != strings.Join(got, "\n")+"\n" || !whole && (err == nil || len(out) > 0) {
				t.Errorf("%s: %s gives %q, %v", shell, Retype(got), out, err)
			}
		}
	}
}
