package event

import "github.com/gorun/gorun/launcher/internal/centre/outcome"

// ServiceChanged has the new state of a service on one host. The first comes before its output.
type ServiceChanged struct {
	Source  *Source
	Service outcome.Service
}
