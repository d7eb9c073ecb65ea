package site

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
	"github.com/gorun/gorun/launcher/internal/hostside/task"
)

// bareHost is a host with no GPU and no NCCL file, whatever this machine has.
func bareHost(login string, request Request) *Host {
	h := &Host{Request: request, devices: func() (none hostinfo.Devices) { return none }}
	h.env = h.jobEnv(strings.Fields(login))
	return h
}

func launchOf(t *testing.T, h *Host, local, ranks int, standIn *task.Request) Launch {
	t.Helper()
	launch, err := h.Launch(Layout{Link: netprobe.Choice{Interface: "ib0", Address: "10.0.0.1"}},
		Rank{Slot: hostfile.Slot{Rank: local, Size: ranks, LocalRank: local, LocalSize: ranks}, StandIn: standIn, Own: []string{"OWN=secret"}})
	if err != nil {
		t.Fatal(err)
	}
	return launch
}

func TestWhoseValueWins(t *testing.T) {
	h := bareHost("A=login B=login C=login D=login USER=bob HOME=/bob TMPDIR=/own", Request{Recipe: Recipe{
		Forward:  strings.Fields("B=forward C=forward USER=ada HOME=/ada TMPDIR=/no/such/dir GLOO_SOCKET_IFNAME=mine"),
		Set:      []string{"C=flag"},
		Unset:    []string{"D", "TP_SOCKET_IFNAME"},
		Defaults: []string{"A=default", "E=default"},
	}})
	env := launchOf(t, h, 0, 1, nil).Env
	for name, want := range (environ.Env{
		"A": "login", "B": "forward", "C": "flag", "D": "", "E": "default", "HOME": "/bob", "TMPDIR": "/own",
		"GLOO_SOCKET_IFNAME": "mine", "TP_SOCKET_IFNAME": "", "NCCL_SOCKET_IFNAME": "ib0",
	}) {
		if env[name] != want {
			t.Errorf("%s is %q, want %q", name, env[name], want)
		}
	}
}

func TestNotesSayWhatGorunSetAndNothingOfTheUsers(t *testing.T) {
	h := bareHost("LOGIN=secret", Request{Recipe: Recipe{
		Forward: strings.Fields("TOKEN=secret http_proxy=http://secret NO_PROXY=secret"), Set: []string{"FLAG=secret"},
	}})
	notes := strings.Join(launchOf(t, h, 0, 100_000, nil).Notes, "\n")
	for _, want := range []string{"NCCL_SOCKET_IFNAME=ib0", "OMP_NUM_THREADS=1", "no_proxy"} {
		if !strings.Contains(notes, want) || strings.Contains(notes, "secret") {
			t.Errorf("want %s and no secret in %q", want, notes)
		}
	}
}

func TestGPUsOfEachRank(t *testing.T) {
	for _, c := range []struct {
		list, want  string
		tf, standIn bool
	}{
		{list: "4,5,6", want: "4,5,6 4,5,6"},
		{list: "MIG-a,MIG-b", want: "MIG-a MIG-b MIG-a"},
		{list: "MIG-a,MIG-b,MIG-c,MIG-d", want: "MIG-a MIG-b", tf: true},
		{list: "4,5,6", want: "4 5,6", tf: true},
		{list: "4,5,6", want: "4,5,6", tf: true},
		{list: "4,5", want: "4 5 4", tf: true},
		{list: "4,5", want: "4,5 4,5 4,5", tf: true, standIn: true},
	} {
		h := bareHost("CUDA_VISIBLE_DEVICES="+c.list, Request{Recipe: Recipe{TFConfig: c.tf}})
		var standIn *task.Request
		if c.standIn {
			standIn = &task.Request{}
		}
		want := strings.Fields(c.want)
		for local := range want {
			if got := launchOf(t, h, local, len(want), standIn).Env["CUDA_VISIBLE_DEVICES"]; got != want[local] {
				t.Errorf("%+v: rank %d sees %s", c, local, got)
			}
		}
	}
}

