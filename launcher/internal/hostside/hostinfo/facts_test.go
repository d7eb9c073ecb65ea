package hostinfo

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/fxamacker/cbor/v2"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/mpidetect"
	"github.com/gorun/gorun/test/cluster"
)

func TestGatherChecksAScriptWithoutRunningIt(t *testing.T) {
	python := cluster.Program(t, "python3")
	dir := tree(t, map[string]string{
		"lib/numbers9/__init__.py": "open('ran', 'w')", "lib/numbers9-1.2.dist-info/METADATA": "Name: numbers9\nVersion: 1.2\n",
		"src/paths.py": "open('ran', 'w')", "ast.py": "open('ran', 'w')",
		"src/good.py":     "\ufeff'''Doc.'''\r\nimport os.path, numbers9\r\nopen('ran', 'w')\r\n",
		"src/missing.py":  "'''Doc.'''\nimport os\nfrom absent.deep import x\nimport gone, absent\n",
		"src/guarded.py":  "try:\n import absent\nexcept ImportError: pass\n",
		"src/extends.py":  "import sys\nsys.path.append('x')\nimport absent\n",
		"src/indirect.py": "import paths\nimport absent\n",
		"src/broken.py":   "import os\nprint 'x'\n",
		"src/direct*":     "#!" + python + "\nimport absent\n",
	})
	for line, want := range map[string]string{
		"-u src/good.py": "map[numbers9:1.2] []", "src/guarded.py": "map[] []", "src/extends.py": "map[] []", "src/indirect.py": "map[] []",
		"src/missing.py": "imports absent, gone, which", "-E src/good.py": "imports numbers9, which",
		"src/broken.py": "broken.py, line 2: ", "./src/direct": "imports absent, which",
	} {
		argv := strings.Fields(line)
		if strings.HasSuffix(line, ".py") {
			argv = append([]string{python}, argv...)
		}
		c := command{dir, argv, []string{"PYTHONPATH=" + dir + "/lib"}}
		found, problems := c.examinePython(t.Context(), python, &File{Path: lookup.Within(dir, argv[0])})
		if got := fmt.Sprint(found.Packages, problems); !strings.Contains(got, want) || !strings.HasPrefix(found.Version, "3.") {
			t.Errorf("%s: got Python %q and %s, want %q", line, found.Version, got, want)
		}
	}
	if lookup.IsFile(filepath.Join(dir, "ran")) {
		t.Error("the user's code was run")
	}
}

func TestGatherFindsMissingLibraries(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only ELF programs are examined")
	}
	cc := cluster.Program(t, "cc")
	dir := tree(t, map[string]string{
		"lib.c": "int f(void) { return 0; }", "main.c": "int f(void); int creat(); int main(void) { creat(\"ran\", 0600); return f(); }",
		"new.map": "NEW_2 { f; };", "old.map": "OLD_1 { f; };", "new/.keep": "", "old/.keep": "",
	})
	for _, args := range []string{
		"-shared -fPIC -o new/libf.so lib.c -Wl,--version-script=new.map", "-shared -fPIC -o old/libf.so lib.c -Wl,--version-script=old.map",
		"-o prog main.c -Lnew -lf", "-o noloader main.c lib.c -Wl,--dynamic-linker=/no/ld.so",
	} {
		cmd := exec.Command(cc, strings.Fields(args)...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	foreign, err := os.ReadFile(dir + "/prog")
	if err != nil {
		t.Fatal(err)
	}
	foreign[18] = 22 // e_machine
	if err := os.WriteFile(dir+"/foreign", foreign, 0o755); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ program, libraries, want string }{
		{"./prog", "new", "[]"}, {"./prog", "none", "cannot find libf.so"}, {"./prog", "old", "needs NEW_2"},
		{"./noloader", "", "needs the loader /no/ld.so"}, {"./foreign", "new", "is built for s390"},
	} {
		facts := Gather(t.Context(), dir, "", []string{c.program}, []string{"PATH=/nowhere", "LD_LIBRARY_PATH=" + c.libraries})
		if got := fmt.Sprint(facts.LibraryProblems); !strings.Contains(got, c.want) {
			t.Errorf("%s with %s: got %s, want %q", c.program, c.libraries, got, c.want)
		}
	}
	if lookup.IsFile(filepath.Join(dir, "ran")) {
		t.Error("the user's program was run")
	}
}

func TestFactsSurviveTheWire(t *testing.T) {
	dir := tree(t, map[string]string{"job.sh": "abc"})
	facts := Gather(t.Context(), dir, "", []string{"sh", "job.sh"}, []string{"PATH=" + dir + ":/bin"})
	const abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
	if facts.Script == nil || facts.Script.SHA256 != abc || facts.System.Arch == "" || facts.Limits.OpenFiles == 0 {
		t.Errorf("got %+v", facts)
	}
	facts.DirProblems = Gather(t.Context(), dir+"/gone", "", nil, []string{"PATH=" + dir}).DirProblems
	data, err := cbor.Marshal(facts)
	var received Facts
	if err == nil {
		err = cbor.Unmarshal(data, &received)
	}
	if err != nil || len(received.DirProblems) != 1 || !reflect.DeepEqual(received, facts) {
		t.Errorf("sent %+v, received %+v, %v", facts, received, err)
	}
}

func TestForeignSettings(t *testing.T) {
	env := []string{"OMPI_MCA_btl=tcp", "I_MPI_ROOT=/x", "MPIR_CVAR_X=1", "X=OMPI_MCA_"}
	for family, want := range map[mpidetect.Family]string{
		"": "[]", mpidetect.OpenMPI: "[I_MPI_ROOT MPIR_CVAR_X]", mpidetect.MPICH: "[I_MPI_ROOT OMPI_MCA_btl]", mpidetect.Intel: "[OMPI_MCA_btl]",
	} {
		if got := fmt.Sprint(foreignSettings(family, env)); got != want {
			t.Errorf("%s: got %s, want %s", family, got, want)
		}
	}
}
