package mpidetect

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/shlex"

	"github.com/gorun/gorun/test/cluster"
)

const emptyMain = "int main(void) { return 0; }"

// library builds a shared library that holds text.
func library(t *testing.T, path, text string, flags ...string) string {
	t.Helper()
	return compile(t, path, `const char text[] = "`+text+`";`, append(flags, "-shared", "-fPIC", "-Wl,-soname,"+filepath.Base(path))...)
}

func link(t *testing.T, target, path string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(target, path); err != nil {
		t.Fatal(err)
	}
}

func summary(p Program) string {
	evidence := []string{"none", "installed", "guessed", "certain"}
	var words []string
	if p.Library != nil {
		words = append(words, fmt.Sprintf("%s %s %s", p.User, p.Library.Family, evidence[p.Evidence]))
	}
	if p.Horovod != nil && p.Horovod.Gloo {
		words = append(words, "Gloo "+evidence[p.Horovod.Evidence])
	}
	return strings.Join(words, ", ")
}

func checkCommands(t *testing.T, s System, tests map[string]string) {
	t.Helper()
	for command, want := range tests {
		argv, err := shlex.Split(strings.ReplaceAll(command, "DIR", s.Dir))
		if got := summary(s.Inspect(argv)); err != nil || got != want {
			t.Errorf("%s: %q, %v; want %q", command, got, err, want)
		}
	}
}

func TestLinkedLibraries(t *testing.T) {
	dir := t.TempDir()
	mpich := library(t, dir+"/mpich/libmpi.so.12", "MPICH Version:")
	library(t, dir+"/intel/libmpi.so.12", "MPICH Version: Intel(R) MPI Library")
	solver := library(t, dir+"/lib/libsolver.so", "", mpich)
	compile(t, dir+"/runpath", emptyMain, mpich, "-Wl,--enable-new-dtags,-rpath,$ORIGIN/mpich")
	compile(t, dir+"/rpath", emptyMain, mpich, "-Wl,--disable-new-dtags,-rpath,$ORIGIN/mpich")
	compile(t, dir+"/indirect", emptyMain, solver, "-Wl,--disable-new-dtags,-rpath,"+dir+"/lib:"+dir+"/intel")
	compile(t, dir+"/absent", emptyMain, library(t, dir+"/gone/libmpi_ibm.so.3", ""))
	compile(t, dir+"/foreign", emptyMain, library(t, dir+"/gone/libmpi.so", "HPE MPT"), "-Wl,-rpath,"+dir+"/gone")
	compile(t, dir+"/static", `const char text[] = "MPIR_Init_thread";`+emptyMain)
	link(t, "../rpath", dir+"/bin/alias")
	write(t, dir+"/short", readText(dir + "/rpath")[:100])
	write(t, dir+"/gpu.sh", "#!/bin/bash\nexport CUDA_VISIBLE_DEVICES=$LOCAL_RANK\nexec \"$@\"\n")
	write(t, dir+"/bin/near.sh", "exec $(dirname \"$0\")/alias")
	write(t, dir+"/loop.sh", "#!/bin/sh\n./loop.sh\n./loop.sh\n")
	write(t, dir+"/self", "#!"+dir+"/self")
	if err := syscall.Mkfifo(dir+"/pipe", 0o755); err != nil {
		t.Fatal(err)
	}
	checkCommands(t, System{Dir: dir, Environ: system().Environ}, map[string]string{
		"./runpath":                              "runpath MPICH certain",
		"LD_LIBRARY_PATH=intel ./runpath":        "runpath Intel MPI certain",
		"LD_LIBRARY_PATH=intel ./rpath":          "rpath MPICH certain",
		"./indirect":                             "indirect Intel MPI certain",
		"./absent":                               "absent Spectrum MPI certain",
		"./foreign":                              "foreign  certain",
		"./static":                               "static MPICH certain",
		"env -u X -C bin PATH=. alias":           "alias MPICH certain",
		"timeout -s INT 5 nice -n 1 ./rpath":     "rpath MPICH certain",
		"xargs ./rpath":                          "rpath MPICH guessed",
		"./gpu.sh ./rpath":                       "rpath MPICH guessed",
		"bin/near.sh":                            "alias MPICH guessed",
		"bash -eo pipefail -c 'cd bin; ./alias'": "alias MPICH guessed",
		os.Args[0]:                               "",
		"true":                                   "", "": "", "missing": "", "./short": "", "./loop.sh": "", "./self": "", "./pipe": "", "sh pipe": "",
	})
}

