package slurm

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"
)

// at returns a job under a version of Slurm.
func at(t *testing.T, version, env string) *Allocation {
	t.Helper()
	a := read(t, env)
	if err := a.AskVersion(t.Context(), prints("srun: warning: a key is defunct\nslurm-wlm "+version+"\n")); err != nil {
		t.Fatal(err)
	}
	return a
}

// commands returns every kind of command that gorun gives srun.
func commands(t *testing.T, version string) (all []Command) {
	t.Helper()
	het := "HET_SIZE=2 JOB_NODELIST_HET_GROUP_0=a JOB_NODELIST_HET_GROUP_1=b"
	if version < "20.02" {
		het = strings.ReplaceAll(het, "HET", "PACK")
	}
	record := func(_ context.Context, c Command) (string, error) {
		all = append(all, c)
		return "", nil
	}
	for _, env := range []string{het, "JOB_NODELIST=a,b NTASKS=3 NTASKS_PER_NODE=2 TASKS_PER_NODE=2(x2) JOB_CPUS_PER_NODE=2(x2) GPUS=3"} {
		a := at(t, version, env)
		// These fail for want of an answer, but have asked by then.
		_, _ = a.CountTasks(t.Context(), record), a.CountGPUs(t.Context(), record, true)
		_, _ = HasPlugin(t.Context(), record, "pmix")
		for _, a.withoutGPUs = range []bool{false, true} {
			for _, step := range []Step{{Hosts: hosts(t, "a,b")}, {Hosts: hosts(t, "a:2,b:2"), Ordered: true}, {Hosts: hosts(t, "a,b:3"), Ordered: true}} {
				c, err := a.Command(step)
				if err != nil {
					t.Fatal(err)
				}
				all = append(all, c)
			}
		}
	}
	return all
}

func TestCommandsKeepToEachVersionsOptions(t *testing.T) {
	table, err := os.ReadFile("testdata/srun-options.txt")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(table)) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		version, known := strings.Fields(line)[0], strings.Fields(line)[1:]
		for _, c := range commands(t, version) {
			for _, arg := range c.Args {
				name, _, _ := strings.Cut(arg, "=")
				if option, ok := strings.CutPrefix(name, "--"); ok && !slices.Contains(known, option) {
					t.Errorf("srun %s has no %s: %v", version, name, c.Args)
				}
			}
		}
	}
}

func TestWhatEachVersionIsGiven(t *testing.T) {
	for version, want := range map[string]string{
		"17.11.13":     "--nodes=2 --mem=0",
		"18.08.9":      "--nodes=2 --mem=0",
		"19.05.8":      "--nodes=2 --mem=0 SLURM_GPUS_PER_SOCKET=1",
		"20.02.7":      "--nodes=2 --mem=0 SLURM_GPUS_PER_SOCKET=1",
		"20.11.0":      "--nodes=2 --overlap --whole --mem=0 SLURM_GPUS_PER_SOCKET=1",
		"20.11.2":      "--nodes=2 --overlap --whole --mem=0 SLURM_GPUS_PER_SOCKET=1",
		"20.11.3":      "--nodes=2 --overlap --mem=0 SLURM_GPUS_PER_SOCKET=1",
		"21.08.8-2":    "--nodes=2 --overlap --mem=0 SLURM_GPUS_PER_SOCKET=1",
		"22.05.0":      "--nodes=2 --overlap SLURM_GPUS_PER_SOCKET=1",
		"23.02.8":      "--nodes=2 --overlap SLURM_GPUS_PER_SOCKET=1",
		"23.11.0-0rc1": "--overlap SLURM_GPUS_PER_SOCKET=1",
		"31.05.1":      "--overlap SLURM_GPUS_PER_SOCKET=1",
	} {
		a := at(t, version, "JOB_NODELIST=a,b TASKS_PER_NODE=1(x2) GPUS_ON_NODE=4")
		c, err := a.Command(Step{Hosts: hosts(t, "a,b:3"), Ordered: true})
		varying := slices.DeleteFunc(c.Args, func(arg string) bool { return !hasPrefix(arg, []string{"--nodes", "--overlap", "--whole", "--mem"}) })
		if got := strings.Join(append(varying, c.Env...), " "); err != nil || got != want || a.SharesGPUs() != (version >= "22") {
			t.Errorf("%s: got %s, %v, want %s", version, got, err, want)
		}
	}
}

func TestAnUnknownVersionIsTheNewest(t *testing.T) {
	a := read(t, "JOB_NODELIST=a")
	if err := a.AskVersion(t.Context(), prints("Welcome\n")); err == nil || !slices.Equal(a.sharing(nil), []string{"--overlap"}) {
		t.Error(err, a.sharing(nil))
	}
}

func TestTheUsersOptionsDisplaceThoseThatTheyContradict(t *testing.T) {
	if got := at(t, "21.08.8", "JOB_NODELIST=a").sharing([]string{"--exclusive", "--mem-per-cpu=1G"}); got != nil {
		t.Error(got)
	}
}
