package mpidetect

import (
	"path/filepath"
	"slices"
	"strings"
)

// frameworks lists those that join their ranks without MPI, each with the
// packages whose import shows it.
var frameworks = []struct{ name, packages string }{
	{"PyTorch", "torch torchvision lightning pytorch_lightning accelerate transformers"},
	{"JAX", "jax flax"},
	{"TensorFlow", "tensorflow keras"},
}

// mpiBindings are packages that load an MPI library in ways that linksMPI cannot see.
const mpiBindings = "mpi4py mpi4jax oneccl_bindings_for_pytorch torch_ccl smdistributed nvshmem"

// maxExtensions bounds how many compiled modules are read for each package.
const maxExtensions = 8

// plainFramework names the framework that a script imports, if nothing in its
// Python could use MPI. Otherwise it returns "".
func (s System) plainFramework(code sources, path []string) string {
	i := slices.IndexFunc(frameworks, func(f struct{ name, packages string }) bool {
		return slices.ContainsFunc(strings.Fields(f.packages), func(name string) bool { return code.imported[name] > None })
	})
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
