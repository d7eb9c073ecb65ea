package environ

import (
	"strings"
	"testing"

	"github.com/gorun/gorun/hostfile"
)

func wantList(t *testing.T, e Env, want string) {
	t.Helper()
	if got := strings.Join(e.List(), " "); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestLaterEntriesWinAndDefaultsYield(t *testing.T) {
	e := From([]string{"B=1", "A=x=y", "B=2", "EMPTY=", "no value", "GONE=1"})
	e.Default("B=3", "EMPTY=4", "C=5")
	e.Remove("GONE", "NEVER")
	wantList(t, e, "A=x=y B=2 C=5 EMPTY=")
}

func TestForSlotGivesBothFamiliesOfNames(t *testing.T) {
	e := From(ForSlot(hostfile.Slot{Host: "b", Rank: 5, Size: 6, LocalRank: 1, LocalSize: 2, HostIndex: 3}))
	for name, want := range (Env{
		"RANK": "5", "HOROVOD_RANK": "5", "WORLD_SIZE": "6", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2", "NODE_RANK": "3", "HOROVOD_HOSTNAME": "b",
	}) {
		if e[name] != want {
			t.Errorf("%s is %q, want %q", name, e[name], want)
		}
	}
	// Otherwise a gorun that a rank starts would hand them on.
	for name := range e {
		if !OfTask(name) {
			t.Errorf("%s describes a rank, but is forwarded", name)
		}
	}
}

func TestWhatTravels(t *testing.T) {
	for kind, names := range map[string]string{
		"host": "HOSTNAME SSH_AUTH_SOCK CUDA_VISIBLE_DEVICES CUDA_VISIBLE_DEVICES_ORIG BASH_FUNC_module%% SLURM_GPUS_ON_NODE _",
		"task": "RANK MASTER_ADDR PMIX_SERVER_URI2 OMPI_COMM_WORLD_RANK SLURM_STEP_ID",
		"job":  "PATH HOSTS MY_RANK rank MASTER_PORT OMPI_MCA_btl PMIX_MCA_gds SLURM_JOB_ID CUDA_DEVICE_ORDER *",
	} {
		for name := range strings.FieldsSeq(names) {
			if OfHost(name) != (kind == "host") || OfTask(name) != (kind == "task") {
				t.Errorf("%s is not taken for the %s's", name, kind)
			}
		}
	}
}
