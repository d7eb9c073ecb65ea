package mpidetect

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	torchPackages = "torch torchvision lightning pytorch_lightning accelerate transformers"
	jaxPackages   = "jax flax"
)

// frameworks lists those that join their ranks without MPI, each with the
// packages whose import shows it.
var frameworks = []struct{ name, packages string }{
	{"PyTorch", torchPackages},
	{"JAX", jaxPackages},
	{"TensorFlow", "tensorflow keras"},
}

// mpiBindings are packages that load an MPI library in ways that linksMPI cannot see.
const mpiBindings = "mpi4py mpi4jax oneccl_bindings_for_pytorch torch_ccl smdistributed nvshmem"

// maxExtensions bounds how many compiled modules are read for each package.
const maxExtensions = 8

func (code sources) importsAny(packages string) bool {
	return slices.ContainsFunc(strings.Fields(packages), func(name string) bool { return code.imported[name] > None })
}

// usesJAX reports whether the program uses JAX. It allows for a script that leaves the import
// to an installed library, unless it shows that it has other means to join its ranks.
func (code sources) usesJAX(installed bool) bool {
	return code.importsAny(jaxPackages) || installed && !code.importsAny(torchPackages+" horovod mpi4py")
}

// usesLightning also finds it behind an installed package, such as NeMo, whose distribution's
// name starts with the one that is imported.
func (code sources) usesLightning(path []string) bool {
	if code.importsAny("lightning pytorch_lightning lightning_fabric") {
		return true
	}
	if packageDir(path, "lightning") == "" && packageDir(path, "pytorch_lightning") == "" {
		return false
	}
	requires := regexp.MustCompile(`(?mi)^Requires-Dist: (pytorch[-_])?lightning([^-_\w]|$)`)
	for _, dir := range path {
		for _, info := range list(dir, "*.dist-info") {
			distribution, _, _ := strings.Cut(strings.ToLower(filepath.Base(info)), "-")
			start, _, _ := strings.Cut(distribution, "_")
			if code.importsAny(distribution+" "+start) && requires.MatchString(readText(filepath.Join(info, "METADATA"))) {
				return true
			}
		}
	}
	return false
}

func torchVersion(path []string) string {
	dir := packageDir(path, "torch")
	if dir == "" {
		return ""
	}
	_, rest, _ := strings.Cut("\n"+readText(filepath.Join(dir, "version.py")), "\n__version__ = ")
	version, _, _ := strings.Cut(rest, "\n")
	return strings.Trim(version, "'\"\r")
}

// asksForWorkers says how surely a statement, if it runs, has TensorFlow read TF_CONFIG.
func (s statement) asksForWorkers() Evidence {
	const strategy = "MultiWorkerMirroredStrategy"
	switch {
	case s.calls(strategy):
		return Certain
	case strings.Contains(s.text, strategy), strings.Contains(s.text, "TFConfigClusterResolver"):
		return Guessed
	}
	return None
}

// namesStrategy reports whether Python source has the Model Garden's name for that strategy.
func namesStrategy(source string) bool {
	return strings.Contains(source, `"multi_worker_mirrored"`) || strings.Contains(source, `'multi_worker_mirrored'`)
}

// usesWorkers says whether the program may, or is certain to, use TensorFlow's multi-worker
// strategy. What the source says of workers counts only if it could be using TensorFlow.
func (code sources) usesWorkers(installed bool) (may, certain bool) {
	imported := code.importsAny("tensorflow keras tf_keras tensorflow_models official")
	may = code.multiWorker > None && (imported || installed && !code.importsAny(torchPackages+" "+jaxPackages))
	return may, code.multiWorker == Certain && code.imported["tensorflow"] == Certain
}

// scriptAlone is what can be told of a command whose Python is only on other hosts.
func (s System) scriptAlone(args []string) Program {
	call, home := s.readPythonCall(args)
	code := followImports(call, []string{home})
	p := Program{UsesJAX: code.usesJAX(false), UsesLightning: code.usesLightning(nil)}
	p.MultiWorker, p.MultiWorkerCertain = code.usesWorkers(false)
	return p
}

// plainFramework names the framework that a script imports, if nothing in its
// Python could use MPI. Otherwise it returns "".
func (s System) plainFramework(code sources, path []string) string {
	i := slices.IndexFunc(frameworks, func(f struct{ name, packages string }) bool { return code.importsAny(f.packages) })
	// JAX takes MPI for its collectives on CPUs when it is told of a library.
	if i < 0 || code.namesLibmpi || s.getenv("MPITRAMPOLINE_LIB") != "" {
		return ""
	}
	for name := range strings.FieldsSeq(mpiBindings + " horovod") {
		if code.imported[name] == Certain || name != "horovod" && packageDir(path, name) != "" {
			return ""
		}
	}
	// A PyTorch that was built with MPI has it as a backend of torch.distributed.
	extensions := within(path, "torch/lib/libtorch_cpu.so")
	for _, dir := range path {
		for _, entry := range list(dir, "*") {
			name, rest, _ := strings.Cut(filepath.Base(entry), ".")
			switch {
			case code.imported[name] == None:
			case strings.HasSuffix(rest, "so"):
				extensions = append(extensions, entry)
			case rest == "":
				inside := list(entry, "*.so")
				extensions = append(extensions, inside[:min(len(inside), maxExtensions)]...)
			}
		}
	}
	if slices.ContainsFunc(extensions, linksMPI) {
		return ""
	}
	return frameworks[i].name
}

func linksMPI(file string) bool {
	o, _ := readObject(file, nil)
	return slices.ContainsFunc(o.needed, func(name string) bool { return isMPIName(filepath.Base(name)) })
}
