package mpidetect

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/shlex"
)

func words(t *testing.T, line string) []string {
	t.Helper()
	args, err := shlex.Split(line)
	if err != nil {
		t.Fatal(err)
	}
	return args
}

func TestReadRequest(t *testing.T) {
	list := strings.Fields
	for line, want := range map[string]Request{
		"-x A -x B=1 --x=C=2 -report-bindings":                   {Env: list("A B=1 C=2"), Rest: list("-report-bindings")},
		"-genv A -1 -genv B=2 -env C d=e -genvlist D,E -genvall": {Env: list("A=-1 B=2 C=d=e D E")},
		"-genv A ''": {Env: list("A=")},
		"--mca mca_base_env_list 'A=1;B' --unset-env C":                {Env: list("A=1 B"), Unset: list("C")},
		"--mca pml ucx -gpu --unknown a b":                             {Rest: list("--mca pml ucx -gpu --unknown a b")},
		"-x A numactl -l -x B":                                         {Env: list("A"), Wrapper: list("numactl -l -x B")},
		"--oversubscribe valgrind":                                     {Rest: list("--oversubscribe"), Wrapper: list("valgrind")},
		"-np 3 -N 2 -H a,b --hostfile=f":                               {NumProc: 3, RanksPerHost: 2, Hosts: "a,b", Hostfile: "f"},
		"-wdir /w --output-filename o --timestamp-output --tag-output": {Dir: "/w", OutputDir: "o", Timestamps: true},
		"--stdin 1 -gdb -mca plm_rsh_no_tree_spawn 0":                  {Ineffective: list("--stdin -gdb")},
		"-bootstrap-exec-args '-p 22'":                                 {RemoteShell: list("ssh -p 22")},
	} {
		got, err := ReadRequest(words(t, line))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", line, err, diff)
		}
	}
	for line, want := range map[string]string{
		"-x": "-x needs a value", "-np many": `not "many"`, "-N 0": `not "0"`, "-v : other": "second program", "a : b": "second program",
	} {
		if _, err := ReadRequest(words(t, line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v; want %q", line, err, want)
		}
	}
}

func TestParameterEnv(t *testing.T) {
	rest, env := ParameterEnv(words(t, "-mca pml ucx -v --pmixmca gds hash"))
	if diff := cmp.Diff([][]string{{"-v"}, {"OMPI_MCA_pml=ucx", "PMIX_MCA_gds=hash"}}, [][]string{rest, env}); diff != "" {
		t.Error(diff)
	}
}

func TestOpenMPI5IsGivenTwoDashes(t *testing.T) {
	if got := commandLine(t, "openmpi5", "a", Job{BindingArgs: words(t, "-bind-to core -map-by slot")}); !strings.HasSuffix(got, " --bind-to core --map-by slot TASK") {
		t.Error(got)
	}
}

func TestTCPTakesOnlyTheFabric(t *testing.T) {
	for _, test := range []struct{ variable, args, want, no string }{
		{"", "", "UCX_TLS=^ib", ""},
		{"UCX_TLS=all", "", "UCX_TLS=^ib", ""},
		{"UCX_TLS=^gdr_copy,tcp", "", "UCX_TLS=^gdr_copy,ib", ""},
		{"UCX_TLS=rc_x,ud:aux,sm,cuda_copy,cuda_ipc", "", "UCX_TLS=sm,cuda_copy,cuda_ipc,tcp", ""},
		{"OMPI_MCA_btl=self,smcuda,openib", "", "OMPI_MCA_btl=self,smcuda,tcp", ""},
		{"OMPI_MCA_pml=ucx", "", "OMPI_MCA_pml=ob1", ""},
		{"FI_PROVIDER=efa", "", "FI_PROVIDER=tcp", ""},
		{"FI_PROVIDER=sockets", "--mca btl self,tcp", "OMPI_MCA_pml=ob1", "FI_PROVIDER OMPI_MCA_btl"},
	} {
		got := System{Environ: OpenMPI.TCPEnv([]string{test.variable}, words(t, test.args))}
		if name, value, _ := strings.Cut(test.want, "="); got.getenv(name) != value {
			t.Errorf("%+v: %s", test, got.Environ)
		}
		for name := range strings.FieldsSeq(test.no) {
			if got.getenv(name) != "" {
				t.Errorf("%+v: %s", test, got.Environ)
			}
		}
	}
}

func TestLastWords(t *testing.T) {
	for text, want := range map[string]LastWords{
		"Abort(9) on node 2 (rank 2 in comm 0): application called MPI_Abort(MPI_COMM_WORLD, 9) - process 2": {Aborted: true, Code: 9},
		"application called MPI_Abort(MPI_COMM_WORLD, -1) - process 2":                                       {Aborted: true, Code: -1},
		"MPI_ABORT was invoked on rank 2 in communicator MPI_COMM_WORLD\nwith errorcode 7.":                  {Aborted: true, Code: 7},
		"  Errorcode: 3": {Aborted: true, Code: 3},
		"[a:1] *** An error occurred in Socket closed\n1\n2\n3\n4\n5": {LostPeer: true},
		"dequeue_and_set_error(888): Communication error with rank 2": {LostPeer: true},
		"Communication error with rank 2\n1\n2\n3\n4":                 {},
		"ValueError: 3": {},
	} {
		if got := ReadLastWords(strings.Split(text, "\n")); got != want {
			t.Errorf("%q: %+v", text, got)
		}
	}
}

func TestRelayed(t *testing.T) {
	const invoked = "MPI_ABORT was invoked on rank 2 in communicator MPI_COMM_WORLD"
	for _, test := range []struct {
		launcher, previous, line string
		rank                     int
		words                    []string
	}{
		{"openmpi5", "", "[1,3]<stderr>: text", 3, []string{"text"}},
		{"openmpi4", invoked, "with errorcode 9.", 2, []string{invoked, "with errorcode 9."}},
		{"openmpi4", "", "text", 0, nil},
		{"hydra", "", "[1,3]<stderr>: text", 0, nil},
	} {
		if rank, words := launcher(test.launcher).Relayed(test.previous, test.line); rank != test.rank || !cmp.Equal(words, test.words) {
			t.Errorf("%+v: %d, %q", test, rank, words)
		}
	}
}
