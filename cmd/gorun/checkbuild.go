package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/gorun/gorun/launcher"
	"github.com/gorun/gorun/mpidetect"
)

// importTimeout allows for a cold TensorFlow on a slow shared file system.
const importTimeout = 5 * time.Minute

// checkBuild describes the Horovod on PATH, and how gorun would start it.
func checkBuild(ctx context.Context, w io.Writer, o launcher.Options) error {
	system := mpidetect.System{Dir: o.Dir, DisableCache: o.DisableCache,
		Environ: slices.Concat(o.Environ, slices.DeleteFunc(slices.Clone(o.Env), isName))}
	program := system.PythonOnPath()
	var b strings.Builder
	o.Command = []string{"true"}
	switch {
	case program.Python == "":
		b.WriteString("No Horovod: there is no python or python3 on PATH.\n")
	case program.Horovod == nil:
		fmt.Fprintf(&b, "No Horovod is installed for %s.\n", program.Python)
	default:
		failures := dropUnloadable(ctx, system, program)
		b.WriteString(buildTable(program.Horovod) + failures)
		o.Command = []string{program.Python, "-c", "import horovod.torch"}
	}

	b.WriteString("\n")
	if program.Library != nil {
		fmt.Fprintf(&b, "MPI library: %s, linked by %s\n", program.Library, program.User)
	}
	if mpirun, err := system.Detect(ctx, o.Mpirun); err != nil {
		fmt.Fprintf(&b, "mpirun:      none usable: %v\n", err)
	} else {
		fmt.Fprintf(&b, "mpirun:      %s\n", mpirun)
	}
	if plan, err := launcher.NewPlan(ctx, o); err != nil {
		fmt.Fprintf(&b, "Backend:     none, a job would be refused: %v\n", err)
	} else {
		fmt.Fprintf(&b, "Backend:     %s\nReason:      %s\n", plan.Backend, plan.Reason)
		plan.Close()
	}
	_, err := io.WriteString(w, launcher.Visible(b.String()))
	return err
}

// dropUnloadable unmarks the frameworks whose extension is built but does not
// load, as horovodrun does, and says why. Only an import can tell.
func dropUnloadable(ctx context.Context, system mpidetect.System, program mpidetect.Program) (failures string) {
	ctx, cancel := context.WithTimeout(ctx, importTimeout)
	defer cancel()
	h := program.Horovod
	for _, framework := range []struct {
		module string
		built  *bool
	}{{"horovod.tensorflow", &h.TensorFlow}, {"horovod.torch", &h.PyTorch}, {"horovod.mxnet", &h.MXNet}} {
		if !*framework.built {
			continue
		}
		python := exec.CommandContext(ctx, program.Python, "-c", "import "+framework.module)
		python.Dir, python.Env, python.WaitDelay = system.Dir, system.Environ, time.Second
		if output, err := python.CombinedOutput(); err != nil {
			*framework.built = false
			lines := strings.Split(strings.TrimSpace(string(output)), "\n")
			failures += fmt.Sprintf("\n%s is built, but importing it fails (%v):\n    %s\n",
				framework.module, cmp.Or(ctx.Err(), err), lines[len(lines)-1])
		}
	}
	return failures
}

// buildTable keeps the layout of horovodrun's table, because scripts search it.
func buildTable(h *mpidetect.Horovod) string {
	box := func(name string, built bool) string {
		if built {
			return "    [X] " + name + "\n"
		}
		return "    [ ] " + name + "\n"
	}
	controllers := box("MPI", h.MPI) + box("Gloo", h.Gloo)
	return "Horovod v" + h.Version + ":\n" +
		"\nAvailable Frameworks:\n" + box("TensorFlow", h.TensorFlow) + box("PyTorch", h.PyTorch) + box("MXNet", h.MXNet) +
		"\nAvailable Controllers:\n" + controllers +
		"\nAvailable Tensor Operations:\n" + box("NCCL", h.NCCL) + box("DDL", h.DDL) + box("CCL", h.CCL) + controllers
}
