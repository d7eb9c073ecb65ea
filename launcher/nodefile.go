package launcher

import (
	"context"
	"fmt"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/environ"
)

func pbsAllocation(_ context.Context, p *Plan) (*allocation, error) {
	return p.readNodeFile("the PBS job", "PBS_NODEFILE", hostfile.ReadFile)
}

func gridEngineAllocation(_ context.Context, p *Plan) (*allocation, error) {
	return p.readNodeFile("the Grid Engine job", "PE_HOSTFILE", hostfile.ReadGridEngineFile)
}

// readNodeFile serves a scheduler that only lists hosts, in the file that a
// variable names.
func (p *Plan) readNodeFile(title, variable string, read func(string) ([]hostfile.Host, error)) (*allocation, error) {
	path := environ.From(p.options.Environ)[variable]
	if path == "" {
		return nil, nil
	}
	hosts, err := read(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", variable, err)
	}
	return &allocation{title: title, hosts: hosts, stretches: true}, nil
}
