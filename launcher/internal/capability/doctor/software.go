package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
)

func checkDirectory(e *exam) {
	for _, h := range e.hosts {
		e.cells[h].text = e.job.Dir
		e.fail(h, h.DirProblems)
		if len(h.DirProblems) > 0 {
			e.cells[h].text = "cannot be entered"
		}
	}
}

// withDirectory narrows the exam to the hosts where the command could be looked for.
func (e *exam) withDirectory() {
	e.hosts = slices.DeleteFunc(slices.Clone(e.hosts), func(h *Host) bool { return len(h.DirProblems) > 0 })
}

// checkProgram expects the user's own program to be the same everywhere. An
// interpreter, or a tool on PATH, may be each host's own build.
func checkProgram(e *exam) {
	e.withDirectory()
	e.showFiles(func(h *Host) (*hostinfo.File, []hostinfo.Problem) { return h.Program, h.ProgramProblems })
	byArch := map[string][]*Host{}
	for _, h := range e.hosts {
		interprets := h.Script != nil || h.Python != nil && h.Program != nil && h.Python.Path == h.Program.Path
		if h.Program != nil && !interprets {
			byArch[h.System.Arch] = append(byArch[h.System.Arch], h)
		}
	}
	for _, arch := range slices.Sorted(maps.Keys(byArch)) {
		l := warning
		if strings.Contains(e.job.Command[0], "/") {
			l = failure
		}
		e.compareFiles(byArch[arch], l, func(h *Host) *hostinfo.File { return h.Program })
	}
}

func checkScript(e *exam) {
	e.withDirectory()
	e.showFiles(func(h *Host) (*hostinfo.File, []hostinfo.Problem) { return h.Script, h.ScriptProblems })
	// Between equally common versions, the one that the user can see is right.
	own := func(h *Host) bool { return h.Script != nil && h.Script.SHA256 == e.job.OwnScript }
	others := slices.DeleteFunc(slices.Clone(e.hosts), own)
	same := slices.DeleteFunc(slices.Clone(e.hosts), func(h *Host) bool { return !own(h) })
	e.compareFiles(append(same, others...), failure, func(h *Host) *hostinfo.File { return h.Script })
	if e.job.OwnScript == "" || len(e.problems) > 0 {
		return
	}
	for _, h := range others {
		if h.Script != nil {
			e.flag(h, warning, h.Script.Path+" differs from the one on this machine", "Copy it there, if this machine's is the one to run.")
		}
	}
}

func (e *exam) showFiles(of func(*Host) (*hostinfo.File, []hostinfo.Problem)) {
	for _, h := range e.hosts {
		file, problems := of(h)
		e.fail(h, problems)
		if len(problems) > 0 {
			e.cells[h].text = "cannot be run"
		} else if file != nil {
			path := strings.TrimPrefix(file.Path, e.job.Dir+"/")
			e.cells[h].text = list(path, labelled("sha256 ", file.SHA256[:min(len(file.SHA256), 8)]))
		}
	}
}

func (e *exam) compareFiles(hosts []*Host, l level, of func(*Host) *hostinfo.File) {
	content := func(h *Host) string { return cmp.Or(of(h), &hostinfo.File{}).SHA256 }
	compare(hosts, content, func(h, _ *Host, others string) {
		e.flag(h, l, fmt.Sprintf("%s differs from the one on %s", of(h).Path, others), "Put the same version on every host.")
	})
}

func checkLibraries(e *exam) {
	e.hosts = slices.DeleteFunc(slices.Clone(e.hosts), func(h *Host) bool { return h.Program == nil })
	for _, h := range e.hosts {
		e.cells[h].text = "none missing"
		e.fail(h, h.LibraryProblems)
		if len(h.LibraryProblems) > 0 {
			e.cells[h].text = "the program cannot be loaded"
		}
	}
}

const sameEnvironment = "Use the same environment on every host."

func checkPython(e *exam) {
	e.withDirectory()
	versions := func(h *Host) string {
		if h.Python == nil {
			return ""
		}
		parts := []string{cmp.Or(h.Python.Version, "of unknown version")}
		for _, name := range slices.Sorted(maps.Keys(h.Python.Packages)) {
			parts = append(parts, name+" "+h.Python.Packages[name])
		}
		return list(parts...)
	}
	var sound []*Host
	for _, h := range e.hosts {
		if h.Python != nil {
			e.cells[h].text = versions(h) + " (" + h.Python.Path + ")"
		}
		e.fail(h, h.PythonProblems)
		if len(h.PythonProblems) == 0 {
			sound = append(sound, h)
		}
	}
	compare(sound, versions, func(h, model *Host, others string) {
		e.flag(h, warning, fmt.Sprintf("Python is %s; on %s it is %s", versions(h), others, versions(model)), sameEnvironment)
	})
}

func checkHorovod(e *exam) {
	e.withDirectory()
	build := func(h *Host) string {
		if h.Python == nil {
			return ""
		}
		return cmp.Or(h.Horovod, "not installed")
	}
	e.show(build)
	compare(e.hosts, build, func(h, model *Host, others string) {
		e.flag(h, warning, fmt.Sprintf("Horovod is %s; on %s it is %s", build(h), others, build(model)), sameEnvironment)
	})
}

func checkMPI(e *exam) {
	e.withDirectory()
	// An mpirun matters only to a job that it starts.
	l := warning
	if e.job.Mpirun != "" {
		l = failure
	}
	launcher := func(h *Host) string { return strings.TrimSpace(h.MPI.Family + " " + h.MPI.Version) }
	for _, h := range e.hosts {
		mpi := h.MPI
		text := cmp.Or(labelled(launcher(h)+" at ", mpi.Mpirun), "no mpirun")
		if mpi.Fault != "" {
			text = "no working mpirun"
			e.flag(h, l, mpi.Fault, "Install the same MPI at the same path on every host.")
		}
		if mpi.Library != "" || mpi.LibraryFamily != "" {
			text += "; the program has " + cmp.Or(mpi.LibraryFamily, mpi.Library)
		}
		e.cells[h].text = text
		if mpi.Needed && mpi.LibraryPath == "" && len(h.LibraryProblems) == 0 {
			e.flag(h, failure, "the program needs "+mpi.Library+", which is missing",
				"Install that MPI there, or add its directory to LD_LIBRARY_PATH.")
		}
		if len(mpi.Clashing) > 0 {
			e.flag(h, warning, "set for another MPI than the one in use: "+list(mpi.Clashing...),
				"Unload the other MPI's module or environment, or use --unset.")
		}
	}
	compare(e.hosts, launcher, func(h, model *Host, others string) {
		e.flag(h, l, fmt.Sprintf("mpirun is %s, but %s on %s", launcher(h), launcher(model), others), "Install the same MPI on every host.")
	})
	linked := func(h *Host) string {
		if !h.MPI.Needed || h.MPI.LibraryPath == "" {
			return ""
		}
		return h.MPI.LibraryFamily
	}
	compare(e.hosts, linked, func(h, model *Host, others string) {
		e.flag(h, failure, fmt.Sprintf("the program loads %s, but %s on %s", linked(h), linked(model), others), "Install the same MPI on every host.")
	})
}
