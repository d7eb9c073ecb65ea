package launcher

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/transport"
)

func gridEngineAllocation(_ context.Context, p *planner) (*allocation, error) {
	env := environ.From(p.options.Environ)
	if env["PE_HOSTFILE"] == "" {
		return nil, nil
	}
	hosts, err := hostfile.ReadGridEngineFile(env["PE_HOSTFILE"])
	if err != nil {
		return nil, fmt.Errorf("PE_HOSTFILE: %w", err)
	}
	a := &allocation{title: jobTitle("Grid Engine", env["JOB_ID"]), hosts: hosts, stretches: true, tool: "qrsh"}
	p.keepToHost("QUEUE", "SGE_JOB_SPOOL_DIR", "SGE_BINDING", "SGE_HGR_*")

	qrsh := p.findTool("qrsh", env["SGE_BINARY_PATH"], filepath.Join(env["SGE_ROOT"], "bin", env["ARC"]))
	if qrsh != "" && env["JOB_ID"] != "" {
		a.starter = &transport.Starter{Name: "qrsh", Shell: true}
		for _, host := range hosts {
			a.starter.Hosts = append(a.starter.Hosts, host.Name)
			a.starter.Commands = append(a.starter.Commands, []string{qrsh, "-inherit", "-nostdin", host.Name})
		}
	}
	return a, nil
}
