package site

import (
	"strings"
	"testing"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
)

func TestWhatFrameworksAreTold(t *testing.T) {
	const address, rank, mpirun = "JAX_COORDINATOR_ADDRESS", "OMPI_COMM_WORLD_RANK", "OMPI_MCA_orte_hnp_uri"
	slots := []hostfile.Slot{{Host: "a", Size: 2, LocalSize: 1}, {Host: "b", Rank: 1, Size: 2, LocalSize: 1, HostIndex: 1}}
	for name, c := range map[string]struct {
		recipe Recipe
		login  string
		want   environ.Env
	}{
		"neither": {Recipe{}, "https_proxy=p", environ.Env{address: "", rank: "", "TF_CONFIG": "", "no_proxy": ""}},
		"JAX": {Recipe{JAX: true}, "https_proxy=p NO_PROXY=own CUDA_VISIBLE_DEVICES=4,6", environ.Env{
			address: "[fd00::1]:2", rank: "1", mpirun: "8192.0;tcp6://[fd00::1]:0", "no_proxy": "own,fd00::1,fd00::2", "JAX_LOCAL_DEVICE_IDS": "0,1"}},
		"JAX in Slurm":        {Recipe{JAX: true, Slurm: Slurm{InJob: true}}, "", environ.Env{address: "[fd00::1]:2", rank: "", "no_proxy": ""}},
		"JAX under Open MPI":  {Recipe{JAX: true}, mpirun + "=real", environ.Env{address: "[fd00::1]:2", mpirun: "real"}},
		"the user's port":     {Recipe{JAX: true}, "JAX_COORDINATOR_PORT=77", environ.Env{address: "[fd00::1]:77"}},
		"the user's address":  {Recipe{JAX: true}, address + "=own:1", environ.Env{address: "own:1"}},
		"a variable left out": {Recipe{JAX: true, Unset: []string{mpirun}}, "", environ.Env{mpirun: ""}},
		"both": {Recipe{JAX: true, TFConfig: true}, "http_proxy=p", environ.Env{address: "[fd00::1]:3", "no_proxy": "127.0.0.1,fd00::1,fd00::2",
			"TF_CONFIG": `{"cluster":{"worker":["[fd00::1]:2","[fd00::2]:2"]},"task":{"type":"worker","index":1}}`}},
	} {
		var peers []Peer
		for _, host := range []string{"a", "b"} {
			request := Request{Recipe: c.recipe, Host: hostfile.Host{Name: host, Slots: 1}}
			link := netprobe.Choice{Interface: "ib0", Address: "fd00::" + strings.NewReplacer("a", "1", "b", "2").Replace(host)}
			peers = append(peers, Peer{Host: request.Host, Link: link, Report: Report{Ports: []int{1, 2, 3}[:request.portsWanted()]}})
		}
		layouts, err := c.recipe.Lay(0, slots, peers)
		if err != nil {
			t.Fatal(err)
		}
		launch, err := bareHost(c.login, Request{Recipe: c.recipe}).Launch(layouts[1], Rank{Slot: slots[1]})
		if err != nil {
			t.Fatal(err)
		}
		for variable, want := range c.want {
			if got := launch.Env[variable]; got != want {
				t.Errorf("%s: %s is %q, want %q", name, variable, got, want)
			}
		}
	}
}