func TestPythons(t *testing.T) {
	dir := t.TempDir()
	ompi := library(t, dir+"/ompi/libmpi.so.40", "Open MPI v4")
	mpich := library(t, dir+"/mpich/libmpi.so.12", "MPICH Version:")
	const site = "/lib/python3.12/site-packages"
	install := func(where, extension, source string, flags ...string) {
		write(t, filepath.Join(where, strings.Split(extension, "/")[0], "__init__.py"), "raise SystemExit('imported')")
		compile(t, filepath.Join(where, extension), source, append(flags, "-shared", "-fPIC")...)
	}
	// The interpreter is a stand-in, since it must never run.
	compile(t, dir+"/conda/bin/python3.12", emptyMain)
	link(t, "python3.12", dir+"/conda/bin/python")
	install(dir+"/conda"+site, "horovod/torch/mpi_lib_v2.so", "int MPIContext;", mpich)
	install(dir+"/conda"+site, "mpi4py/MPI.cpython-312.so", "", ompi)
	install(dir+"/gloo", "horovod/tensorflow/mpi_lib.so", "int GlooContext;")
	link(t, dir+"/gloo/horovod", dir+"/user"+site+"/horovod")
	for name, shared := range map[string]string{"sealed": "false", "open": "True", "develop": "false", "wheel": "false"} {
		link(t, dir+"/conda/bin/python", dir+"/"+name+"/bin/python")
		write(t, dir+"/"+name+"/pyvenv.cfg", "home = "+dir+"/conda/bin\r\ninclude-system-site-packages = "+shared+"\r\n")
	}
	write(t, dir+"/develop"+site+"/easy-install.pth", "import sys\n# note\n"+dir+"/gloo\n")
	install(dir+"/wheel"+site, "mpi4py/MPI.mpich.cpython-312.so", "", mpich)
	link(t, ompi, dir+"/wheel/lib/libmpi.so.40")
	link(t, dir+"/conda", dir+"/pyenv/versions/3.12.1")
	link(t, dir+"/conda", dir+"/.conda/envs/ml")
	write(t, dir+"/pyenv/version", "3.12\n")
	write(t, dir+"/pyenv/shims/python", "#!/bin/sh\nexec pyenv exec python \"$@\"")

	for name, text := range map[string]string{
		"hvd.py":          "\ufeffimport os, horovod.torch as hvd\r\n",
		"plain.py":        "import torch  # not horovod\n",
		"optional.py":     "try:\n    import horovod.torch\nexcept ImportError:\n    pass\n",
		"mpi.py":          "def main():\n\tfrom mpi4py import MPI\n",
		"unused.py":       "def report():\n\tfrom mpi4py import MPI\n",
		"selftest.py":     "if __name__ == '__main__':\n\tfrom mpi4py import MPI\n",
		"caller.py":       "import mpi\nimport caller\n",
		"app/__main__.py": "from . import setup\n",
		"app/setup.py":    "import hvd\n",
		"direct":          "#!/usr/bin/env -S python -u\nimport horovod.torch\n",
		"console":         "#!" + dir + "/open/bin/python\nfrom app.setup import main\n",
		"job.sh":          "#!/bin/sh\nset -e\nmake it\n",
		"venv.sh":         "#!/bin/sh\n. $HOME/develop/bin/activate\nA=1 python \\\n  hvd.py | tee log\n",
		"conda.sh":        "#!/bin/sh\nexport PATH=/bin\nconda activate ml && exec python mpi.py\n",
	} {
		write(t, filepath.Join(dir, name), text)
	}
	checkCommands(t, System{Dir: dir, Environ: []string{"PATH=" + dir + "/conda/bin:/usr/bin:/bin", "HOME=" + dir}}, map[string]string{
		"python hvd.py":                            "Horovod MPICH certain",
		"python -uW ignore -X dev hvd.py -c x":     "Horovod MPICH certain",
		"python plain.py hvd.py":                   "Horovod MPICH installed",
		"python missing.py":                        "Horovod MPICH installed",
		"python optional.py":                       "Horovod MPICH guessed",
		"python mpi.py":                            "mpi4py Open MPI certain",
		"python unused.py":                         "mpi4py Open MPI guessed",
		"python -c 'import selftest'":              "mpi4py Open MPI guessed",
		"python caller.py":                         "mpi4py Open MPI guessed",
		"python -m app":                            "Horovod MPICH certain",
		"python app":                               "Horovod MPICH certain",
		"python -mmpi4py plain.py":                 "mpi4py Open MPI certain",
		"python -m cProfile -o out hvd.py":         "Horovod MPICH certain",
		"python -c 'x = 1; import mpi4py.MPI'":     "mpi4py Open MPI certain",
		"./direct":                                 "Horovod MPICH certain",
		"./console":                                "Horovod MPICH certain",
		"./job.sh":                                 "Horovod MPICH installed",
		"./venv.sh":                                "Gloo guessed",
		"bash conda.sh":                            "mpi4py Open MPI guessed",
		"sh -c 'python hvd.py > log'":              "Horovod MPICH guessed",
		"PYTHONPATH=gloo python hvd.py":            "mpi4py Open MPI installed, Gloo certain",
		"PYTHONPATH=gloo python -I hvd.py":         "Horovod MPICH certain",
		"PYTHONUSERBASE=DIR/user python hvd.py":    "mpi4py Open MPI installed, Gloo certain",
		"PYTHONUSERBASE=DIR/user python -s hvd.py": "Horovod MPICH certain",
		"sealed/bin/python hvd.py":                 "",
		"open/bin/python hvd.py":                   "Horovod MPICH certain",
		"develop/bin/python plain.py":              "Gloo installed",
		"wheel/bin/python mpi.py":                  "mpi4py Open MPI certain",
		"PATH=pyenv/shims python hvd.py":           "Horovod MPICH certain",
		"hostname":                                 "",
	})
}

