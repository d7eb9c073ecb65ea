package mpidetect

import (
	"bytes"
	"cmp"
	"path/filepath"
	"strings"
)

// Horovod describes a build of Horovod.
type Horovod struct {
	Dir, Version string
	// TensorFlow, PyTorch and MXNet are the frameworks that it was built for.
	TensorFlow, PyTorch, MXNet bool
	// MPI and Gloo are its controllers. All five are libraries for its tensor operations.
	MPI, Gloo, NCCL, DDL, CCL bool
	// Evidence says how sure it is that the program uses it.
	Evidence Evidence

	extension string
}

// readHorovod returns nil unless path has a Horovod with a readable extension.
func readHorovod(path []string) *Horovod {
	dir := packageDir(path, "horovod")
	if dir == "" {
		return nil
	}
	extension := func(framework string) string {
		return first(isELF, list(filepath.Join(dir, framework), "mpi_lib*.so")...)
	}
	tensorflow, pytorch, mxnet := extension("tensorflow"), extension("torch"), extension("mxnet")
	h := &Horovod{Dir: dir, TensorFlow: tensorflow != "", PyTorch: pytorch != "", MXNet: mxnet != ""}
	// One build compiles every extension with the same options.
	h.extension = cmp.Or(pytorch, tensorflow, mxnet)
	o, ok := readObject(h.extension, nil)
	if !ok {
		return nil
	}
	symbols := section(h.extension, ".dynstr")
	has := func(class string) bool { return bytes.Contains(symbols, []byte(class)) }
	h.Gloo = has("GlooContext")
	h.NCCL = has("NCCLContext")
	h.DDL = has("DDLContext")
	h.CCL = has("10CCLContext")
	h.MPI = has("MPIContext") || first(isMPIName, o.needed...) != ""

	for line := range strings.Lines(readText(filepath.Join(dir, "__init__.py"))) {
		if value, ok := strings.CutPrefix(line, "__version__"); ok {
			h.Version = strings.Trim(value, " =\"'\r\n")
		}
	}
	return h
}
