package slurm

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gorun/gorun/hostfile"
)

// environ turns "A=1 /B=2" into the variables SLURM_A and B of a job.
func environ(text string) []string {
	env := []string{"SLURM_JOB_ID=7"}
	for entry := range strings.FieldsSeq(text) {
		env = append(env, strings.TrimPrefix("SLURM_"+entry, "SLURM_/"))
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

func TestVariablesThatDisagreeGiveTheJobThatWasGranted(t *testing.T) {
	const (
		two   = "JOB_NODELIST=a,b /SLURMD_NODENAME=a "
		batch = two + "/ENVIRONMENT=BATCH PROCID=0 GTIDS=0 "
		step  = " NTASKS=8 NTASKS_PER_NODE=4 STEP_ID=0 STEP_NUM_TASKS=8 STEP_TASKS_PER_NODE=4(x2) STEP_GPUS=0,1,2"
	)
	for _, row := range []struct{ name, env, want string }{
		{"-n2 --ntasks-per-node=4", "JOB_NODELIST=a NTASKS=2 NTASKS_PER_NODE=4 TASKS_PER_NODE=4", "a:2"},
		{"-n6 --ntasks-per-node=4", two + "NTASKS=6 NTASKS_PER_NODE=4 TASKS_PER_NODE=4(x2) JOB_CPUS_PER_NODE=4(x2)", "a:3,b:3"},
		{"CR_Pack_Nodes", two + "NTASKS=8 NTASKS_PER_NODE=4 TASKS_PER_NODE=7,1", "a:4,b:4"},
		{"--hint=nomultithread", two + "NTASKS=2 TASKS_PER_NODE=1(x2) THREADS_PER_CORE=1 GPUS_ON_NODE=4", "a:4,b:4"},
		{"the same, and one task a node", two + "NTASKS=2 NTASKS_PER_NODE=1 TASKS_PER_NODE=1(x2) THREADS_PER_CORE=1 GPUS_ON_NODE=4", "a:1,b:1"},
		{"the same, and --gpus-per-task", two + "NTASKS=2 GPUS_PER_TASK=4 TASKS_PER_NODE=1(x2) THREADS_PER_CORE=1 GPUS_ON_NODE=4", "a:1,b:1"},
		{"--ntasks-per-core=1", two + "NTASKS_PER_CORE=1 TASKS_PER_NODE=2(x2) GPUS_ON_NODE=4", "a:4,b:4"},
		{"--gpus=a100", "JOB_NODELIST=a GPUS=a100 TASKS_PER_NODE=2", "a:1"},
		{"--gpus=1g.5gb,2080ti:2", "JOB_NODELIST=a GPUS=1g.5gb,2080ti:2 TASKS_PER_NODE=8", "a:3"},
		{"submitted from a step", batch + "TASKS_PER_NODE=1(x2) JOB_GPUS=2,3" + step, "a:2,b:2"},
		{"the same, with tasks", batch + "TASKS_PER_NODE=2,1 JOB_GPUS=2,3" + step + " NTASKS=3", "a:2,b:1"},
		{"the same, with --gpus-per-task", batch + "TASKS_PER_NODE=1(x2) JOB_GPUS=2,3 GPUS_PER_TASK=2" + step, "a:1,b:1"},
		{"submitted from a job with --gpus-per-task", batch + "TASKS_PER_NODE=1(x2) GPUS_ON_NODE=3 GPUS_PER_NODE=3 GPUS_PER_TASK=1 NTASKS=4", "a:3,b:3"},
		{"-n6 --ntasks-per-gpu=2", batch + "TASKS_PER_NODE=4(x2) GPUS_ON_NODE=2 NTASKS_PER_GPU=2 NTASKS=6", "a:3,b:3"},
		{"a node with no task", two + "NTASKS=1 TASKS_PER_NODE=1,0", "a:1,b:0"},
		{"submitted from a shell", batch + "TASKS_PER_NODE=1(x2) GPUS_ON_NODE=4 NTASKS=2 STEP_ID=0 STEP_NUM_TASKS=2 PTY_PORT=1", "a:4,b:4"},
		{"submitted from a job with GPUs", batch + "TASKS_PER_NODE=1(x2) GPUS_PER_NODE=4", "a:1,b:1"},
		{"submitted from a heterogeneous job", batch + "TASKS_PER_NODE=2,1 HET_SIZE=1 JOB_ID_HET_GROUP_0=6 JOB_NODELIST_HET_GROUP_0=z", "a:2,b:1"},
		{"heterogeneous, before 20.02", "PACK_SIZE=2 JOB_NODELIST=a JOB_NODELIST_PACK_GROUP_0=a JOB_NODELIST_PACK_GROUP_1=b TASKS_PER_NODE_PACK_GROUP_1=3", "a:1,b:3"},
		{"no layout", two + "NTASKS=3 JOB_NUM_NODES=5", "a:2,b:1"},
		{"only nodes", two, "a:1,b:1"},
	} {
		a := read(t, row.env)
		if got := hostfile.Format(a.Hosts()); got != row.want || a.Tasks != 1 {
			t.Errorf("%s: got %s in a step of %d, want %s", row.name, got, a.Tasks, row.want)
		}
	}
}

func TestAJobIDAloneIsNoAllocation(t *testing.T) {
	if a, err := Read(environ("")); a != nil || err != nil {
		t.Error(a, err)
	}
}

// prints is an srun that prints the text and succeeds.
func prints(text string) Srun {
	return func(context.Context, Command) (string, error) { return text, nil }
}

func TestABareSrunSettlesAnOpenLayout(t *testing.T) {
	for out, want := range map[string]string{"task a\nsrun: Warning\ntask b\ntask a\ntask a\n": "a:3,b:1", "task a\n": "a:2,b:2"} {
		a := read(t, "JOB_NODELIST=a,b NTASKS=4 NTASKS_PER_NODE=3 TASKS_PER_NODE=3(x2)")
		err := a.CountTasks(t.Context(), prints(out))
		if got := hostfile.Format(a.Hosts()); got != want || (err == nil) != strings.Contains(out, "task b") {
			t.Errorf("got %s and %v, want %s", got, err, want)
		}
	}
	if err := read(t, "JOB_NODELIST=a,b NTASKS=6 NTASKS_PER_NODE=3 TASKS_PER_NODE=3(x2)").CountTasks(t.Context(), prints("")); err != nil {
		t.Errorf("srun was asked for a layout that is plain: %v", err)
	}
}

func TestWhatCannotBeParsedIsAnError(t *testing.T) {
	for env, want := range map[string]string{
		"JOB_NODELIST=n[1- TASKS_PER_NODE=1":                "SLURM_JOB_NODELIST",
		"JOB_NODELIST=n[1-99999999] TASKS_PER_NODE=1":       "limit",
		"JOB_NODELIST=a TASKS_PER_NODE=1(x99999999)":        "SLURM_TASKS_PER_NODE",
		"JOB_NODELIST=a,b TASKS_PER_NODE=2(x":               "not a count",
		"JOB_NODELIST=a TASKS_PER_NODE=2 NTASKS=-3":         "SLURM_NTASKS",
		"JOB_NODELIST=a TASKS_PER_NODE=2 GPUS=a100:some":    "SLURM_GPUS",
		"JOB_NODELIST=a TASKS_PER_NODE=2 GPUS_ON_NODE=many": "SLURM_GPUS_ON_NODE",
		"JOB_NODELIST=a TASKS_PER_NODE=2 HET_SIZE=129":      "limit",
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

func TestAnAllocationSurvivesGob(t *testing.T) {
	a, decoded := at(t, "19.05.8", "JOB_NODELIST=a,b TASKS_PER_NODE=1(x2) GPUS=3"), new(Allocation)
	var data bytes.Buffer
	err := errors.Join(a.CountGPUs(t.Context(), prints("gpus a 1 \ngpus b 2 \n"), false), gob.NewEncoder(&data).Encode(a), gob.NewDecoder(&data).Decode(decoded))
	if err != nil || !reflect.DeepEqual(a, decoded) {
		t.Errorf("got %v, %v, want %v", decoded, err, a)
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
		if hosts := a.Hosts(); slices.ContainsFunc(hosts, func(h hostfile.Host) bool { return h.Name == "" }) ||
			!slices.ContainsFunc(hosts, func(h hostfile.Host) bool { return h.Slots > 0 }) {
			t.Fatalf("hosts %v", hosts)
		}
		a.InBlocks(a.Hosts())
	})
}
