package launcher

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/test/cluster"
)

// A fakeSite is a directory of programs that only look like the real ones, which is
// all that planning may ask of them.
type fakeSite struct {
	t   *testing.T
	dir string
}

func (s fakeSite) write(name, text string) string {
	path := filepath.Join(s.dir, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o755)); err != nil {
		s.t.Fatal(err)
	}
	return path
}

func (s fakeSite) compile(name, source string, flags ...string) string {
	path := s.write(name, "")
	gcc := exec.Command(cluster.Program(s.t, "gcc"), append([]string{"-o", path, s.write("source.c", source), "-Wl,--no-as-needed"}, flags...)...)
	if out, err := gcc.CombinedOutput(); err != nil {
		s.t.Fatalf("%v: %s", err, out)
	}
	return path
}

func newSite(t *testing.T) fakeSite {
	const emptyMain = "int main(void) { return 0; }"
	s := fakeSite{t, t.TempDir()}
	s.write("openmpi/mpirun", "#!/bin/sh\necho 'mpirun (Open MPI) 4.1.4'")
	s.write("hydra/mpirun", "#!/bin/sh\necho 'HYDRA build details:'")
	s.write("slurm/srun", "#!/bin/sh\necho pmi2")
	s.write("lsf/jsrun", "#!/bin/sh")
	s.write("hvd.py", "import horovod.torch")
	s.write("plain.py", "import torch")
	mpich := s.compile("libs/a/libmpi.so.12", `const char a[] = "MPICH Version:", b[] = "PMI_FD";`, "-shared")
	openmpi := s.compile("libs/b/libmpi.so.40", `const char a[] = "Open MPI v4";`, "-shared")
	s.compile("with-openmpi", emptyMain, openmpi)
	for name, build := range map[string][]string{
		"gloo-only": {"int GlooContext;"}, "mpich-only": {"int MPIContext;", mpich}, "both": {"int GlooContext, MPIContext;", openmpi},
	} {
		const horovod = "/lib/python3.12/site-packages/horovod/"
		s.compile(name+"/bin/python3.12", emptyMain)
		s.write(name+horovod+"__init__.py", "")
		s.compile(name+horovod+"torch/mpi_lib_v2.so", build[0], append(build[1:], "-shared")...)
	}
	return s
}

func TestTheChoiceOfBackend(t *testing.T) {
	s := newSite(t)
	inSlurm := []string{"SLURM_JOB_ID=1", "SLURM_JOB_NODELIST=a,b", "SLURM_TASKS_PER_NODE=2(x2)"}
	inLSF := []string{"LSB_JOBID=1", "LSB_HOSTS=a a b b"}
	const refused = Backend("refused")
	for _, c := range []struct {
		path, command string
		env           []string
		forced, want  Backend
		// says is in the plan's description, its warnings or the refusal.
		says string
	}{
		{"", "true", nil, "", Builtin, "HOROVOD_CONTROLLER=gloo"},
		{"openmpi", "true", nil, "", MPI, "-np 4 -H a:2,b:2"},
		{"openmpi", "true", nil, Builtin, Builtin, "--gloo"},
		{"", "true", nil, MPI, refused, "--mpi"},

		{"openmpi:gloo-only/bin", "python3.12 hvd.py", nil, "", Builtin, "built without MPI"},
		{"openmpi:gloo-only/bin", "python3.12 hvd.py", nil, MPI, MPI, "HOROVOD_CONTROLLER=gloo"},
		{"openmpi:mpich-only/bin", "python3.12 hvd.py", nil, "", Builtin, "does not fit"},
		{"openmpi:hydra:mpich-only/bin", "python3.12 hvd.py", nil, "", MPI, "hydra/mpirun -np 4"},
		{"openmpi:mpich-only/bin", "python3.12 hvd.py", nil, MPI, refused, "4 separate jobs"},
		{"openmpi:mpich-only/bin", "python3.12 plain.py", nil, MPI, MPI, "may load Horovod"},
		{"mpich-only/bin", "python3.12 hvd.py", []string{"HOROVOD_CONTROLLER=gloo"}, "", Builtin, "crashes"},
		{"hydra:both/bin", "python3.12 hvd.py", nil, "", Builtin, "HOROVOD_CONTROLLER=gloo"},
		{"", "./with-openmpi", nil, "", refused, "Open MPI"},
		{"hydra", "./with-openmpi", nil, "", refused, "the launcher is MPICH"},

		{"slurm:openmpi", "true", inSlurm, "", Srun, "--mpi=none"},
		{"slurm:mpich-only/bin", "python3.12 hvd.py", inSlurm, "", Srun, "--mpi=pmi2"},
		{"slurm:gloo-only/bin", "python3.12 hvd.py", inSlurm, "", Builtin, "slurm/srun --nodes=2"},
		{"slurm:openmpi", "./with-openmpi", inSlurm, "", MPI, "lacks the pmix plugin"},
		{"slurm", "./with-openmpi", inSlurm, "", refused, "4 separate jobs"},
		{"lsf:openmpi", "true", inLSF, "", Jsrun, "jsrun -n 2 -r 1 -a 2"},
		{"lsf:openmpi", "./with-openmpi", inLSF, "", MPI, "only Spectrum MPI"},
		{"lsf:openmpi", "./with-openmpi", inLSF, Jsrun, refused, "4 separate jobs"},
	} {
		path := s.dir + "/" + strings.ReplaceAll(c.path, ":", ":"+s.dir+"/")
		plan, err := NewPlan(t.Context(), Options{
			Command: strings.Fields(c.command), Dir: s.dir, Backend: c.forced, Environ: append([]string{"PATH=" + path}, c.env...),
			Hosts: []hostfile.Host{{Name: "a", Slots: 2}, {Name: "b", Slots: 2}},
		})
		var said strings.Builder
		got := refused
		if errors.Is(err, ErrLaunch) {
			said.WriteString(err.Error())
		} else if err != nil || plan.Describe(&said) != nil {
			t.Fatalf("%+v: %v", c, err)
		} else {
			got = plan.Backend
			wantPlainData(t, plan)
			said.WriteString(strings.Join(plan.Warnings, "\n"))
		}
		if got != c.want || !strings.Contains(said.String(), c.says) {
			t.Errorf("%+v: got %s, and\n%s", c, got, &said)
		}
	}
}

func TestOptionsThatTheBackendCannotHonourAreReported(t *testing.T) {
	plan, err := NewPlan(t.Context(), Options{
		Command: []string{"true"}, Backend: Builtin, MPIArgs: []string{"-v"}, SrunArgs: []string{"-v"}, RemoteShell: []string{"/bin/sh"}, SSHPort: 2222,
	})
	const want = "ignoring --mpi-args and --srun-args: the backend is built-in\n" +
		"ignoring -p: the remote shell is /bin/sh; put its options in --rsh"
	if err != nil || strings.Join(plan.Warnings, "\n") != want {
		t.Errorf("%+v, %v", plan, err)
	}
}
