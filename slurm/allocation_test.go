package slurm

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/gorun/gorun/hostfile"
)

// environ turns "A=1 B=2" into the variables SLURM_A and SLURM_B of a job.
func environ(text string) []string {
	env := []string{"SLURM_JOB_ID=7"}
	for entry := range strings.FieldsSeq(text) {
		env = append(env, "SLURM_"+entry)
	}
	return env
}

func read(t *testing.T, text string) *Allocation {
	t.Helper()
	a, err := Read(environ(text))
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func hosts(t *testing.T, list string) []hostfile.Host {
	t.Helper()
	hosts, err := hostfile.ParseList(list)
	if err != nil {
		t.Fatal(err)
	}
	return hosts
}

func TestSlots(t *testing.T) {
	for env, want := range map[string]string{
		"JOB_NODELIST=a,b NTASKS=8 TASKS_PER_NODE=4(x2) GPUS_ON_NODE=4":                     "a:4,b:4",
		"JOB_NODELIST=a,b,c NTASKS=7 TASKS_PER_NODE=5,1(x2)":                                "a:5,b:1,c:1",
		"JOB_NODELIST=a,b TASKS_PER_NODE=1(x2) GPUS_ON_NODE=4":                              "a:4,b:4",
		"JOB_NODELIST=a,b NTASKS=2 TASKS_PER_NODE=1(x2) GPUS_ON_NODE=2":                     "a:1,b:1",
		"NODELIST=a,b TASKS_PER_NODE=1(x2) JOB_GPUS=0,3":                                    "a:2,b:2",
		"JOB_NODELIST=a,b TASKS_PER_NODE=1(x2) GPUS_PER_NODE=a100:3":                        "a:3,b:3",
		"JOB_NODELIST=a,b TASKS_PER_NODE=8(x2)":                                             "a:8,b:8",
		"JOB_NODELIST=a,b TASKS_PER_NODE=1 STEP_ID=0 JOB_CPUS_PER_NODE=4,8 CPUS_PER_TASK=2": "a:2,b:4",
		"HET_SIZE=2 JOB_NODELIST=a JOB_NODELIST_HET_GROUP_0=a TASKS_PER_NODE_HET_GROUP_0=2 " +
			"JOB_NODELIST_HET_GROUP_1=b,a TASKS_PER_NODE_HET_GROUP_1=3,1": "a:3,b:3",
	} {
		if got := hostfile.Format(read(t, env).Hosts()); got != want {
			t.Errorf("%s: got %s, want %s", env, got, want)
		}
	}
}

func TestWhatIsNotUnderstoodIsAnError(t *testing.T) {
	for env, want := range map[string]string{
		"TASKS_PER_NODE=1":                                  "SLURM_JOB_NODELIST is not set",
		"JOB_NODELIST=a":                                    "SLURM_TASKS_PER_NODE is not set",
		"JOB_NODELIST=n[1- TASKS_PER_NODE=1":                "SLURM_JOB_NODELIST",
		"JOB_NODELIST=n[1-99999999] TASKS_PER_NODE=1":       "limit",
		"JOB_NODELIST=a TASKS_PER_NODE=1(x99999999)":        "SLURM_TASKS_PER_NODE",
		"JOB_NODELIST=a,b TASKS_PER_NODE=2(x":               "not a count",
		"JOB_NODELIST=a,b TASKS_PER_NODE=2":                 "counts for 1 nodes",
		"JOB_NODELIST=a TASKS_PER_NODE=2 NTASKS=3":          "adds up to 2",
		"JOB_NODELIST=a TASKS_PER_NODE=2 JOB_NUM_NODES=2":   "SLURM_JOB_NUM_NODES is 2",
		"JOB_NODELIST=a TASKS_PER_NODE=2 GPUS_ON_NODE=many": "SLURM_GPUS_ON_NODE",
		"JOB_NODELIST=a TASKS_PER_NODE=2 HET_SIZE=2":        "_HET_GROUP_0 is not set",
	} {
		if a, err := Read(environ(env)); a != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", env, err, want)
		}
	}
}

