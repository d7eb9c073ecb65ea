package inspect

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher/internal/hostside/pystack"
)

// waitingFiles says what a thread waits for when its innermost frame, leaving out
// the standard library's, is in a file whose installed name starts like this.
var waitingFiles = []struct {
	prefix string
	wait   Wait
}{
	{"torch/distributed/distributed_c10d.py", ForRanks},
	{"torch/distributed/c10d_logger.py", ForRanks},
	{"torch/distributed/rendezvous.py", ForRanks},
	{"torch/distributed/utils.py", ForRanks},
	{"torch/nn/parallel/distributed.py", ForRanks},
	{"horovod/", ForRanks},
	{"mpi4py/", ForRanks},
	{"jax/_src/distributed.py", ForRanks},
	{"jax/experimental/multihost_utils.py", ForRanks},
	{"jax/_src/array.py", ForDevice},
	{"torch/autograd/graph.py", ForDevice},
	{"torch/autograd/__init__.py", ForDevice},
	{"torch/cuda/streams.py", ForDevice},
	{"torch/utils/data/dataloader.py", ForData},
}

// installedName returns a library file's name below site-packages or, if standard,
// below the standard library's directory. It is empty for the user's own code.
func installedName(file string) (name string, standard bool) {
	if i := strings.LastIndex(file, "-packages/"); i >= 0 {
		return file[i+len("-packages/"):], false
	}
	if strings.HasPrefix(file, "<frozen ") {
		return file, true
	}
	for _, dir := range []string{"/lib/python3.", "/lib64/python3."} {
		if _, rest, found := strings.Cut(file, dir); found {
			_, name, _ = strings.Cut(rest, "/")
			return name, true
		}
	}
	return "", false
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

// ownFrames leaves out the frames that a forked worker inherited from its parent.
func ownFrames(frames []pystack.Frame) []pystack.Frame {
	for i, f := range frames {
		if f.Function == "_bootstrap" && strings.HasSuffix(f.File, "/multiprocessing/process.py") {
			return frames[:i+1]
		}
	}
	return frames
}

// usersFrame returns the index of the innermost frame of the user's own code. If
// that code is itself installed, it is the innermost outside the frameworks.
func usersFrame(frames []pystack.Frame) int {
	own := slices.IndexFunc(frames, func(f pystack.Frame) bool {
		name, _ := installedName(f.File)
		entryPoint := f.Function == "<module>" && path.Base(path.Dir(f.File)) == "bin" && path.Ext(f.File) == ""
		generated := f.File == "<string>" && f.Function != "<module>" && frames[len(frames)-1].File != f.File
		return name == "" && !entryPoint && !generated
	})
	if own >= 0 {
		return own
	}
	return max(0, slices.IndexFunc(frames, func(f pystack.Frame) bool {
		name, standard := installedName(f.File)
		return !standard && !hasAnyPrefix(name, "torch/", "horovod/", "mpi4py/", "jax/", "tensorflow/", "numpy/")
	}))
}

// libraryWait tells a wait from the innermost frames, as far as they are a
// library's. The name is that of the outermost call that belongs to the wait.
func libraryWait(frames []pystack.Frame) (name string, wait Wait) {
	var standard Wait
	for i, f := range frames {
		file, isStandard := installedName(f.File)
		switch {
		case wait != "" && file == "torch/autograd/function.py": // Horovod's calls pass through it
		case !isStandard:
			w := fileWait(file, f.Function)
			if w == "" || wait != "" && w != wait {
				return name, cmp.Or(wait, standard)
			}
			wait = w
			if name == "" || f.Function != "wrapper" && f.Function[0] != '_' {
				name = f.Function
			}
		case wait != "":
		case hasAnyPrefix(file, "multiprocessing/", "subprocess.py") && (i == 0 || standard != "" || frames[0].Function == "select"):
			standard = ForChildren
		case i == 0 && hasAnyPrefix(file, "threading.py", "queue.py", "concurrent/futures/"):
			standard = ForThreads
		}
	}
	return name, cmp.Or(wait, standard)
}

func fileWait(file, function string) Wait {
	if function == "" || function == "<module>" {
		return ""
	}
	if file == "torch/cuda/__init__.py" && function == "synchronize" || file == "jax/_src/api.py" && strings.HasSuffix(function, "block_until_ready") {
		return ForDevice
	}
	for _, known := range waitingFiles {
		if strings.HasPrefix(file, known.prefix) {
			return known.wait
		}
	}
	return ""
}

// spot finds where a stack is, and returns it from that frame outwards. source
// tells which call on a frame's line waits.
func spot(frames []pystack.Frame, source func(pystack.Frame) (string, Wait)) (Spot, []pystack.Frame) {
	own := usersFrame(frames)
	f := frames[own]
	name, wait := libraryWait(frames)
	if wait == "" {
		// Importing a module written in C, as mpi4py's MPI is, leaves only the importer's frames.
		inner := slices.IndexFunc(frames, func(f pystack.Frame) bool { return !strings.HasPrefix(f.File, "<frozen importlib") })
		name, wait = source(frames[max(inner, 0)])
	}
	if !wait.Outside() {
		name = f.Function
	}
	return Spot{Name: name, File: f.File, Line: f.Line, Wait: wait}, frames[own:]
}

// slowWork reports whether a stack is in work that is known to take long without
// showing it: saving, downloading or compiling.
func slowWork(frames []pystack.Frame) bool {
	return slices.ContainsFunc(frames, func(f pystack.Frame) bool {
		// Activation checkpointing is part of every step, and saves nothing to disk.
		if file, _ := installedName(f.File); file == "torch/utils/checkpoint.py" {
			return false
		} else if hasAnyPrefix(file, "torch/serialization.py", "torch/distributed/checkpoint/") {
			return true
		}
		return slices.ContainsFunc(strings.Split(strings.ToLower(f.Function), "_"), func(word string) bool {
			return slices.Contains([]string{"save", "checkpoint", "ckpt", "snapshot", "download", "upload", "compile", "pretrained"}, word)
		})
	})
}

// waitingFrames counts the innermost frames that belong to a library's wait, or to the
// standard library. They may go round a loop while the program gets nowhere.
func waitingFrames(frames []pystack.Frame) int {
	for i, f := range frames {
		if file, standard := installedName(f.File); !standard && fileWait(file, f.Function) == "" {
			return i
		}
	}
	return len(frames)
}

// inModel reports whether a stack is in the forward pass of a PyTorch module.
func inModel(frames []pystack.Frame) bool {
	return slices.ContainsFunc(frames, func(f pystack.Frame) bool { return strings.HasSuffix(f.File, "/torch/nn/modules/module.py") })
}

// debugging reports whether a stack is at a debugger's prompt.
func debugging(frames []pystack.Frame) bool {
	return slices.ContainsFunc(frames, func(f pystack.Frame) bool {
		return f.Function == "interaction" && strings.HasSuffix(f.File, "/pdb.py")
	})
}
