package mpidetect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/google/shlex"
)

// These are the variables by which an mpirun finds hosts and logs in to them. Kubeflow's MPI
// operator sets those for the hostfile and the arguments.
const (
	hostfileVariables = `OMPI_MCA_orte_default_hostfile PRTE_MCA_prte_default_hostfile OMPI_MCA_prte_default_hostfile
		I_MPI_HYDRA_HOST_FILE HYDRA_HOST_FILE`
	shellVariables = `OMPI_MCA_plm_rsh_agent OMPI_MCA_orte_rsh_agent PRTE_MCA_plm_ssh_agent
		I_MPI_HYDRA_BOOTSTRAP_EXEC HYDRA_LAUNCHER_EXEC HYDRA_BOOTSTRAP_EXEC`
	shellArgVariables = `OMPI_MCA_plm_rsh_args PRTE_MCA_plm_ssh_args
		I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS HYDRA_LAUNCHER_EXTRA_ARGS HYDRA_LAUNCH_EXTRA_ARGS`
)

// Reach is how a bare mpirun would find hosts and log in to them. Each source
// is the variable or the file that says so.
type Reach struct {
	Hostfile, HostfileSource string
	// RemoteShell is nil for plain ssh.
	RemoteShell []string
	ShellSource string
}

// Reach reads the variables of every MPI, then the config files of the mpirun
// that Detect finds. It probes that mpirun only if a file has something to say.
func (s System) Reach(ctx context.Context, mpirun string) (Reach, error) {
	names := hostfileVariables + " " + shellVariables + " " + shellArgVariables
	var found []setting
	if path := s.lookPath(cmp.Or(mpirun, s.lookPath("mpirun"), "mpiexec")); path != "" {
		for _, family := range []Family{OpenMPI, MPICH, Intel} {
			own := slices.DeleteFunc(s.settings(family, nil, []string{path}), func(one setting) bool {
				name, _, _ := strings.Cut(one.entry, "=")
				return !listed(names, name)
			})
			if len(own) == 0 {
				continue
			}
			if m, err := s.Detect(ctx, path); err == nil && cmp.Or(m.Family.dialect().parent, m.Family) == family {
				found = own
			}
		}
	}
	lookUp := func(names string) (value, source string) {
		for name := range strings.FieldsSeq(names) {
			if value := s.getenv(name); value != "" {
				return value, name
			}
		}
		for _, one := range slices.Backward(found) {
			if name, value, _ := strings.Cut(one.entry, "="); listed(names, name) {
				return value, one.file
			}
		}
		return "", ""
	}

	var r Reach
	if file, source := lookUp(hostfileVariables); file != "none" {
		r.Hostfile, r.HostfileSource = file, source
	}
	program, programSource := lookUp(shellVariables)
	extra, extraSource := lookUp(shellArgVariables)
	// Under another launcher, such as Slurm's, Hydra's arguments are not ssh's.
	if launcher, _ := lookUp("I_MPI_HYDRA_BOOTSTRAP HYDRA_LAUNCHER HYDRA_BOOTSTRAP"); !listed("ssh rsh", cmp.Or(launcher, "ssh")) {
		return r, nil
	}
	source := cmp.Or(programSource, extraSource)
	command, err := s.remoteShell(program, extra)
	if err != nil {
		return r, fmt.Errorf("%s: %w", source, err)
	}
	if len(command) > 1 || len(command) == 1 && command[0] != "ssh" && command[0] != "/usr/bin/ssh" {
		r.RemoteShell, r.ShellSource = command, source
	}
	return r, nil
}

// remoteShell joins an MPI's two settings. It returns nil if both are empty.
func (s System) remoteShell(program, extra string) ([]string, error) {
	if program == "" && extra == "" {
		return nil, nil
	}
	// Open MPI takes the first that exists of a list such as "ssh : rsh". Among
	// options, a colon with no spaces around it is more likely part of a value.
	alternatives := strings.Split(program, " : ")
	if !strings.Contains(program, " ") {
		alternatives = strings.Split(program, ":")
	}
	first := slices.IndexFunc(alternatives, func(alternative string) bool {
		name, _, _ := strings.Cut(strings.TrimSpace(alternative), " ")
		return name == "ssh" || s.lookPath(name) != "" // gorun has an SSH client of its own
	})
	line := cmp.Or(alternatives[max(first, 0)], "ssh") + " " + extra
	command, err := shlex.Split(line)
	if err != nil {
		return nil, fmt.Errorf("the remote shell %q: %w", line, err)
	}
	return command, nil
}

// hideReach keeps mpirun from those variables. gorun has read them, gives it the
// hosts, and is its remote shell.
func (b *builder) hideReach() {
	b.Unset = slices.DeleteFunc(strings.Fields(hostfileVariables+" "+shellVariables+" "+shellArgVariables),
		func(name string) bool { return !b.hasVariable(name) })
}
