package launcher

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/transport"
)

// pbsAllocation serves OpenPBS, PBS Professional and Torque.
func pbsAllocation(_ context.Context, p *planner) (*allocation, error) {
	env := environ.From(p.options.Environ)
	if env["PBS_NODEFILE"] == "" {
		return nil, nil
	}
	hosts, err := hostfile.ReadFile(env["PBS_NODEFILE"])
	if err != nil {
		return nil, fmt.Errorf("PBS_NODEFILE: %w", err)
	}
	a := &allocation{title: jobTitle("PBS", env["PBS_JOBID"]), hosts: hosts, stretches: true, tool: "pbs_tmrsh or pbsdsh"}
	p.keepToHost("PBS_NODENUM", "PBS_VNODENUM", "PBS_TASKNUM", "PBS_MOMPORT", "NCPUS")
	if env["PBS_JOBID"] != "" {
		a.starter = p.pbsStarter(env)
	}
	return a, nil
}

// pbsStarter returns the way to start a task on each host, or nil if PBS has no program here
// for that.
func (p *blueprint) pbsStarter(env environ.Env) *transport.Starter {
	conf := readPBSConf(env)
	bin := filepath.Join(conf["PBS_EXEC"], "bin")
	program := cmp.Or(p.findTool("pbs_tmrsh", bin), p.findTool("pbsdsh", bin)) // Torque has only the second
	if program == "" {
		return nil
	}
	// Both take a line's number in the file for a node's number in the job. Scripts
	// often put a part of the file in its place, so PBS's own is preferred.
	path := filepath.Join(cmp.Or(conf["PBS_MOM_HOME"], conf["PBS_HOME"], "/var/spool/torque"), "aux", env["PBS_JOBID"])
	nodes, err := os.ReadFile(path)
	if err != nil {
		path = env["PBS_NODEFILE"]
		nodes, _ = os.ReadFile(path) // it has just been read
	}
	s := &transport.Starter{Name: filepath.Base(program), Env: []string{"PBS_NODEFILE=" + path}}
	seen := map[string]bool{}
	for number, name := range strings.Fields(string(nodes)) {
		if seen[name] {
			continue
		}
		seen[name] = true
		command := []string{program, name}
		if s.Name == "pbsdsh" {
			command = []string{program, "-n", strconv.Itoa(number), "--"}
		}
		s.Hosts, s.Commands = append(s.Hosts, name), append(s.Commands, command)
	}
	return s
}

// readPBSConf returns PBS's settings, which variables of the same names override.
// Torque has no such file.
func readPBSConf(env environ.Env) environ.Env {
	text, _ := os.ReadFile(cmp.Or(env["PBS_CONF_FILE"], "/etc/pbs.conf"))
	return environ.From(slices.Concat(strings.Fields(string(text)), env.List()))
}