func TestGPUsOutsideTheGivenOnes(t *testing.T) {
	for _, c := range []struct {
		login, allocation  string
		problems, warnings int
	}{
		{"", "job 1", 0, 0},
		{"CUDA_VISIBLE_DEVICES=1,0,2", "job 1", 0, 0},
		{"CUDA_VISIBLE_DEVICES=1,2", "job 1", 1, 0},
		{"CUDA_VISIBLE_DEVICES=", "job 1", 1, 0},
		{"HIP_VISIBLE_DEVICES=1,2", "job 1", 1, 0},
		{"CUDA_VISIBLE_DEVICES=1,2", "", 0, 1},
	} {
		h := bareHost(c.login, Request{Recipe: Recipe{Allocation: c.allocation}, Host: hostfile.Host{GPUs: []string{"0", "1"}}})
		if problems, warnings := h.checkGPUs(); len(problems) != c.problems || len(warnings) != c.warnings {
			t.Errorf("%+v: got %v and %q", c, problems, warnings)
		}
	}
}

func TestNCCLFilesAreReadInItsOrder(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"site":       "NCCL_DEBUG=WARN\nNCCL_SOCKET_IFNAME==site",
		".nccl.conf": "#NCCL_SOCKET_IFNAME=old\nNCCL_SOCKET_IFNAME=home\nNCCL_SOCKET_IFNAME=later\n",
		"windows":    "\ufeffNCCL_SOCKET_IFNAME = named\t\r\n",
		"silent":     "NCCL_DEBUG=INFO\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for entry, want := range map[string]ncclChoice{
		"NCCL_SOCKET_IFNAME=own": {value: "own"},
		"NCCL_CONF_FILE=":        {"home", dir + "/.nccl.conf", false},
		"NCCL_CONF_FILE=windows": {"named", dir + "/windows", true},
		"NCCL_CONF_FILE=silent":  {"=site", dir + "/site", false},
		"HOME=/no/such/dir":      {"=site", dir + "/site", false},
	} {
		if got := readNCCLChoice(environ.From([]string{"HOME=" + dir, entry}), dir, dir+"/site"); got != want {
			t.Errorf("%s: got %#v, want %#v", entry, got, want)
		}
	}
}

func TestNCCLNotation(t *testing.T) {
	for value, want := range map[string]string{
		"": "lo eth1 eth10 ib0", "eth1": "eth1 eth10", "=eth1": "eth1", "ib,,lo": "lo ib0", "^eth,lo": "ib0", "^=eth1": "lo eth10 ib0", "=eth": "",
	} {
		got := slices.DeleteFunc(strings.Fields("lo eth1 eth10 ib0"), func(name string) bool { return !ncclChoice{value: value}.admits(name) })
		if strings.Join(got, " ") != want {
			t.Errorf("%q admits %q, want %s", value, got, want)
		}
	}
	all := []net.Interface{{Name: "eth1"}, {Name: "eth10"}, {Name: "ib0"}}
	for want, link := range map[string]netprobe.Choice{
		"ib0": {Interface: "ib0"}, "=ib0,eth1": {Interface: "ib0", Also: "eth1"}, "eth1,eth10": {Interface: "eth1", Also: "eth10"},
	} {
		if got := ncclList(link, all); got != want {
			t.Errorf("%+v: got %s, want %s", link, got, want)
		}
	}
}

func TestCompareSaysEachThingOnce(t *testing.T) {
	peer := func(name, machine, python string, gpus ...string) Peer {
		return Peer{Host: hostfile.Host{Name: name, GPUs: gpus}, Report: Report{Python: python, Network: netprobe.Info{Machine: machine}}}
	}
	peers := []Peer{peer("n1", "x", "/venv/python"), peer("n2", "x", "/bin/python"), peer("n3", "y", "/bin/python", "0"), peer("n4", "y", "", "1")}
	peers[0].Report.Warnings, peers[3].Report.Warnings = []string{"odd"}, []string{"odd"}
	warnings := (&Recipe{Python: "python"}).Compare(peers)
	for i := range warnings {
		warnings[i], _, _ = strings.Cut(warnings[i], ";")
	}
	want := []string{
		"n[1,4]: odd",
		"n[2-3]: python is /bin/python there, but /venv/python on n1",
		"n[1-2] are one machine, so their ranks repeat local ranks and would share GPUs",
	}
	if diff := cmp.Diff(want, warnings); diff != "" {
		t.Error(diff)
	}
}