func TestCondaHorovod(t *testing.T) {
	p := system().Inspect([]string{cluster.Tool(t, "horovod/bin/python"), "-c", "import horovod.torch"})
	if got := summary(p); got != "Horovod MPICH certain" || !p.Library.PMI1 {
		t.Fatalf("got %q, with %#v", got, p.Library)
	}
	want := Horovod{Dir: p.Horovod.Dir, Version: "0.28.1", TensorFlow: true, PyTorch: true, MPI: true, Evidence: Certain, extension: p.Horovod.extension}
	if *p.Horovod != want {
		t.Errorf("got %+v, want %+v", *p.Horovod, want)
	}
}

func TestScanImports(t *testing.T) {
	for source, want := range map[string][]string{
		"import a.b as c, d":                                {"a.b", "d"},
		"from a import (b,  # c\n  d as e)":                 {"a", "a.b", "a.d"},
		"from .. import a; from b import *":                 {"..", "..a", "b"},
		"import \\\r\n  a":                                  {"a"},
		"'''\nimport a\n'''\nimport b":                      {"b"},
		"x = 'it\\'s; import a' # import b\nimport c":       {"c"},
		"important = 1\nx.import_a()":                       nil,
		"if x:\n  import a\nelse: import b\nimport c":       {"a?", "b?", "c"},
		"if __name__ == '__main__':\n  import a":            {"a"},
		"def f(\n):\n  import a\n  if x:\n   import b\nf()": {"a", "b?"},
		"def f():\n  import a\nx.f(); elf(); g(f)":          {"a?"},
		"def f():\n  import a\ndef main():\n  f()":          {"a"},
		"def main():\n  if x: return\n  import a":           {"a?"},
		"class C:\n  def main():\n    import a":             {"a?"},
		"with suppress(ImportError):\n  import a":           {"a?"},
		"if __name__ != '__main__':\n  import a":            {"a?"},
		"'unclosed\\":                                       nil,
		"))) from import":                                   nil,
	} {
		var got []string
		for statement, sure := range statements(source, true) {
			for _, module := range statement.imports() {
				got = append(got, module+map[bool]string{false: "?"}[sure])
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%q: %s", source, diff)
		}
	}
}

func FuzzScanImports(f *testing.F) {
	f.Add("try:\n from .a import (b as c,\n d) # e\n'''f''';import g")
	f.Fuzz(func(t *testing.T, source string) {
		for statement := range statements(source, true) {
			for _, module := range statement.imports() {
				if module == "" || strings.ContainsAny(module, " \n#'\"") {
					t.Errorf("found the module %q", module)
				}
			}
		}
	})
}

func FuzzWrapper(f *testing.F) {
	f.Add("A=${B:-x}$A; . v/bin/activate && cd / | exec env -u \\\n python -c 'import a; b'")
	f.Fuzz(func(t *testing.T, script string) {
		if p := new(inspection).shell(system(), []string{"-c", script}); p.Evidence == Certain {
			t.Errorf("a wrapper made %+v certain", p)
		}
	})
}

func BenchmarkInspectHorovod(b *testing.B) {
	argv := []string{cluster.Tool(b, "horovod/bin/python"), "-c", "import horovod.torch"}
	for b.Loop() {
		system().Inspect(argv)
	}
}
