package site

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/environ"
)

// portsWanted counts a host's ports: the master's, then one for each rank under
// TFConfig, and last the one for JAX's coordinator.
func (r Request) portsWanted() int {
	n := 1
	if r.TFConfig || r.TFGuessed {
		n += r.Host.Slots
	}
	if r.JAX {
		n++
	}
	return n
}

// ChosenPort is a port on rank 0's host that the user has set in a variable.
type ChosenPort struct {
	Variable string
	Port     int
}

// usersVariables returns the variables that the user gave the ranks.
func (r *Recipe) usersVariables() environ.Env {
	env := environ.From(slices.Concat(r.Forward, r.Set))
	env.Remove(r.Unset...)
	return env
}

// ChosenPorts returns the ports that rank 0's host must claim, beyond those of its Report.
func (r *Recipe) ChosenPorts() (chosen []ChosenPort) {
	if r.Torchrun != nil {
		return nil // The command line names the port, and the torchrun of node 0 claims it.
	}
	env := r.usersVariables()
	add := func(variable, value string) {
		if port, err := strconv.ParseUint(strings.TrimSpace(value), 10, 16); err == nil && port > 0 {
			chosen = append(chosen, ChosenPort{variable, int(port)})
		}
	}
	// With this variable rank 0 serves no store, and joins one that is meant to be there.
	if env["TORCHELASTIC_USE_AGENT_STORE"] != "True" {
		add("MASTER_PORT", env["MASTER_PORT"])
	}
	variable := "JAX_COORDINATOR_PORT"
	_, inAddress, _ := net.SplitHostPort(env["JAX_COORDINATOR_ADDRESS"])
	if inAddress != "" {
		variable = "JAX_COORDINATOR_ADDRESS"
	}
	add(variable, cmp.Or(inAddress, env[variable]))
	return chosen
}