func TestOnlyALaterTaskOfARealStepIsExtra(t *testing.T) {
	for env, want := range map[string]bool{
		"PROCID=0": false, "PROCID=0 STEP_ID=0": false, "PROCID=1 STEP_ID=0": true, "PROCID=1 STEP_ID=4294967290": false,
	} {
		if ExtraTask(environ(env)) != want {
			t.Errorf("%s: want %v", env, want)
		}
	}
}

func TestGPUsThatTheVariablesHideAreAskedFor(t *testing.T) {
	for want, srun := range map[string]Srun{
		"a:1,b:4,c:2": func(context.Context, Command) (string, error) { return "gpus b 4 \ngpus a 1 \ngpus c  0,1\n", nil },
		"a:3,b:2,c:2": func(context.Context, Command) (string, error) { return "", errors.New("busy") },
	} {
		a := read(t, "JOB_NODELIST=a,b,c TASKS_PER_NODE=1(x3) GPUS=7")
		_ = a.CountGPUs(t.Context(), srun, false) // the counts tell
		if got := hostfile.Format(a.Hosts()); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestALayoutIsSpeltOutUnlessBlocksGiveIt(t *testing.T) {
	a := read(t, "JOB_NODELIST=a,b,c TASKS_PER_NODE=5,1(x2) JOB_CPUS_PER_NODE=5,1(x2)")
	for list, want := range map[string]string{
		"a:5,b:1,c:1": "--ntasks=7 --nodelist=a,b,c --distribution=block",
		"a:6,b:2":     "--ntasks=8 --nodelist=a,b --distribution=block",
		"a:2,b:2":     "--ntasks=4 --nodelist=a,a,b,b --distribution=arbitrary",
		"c,A.example": "--ntasks=2 --nodelist=c,a --distribution=arbitrary",
	} {
		c, err := a.Command(Step{Hosts: hosts(t, list), Ordered: true, Task: []string{"task"}})
		if got := strings.Join(c.Args, " "); err != nil || !strings.Contains(got, want) || a.InBlocks(hosts(t, list)) != strings.HasSuffix(want, "block") {
			t.Errorf("%s: %s, %v", list, got, err)
		}
	}
	if _, err := a.Command(Step{Hosts: hosts(t, "a,z")}); err == nil || !strings.Contains(err.Error(), "z, outside") {
		t.Error(err)
	}
}

func TestAStepDoesNotInheritTheJobsShape(t *testing.T) {
	a := read(t, "JOB_NODELIST=a NTASKS=4 TASKS_PER_NODE=4 GPUS_PER_TASK=1 CPUS_PER_TASK=2 CONF=/etc/slurm.conf")
	c, err := a.Command(Step{Hosts: hosts(t, "a")})
	if want := []string{"SLURM_CPUS_PER_TASK", "SLURM_GPUS_PER_TASK"}; err != nil || !slices.Equal(c.Unset, want) {
		t.Error(c.Unset, err)
	}
}

func FuzzRead(f *testing.F) {
	f.Add("JOB_NODELIST=solo,r7-[09-10],g[002,005] TASKS_PER_NODE=1,4(x4) GPUS=a:3 JOB_CPUS_PER_NODE=2(x5)")
	f.Add("HET_SIZE=1 JOB_NODELIST_HET_GROUP_0=r[1-2]c[1-2]n[1,3] NTASKS_PER_NODE_HET_GROUP_0=2 STEP_ID=0")
	f.Fuzz(func(t *testing.T, text string) {
		a, err := Read(environ(text))
		if err != nil || a == nil {
			return
		}
		if hosts := a.Hosts(); len(hosts) == 0 || slices.ContainsFunc(hosts, func(h hostfile.Host) bool { return h.Slots < 1 || h.Name == "" }) {
			t.Fatalf("hosts %v", hosts)
		}
		a.InBlocks(a.Hosts())
	})
}
