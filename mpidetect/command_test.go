package mpidetect

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gorun/gorun/hostfile"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func launcher(name string) *Mpirun {
	return recognise("/mpi/bin/mpirun", map[string]string{
		"openmpi4": "mpirun (Open MPI) 4.1.4",
		"openmpi5": "mpirun (Open MPI) 5.0.1",
		"spectrum": "mpirun (IBM Spectrum MPI) 10.3.1.03rtm0",
		"hydra":    "HYDRA build details:",
		"intel":    "Intel(R) MPI Library for Linux* OS, Version 2021.17 Build 1",
		"pals":     "mpiexec version 1.8.0 revision 1",
	}[name])
}

func commandLine(t *testing.T, name, hosts string, job Job) string {
	t.Helper()
	var err error
	job.Hosts, err = hostfile.ParseList(hosts)
	if err != nil {
		t.Fatal(err)
	}
	job.Task, job.RemoteShell = []string{"TASK"}, "/gorun"
	c, err := launcher(name).Command(job)
	if err != nil {
		return "error: " + err.Error()
	}
	var unset []string
	for _, name := range c.Unset {
		unset = append(unset, "-u", name)
	}
	return strings.Join(slices.Concat(unset, c.Env, c.Args), " ")
}

func TestGoldenCommands(t *testing.T) {
	for _, name := range []string{"openmpi4", "openmpi5", "spectrum", "hydra", "intel", "pals"} {
		var got strings.Builder
		for _, test := range []struct {
			title, hosts string
			job          Job
		}{
			{"even slots", "a.x:2,b.x:2,c.x:1", Job{Forward: []string{"PATH", "A,B", "HOME"}}},
			{"uneven slots, from the second host", "a:1,b:2", Job{StartsMidList: true}},
			{"TCP, time stamps, an interface and gorun's binding", "a:2", Job{TCP: true, Timestamps: true, Unbound: true, Interfaces: []string{"ib0"}}},
			{"NCCL carries the data, and there are slots to spare", "a:2,b:2", Job{NCCL: true, NumProc: 1}},
			{"the user's options", "a:2", Job{BindingArgs: []string{"--BINDING"}, Args: []string{"--OPTION", "VALUE"}}},
		} {
			fmt.Fprintf(&got, "# %s\n%s\n", test.title, commandLine(t, name, test.hosts, test.job))
		}
		file := "testdata/" + name + ".golden"
		if *update {
			if err := os.WriteFile(file, []byte(got.String()), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if diff := cmp.Diff(readText(file), got.String()); diff != "" {
			t.Errorf("%s (go test -update rewrites it): %s", file, diff)
		}
	}
}

func TestUserReplacesDefaults(t *testing.T) {
	for _, test := range []struct{ launcher, args, variable, gone string }{
		{"openmpi4", "-mca pml ucx", "", "pml ob1"},
		{"openmpi4", "--gmca btl self,tcp", "", "^openib"},
		{"openmpi4", "", "OMPI_MCA_pml=ucx", "pml ob1"},
		{"openmpi4", "--mca mtl ofi", "", "pml ob1"},
		{"openmpi4", "", "OMPI_MCA_mtl=psm2", "^openib"},
		{"openmpi4", "", "OMPI_MCA_pml=^ob1", "pml ob1"},
		{"openmpi4", "", "OMPI_MCA_pml_ucx_tls=any", "pml ob1"},
		{"openmpi4", "", "OMPI_MCA_rmaps_base_mapping_policy=slot:PE=2", "--bind-to none"},
		{"intel", "", "I_MPI_PIN_DOMAIN=core", "I_MPI_PIN=0"},
		{"openmpi4", "-bind-to core", "", "--bind-to none"},
		{"openmpi4", "--map-by slot:PE=2", "", "--bind-to none"},
		{"openmpi4", "-mca btl_tcp_if_exclude lo", "", "if_include"},
		{"openmpi4", "--mca mca_base_env_list A", "", "-x"},
		{"openmpi5", "--map-by=node", "", "--map-by slot"},
		{"openmpi5", "--output tag", "", "--tag-output"},
		{"openmpi5", "--omca pml ucx", "", "pml ob1"},
		{"spectrum", "--rank-by slot", "", "--rank-by core"},
		{"hydra", "-prepend-pattern %r", "", " -l "},
		{"hydra", "-genvall", "", "-envlist"},
		{"intel", "-branch-count 4", "", "-branch-count 16"},
		{"pals", "--cpu-bind depth", "", "--cpu-bind none"},
	} {
		job := Job{Forward: []string{"A"}, Interfaces: []string{"ib0"}, NCCL: true}
		before := commandLine(t, test.launcher, "a", job)
		job.Args, job.Environ = strings.Fields(test.args), []string{test.variable}
		after := commandLine(t, test.launcher, "a", job)
		if !strings.Contains(before, test.gone) || strings.Contains(after, test.gone) || !strings.HasSuffix(after, test.args+" TASK") {
			t.Errorf("%+v:\nbefore: %s\nafter: %s", test, before, after)
		}
	}
}

func TestPlacementIsGoruns(t *testing.T) {
	for _, args := range []string{"-np 3", "--hostfile=f", "-x A -H b", "-v : other"} {
		if got := commandLine(t, "openmpi4", "a", Job{Args: strings.Fields(args)}); !strings.Contains(got, "would overrule") {
			t.Errorf("%s gave %s", args, got)
		}
	}
}

func TestManyHostsStartAtOnce(t *testing.T) {
	for name, want := range map[string]string{
		"openmpi4": "plm_rsh_num_concurrent 200", "openmpi5": "plm_ssh_num_concurrent 200", "intel": "-branch-count 200",
	} {
		if got := commandLine(t, name, "n[1-200]", Job{}); !strings.Contains(got, want) {
			t.Errorf("no %q in %s", want, got)
		}
	}
}

func TestTakeRemoteShell(t *testing.T) {
	for _, test := range []struct{ args, rest, command []string }{
		{[]string{"-x", "A"}, []string{"-x", "A"}, nil},
		{[]string{"-mca", "plm_rsh_args", "-p 2222", "-v"}, []string{"-v"}, []string{"ssh", "-p", "2222"}},
		{[]string{"--mca", "plm_rsh_args", "-q", "--mca", "plm_rsh_agent", "hop -x : rsh"}, nil, []string{"hop", "-x", "-q"}},
		{[]string{"-launcher-exec=/hop"}, nil, []string{"/hop"}},
	} {
		rest, command, err := TakeRemoteShell(test.args)
		if err != nil || !slices.Equal(rest, test.rest) || !slices.Equal(command, test.command) {
			t.Errorf("%q gave %q, %q, %v", test.args, rest, command, err)
		}
	}
	if _, _, err := TakeRemoteShell([]string{"-mca", "plm_rsh_args", "'"}); err == nil {
		t.Error("an open quote was taken")
	}
}

func FuzzSplitOptions(f *testing.F) {
	f.Add("--mca a -b -x=1 c : - --mca d")
	f.Fuzz(func(t *testing.T, line string) {
		var words []string
		for _, o := range splitOptions(strings.Fields(line)) {
			words = append(words, o.words...)
		}
		if !slices.Equal(words, strings.Fields(line)) {
			t.Errorf("%q came back as %q", line, words)
		}
	})
}

func TestNetworkEnv(t *testing.T) {
	links := []Link{{Interface: "eth0"}, {Interface: "ib0", Fabric: true}}
	for _, test := range []struct {
		family   Family
		host     int
		variable string
		want, no string
	}{
		{OpenMPI, 1, "", "OMPI_MCA_btl_tcp_if_include=ib0", "UCX_NET_DEVICES"},
		{OpenMPI, 0, "OMPI_MCA_btl_tcp_if_exclude=lo", "PRTE_MCA_prte_if_include=eth0 ", "btl_tcp_if_include"},
		{MPICH, 0, "FI_TCP_IFACE=x", "HYDRA_IFACE=eth0", "FI_TCP_IFACE"},
		{MPICH, 0, "", "FI_TCP_IFACE=eth0", "UCX_NET_DEVICES"},
		{MPICH, 0, "HYDRA_IFACE=x", "", "eth0"},
		{Intel, 1, "", "I_MPI_HYDRA_IFACE=ib0", "eth0"},
		{Cray, 0, "", "", "eth0"},
	} {
		got := strings.Join(test.family.NetworkEnv(links, []string{test.variable}, nil)[test.host], " ")
		if !strings.Contains(got, test.want) || strings.Contains(got, test.no) {
			t.Errorf("%+v: %s", test, got)
		}
	}
}
