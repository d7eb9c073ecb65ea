package slurm

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gorun/gorun/hostfile"
)

func TestTheUsersGPUsHoldOnEveryNode(t *testing.T) {
	const cuda = " /CUDA_VISIBLE_DEVICES="
	for _, row := range []struct{ name, env, node, own, want, hosts string }{
		{"not chosen", "JOB_GPUS=2,3" + cuda + "2,3", "b", "0,1", "0,1", "a:2,b:2"},
		{"renumbered by Slurm", "JOB_GPUS=2,3" + cuda + "0,1", "b", "4,5", "4,5", "a:2,b:2"},
		{"a subset", "JOB_GPUS=0,1,2,3" + cuda + "2,3", "b", "0,1,2,3", "2,3", "a:2,b:2"},
		{"of other GPUs there", "JOB_GPUS=0,1,2" + cuda + "1", "b", "1,2,3", "2", "a:1,b:1"},
		{"of renumbered GPUs", "JOB_GPUS=1,2,3" + cuda + "1,2", "a", "0,1,2", "1,2", "a:2,b:2"},
		{"never outside the job", "JOB_GPUS=2,3" + cuda + "0", "a", "2,3", "2", "a:1,b:1"},
		{"reordered", "JOB_GPUS=0,1" + cuda + "1,0", "b", "2,3", "3,2", "a:2,b:2"},
		{"none", "JOB_GPUS=0,1" + cuda, "b", "0,1", "", "a:1,b:1"},
		{"none, as -1", "JOB_GPUS=0,1" + cuda + "-1", "b", "0,1", "", "a:1,b:1"},
		{"a UUID here", "JOB_GPUS=0,1" + cuda + "GPU-5e", "a", "0,1", "GPU-5e", "a:1,b:1"},
		{"a UUID elsewhere", "JOB_GPUS=0,1" + cuda + "GPU-5e", "b", "0,1", "0,1", "a:1,b:1"},
		{"GPUs that Slurm does not manage", cuda + "2,3", "b", "", "2,3", "a:1,b:1"},
		{"on a login node", "/SLURMD_NODENAME= GPUS_PER_NODE=4" + cuda + "2,3", "b", "0,1,2,3", "2,3", "a:2,b:2"},
		{"hidden on a login node", "/SLURMD_NODENAME= GPUS_PER_NODE=2" + cuda, "b", "0,1", "0,1", "a:2,b:2"},
		{"a slice", "SHARDS_ON_NODE=1" + cuda + "0", "b", "3", "3", "a:1,b:1"},
		{"bound to a task", "STEP_ID=0 STEP_NUM_TASKS=2 GPUS_ON_NODE=2 GPUS_PER_NODE=2" + cuda + "0", "b", "0,1", "0,1", "a:2,b:2"},
	} {
		a, got := read(t, "JOB_NODELIST=a,b TASKS_PER_NODE=1(x2) /SLURMD_NODENAME=a "+row.env), row.own
		for _, choice := range a.ChosenGPUs() {
			got = choice.On(row.node, row.own)
		}
		if hosts := hostfile.Format(a.Hosts()); got != row.want || hosts != row.hosts {
			t.Errorf("%s: got %q and %s, want %q and %s", row.name, got, hosts, row.want, row.hosts)
		}
	}
}

func TestGPUsAreBorrowedOnlyWhereAStepCanOpenThem(t *testing.T) {
	const job = `JobId=7 JobName=wrap
   NumNodes=3 NumCPUs=3
     Nodes=n[1-2] CPU_IDs=0 Mem=0 GRES=gpu:a100:3(IDX:0-1,3),nic(IDX:0)
     Nodes=n3 CPU_IDs=0 Mem=0 GRES_IDX=gpu(IDX:2)
`
	for config, want := range map[string]map[string][]string{
		"TaskPlugin   = task/affinity\n":                        {"n1": {"0", "1", "3"}, "n2": {"0", "1", "3"}, "n3": {"2"}},
		"TaskPlugin   = task/cgroup\nConstrainDevices  = no\n":  {"n1": {"0", "1", "3"}, "n2": {"0", "1", "3"}, "n3": {"2"}},
		"TaskPlugin   = task/cgroup\nConstrainDevices  = yes\n": nil,
		"TaskPlugin   = affinity,cgroup\n":                      nil,
	} {
		a := read(t, "JOB_NODELIST=n[1-3] TASKS_PER_NODE=1(x3) GPUS=7")
		got, err := a.BorrowGPUs(t.Context(), func(_ context.Context, args ...string) (string, error) {
			if slices.Contains(args, "config") {
				return config, nil
			}
			return job, nil
		})
		c, _ := a.Command(Step{Hosts: hosts(t, "n1")})
		borrowed := want != nil
		if !cmp.Equal(got, want) || (err == nil) != borrowed || slices.Contains(c.Args, "--gres=none") != borrowed || (c.Env == nil) != borrowed {
			t.Errorf("%s: got %v, %v and %v", strings.Fields(config), got, err, c)
		}
	}
}

func TestGPUsThatMayBeLeftOverAreCheckedWithTheController(t *testing.T) {
	const none, two = "  Nodes=a CPU_IDs=0 Mem=0 GRES=gpu(IDX:)\n", "  Nodes=a CPU_IDs=0 Mem=0 GRES=gpu(IDX:2-3)\n"
	for _, row := range []struct{ version, submitHost, record, want string }{
		{"19.05.8", "login", none, "a:1"},
		{"19.05.8", "login", two, "a:2"},
		{"19.05.8", "login", "  Nodes=a CPU_IDs=0 Mem=0 GRES=gpu(CNT:3)\n", "a:3"},
		{"19.05.8", "login", "", "a:3"},
		{"22.05.8", "a", none, "a:1"},
		{"22.05.8", "login", none, "a:3"},
	} {
		a := at(t, row.version, "JOB_NODELIST=a TASKS_PER_NODE=1 /SLURMD_NODENAME=a JOB_GPUS=0,1,2 SUBMIT_HOST="+row.submitHost)
		_ = a.CheckGPUs(t.Context(), func(context.Context, ...string) (string, error) { return row.record, nil }) // the slots tell
		c, _ := a.Command(Step{Hosts: hosts(t, "a")})
		if got := hostfile.Format(a.Hosts()); got != row.want || (c.Env == nil) != (got == "a:1") {
			t.Errorf("%v: got %s and %v", row, got, c.Env)
		}
	}
}
